//! What a run must hold before it is dispatched, and how long it keeps that.
//!
//! A run takes its concurrency key first and then a place among its tenant's running runs, so one
//! that waits for a key uses up no place. The store gives each seat to one run at a time.

use std::time::Duration;

use botferry_types::RunId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Run, State};
use crate::Reason;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

/// Of a tenant's runs with one key, one is under way at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Concurrency {
    pub key: String,
    #[serde(default)]
    pub policy: Overlap,
}

/// What a launch does when another run holds its key, or waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Queue,
    Skip,
    Replace,
}

/// How a launch shares the fleet with others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sharing {
    pub priority: Priority,
    pub concurrency: Option<Concurrency>,
    /// How long any one pause may last.
    pub pause_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Seating {
    /// Kept until the run ends.
    pub has_key: bool,
    /// Its place among the tenant's running runs, kept while it is dispatched or running.
    pub running: Option<u32>,
    /// Its seat among the tenant's queued runs, kept until it starts or pauses.
    pub queued: Option<u32>,
    /// Whether it needs a place. A runner sets this if a limit has come since the run was queued.
    pub is_limited: bool,
    /// Whether it lost its runner, and has not started again.
    pub is_recovered: bool,
    pub replaced_by: Option<RunId>,
}

/// What its tenant's limits give a run that is launched or resumed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub queued: Option<u32>,
    pub is_limited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Key,
    Place,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Run {
    pub fn concurrency_key(&self) -> Option<&str> {
        self.launch.sharing.concurrency.as_ref().map(|concurrency| &*concurrency.key)
    }

    /// Only a launch skips or replaces. Whatever continues or repeats a run waits its turn.
    pub fn overlap(&self) -> Overlap {
        let own = self.launch.sharing.concurrency.as_ref().filter(|_| self.lineage.is_none());
        own.map_or(Overlap::Queue, |concurrency| concurrency.policy)
    }

    /// Whether it was launched to replace others, or descends from a run that was.
    pub fn yields_to_newer(&self) -> bool {
        self.launch.sharing.concurrency.as_ref().is_some_and(|c| c.policy == Overlap::Replace)
    }

    /// One digit, and the higher goes first. Those above 4 are urgent to the broker.
    pub fn urgency(&self) -> u8 {
        match self.launch.sharing.priority {
            _ if self.seating.is_recovered => 8,
            // Its work had the key already.
            _ if self.invocation.retry > 0 && self.state == State::Waiting(Wait::Key) => 8,
            Priority::High => 6,
            Priority::Normal => 4,
            Priority::Low => 2,
        }
    }

    /// How long the run stays as it is, if only time has to pass.
    pub fn patience(&self) -> Option<Duration> {
        match self.state {
            State::Delayed { wait } => Some(wait),
            State::Paused(_) => self.launch.sharing.pause_timeout,
            _ => None,
        }
    }

    /// Seats a run that is not stored yet.
    pub fn enter(&mut self, entry: Entry, has_key: bool) {
        let Entry { queued, is_limited } = entry;
        self.seating = Seating { has_key, queued, is_limited, ..Seating::default() };
        if !matches!(self.state, State::Delayed { .. }) {
            self.approach();
        }
    }

    /// The one way into the queue: as far towards it as the run's seats allow.
    pub(super) fn approach(&mut self) {
        self.state = if self.concurrency_key().is_some() && !self.seating.has_key {
            State::Waiting(Wait::Key)
        } else if self.seating.is_limited && self.seating.running.is_none() {
            State::Waiting(Wait::Place)
        } else {
            State::Queued
        };
    }

    pub(super) fn take_key(&mut self) -> bool {
        let waits = self.state == State::Waiting(Wait::Key);
        if waits {
            self.seating.has_key = true;
            self.approach();
        }
        waits
    }

    pub(super) fn take_place(&mut self, place: Option<u32>) -> bool {
        let waits = self.state == State::Waiting(Wait::Place);
        if waits {
            (self.seating.running, self.seating.is_limited) = (place, place.is_some());
            self.approach();
        }
        waits
    }

    pub(super) fn keep_back(&mut self, dispatch: u64) -> bool {
        let is_dispatched = self.state == State::Queued && self.dispatch == dispatch;
        if is_dispatched {
            (self.seating.running, self.seating.is_limited) = (None, true);
            self.dispatch += 1;
            self.approach();
        }
        is_dispatched
    }

    /// Gives up what the run's new state has no claim to.
    pub(super) fn leave_seats(&mut self) {
        let seating = &mut self.seating;
        match self.state {
            State::Queued => {}
            State::Delayed { .. } | State::Held | State::Waiting(_) => seating.running = None,
            State::Running { .. } => (seating.queued, seating.is_recovered) = (None, false),
            State::Paused(_) => {
                (seating.running, seating.queued, seating.is_recovered) = (None, None, false);
            }
            State::Ended(_) => *seating = Seating::default(),
        }
    }

    pub(super) fn waiting_for(&self) -> Option<Reason> {
        Some(match self.state {
            State::Waiting(Wait::Key) => Reason::new(
                "concurrency_key",
                format!("it waits for the concurrency key `{}`", self.concurrency_key()?),
            ),
            State::Waiting(Wait::Place) => Reason::new(
                "tenant_limit",
                format!(
                    "it waits for a place within tenant {}'s limit on running runs",
                    self.tenant
                ),
            ),
            State::Delayed { wait } => Reason::new(
                "backoff",
                format!("it waits out a backoff of {}", humantime::format_duration(wait)),
            ),
            _ => return None,
        })
    }
}
