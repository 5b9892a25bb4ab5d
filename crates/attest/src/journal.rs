//! Checks a journal: each event by its check digits, and the whole by the digest in the record.

use std::{collections::BTreeSet, io};

use botferry_engine::lifecycle::{Event, EventKind, Journal, PlanDelta, Run, checked_digest};
use botferry_engine::provenance::{Audit, Blobs, Damage};
use botferry_types::{Digest, RunId};
use serde_json::value::RawValue;

use crate::{
    Fault::{Altered, Inconsistent, Missing, OutOfOrder},
    Problem, Stretch,
    archive::stretch_name,
    walk::Walk,
};

/// What a journal says that the record says too.
#[derive(Default)]
pub struct History {
    /// The id of each attempt, and the event that opened it.
    pub attempts: Vec<(Digest, u64)>,
    pub deltas: Vec<PlanDelta>,
    pub children: BTreeSet<RunId>,
    /// None after its first flaw, from which others would follow.
    files: Option<Audit>,
    digest: Option<Digest>,
    active_plan: Option<Digest>,
    /// How many events in a row, from the first, are whole.
    whole: u64,
}

fn events(first: u64, last: u64) -> String {
    format!("events {first} to {last}")
}

/// Those of the index of file records.
struct IndexBlobs<'a, 'b> {
    walk: &'a mut Walk<'b>,
    held: Vec<u8>,
}

enum Setback {
    Found(Problem),
    Store(io::Error),
}

impl From<Damage> for Setback {
    fn from(damage: Damage) -> Self {
        Self::Found(Inconsistent.of("the file records", damage))
    }
}

impl Blobs for IndexBlobs<'_, '_> {
    type Error = Setback;

    fn get(&mut self, digest: &Digest) -> Result<&[u8], Setback> {
        let fetched = self.walk.fetch("provenance index", digest).map_err(Setback::Store)?;
        self.held = fetched.map_err(Setback::Found)?;
        Ok(&self.held)
    }
}

impl Walk<'_> {
    /// None if any of it is lost or damaged.
    pub fn journal(&mut self, run: &Run) -> io::Result<Option<History>> {
        let Journal { last, tail, digest, .. } = &run.journal;
        let mut history = History { files: Some(Audit::default()), ..History::default() };
        let mut done = 0;
        let in_segments = last.saturating_sub(tail.len() as u64);
        while done < in_segments {
            let next = done + 1;
            let Some(stretch) = self.store.stretch(next)? else {
                self.note(Missing.of(events(next, in_segments), "no segment holds them"));
                break;
            };
            let Stretch { first, last, text } = stretch;
            if first > next {
                self.note(Missing.of(events(next, first - 1), "no segment holds them"));
            }
            self.keep(&stretch_name(first, last), &text)?;
            let object = events(first, last);
            let texts: Vec<Box<RawValue>> = self.parsed(&object, &text).unwrap_or_default();
            if !texts.is_empty() && last.checked_sub(first) != Some(texts.len() as u64 - 1) {
                self.note(Altered.of(object, format_args!("their segment has {}", texts.len())));
            }
            // Segments can overlap each other and the tail.
            for (seq, text) in (first..=last).zip(&texts) {
                let is_new = (next..=in_segments).contains(&seq);
                self.event(run, seq, text.get(), is_new.then_some(&mut history))?;
            }
            done = last;
        }
        for (before, text) in (in_segments..u64::MAX).zip(tail) {
            self.event(run, before + 1, text.get(), Some(&mut history))?;
        }
        let is_whole = history.whole == *last;
        if (is_whole && history.digest != *digest) || (!is_whole && self.verdict.intact) {
            self.note(Altered.of("the journal", "it does not match the digest in the record"));
        }
        if let Some(audit) = history.files.take().filter(|_| is_whole) {
            let mut blobs = IndexBlobs { walk: self, held: Vec::new() };
            match audit.finish(&run.progress.provenance, &mut blobs) {
                Ok(()) => {}
                Err(Setback::Found(problem)) => self.note(problem),
                Err(Setback::Store(error)) => return Err(error),
            }
        }
        Ok((is_whole && history.digest == *digest).then_some(history))
    }

    fn event(
        &mut self,
        run: &Run,
        seq: u64,
        text: &str,
        history: Option<&mut History>,
    ) -> io::Result<()> {
        let object = format!("event {seq}");
        let Some(digest) = checked_digest(text) else {
            self.note(Altered.of(object, "it does not match its check digits"));
            return Ok(());
        };
        let Some(history) = history else { return Ok(()) };
        let Some(event) = self.parsed::<Event>(&object, text.as_bytes()) else { return Ok(()) };
        self.verdict.events += 1;
        if event.seq != seq {
            self.note(OutOfOrder.of(object, format_args!("event {} is in its place", event.seq)));
            return Ok(());
        }
        if let EventKind::OperationEnded(operation) = &event.kind
            && let Some(output) = &operation.output_blob
        {
            self.blob("value", output)?;
        }
        let blob = event.kind.batch().and_then(|batch| batch.blob);
        let records = match blob.map(|blob| self.fetch("file records", &blob)).transpose()? {
            Some(Err(problem)) => {
                self.note(problem);
                history.files = None;
                None
            }
            fetched => fetched.and_then(Result::ok),
        };
        if history.whole + 1 == seq {
            let seen = history.files.as_mut().map(|audit| audit.see(&event, records.as_deref()));
            if let Some(Err(flaw)) = seen {
                self.note(Inconsistent.of(&object, flaw.what));
                history.files = None;
            }
            (history.whole, history.digest) = (seq, Some(Journal::link(history.digest, digest)));
            if let Err(message) = history.add(run, event) {
                self.note(Inconsistent.of(object, message));
            }
        }
        Ok(())
    }
}

impl History {
    fn add(&mut self, run: &Run, event: Event) -> Result<(), String> {
        let named = match event.kind {
            EventKind::RunStarted { attempt } | EventKind::RunResumed { attempt } => {
                if event.run_id == run.run_id {
                    self.attempts.push((attempt.id, event.seq));
                }
                attempt.active_plan
            }
            EventKind::OperationEnded(operation) => operation.active_plan,
            EventKind::PlanChanged(delta) => {
                self.active_plan = Some(delta.id);
                self.deltas.push(delta);
                return Ok(());
            }
            EventKind::ChildStarted { child_run_id, .. } if child_run_id.is_root() => {
                return Err(format!("{child_run_id} is not the id of a child"));
            }
            EventKind::ChildStarted { child_run_id, .. } => {
                self.children.insert(child_run_id);
                return Ok(());
            }
            _ => return Ok(()),
        };
        match *self.active_plan.get_or_insert(named) {
            active if active == named => Ok(()),
            active => Err(format!("it names the plan hash {named}, and {active} was active")),
        }
    }
}
