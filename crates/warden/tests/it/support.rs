//! The hosts that tests imitate, and a runner's files to aim tools at.
#![cfg_attr(not(target_os = "linux"), expect(dead_code))]

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use botferry_warden::{Cell, CellSpec, Command, Exit, Output, Policy, Process, Reach, Wardens};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(120);
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
pub const RUNNER_SECRET: &str = "the-runners-own-secret";
const NO_NAMESPACES: &str = "WARDEN_TEST_NO_NAMESPACES";
const UNPRIVILEGED_ID: u32 = 54_321;

#[derive(Clone, Copy)]
pub struct Host {
    drops_root: bool,
    /// Like a restricted pod, it refuses namespaces.
    is_pod: bool,
}

impl Host {
    pub fn available() -> Vec<Self> {
        let all = [(false, false), (false, true), (true, false), (true, true)];
        let possible = |host: &Self| cfg!(target_os = "linux") && (is_root() || !host.drops_root);
        let hosts = all.map(|(drops_root, is_pod)| Self { drops_root, is_pod });
        hosts
            .into_iter()
            .filter(|host| possible(host) || !(host.drops_root || host.is_pod))
            .collect()
    }

    pub fn name(self) -> String {
        let user = if is_root() && !self.drops_root { "root" } else { "user" };
        format!("{user}_{}", if self.is_pod { "pod" } else { "host" })
    }

    pub fn command(self, test: &str) -> std::process::Command {
        let mut command = this_binary_as(test);
        command
            .env("RUNNER_SECRET", RUNNER_SECRET)
            .envs(self.is_pod.then_some((NO_NAMESPACES, "1")));
        if self.drops_root {
            command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID).current_dir("/");
            command.env("PATH", SYSTEM_PATH).env("HOME", "/nonexistent").env_remove("RUSTUP_HOME");
        }
        command
    }

    pub fn imitate() {
        #[cfg(target_os = "linux")]
        if env::var_os(NO_NAMESPACES).is_some() {
            use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
            let (calls, refusal) =
                ([(libc::SYS_unshare, vec![])].into(), SeccompAction::Errno(libc::EPERM as u32));
            let filter = SeccompFilter::new(
                calls,
                SeccompAction::Allow,
                refusal,
                env::consts::ARCH.try_into().unwrap(),
            );
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        }
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn this_binary_as(part: &str) -> std::process::Command {
    // Through /proc, a user can run it without any right to the directories above it.
    let program = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        env::current_exe().unwrap()
    };
    let mut command = std::process::Command::new(program);
    command.env(crate::TEST_VARIABLE, part);
    command
}

/// A directory under /tmp with a scratch of two runs, a cache and a credential.
pub struct Site {
    pub root: PathBuf,
    _removed_on_drop: TempDir,
}

impl Site {
    pub fn new() -> Self {
        Self::under("/tmp")
    }

    pub fn under(parent: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("wardén site ").tempdir_in(parent).unwrap();
        let site =
            Self { root: directory.path().canonicalize().unwrap(), _removed_on_drop: directory };
        for run in ["a", "b"] {
            site.write(&format!("scratch/{run}/work/file"), &format!("work of {run}"));
            site.write(&format!("scratch/{run}/bundle/file"), &format!("bundle of {run}"));
        }
        site.write("cache/layer", "layer");
        site.write("keys/token", "token");
        site.write("keys/public", "public");
        site
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), text).unwrap();
    }

    pub fn write_program(&self, relative: &str, text: &str) {
        self.write(relative, text);
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn policy(&self, reach: Reach) -> Policy {
        let hidden = ["scratch", "cache", "keys/token"].map(|path| self.path(path)).into();
        Policy { confine: true, reach, hidden, readable: vec![], writable: vec![] }
    }

    pub fn wardens(&self) -> Wardens {
        Wardens::new(self.policy(Reach::System)).unwrap()
    }

    pub fn open(&self, wardens: &Wardens, run: &str) -> Run {
        Run::open(wardens, &self.root, run)
    }

    pub fn run(&self) -> Run {
        self.open(&self.wardens(), "a")
    }
}

pub struct Run {
    pub cell: Cell,
    root: PathBuf,
    pub work: PathBuf,
}

impl Run {
    pub fn open(wardens: &Wardens, root: &Path, name: &str) -> Self {
        let [work, bundle] =
            ["work", "bundle"].map(|part| root.join("scratch").join(name).join(part));
        let cell = wardens.open(CellSpec { writable: vec![work.clone()], readable: vec![bundle] });
        Self { cell, root: root.to_owned(), work }
    }

    pub fn command(&self, argv: &[&str]) -> Command {
        let [work, root] = [&self.work, &self.root].map(|path| path.to_str().unwrap());
        let path = env::var("PATH").unwrap();
        let env = [("PATH", path.as_str()), ("HOME", work), ("TMPDIR", work), ("SITE", root)];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into_iter();
        let env = env.chain(botferry_warden::toolchain_environment()).collect();
        Command {
            argv: argv.iter().map(|&word| word.to_owned()).collect(),
            env,
            cwd: self.work.clone(),
        }
    }

    pub async fn start(&self, script: &str) -> Process {
        self.cell.spawn(self.command(&["bash", "-ec", script])).await.unwrap()
    }

    pub async fn execute(&self, command: Command) -> Ended {
        finish(&mut self.cell.spawn(command).await.unwrap()).await
    }

    /// The script's output. It must succeed.
    pub async fn ok(&self, script: &str) -> String {
        let ended = finish(&mut self.start(script).await).await;
        assert_eq!(ended.exit, Exit::Code(0), "{script}\n{}{}", ended.stdout, ended.stderr);
        ended.stdout.trim_end().to_owned()
    }

    /// The script must fail, and for want of access.
    pub async fn denied(&self, script: &str) {
        let ended = finish(&mut self.start(script).await).await;
        let causes = [
            "Permission denied",
            "not permitted",
            "No such file",
            "Read-only",
            "cross-device",
            "busy",
        ];
        assert!(matches!(ended.exit, Exit::Code(1..)), "allowed: {script}\n{ended:?}");
        assert!(causes.iter().any(|cause| ended.stderr.contains(cause)), "{script}\n{ended:?}");
    }
}

#[derive(Debug)]
pub struct Ended {
    pub stdout: String,
    pub stderr: String,
    pub exit: Exit,
}

pub async fn finish(process: &mut Process) -> Ended {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    loop {
        match process.next().await {
            Output::Stdout(chunk) => stdout.extend_from_slice(&chunk),
            Output::Stderr(chunk) => stderr.extend_from_slice(&chunk),
            Output::Exited(exit) => {
                let [stdout, stderr] =
                    [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                return Ended { stdout, stderr, exit };
            }
        }
    }
}

/// What a tool that is still running printed with one `echo`.
pub async fn line(process: &mut Process) -> String {
    match process.next().await {
        Output::Stdout(chunk) => String::from_utf8_lossy(&chunk).trim_end().to_owned(),
        other => panic!("expected a line, got {other:?}"),
    }
}
