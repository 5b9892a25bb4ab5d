//! Starts, confines and ends the processes of tools.
//!
//! A *cell* holds the processes of one attempt. Its tools are children of a *warden*: a small copy of the
//! current binary that outlives the runner just long enough to kill them, and keeps time while the runner is
//! frozen. A warden serves one cell at a time and is reused.
//!
//! | In the runner | Between them | In the warden |
//! |---|---|---|
//! | `pool`, `cell`, `process`, `link` | `wire`, `nursery` | `serve`, `launch`, `confine`, `descendants`, `sys` |

mod cell;
#[cfg_attr(not(target_os = "linux"), path = "confine/unsupported.rs")]
mod confine;
mod descendants;
mod launch;
mod link;
mod nursery;
mod policy;
mod pool;
mod process;
mod serve;
mod sys;
mod toolchains;
mod wire;

pub use cell::{COMMAND_BYTES_MAX, Cell, Command, SpawnError};
pub use confine::confinement_gaps;
pub use nursery::serve_if_warden;
pub use policy::{CellSpec, Policy, PolicyError, Reach};
pub use pool::Wardens;
pub use process::{Exit, Output, Process};
pub use toolchains::toolchain_environment;
