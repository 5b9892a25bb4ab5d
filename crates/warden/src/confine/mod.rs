//! Confinement on Linux, in two layers.
//!
//! The warden takes on the outer layer once, and tools inherit it: no capabilities, no new privileges, and no
//! signals to anything outside the warden's own tree. Sharing that layer lets a tool stop a server that an
//! earlier tool of its attempt started. It also puts the warden in reach, which `seccomp` takes back.
//!
//! Each tool adds the inner layer: the files of its cell. A process can inspect only those in its own layer, which
//! keeps the memory, environment and descriptors of the runner, the warden and other tools closed.

mod covers;
mod files;
mod seccomp;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets};

use self::covers::Covers;
use self::files::Rulesets;
use crate::{CellSpec, Policy, Reach};

/// What this kernel cannot enforce, a sentence each. Empty when every guarantee holds.
pub fn confinement_gaps() -> Vec<String> {
    let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let checks = [
        (
            strict().handle_access(AccessFs::ReadFile).is_ok(),
            "tools can read and write the runner's files: Landlock is missing or disabled (Linux 5.13)",
        ),
        (
            strict().handle_access(AccessFs::Truncate).is_ok(),
            "tools can truncate the runner's files: that takes Landlock ABI 3 (Linux 6.2)",
        ),
        (
            strict().scope(Scope::Signal).is_ok(),
            "tools can signal the runner and other runs: that takes Landlock ABI 6 (Linux 6.12)",
        ),
        (
            seccomp::is_available(),
            "tools can kill their warden and lower the runner's limits: that takes seccomp on x86-64 or AArch64",
        ),
        (
            Path::new("/proc/thread-self/children").exists(),
            "a process that leaves its tool's process group outlives the run: the kernel lacks CONFIG_PROC_CHILDREN",
        ),
    ];
    checks.into_iter().filter(|(holds, _)| !holds).map(|(_, gap)| gap.to_owned()).collect()
}

/// Proof that this warden is in the outer layer, and the source of inner ones.
pub(crate) struct Confinement {
    policy: Policy,
    covers: Option<Covers>,
    rulesets: Rulesets,
}

impl Confinement {
    pub fn enter(policy: Policy) -> io::Result<Self> {
        let covers = Covers::start(&policy)?;
        enter_outer_layer(policy.reach)?;
        Ok(Self { policy, covers, rulesets: Rulesets::default() })
    }

    /// The inner layer for the tools of `cell`. No tool of an earlier cell may be alive.
    pub fn prepare(&mut self, cell: &CellSpec) -> io::Result<Option<Rc<OwnedFd>>> {
        let covered = self.covers.as_ref().map_or(Ok(vec![]), |covers| covers.show_only(cell))?;
        self.rulesets.of(&self.policy, cell, &covered)
    }
}

fn enter_outer_layer(reach: Reach) -> io::Result<()> {
    // With this set, not even root regains capabilities through `exec`.
    rustix::thread::set_no_new_privs(true)?;
    let (kept, scopes) = match reach {
        Reach::System => (CapabilitySet::empty(), Scope::Signal | Scope::AbstractUnixSocket),
        // These let root use the files of other users. Landlock binds it all the same.
        Reach::Host => (
            CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER,
            Scope::Signal.into(),
        ),
    };
    let kept = kept & rustix::thread::capabilities(None)?.effective;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets)?;

    // Every layer forbids moving files between directories unless it says otherwise.
    let moves = PathBeneath::new(PathFd::new("/").map_err(io::Error::other)?, AccessFs::Refer);
    if Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(scopes).is_ok() {
        let layer = || {
            Ruleset::default()
                .scope(scopes)?
                .handle_access(AccessFs::Refer)?
                .create()?
                .add_rule(moves)
        };
        layer().and_then(|layer| layer.restrict_self()).map_err(io::Error::other)?;
    }
    if seccomp::is_available() { seccomp::install() } else { Ok(()) }
}
