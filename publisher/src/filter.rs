//! Which runs a bulk command means, and where it has got to.
//!
//! A root run's id starts with the time of its launch, so a span of time is a range of ids.

use schemars::JsonSchema;
use std::time::Duration;

use botferry_engine::lifecycle::{RunSummary, Status};
use botferry_types::{Digest, RunId, Timestamp};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{ApiError, request::check_items};

/// A run must match every field that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Runs of this bot. NAME covers NAME/FILE.bot too
    #[arg(long)]
    pub bot: Option<String>,
    /// Runs of this snapshot
    #[arg(long, value_name = "DIGEST")]
    pub snapshot: Option<Digest>,
    /// Runs whose latest attempt was in this epoch
    #[arg(long)]
    pub epoch: Option<u64>,
    /// Runs whose reason has this code, such as parked or TIMEOUT
    #[arg(long, value_name = "CODE")]
    pub reason: Option<String>,
    /// Runs of this status [default: each that the command applies to]
    #[arg(long, value_parser = Filter::statuses())]
    pub status: Option<Status>,
    /// Runs launched from then on: a time such as 2027-01-02T09:00:00Z, or an age such as 2h
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Runs launched before then
    #[arg(long, value_name = "WHEN")]
    pub until: Option<String>,
}

impl Filter {
    /// Reads a status on a command line.
    pub fn statuses() -> impl TypedValueParser<Value = Status> {
        let names =
            ["queued", "running", "paused", "completed", "failed", "cancelled", "timed_out"];
        PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
    }
}

/// The ids that are left to look at: from `floor`, and below `ceiling`.
pub struct Span {
    pub floor: Option<RunId>,
    pub ceiling: Option<RunId>,
}

impl Filter {
    pub(crate) fn span(&self, cursor: &Cursor) -> Result<Span, ApiError> {
        if *self == Self::default() {
            return Err(ApiError::invalid("name a run, or give a filter").hint(
                "a filter has at least one of bot, snapshot, epoch, reason, status, since and until",
            ));
        }
        check_items("bot", self.bot.iter())?;
        let bound = |field, text: &Option<String>| {
            text.as_ref().map(|text| first_id_at(field, text, cursor.began())).transpose()
        };
        let (floor, until) = (bound("since", &self.since)?, bound("until", &self.until)?);
        if floor.is_some() && until.is_some() && floor >= until {
            return Err(ApiError::invalid("`since` is not before `until`"));
        }
        Ok(Span { floor, ceiling: until.into_iter().chain(cursor.reached.clone()).min() })
    }

    /// The bot, if the store's index of whole names finds all that is meant.
    pub(crate) fn exact_bot(&self) -> Option<String> {
        self.bot.clone().filter(|bot| bot.contains('/'))
    }

    /// The range of ids has seen to the time.
    pub(crate) fn matches(&self, run: &RunSummary) -> bool {
        let code = run.reason.as_ref().map_or("", |reason| &reason.code);
        let bundle = run.bot.split('/').next();
        self.bot.as_deref().is_none_or(|bot| bot == run.bot || Some(bot) == bundle)
            && self.snapshot.is_none_or(|snapshot| snapshot == run.snapshot)
            && self.epoch.is_none_or(|epoch| Some(epoch) == run.epoch)
            && self.status.is_none_or(|status| status == run.status)
            && self
                .reason
                .as_ref()
                .is_none_or(|wanted| run.reason.is_some() && wanted.eq_ignore_ascii_case(code))
    }
}

/// Sorts below every id of that millisecond, and above every earlier one.
fn first_id_at(field: &str, text: &str, now: Duration) -> Result<RunId, ApiError> {
    let time = Timestamp::try_from(text.to_owned()).map(|time| time.since(Timestamp::default()));
    let time = time.or_else(|_| humantime::parse_duration(text).map(|age| now.saturating_sub(age)));
    let time = time.map_err(|_| {
        ApiError::invalid(format!("`{field}` is neither a time nor an age"))
            .hint("write a time such as `2027-01-02T09:00:00Z`, or an age such as `2h`")
    })?;
    let millis = time.as_millis();
    Ok(format!("{:08x}-{:04x}", millis >> 16, millis & 0xffff).parse().expect("hex digits"))
}

/// One bulk command across its pages, written `COMMAND.RUN`.
pub struct Cursor {
    /// Holds the time from which ages count, so that they do not slide from page to page.
    command: Uuid,
    reached: Option<RunId>,
}

impl Cursor {
    /// Without a text, a new command begins.
    pub fn parse(text: Option<&str>) -> Result<Self, ApiError> {
        let Some(text) = text else { return Ok(Self { command: Uuid::now_v7(), reached: None }) };
        let parsed = text.split_once('.').and_then(|(command, reached)| {
            let command =
                Uuid::parse_str(command).ok().filter(|id| id.get_timestamp().is_some())?;
            Some(Self { command, reached: Some(reached.parse().ok()?) })
        });
        parsed.ok_or_else(|| ApiError::invalid("`cursor` is not a `next_cursor` of this route"))
    }

    pub fn after(&self, run_id: &RunId) -> String {
        format!("{}.{run_id}", self.command)
    }

    /// What the runs that this command makes are marked with.
    pub fn command(&self) -> Digest {
        Digest::of(self.command.as_bytes())
    }

    fn began(&self) -> Duration {
        let (seconds, nanos) = self.command.get_timestamp().expect("checked when parsed").to_unix();
        Duration::new(seconds, nanos)
    }
}
