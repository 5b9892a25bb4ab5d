//! Agents through the vendors' real CLIs and a real model server. `tests/models` installs those,
//! and starts this program with no network but loopback.

#[macro_use]
#[path = "../agents/support.rs"]
mod support;

mod clis;
mod open_model;

use std::{env, fs, path::PathBuf};

/// Where the programs are. Every test asks first, so none runs outside the namespace.
fn installed() -> PathBuf {
    let prefix = env::var_os("BOTFERRY_TEST_MODELS").expect("run these tests with `tests/models`");
    let routes = fs::read_to_string("/proc/net/route").unwrap();
    assert!(routes.lines().count() <= 1, "the network reaches past loopback:\n{routes}");
    prefix.into()
}
