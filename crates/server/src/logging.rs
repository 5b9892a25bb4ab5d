//! The log, on stderr. A line about a run has the fields `run_id` and `tenant`.

use std::io::IsTerminal as _;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct LogSettings {
    /// How to write the log on stderr
    #[arg(long, env = "BOTFERRY_LOG_FORMAT", value_name = "BOTFERRY_LOG_FORMAT")]
    #[arg(default_value = "text")]
    pub log_format: LogFormat,
}

/// `BOTFERRY_LOG` takes a filter such as `botferry=debug`.
pub fn start_logging(default_filter: &str, format: LogFormat) {
    let filter = EnvFilter::try_from_env("BOTFERRY_LOG").unwrap_or_else(|_| default_filter.into());
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    // It would report a closed stderr on stderr, and panic.
    let log = tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_env_filter(filter)
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(colour).with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
