//! How long things are kept, and how often that is seen to.

use std::time::Duration;

use botferry_types::Timestamp;
use clap::Args;

#[derive(Args, Clone, Debug)]
pub struct Retention {
    /// How long ended runs and their records are kept, such as 90d [default: for ever]
    #[arg(long, global = true, env = "BOTFERRY_RETENTION", value_name = "BOTFERRY_RETENTION")]
    #[arg(value_parser = parse_period)]
    pub retention: Option<Duration>,
    /// How long the audit log is kept [default: for ever]
    #[arg(long, global = true, env = "BOTFERRY_AUDIT_RETENTION")]
    #[arg(value_name = "BOTFERRY_AUDIT_RETENTION", value_parser = parse_period)]
    pub audit_retention: Option<Duration>,
    /// How often a server collects garbage by itself; 0s for never
    #[arg(long, global = true, env = "BOTFERRY_GC_INTERVAL", value_name = "BOTFERRY_GC_INTERVAL")]
    #[arg(default_value = "6h", value_parser = humantime::parse_duration)]
    pub gc_interval: Duration,
}

/// Zero often stands for "no limit", and here it would remove everything.
fn parse_period(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("it is zero; to keep things for ever, leave it unset".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

/// Without a period, nothing ever has.
pub fn has_passed(period: Option<Duration>, since: Timestamp, now: Timestamp) -> bool {
    period.is_some_and(|period| now.since(since) >= period)
}
