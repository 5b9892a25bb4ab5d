//! The journal's older events: writing them out as segments, and reading them back.
//!
//! Only events that are already committed go into a segment, so it is true whoever writes it.

use botferry_engine::lifecycle::{Event, EventKind, OperationView, Run};
use botferry_store::Segment;
use serde_json::value::RawValue;

use crate::{Found, Ledger, LedgerError};

/// The tail is rewritten at every step. Beyond this, one more write is the cheaper way.
const TAIL_BYTES_MAX: usize = 16 << 10;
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

impl Ledger {
    pub(crate) async fn move_full_tail_to_a_segment(
        &self,
        committed: &Run,
        next: &mut Run,
    ) -> Result<(), LedgerError> {
        let journal = &committed.journal;
        if bytes_of(&journal.tail) > TAIL_BYTES_MAX {
            let body = serde_json::to_string(&journal.tail).expect("events are plain data");
            let segment = Segment { first: journal.tail_start(), last: journal.last, body };
            self.runs.put_segment(&committed.key(), segment).await?;
            next.journal.tail.drain(..journal.tail.len());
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
        let (oldest, newest) = found.event_span();
        let (mut events, mut cursor, mut bytes_read) = (Vec::new(), after.max(oldest - 1), 0);
        while cursor < newest && events.len() < limit && bytes_read < PAGE_BYTES_MAX {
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
