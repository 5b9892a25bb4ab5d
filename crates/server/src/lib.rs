//! What Botferry's two servers share: settings, drivers, probes, logs, metrics and traces.

mod listen;
mod logging;
mod man_pages;
mod metrics;
mod probes;
mod process;
mod services;
mod traces;

pub use listen::serve;
pub use logging::{LogFormat, LogSettings, start_logging};
pub use man_pages::write_man_pages_if_asked;
pub use metrics::{Setbacks, registry};
pub use probes::Probes;
pub use process::{run, termination};
pub use services::{Services, prepare};
pub use traces::Span;
