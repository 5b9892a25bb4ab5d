//! The lines in which runs wait without a message.
//!
//! A run's position is one text that sorts in the order of service, so the head of any line is one
//! step into one index, however long the line is.

use std::ops::Range;

use botferry_engine::lifecycle::{Run, State, Status, Wait};
use botferry_store::{Room, RunRow, StoreError};
use botferry_types::{RunKey, Tenant, Timestamp};

use crate::{Ledger, LedgerError, row};

/// What the positions of all queued runs start with.
const KEPT_BACK: &str = "queued\n";
const PLACES: &str = "queued\nplace\n";

/// Begins a notice that the run which follows owes something.
pub const DEBT_NOTICE: &str = "owes ";
/// Begins a notice that the tenant which follows may have a place to fill.
pub const PLACE_NOTICE: &str = "place ";

#[derive(Clone, Copy)]
pub enum Line<'a> {
    /// The most urgent run first, and then the oldest. A key holds no control character.
    Key(&'a Tenant, &'a str),
    /// In the same order.
    Place(&'a Tenant),
    Held,
    /// The earliest first, by the store's clock.
    Backoff,
    /// In the same order.
    Deadline,
}

/// The positions that start with `prefix`, which ends in a newline.
fn starting_with(prefix: &str) -> Range<String> {
    prefix.into()..format!("{}\x0b", &prefix[..prefix.len() - 1])
}

fn instant(time: Timestamp) -> String {
    format!("{:020}", time.as_millis())
}

impl<'a> Line<'a> {
    fn of(run: &'a Run) -> Option<Self> {
        match run.state {
            State::Waiting(Wait::Key) => Some(Self::Key(&run.tenant, run.concurrency_key()?)),
            State::Waiting(Wait::Place) => Some(Self::Place(&run.tenant)),
            State::Held => Some(Self::Held),
            State::Delayed { .. } => Some(Self::Backoff),
            _ => run.patience().map(|_| Self::Deadline),
        }
    }

    fn prefix(self) -> String {
        match self {
            Self::Key(tenant, key) => format!("{KEPT_BACK}key\n{tenant}\n{key}\n"),
            Self::Place(tenant) => format!("{PLACES}{tenant}\n"),
            Self::Held => format!("{KEPT_BACK}held\n"),
            Self::Backoff => format!("{KEPT_BACK}backoff\n"),
            Self::Deadline => "deadline\n".into(),
        }
    }

    /// The positions below this one are due by `now`.
    fn due_below(self, now: Timestamp) -> String {
        format!("{}{}", self.prefix(), instant(now))
    }
}

/// What publishers should hear of a run that has just been written.
pub(crate) fn notices(before: Option<&Run>, run: &Run) -> impl Iterator<Item = String> + use<> {
    let left_a_place = before.is_some_and(|before| before.seating.running.is_some())
        && run.seating.running.is_none();
    let place = left_a_place || run.state == State::Waiting(Wait::Place);
    let debt = run.concurrency_key().is_some() && run.awaits_publisher();
    let place = place.then(|| format!("{PLACE_NOTICE}{}", run.tenant));
    place.into_iter().chain(debt.then(|| format!("{DEBT_NOTICE}{}", run.key())))
}

impl Ledger {
    /// The run's row, with its position in line.
    pub(crate) async fn row_of(&self, run: &Run) -> Result<RunRow, LedgerError> {
        let Some(line) = Line::of(run) else { return Ok(row::of_run(run, None)) };
        let rank = match run.patience() {
            Some(patience) => instant(self.runs.clock().await?.plus(patience)),
            None => (9 - run.urgency()).to_string(),
        };
        Ok(row::of_run(run, Some(format!("{}{rank} {}", line.prefix(), run.key()))))
    }

    /// The first runs of a line, or those that follow a position in it.
    pub async fn line(
        &self,
        line: Line<'_>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, RunKey)>, LedgerError> {
        let mut positions = starting_with(&line.prefix());
        positions.start = after.map_or(positions.start, |after| format!("{after}\n"));
        Ok(self.runs.in_line(positions, limit).await?)
    }

    pub async fn head_of(&self, line: Line<'_>) -> Result<Option<RunKey>, LedgerError> {
        Ok(self.line(line, None, 1).await?.pop().map(|(_, key)| key))
    }

    /// The first runs of a timed line whose time has come.
    pub async fn overdue(&self, line: Line<'_>, limit: usize) -> Result<Vec<RunKey>, LedgerError> {
        if self.head_of(line).await?.is_none() {
            return Ok(Vec::new());
        }
        let positions = line.prefix()..line.due_below(self.runs.clock().await?);
        Ok(self.runs.in_line(positions, limit).await?.into_iter().map(|(_, key)| key).collect())
    }

    /// Whether the backoff or the pause of a run, as it was read, has lasted its time.
    pub async fn is_overdue(&self, record: &crate::Record) -> Result<bool, LedgerError> {
        let line = Line::of(record.run()).filter(|_| record.run().patience().is_some());
        let Some((line, position)) = line.zip(record.position.as_ref()) else { return Ok(false) };
        Ok(*position < line.due_below(self.runs.clock().await?))
    }

    /// Those that have a run which waits for a place. It takes one step for each.
    pub async fn tenants_in_line(&self) -> Result<Vec<Tenant>, LedgerError> {
        let (mut tenants, mut positions) = (Vec::new(), starting_with(PLACES));
        while let Some((_, first)) = self.runs.in_line(positions.clone(), 1).await?.pop() {
            positions.start = starting_with(&Line::Place(&first.tenant).prefix()).end;
            tenants.push(first.tenant);
        }
        Ok(tenants)
    }

    /// How many queued runs are kept out of each queue.
    pub(crate) async fn kept_back(&self) -> Result<Vec<(String, u64)>, StoreError> {
        self.runs.line_counts(starting_with(KEPT_BACK)).await
    }

    /// The seats of a room that a tenant with this limit may take, lowest first.
    pub async fn vacancies(
        &self,
        tenant: &Tenant,
        room: Room,
        limit: u32,
    ) -> Result<Vec<u32>, LedgerError> {
        let status = if room == Room::Running { Status::Running } else { Status::Queued };
        let taken = self.runs.seats_taken(tenant, room).await?;
        if taken.len() >= limit as usize {
            return Ok(Vec::new());
        }
        let unseated = self.runs.unseated(tenant, room, &status.to_string()).await?;
        Ok(botferry_engine::fleet::vacant_seats(limit, taken, unseated).collect())
    }
}
