//! Lists, replays and drops the messages that runners could not use.
//!
//! A replay never sends a letter's bytes: it asks the run store what the run needs now. A letter
//! leaves its queue only after that, so an interrupted command can be repeated.

use schemars::JsonSchema;
use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime},
};

use botferry_broker::{BrokerError, DEAD_LETTERS_READ_MAX, DeadLetter, Reading};
use botferry_engine::lifecycle::{DAMAGED_MESSAGES_MAX, State};
use botferry_ledger::LedgerError;
use botferry_queue_schema::{Address, RunMessage};
use botferry_store::Dispatch;
use botferry_types::{Digest, RunId, RunKey, Timestamp};
use futures::{StreamExt as _, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::{
    ApiError, Caller, Publisher,
    request::{LettersRequest, ResumeRequest},
};

/// Above the largest message that a publisher writes.
const BODY_BYTES_SHOWN: usize = 64 << 10;
const ID_DIGITS: usize = 16;
const REPLAYS_AT_ONCE: usize = 32;
/// For all of a request's replays, during which nobody else can read the letters.
const REPLAY_TIME_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Letter {
    /// A digest of the letter, so it is the same for every reader.
    pub id: String,
    pub at: Timestamp,
    pub queue: String,
    pub reason: String,
    pub message_id: String,
    pub run_id: Option<RunId>,
    pub bytes: usize,
    /// Printable ASCII, with every other byte escaped. Lists leave it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Letters<T> {
    /// Oldest first.
    pub letters: Vec<T>,
    /// How many more lie behind those that one request reads.
    pub unread: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Settled {
    pub id: String,
    pub run_id: Option<RunId>,
    #[serde(flatten)]
    pub outcome: Fate,
}

/// Only a refused letter stays in the queue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Fate {
    Dispatched,
    Resumed,
    /// The run has got past this message.
    NotNeeded,
    Dropped,
    Refused {
        refusal: ApiError,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Disposal {
    Replay,
    Drop,
}

struct Entry {
    letter: Letter,
    run: Option<RunKey>,
    /// Finer than the letter's own.
    at: SystemTime,
    position: usize,
}

fn unread(reading: &dyn Reading) -> u64 {
    reading.total().saturating_sub(DEAD_LETTERS_READ_MAX.into())
}

fn not_found(id: &str) -> ApiError {
    ApiError::new("letter_not_found", format!("there is no dead letter {id:.64}"))
        .hint("`botferry dlq list` shows the ids")
}

impl From<BrokerError> for ApiError {
    fn from(error: BrokerError) -> Self {
        match error {
            BrokerError::DeadLettersInUse => Self::new("service_unavailable", error.to_string())
                .hint("try again in a moment, and stop any other consumer of `botferry.dead`"),
            _ => LedgerError::from(error).into(),
        }
    }
}

impl Publisher {
    pub(crate) async fn list_letters(&self) -> Result<Letters<Letter>, ApiError> {
        self.look_at_letters(None).await
    }

    pub(crate) async fn show_letter(&self, id: &str) -> Result<Letter, ApiError> {
        let letters = self.look_at_letters(Some(id)).await?.letters;
        letters.into_iter().find(|letter| letter.id == id).ok_or_else(|| not_found(id))
    }

    pub(crate) async fn dispose_of_letters(
        &self,
        caller: &Caller,
        disposal: Disposal,
        LettersRequest { ids, all }: LettersRequest,
    ) -> Result<Letters<Settled>, ApiError> {
        if all != ids.is_empty() {
            return Err(ApiError::invalid("give either `ids` or `all`"));
        }
        let (reading, mut chosen) = self.read_letters(None).await?;
        let known: HashSet<_> = chosen.iter().map(|entry| &entry.letter.id).collect();
        if let Some(unknown) = ids.iter().find(|id| !known.contains(id)) {
            reading.close(&[]).await?;
            return Err(not_found(unknown));
        }
        let ids: HashSet<_> = ids.into_iter().collect();
        chosen.retain(|entry| all || ids.contains(&entry.letter.id));
        let action =
            if matches!(disposal, Disposal::Drop) { "dlq.dropped" } else { "dlq.replayed" };
        self.audit_intent(caller, action, "dlq", serde_json::json!({"letters": chosen.len()}))
            .await?;
        // A run may have several letters, and is seen to once.
        let runs: HashSet<_> = chosen.iter().map(|entry| entry.run.clone()).collect();
        let deadline = Instant::now() + REPLAY_TIME_MAX;
        let fates = stream::iter(runs).map(|run| async move {
            let fate = match disposal {
                Disposal::Replay => {
                    timeout_at(deadline, self.replay(caller, run.as_ref())).await.unwrap_or_else(
                        |_| Err(ApiError::new("service_unavailable", "its replay took too long")),
                    )
                }
                Disposal::Drop => Ok(Fate::Dropped),
            };
            (run, fate.unwrap_or_else(|refusal| Fate::Refused { refusal }))
        });
        let fates: HashMap<_, _> = fates.buffer_unordered(REPLAYS_AT_ONCE).collect().await;
        let (mut letters, mut removed) = (Vec::new(), Vec::new());
        for Entry { letter: Letter { id, run_id, .. }, run, position, .. } in chosen {
            let outcome = fates[&run].clone();
            if !matches!(outcome, Fate::Refused { .. }) {
                removed.push(position);
            }
            letters.push(Settled { id, run_id, outcome });
        }
        let unread = unread(&*reading);
        reading.close(&removed).await?;
        tracing::info!(caller.actor, letters = removed.len(), "dead letters were removed");
        Ok(Letters { letters, unread })
    }

    async fn replay(&self, caller: &Caller, key: Option<&RunKey>) -> Result<Fate, ApiError> {
        let key = key.ok_or_else(|| {
            ApiError::new("letter_names_no_run", "the letter names no run")
                .hint("drop it: a run that lacks a message gets another by itself")
        })?;
        let run = self.ledger.load(key).await?.into_run();
        match run.state {
            State::Queued => {
                let wanted = Dispatch { key: run.key(), dispatch: run.dispatch };
                let sent = self.outbox.send_again(wanted).await?;
                Ok(sent.map_or(Fate::NotNeeded, |_| Fate::Dispatched))
            }
            State::Paused(_) if run.damaged_messages >= DAMAGED_MESSAGES_MAX => {
                let same_bytes = ResumeRequest { frozen: true, ..ResumeRequest::default() };
                let step = self.plan_resume(key, same_bytes).await?;
                if !step.is_in_place() {
                    // It was cancelled just now, and stays so.
                    return Ok(Fate::NotNeeded);
                }
                self.take_step(caller, step, None).await.map(|_| Fate::Resumed)
            }
            _ => Ok(Fate::NotNeeded),
        }
    }

    async fn look_at_letters(&self, shown: Option<&str>) -> Result<Letters<Letter>, ApiError> {
        let (reading, entries) = self.read_letters(shown).await?;
        let unread = unread(&*reading);
        reading.close(&[]).await?;
        Ok(Letters { letters: entries.into_iter().map(|entry| entry.letter).collect(), unread })
    }

    /// Keeps the body of the letter `shown`, and of no other.
    async fn read_letters(
        &self,
        shown: Option<&str>,
    ) -> Result<(Box<dyn Reading>, Vec<Entry>), ApiError> {
        let (mut reading, mut entries) = (self.ledger.broker.dead_letters().await?, Vec::new());
        while let Some(letter) = reading.next().await? {
            entries.push(self.entry(letter, entries.len(), shown));
        }
        // A reader that died may have shuffled the queue, but not the letters' times.
        entries.sort_by(|a, b| (a.at, &a.letter.id).cmp(&(b.at, &b.letter.id)));
        Ok((reading, entries))
    }

    fn entry(&self, letter: DeadLetter, position: usize, shown: Option<&str>) -> Entry {
        let DeadLetter { message, queue, reason, at } = letter;
        let age = at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (micros, content) = (age.as_micros(), Digest::of(&message.body));
        let id = Digest::of(format!("{micros}/{content}/{}", message.id));
        let id = id.hex()[..ID_DIGITS].to_owned();
        let decoded = || RunMessage::decode(&message.body, self.ledger.window.versions()).ok();
        let address = message.id.parse::<Address>().ok().or_else(|| Some(decoded()?.address));
        let run = address.map(|address| address.key);
        let start = &message.body[..message.body.len().min(BODY_BYTES_SHOWN)];
        let letter = Letter {
            body: (shown == Some(&id)).then(|| inert(start)),
            at: Timestamp::default().plus(age),
            run_id: run.as_ref().map(|key| key.run_id.clone()),
            bytes: message.body.len(),
            message_id: message.id,
            id,
            queue,
            reason,
        };
        Entry { letter, run, at, position }
    }
}

/// Quotes stay as they are, so that JSON can still be read.
fn inert(bytes: &[u8]) -> String {
    let pieces = bytes.split(|byte| *byte == b'"').map(|piece| piece.escape_ascii().to_string());
    pieces.collect::<Vec<_>>().join("\"")
}
