//! Turns a command into a running process the way a shell would, and a failure into its cause.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Pid;

use crate::sys::{self, Failure, Launch};
use crate::wire::Moment;
use crate::{Command, SpawnError};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Loading a program from a slow disk takes less. The warden hears nobody meanwhile.
const START_WAIT_MAX: Duration = Duration::from_secs(10);

pub(crate) fn start(
    command: &Command,
    stdio: &[OwnedFd; 3],
    ruleset: Option<&OwnedFd>,
    deadline: Moment,
) -> Result<Pid, SpawnError> {
    let program = command.argv.first().filter(|program| !program.is_empty());
    let program = program.ok_or_else(|| SpawnError::invalid("it names no program"))?;
    let env: BTreeMap<&str, &str> =
        command.env.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let launch = Launch {
        argv: command
            .argv
            .iter()
            .map(|argument| c_string(argument, "an argument"))
            .collect::<Result<_, _>>()?,
        env: env.iter().map(|(name, value)| variable(name, value)).collect::<Result<_, _>>()?,
        candidates: candidates(program, env.get("PATH").unwrap_or(&DEFAULT_PATH))?,
        cwd: c_string(command.cwd.as_os_str().as_bytes(), "the directory")?,
        stdio: stdio.each_ref().map(AsFd::as_fd),
        ruleset: ruleset.map(AsFd::as_fd),
    };
    let reason = |errno: Errno| io::Error::from(errno).to_string();
    let not_executable =
        |reason: String| SpawnError::NotExecutable { program: program.clone(), reason };
    sys::spawn(&launch, deadline.min(Moment::now().after(START_WAIT_MAX))).map_err(|failure| {
        match failure {
            Failure::NotFound => SpawnError::NotFound { program: program.clone() },
            Failure::Exec(Errno::TOOBIG) => SpawnError::ArgumentsTooLong,
            Failure::Exec(Errno::NOENT) => not_executable(
                "its interpreter was not found; check its `#!` line, which must not end in CRLF"
                    .into(),
            ),
            Failure::Exec(Errno::ACCESS) if ruleset.is_some() => not_executable(
                "it is not an executable file, or lies outside what tools may read".into(),
            ),
            Failure::Host(errno)
            | Failure::Exec(errno @ (Errno::NOMEM | Errno::AGAIN | Errno::NFILE)) => {
                SpawnError::warden(format!("cannot start a process: {}", reason(errno)))
            }
            Failure::Exec(errno) => not_executable(reason(errno)),
            Failure::Directory(errno) => {
                SpawnError::Directory { cwd: command.cwd.clone(), reason: reason(errno) }
            }
            Failure::TimedOut if deadline.has_passed() => SpawnError::Lapsed,
            Failure::TimedOut => {
                not_executable(format!("it did not load within {START_WAIT_MAX:?}"))
            }
        }
    })
}

/// The files to try, in order. An empty entry of `PATH` means the working directory.
fn candidates(program: &str, search_path: &str) -> Result<Vec<CString>, SpawnError> {
    let directories = if program.contains('/') { "" } else { search_path }.split(':');
    let files = directories.map(|directory| std::path::Path::new(directory).join(program));
    files.map(|file| c_string(file.as_os_str().as_bytes(), "the program's path")).collect()
}

fn variable(name: &str, value: &str) -> Result<CString, SpawnError> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(SpawnError::invalid(format!("{name:?} cannot be the name of a variable")));
    }
    c_string(format!("{name}={value}"), &format!("the variable `{name}`"))
}

fn c_string(bytes: impl AsRef<[u8]>, what: &str) -> Result<CString, SpawnError> {
    CString::new(bytes.as_ref())
        .map_err(|_| SpawnError::invalid(format!("{what} holds a NUL byte")))
}
