//! The programs that `tests/install` provides, with none of the developer's settings.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A file of `deploy/`.
pub fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

pub fn tool(name: &str, home: &Path) -> Command {
    let prefix = std::env::var_os("BOTFERRY_TEST_TOOLS").expect("run the tests with `tests/run`");
    let mut command = Command::new(Path::new(&prefix).join("bin").join(name));
    command.env_clear().env("HOME", home).env("TMPDIR", home).current_dir(home);
    command
}

/// Its standard output or, if it fails, all that it printed.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() {
        Ok(printed)
    } else {
        Err(printed + &String::from_utf8_lossy(&output.stderr))
    }
}

/// For a server that cannot choose a port and tell it.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}
