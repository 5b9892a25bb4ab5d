//! Runs git in a workspace that tools have touched. Its hooks and settings are theirs, so git gets
//! no more than a tool does, and nothing that it prints is trusted.

use std::{path::PathBuf, time::Duration};

use botferry_warden::{Cell, CellSpec, Command, Exit, Output};

use crate::{Runner, scratch::Site};

/// A bundle or a patch is one blob, of which the store takes 64 MiB.
const OUTPUT_BYTES_MAX: usize = 60 << 20;
const COMPLAINT_BYTES_MAX: usize = 2048;
/// Enough to hash the largest workspace.
const TIME_MAX: Duration = Duration::from_secs(600);
/// Keeps a command line far below the system's limit.
const PATHS_PER_CALL: usize = 256;

/// A repository may track files where the bot's skills are now lent. After a restore, the index
/// describes files that have been made anew since, which some commands would take for changes.
const SETTLE: &str = r#"[ $# = 0 ] || git --literal-pathspecs ls-files -z -- "$@" |
    git update-index -z --skip-worktree --stdin
git status --porcelain --untracked-files=no >/dev/null"#;
/// Rebuildable directories come back as the commit `$1` has them. Their tracked files must be the
/// index's, or the bot's next commit would undo its earlier ones.
const REFILL: &str = r#"export GIT_LITERAL_PATHSPECS=1; base=$1; shift
git diff-index --cached --name-only --diff-filter=D -z "$base" -- "$@" | xargs -0 rm -f --
git ls-files -z -- "$@" | git checkout-index --force --index -z --stdin"#;

pub struct Isolated {
    cell: Cell,
    cwd: PathBuf,
    pub env: Vec<(String, String)>,
}

impl Isolated {
    /// It reads the whole site, and writes only `writable`.
    pub fn open(runner: &Runner, site: &Site, writable: String) -> Self {
        let spec = CellSpec { writable: vec![writable.into()], readable: vec![site.path().into()] };
        let fixed = [
            ("PATH", &*runner.environment["PATH"]),
            ("LC_ALL", "C"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            // Without it, git would look above a workspace whose `.git` is gone.
            ("GIT_CEILING_DIRECTORIES", site.path()),
        ];
        let env = fixed.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { cell: runner.wardens.open(spec), cwd: site.workspace().into(), env }
    }

    /// What the script printed, or what went wrong.
    pub async fn run(&self, script: &str, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let argv = ["sh", "-c", script, "sh"]
            .into_iter()
            .chain(arguments.iter().copied())
            .map(String::from);
        let command =
            Command { argv: argv.collect(), env: self.env.clone(), cwd: self.cwd.clone() };
        let mut process = self.cell.spawn(command).await.map_err(|error| error.to_string())?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let follow = async {
            while stdout.len() <= OUTPUT_BYTES_MAX {
                match process.next().await {
                    Output::Stdout(bytes) => stdout.extend_from_slice(&bytes),
                    Output::Stderr(bytes) => {
                        stderr.extend(bytes.iter().take(COMPLAINT_BYTES_MAX - stderr.len()))
                    }
                    Output::Exited(Exit::Code(0)) => return Ok(()),
                    Output::Exited(_) => {
                        return Err(format!(
                            "git failed: {}",
                            String::from_utf8_lossy(&stderr).trim()
                        ));
                    }
                }
            }
            Err(format!("it is over {} MiB", OUTPUT_BYTES_MAX >> 20))
        };
        tokio::time::timeout(TIME_MAX, follow)
            .await
            .map_err(|_| format!("git took over {TIME_MAX:?}"))??;
        Ok(stdout)
    }

    pub async fn close(self) {
        self.cell.close().await;
    }
}

/// Brings git's index into line with a workspace that was restored, or whose `lent` paths hide the
/// repository's own. A bot may have left no repository to do it in.
pub async fn settle(
    runner: &Runner,
    site: &Site,
    base: &str,
    lent: &[String],
    left_out: &[String],
) {
    let isolated = Isolated::open(runner, site, site.workspace());
    for directories in left_out.chunks(PATHS_PER_CALL) {
        let arguments = [base].into_iter().chain(directories.iter().map(String::as_str));
        let _ = isolated.run(REFILL, &Vec::from_iter(arguments)).await;
    }
    let _ = isolated.run(SETTLE, &Vec::from_iter(lent.iter().map(String::as_str))).await;
    isolated.close().await;
}
