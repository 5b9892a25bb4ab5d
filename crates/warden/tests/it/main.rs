//! Tests with real processes. This binary is also their warden, and the runner of each test.
//!
//! Each test runs in a process of its own, once for each kind of host that can be imitated here.

#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod lifetime;
mod spawning;
mod support;

use std::pin::Pin;

use libtest_mimic::{Arguments, Trial};

use crate::support::Host;

const TEST_VARIABLE: &str = "WARDEN_TEST";

type Test = (&'static str, fn() -> Pin<Box<dyn Future<Output = ()>>>);

#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), || Box::pin($test()))),*] };
}

#[cfg(target_os = "linux")]
const SUITES: &[&[Test]] = &[spawning::TESTS, lifetime::TESTS, confinement::TESTS];
#[cfg(not(target_os = "linux"))]
const SUITES: &[&[Test]] = &[spawning::TESTS];
/// Parts that tests start as further processes.
#[cfg(target_os = "linux")]
const ROLES: &[&[Test]] = &[lifetime::ROLES, confinement::ROLES];
#[cfg(not(target_os = "linux"))]
const ROLES: &[&[Test]] = &[];

fn main() {
    botferry_warden::serve_if_warden();
    if let Ok(name) = std::env::var(TEST_VARIABLE) {
        return run_here(&name);
    }
    let trials = SUITES.concat().into_iter().flat_map(|(name, _)| {
        Host::available().into_iter().map(move |host| {
            Trial::test(format!("{name}::{}", host.name()), move || {
                let output = host.command(name).output()?;
                if output.status.success() {
                    return Ok(());
                }
                Err(format!("{}\n{}", output.status, String::from_utf8_lossy(&output.stderr))
                    .into())
            })
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn run_here(name: &str) {
    Host::imitate();
    let (_, test) =
        [SUITES, ROLES].concat().concat().into_iter().find(|(known, _)| *known == name).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        tokio::time::timeout(support::PATIENCE, test()).await.expect("the test hung")
    });
}
