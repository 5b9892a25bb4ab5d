//! The scripts that drive the web console in a browser.

use std::{env, path::Path};

use tokio::process::Command;

/// Node on a file of `publisher/console/tests`, with none of the developer's settings or proxies.
pub fn browser_script(file: &str, home: &Path) -> Command {
    let tools = env::var_os("BOTFERRY_TEST_TOOLS").expect("run the tests with `tests/run`");
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../publisher/console/tests");
    let mut command = Command::new(Path::new(&tools).join("bin/node"));
    command.arg("--test-reporter=tap").arg(scripts.join(file));
    command.env_clear().env("HOME", home).env("BOTFERRY_TEST_TOOLS", tools);
    for name in ["PATH", "SCREENSHOTS"] {
        command.envs(env::var_os(name).map(|value| (name, value)));
    }
    command.current_dir(home).kill_on_drop(true);
    command
}
