//! Rollouts, versions, holds and backups, with the real programs and services.
//!
//! A debug build stands in for one of other versions when `BOTFERRY_TEST_WINDOW` is set, and the
//! label `test-next-version` for a feature that needs the newer version.

mod backup;
mod holds;
mod load;
mod promote;
mod readiness;
mod release;
mod snag;
#[expect(dead_code, reason = "the fault tests use the rest")]
#[path = "../faults/stage.rs"]
mod stage;
mod status;
mod under_load;
mod versions;
