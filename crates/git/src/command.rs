//! One call of `git`, which dies with all that it started when it is dropped or its time is up.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::Path,
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWriteExt as _};

use crate::{GitError, room::Room};

/// Enough for the first fetch of several gigabytes.
const TIME_MAX: Duration = Duration::from_secs(30 * 60);
/// Holds the list of the largest workspace's files.
const STDOUT_BYTES_MAX: u64 = 128 << 20;
const STDERR_BYTES_MAX: u64 = 64 << 10;

pub struct Command {
    verb: String,
    inner: tokio::process::Command,
    config: Vec<(String, OsString)>,
    input: Vec<u8>,
    time_max: Duration,
    stdout_bytes_max: u64,
    room: Option<Room>,
}

/// Kills a process group, unless its leader has been waited for.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Command {
    /// As the user would run it: with their settings, and in their own repository.
    pub fn as_user(directory: &Path, arguments: &[&str]) -> Self {
        let mut inner = tokio::process::Command::new("git");
        inner.current_dir(directory).args(arguments);
        inner.envs([("LC_ALL", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")]);
        let verb = arguments[0].into();
        let (time_max, stdout_bytes_max) = (TIME_MAX, STDOUT_BYTES_MAX);
        Self {
            verb,
            inner,
            config: Vec::new(),
            input: Vec::new(),
            time_max,
            stdout_bytes_max,
            room: None,
        }
    }

    /// With nothing of this machine's settings, and no way to another repository.
    pub(crate) fn new(directory: &Path, arguments: &[&str]) -> Self {
        let mut command = Self::as_user(directory, arguments);
        command.inner.env_clear().envs([
            ("LC_ALL", "C"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_ATTR_NOSYSTEM", "1"),
            ("GIT_ALLOW_PROTOCOL", ""),
        ]);
        // A damaged repository must not make git look for one above it.
        let command =
            command.env("GIT_CEILING_DIRECTORIES", directory.parent().unwrap_or(directory));
        command.inherit(&["PATH"]).config("core.hooksPath", "/dev/null")
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(name, value);
        self
    }

    pub(crate) fn inherit(mut self, names: &[&str]) -> Self {
        self.inner.envs(names.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        self
    }

    /// Lets it read the user's own settings, and so use their logins.
    pub(crate) fn with_users_settings(mut self) -> Self {
        self.inner.env_remove("GIT_CONFIG_NOSYSTEM").env_remove("GIT_CONFIG_GLOBAL");
        // Credential helpers and agents have variables of their own.
        let is_harmless = |name: &OsString| {
            let name = name.to_string_lossy();
            !name.starts_with("GIT_") && name != "LC_ALL" || name.starts_with("GIT_SS")
        };
        self.inner.envs(env::vars_os().filter(|(name, _)| is_harmless(name)));
        self.inherit(&["GIT_CONFIG_GLOBAL", "GIT_ASKPASS"])
    }

    /// Through the environment, which other users and tools cannot read as they can arguments.
    pub(crate) fn config(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.config.push((name.into(), value.into()));
        self
    }

    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub(crate) fn within(self, time_max: Duration) -> Self {
        Self { time_max, ..self }
    }

    pub(crate) fn printing_at_most(self, stdout_bytes_max: u64) -> Self {
        Self { stdout_bytes_max, ..self }
    }

    pub(crate) fn filling(self, room: Room) -> Self {
        Self { room: Some(room), ..self }
    }

    /// What it printed, without the last line's end.
    pub async fn text(self) -> Result<String, GitError> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim_end_matches('\n').into())
    }

    pub(crate) async fn bytes(mut self) -> Result<Vec<u8>, GitError> {
        let Some(room) = self.room.take() else { return self.run().await };
        tokio::select! {
            ended = self.run() => ended,
            error = room.overflow() => Err(error),
        }
    }

    async fn run(self) -> Result<Vec<u8>, GitError> {
        let Self { verb, mut inner, config, input, time_max, stdout_bytes_max, .. } = self;
        for (index, (name, value)) in config.iter().enumerate() {
            inner.env(format!("GIT_CONFIG_KEY_{index}"), name);
            inner.env(format!("GIT_CONFIG_VALUE_{index}"), value);
            inner.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        inner.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = inner.spawn().map_err(GitError::NotStarted)?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
        let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), stderr) = streams.expect("all three are piped");
        let follow = async {
            // It need not read its input.
            let feed = async move { Ok(stdin.write_all(&input).await.is_ok()) };
            let printed = async {
                let mut printed = Vec::new();
                if stdout.take(stdout_bytes_max + 1).read_to_end(&mut printed).await? as u64
                    > stdout_bytes_max
                {
                    let (verb, bytes_max) = (verb.clone(), stdout_bytes_max);
                    return Err(GitError::PrintedTooMuch { verb, bytes_max });
                }
                Ok::<_, GitError>(printed)
            };
            let (_, stdout, stderr) = tokio::try_join!(feed, printed, complaint(stderr))?;
            Ok::<_, GitError>((child.wait().await?, stdout, stderr))
        };
        let Ok(ended) = tokio::time::timeout(time_max, follow).await else {
            return Err(GitError::TimedOut { verb, seconds: time_max.as_secs() });
        };
        let (status, stdout, stderr) = ended?;
        group.0 = None;
        if status.success() {
            return Ok(stdout);
        }
        let complaint = String::from_utf8_lossy(&stderr).trim().to_owned();
        let detail = if complaint.is_empty() { status.to_string() } else { complaint };
        Err(GitError::Failed { verb, detail })
    }
}

/// Reads a stream to its end, and keeps its start.
async fn complaint(mut stream: impl AsyncRead + Unpin) -> Result<Vec<u8>, GitError> {
    let mut kept = Vec::new();
    (&mut stream).take(STDERR_BYTES_MAX).read_to_end(&mut kept).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(kept)
}

/// Makes an empty repository for commits like this one.
pub(crate) async fn init(directory: &Path, layout: &str, commit: &str) -> Result<(), GitError> {
    std::fs::create_dir_all(directory)?;
    let format = format!("--object-format={}", crate::names::object_format(commit));
    let command = Command::new(directory, &["init", "--quiet", "--template=", layout, &format]);
    // Refs are written and read here as files.
    command.config("init.defaultRefFormat", "files").bytes().await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_outgrows_its_room_is_ended() {
        let directory = tempfile::tempdir().unwrap();
        let room = Room { directory: directory.path().into(), bytes_max: 10 };
        let endless = Command::new(directory.path(), &["endless"])
            .config("alias.endless", "!echo 0123456789 > file; sleep 600");
        let ended = endless.within(Duration::from_secs(60)).filling(room).bytes().await;
        assert!(matches!(ended, Err(GitError::NoRoom { bytes_max: 10 })), "{ended:?}");
    }
}
