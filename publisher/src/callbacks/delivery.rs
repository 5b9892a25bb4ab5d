//! One callback's record, and what each outcome of an attempt means for it. No clock, no I/O.

use std::time::Duration;

use botferry_engine::{
    Reason,
    lifecycle::{Run, Standstill},
};
use botferry_ledger::{Expiry, Kind};
use botferry_types::{Digest, RunId, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The waits after each failed attempt: about three days in all.
const RETRY_SECONDS: [u64; 12] =
    [1, 5, 30, 120, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400, 86_400];
const RETRY_AFTER_MAX: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CallbackStatus {
    Pending,
    Sending,
    Delivered,
    Failed,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Callback {
    pub run_id: RunId,
    pub url: String,
    pub event: String,
    /// Kept as text, so that every attempt sends the same bytes.
    pub body: String,
    pub created_at: Timestamp,
    pub status: CallbackStatus,
    /// Since it was made, or last sent again on request.
    pub attempts: u32,
    pub attempted_at: Option<Timestamp>,
    /// Why the last attempt failed.
    pub reason: Option<Reason>,
    /// Of the next attempt. While one is being sent, when its sender counts as gone.
    pub due: Option<Timestamp>,
}

impl Kind for Callback {
    const KIND: &'static str = "callback";

    fn due(&self) -> Option<Timestamp> {
        self.due
    }

    /// While the run is there, this record is what says that the callback is not owed again.
    fn expiry(&self) -> Option<Expiry> {
        Some(Expiry::WithRun(self.run_id.clone()))
    }
}

pub struct Failure {
    pub reason: Reason,
    /// The least wait before another attempt. None if no attempt can succeed.
    pub retry_after: Option<Duration>,
}

/// Also the `webhook-id`. Names sort by run, and then in the order of the run's standstills.
pub fn name(run_id: &RunId, index: usize) -> String {
    format!("{run_id}-{:010}", index + 1)
}

impl Callback {
    pub fn new(run: &Run, url: &str, index: usize, now: Timestamp) -> Self {
        let Standstill { at, status, reason, is_parked } = &run.standstills[index];
        let event = if *is_parked { "run.parked".into() } else { format!("run.{status}") };
        // What the run shows now belongs to its latest standstill alone.
        let is_latest = index + 1 == run.standstills.len();
        let summary = is_latest.then(|| run.summary(None));
        let summary = summary.as_ref();
        let data = json!({
            "tenant": run.tenant,
            "run_id": run.run_id,
            "bot": run.launch.bot,
            "labels": run.launch.labels,
            "sequence": index + 1,
            "status": status,
            "reason": reason,
            "quality": summary.and_then(|run| run.quality),
            "retried_as": summary.and_then(|run| run.retried_as.as_ref()),
            "pause": summary.and_then(|run| run.pause.as_ref()).map(|pause| json!({
                "node": pause.node, "instructions": pause.instructions, "question": pause.question,
            })),
        });
        Self {
            run_id: run.run_id.clone(),
            url: url.into(),
            body: json!({"type": event, "timestamp": at, "data": data}).to_string(),
            event,
            created_at: now,
            status: CallbackStatus::Pending,
            attempts: 0,
            attempted_at: None,
            reason: None,
            due: Some(now),
        }
    }

    /// Scheme, host and port. The rest of a URL may hold a token.
    pub fn receiver(&self) -> String {
        url::Url::parse(&self.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }

    pub fn is_claimed(&self, now: Timestamp) -> bool {
        self.status == CallbackStatus::Sending && self.due.is_some_and(|until| now < until)
    }

    pub fn begin_attempt(&mut self, now: Timestamp, claim: Duration) {
        self.status = CallbackStatus::Sending;
        self.attempts += 1;
        self.attempted_at = Some(now);
        self.due = Some(now.plus(claim));
    }

    pub fn end_attempt(&mut self, outcome: Result<(), Failure>, now: Timestamp) {
        let Err(Failure { reason, retry_after }) = outcome else {
            (self.status, self.reason, self.due) = (CallbackStatus::Delivered, None, None);
            return;
        };
        let backoff = RETRY_SECONDS.get(self.attempts as usize - 1);
        self.due = backoff.zip(retry_after).map(|(seconds, asked)| {
            // Up to a quarter more, so that callbacks that failed together do not return together.
            let spread = u64::from(Digest::of(&self.body).hex().bytes().fold(0, u8::wrapping_add));
            let backoff = Duration::from_millis(seconds * (1000 + spread));
            now.plus(backoff.max(asked.min(RETRY_AFTER_MAX)))
        });
        self.status = self.due.map_or(CallbackStatus::Failed, |_| CallbackStatus::Pending);
        self.reason = Some(reason);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits between the attempts at a receiver that always fails in this way.
    fn waits(retry_after: Option<Duration>) -> Vec<Duration> {
        let (mut now, mut waits) = (Timestamp::default(), Vec::new());
        let stored = json!({
            "run_id": "r", "url": "", "event": "", "body": "{}", "created_at": now,
            "status": "pending", "attempts": 0,
        });
        let mut callback = Callback::deserialize(stored).unwrap();
        while callback.status == CallbackStatus::Pending {
            callback.begin_attempt(now, Duration::ZERO);
            callback.end_attempt(Err(Failure { reason: Reason::new("", ""), retry_after }), now);
            waits.extend(callback.due.map(|due| due.since(now)));
            now = callback.due.unwrap_or(now);
        }
        assert_eq!((callback.status, callback.due), (CallbackStatus::Failed, None));
        waits
    }

    #[test]
    fn attempts_back_off_for_days_and_heed_the_receiver_within_a_limit() {
        let plain = waits(Some(Duration::ZERO));
        assert!(plain.is_sorted() && plain[0] < Duration::from_secs(2), "{plain:?}");
        assert!((70..90).contains(&(plain.iter().sum::<Duration>().as_secs() / 3600)));
        assert_eq!(waits(Some(Duration::from_secs(90)))[0], Duration::from_secs(90));
        assert_eq!(waits(Some(Duration::MAX))[0], RETRY_AFTER_MAX);
        assert!(waits(None).is_empty());
    }
}
