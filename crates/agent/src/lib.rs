//! The backends of model nodes.
//!
//! A backend takes one call of the interpreter's, and works through its [`Host`]. It knows nothing
//! of runs, stores or queues.

mod account;
mod capture;
mod claw;
mod cli;
mod conversation;
mod host;
mod loopback;
mod prices;
mod provider;
mod settings;
mod tools;

use botferry_engine::graph::{Backend, ModelCall, ModelEnd};

pub use account::{Account, Owner};
pub use capture::{CAPTURE_BYTES_MAX, Captured, capture};
pub use host::{Halt, Host};
pub use prices::Prices;
pub use settings::{Agents, ModelSettings};

impl Agents {
    pub async fn run(&self, call: &ModelCall, host: &dyn Host) -> Result<ModelEnd, Halt> {
        match call.route.backend {
            Backend::Claw => claw::run(self, call, host).await,
            Backend::ClaudeCode | Backend::Codex => cli::run(self, call, host).await,
        }
    }
}
