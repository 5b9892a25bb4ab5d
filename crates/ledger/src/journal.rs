//! The journal's older events: writing them out as segments, and reading them back.
//!
//! Only events that are already committed go into a segment, so it is true whoever writes it.

use botferry_engine::lifecycle::{Ends, Event, EventKind, OperationView, Passage, Run};
use botferry_store::Segment;
use serde_json::value::RawValue;

use crate::{Found, Ledger, LedgerError};

/// A page ends early once this much has been read for it.
const PAGE_BYTES_MAX: usize = 4 << 20;

#[derive(Debug)]
pub struct EventPage {
    pub events: Vec<Event>,
    /// The number of the last event that was looked at.
    pub cursor: u64,
    pub has_more: bool,
}

fn bytes_of(events: &[Box<RawValue>]) -> usize {
    events.iter().map(|event| event.get().len()).sum()
}

fn damaged(run: &Run, reason: impl ToString) -> LedgerError {
    LedgerError::unreadable(format!("the journal of run {}", run.run_id), reason)
}

fn parse(run: &Run, event: &RawValue) -> Result<Event, LedgerError> {
    serde_json::from_str(event.get()).map_err(|error| damaged(run, error))
}

impl Found {
    /// The rank of the run's own operations.
    fn ends(&self) -> Ends {
        if self.child.is_some() { Ends::Child } else { Ends::Root }
    }
}

impl Ledger {
    pub(crate) async fn move_full_tail_to_a_segment(
        &self,
        committed: &Run,
        next: &mut Run,
    ) -> Result<(), LedgerError> {
        // In order, so that a crash leaves no segment whose predecessor is missing.
        for passage @ Passage(first, last, ..) in committed.journal.cut_tail(&committed.run_id) {
            let events = &next.journal.tail[..=(last - first) as usize];
            let body = serde_json::to_string(events).expect("events are plain data");
            self.runs.put_segment(&committed.key(), Segment { first, last, body }).await?;
            next.journal.shed(passage);
        }
        Ok(())
    }

    /// A stretch of events that holds event `seq`, and the number of its first.
    async fn stretch(&self, run: &Run, seq: u64) -> Result<(u64, Vec<Box<RawValue>>), LedgerError> {
        if seq >= run.journal.tail_start() {
            return Ok((run.journal.tail_start(), run.journal.tail.clone()));
        }
        let segment = self.runs.segment_reaching(&run.key(), seq).await?;
        let segment = segment
            .filter(|segment| segment.first <= seq)
            .ok_or_else(|| damaged(run, format!("event {seq} is missing")))?;
        let events: Vec<_> = serde_json::from_str(&segment.body).map_err(|e| damaged(run, e))?;
        if segment.first + events.len() as u64 != segment.last + 1 {
            return Err(damaged(run, format!("events after {} are missing", segment.first)));
        }
        Ok((segment.first, events))
    }

    /// Up to `limit` wanted events after number `after`, from the span in which the run lived.
    pub async fn events(
        &self,
        found: &Found,
        after: u64,
        limit: usize,
        wanted: impl Fn(&Event) -> bool,
    ) -> Result<EventPage, LedgerError> {
        self.page(found, after, limit, Ends::None, wanted).await
    }

    /// The same for the ends of the run's own operations, or of all in its span.
    pub async fn ended_operations(
        &self,
        found: &Found,
        after: u64,
        limit: usize,
        of_all: bool,
    ) -> Result<EventPage, LedgerError> {
        let wanted = |event: &Event| {
            matches!(event.kind, EventKind::OperationEnded(_))
                && (of_all || event.run_id == *found.run_id())
        };
        self.page(found, after, limit, if of_all { Ends::Child } else { found.ends() }, wanted)
            .await
    }

    /// It passes over the lulls below `ends`.
    async fn page(
        &self,
        found: &Found,
        after: u64,
        limit: usize,
        ends: Ends,
        wanted: impl Fn(&Event) -> bool,
    ) -> Result<EventPage, LedgerError> {
        let (oldest, newest) = found.event_span();
        let (mut events, mut cursor, mut bytes_read) = (Vec::new(), after.max(oldest - 1), 0);
        while cursor < newest && events.len() < limit && bytes_read < PAGE_BYTES_MAX {
            if let Some(lull) = found.root.journal.lull_at(cursor + 1, ends) {
                cursor = newest.min(*lull.end());
                continue;
            }
            let (first, stretch) = self.stretch(&found.root, cursor + 1).await?;
            bytes_read += bytes_of(&stretch);
            for event in &stretch[(cursor + 1 - first) as usize..] {
                if cursor == newest || events.len() == limit {
                    break;
                }
                cursor += 1;
                events.extend(Some(parse(&found.root, event)?).filter(&wanted));
            }
        }
        Ok(EventPage { events, cursor, has_more: cursor < newest })
    }

    /// The run's last `limit` ended operations, oldest first.
    pub(crate) async fn newest_operations(
        &self,
        found: &Found,
        limit: usize,
    ) -> Result<Vec<OperationView>, LedgerError> {
        let (oldest, mut newest) = found.event_span();
        let mut operations = Vec::new();
        while newest >= oldest && operations.len() < limit {
            if let Some(lull) = found.root.journal.lull_at(newest, found.ends()) {
                newest = lull.start() - 1;
                continue;
            }
            let (first, stretch) = self.stretch(&found.root, newest).await?;
            let from = first.max(oldest);
            for event in stretch[(from - first) as usize..=(newest - first) as usize].iter().rev() {
                let Event { run_id, at, kind, .. } = parse(&found.root, event)?;
                if let EventKind::OperationEnded(operation) = kind
                    && run_id == *found.run_id()
                {
                    operations.push(OperationView::ended(operation, at));
                    if operations.len() == limit {
                        break;
                    }
                }
            }
            newest = from - 1;
        }
        operations.reverse();
        Ok(operations)
    }
}
