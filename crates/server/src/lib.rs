//! What Botferry's two servers share: settings, drivers, probes, logs, metrics and traces.

mod logging;
mod metrics;
mod probes;
mod process;
mod services;
mod traces;

pub use logging::{LogFormat, LogSettings, start_logging};
pub use metrics::{Setbacks, registry};
pub use probes::Probes;
pub use process::{run, serve, termination};
pub use services::{Services, prepare};
pub use traces::Span;
