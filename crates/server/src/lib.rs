//! What Botferry's two servers share: settings, drivers, probes and logs.

mod probes;
mod process;
mod services;

pub use probes::Probes;
pub use process::{run, serve, start_logging, termination};
pub use services::{Services, prepare};
