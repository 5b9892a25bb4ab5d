//! Writes what an attempt reports into the record and the journal.

use std::collections::HashMap;

use botferry_types::{RunId, Timestamp};

use super::{
    Child, End, EndedOperation, EventKind, Happening, OperationStatus, Report, Run, Status, Stored,
};
use crate::{
    Metered, Reason,
    graph::{Operation, Outcome},
    provenance::Batch,
};

impl Run {
    pub(super) fn absorb(&mut self, report: &Report) {
        let committed_at = self.updated_at;
        let mut at = self.attempts.last().map_or(committed_at, |attempt| attempt.started_at);
        let has_files =
            report.happenings.iter().any(|(_, it)| matches!(it, Happening::Files { .. }));
        let mut ends = HashMap::new();
        for (happened_at, happening) in &report.happenings {
            at = (*happened_at).clamp(at, committed_at);
            self.absorb_one(at, happening, &ends);
            if has_files
                && let Happening::OperationCompleted(ended, _)
                | Happening::OperationFailed(ended, _)
                | Happening::OperationCancelled(ended) = happening
            {
                ends.insert(&*ended.key, self.journal.last);
            }
        }
        self.progress = report.progress.clone();
        if report.answers_taken {
            self.answers.clear();
        }
    }

    /// `ends` has the event at which each operation of this report ended, by key.
    fn absorb_one(&mut self, at: Timestamp, happening: &Happening, ends: &HashMap<&str, u64>) {
        match happening {
            Happening::OperationStarted(operation) => self.open(at, operation),
            Happening::Given(run_id, given) => {
                self.journal.append(at, run_id, EventKind::OperationInput(given.clone()));
            }
            Happening::OperationCompleted(operation, output) => {
                self.losses.clear();
                self.close(at, operation, OperationStatus::Completed, None, Some(output));
            }
            Happening::OperationFailed(operation, reason) => {
                self.losses.clear();
                self.close(at, operation, OperationStatus::Failed, Some(reason.clone()), None);
            }
            Happening::OperationCancelled(operation) => {
                self.close(at, operation, OperationStatus::Cancelled, None, None);
            }
            Happening::ChildStarted { run_id, parent, bot } => {
                self.start_child(at, run_id, parent, bot);
            }
            Happening::ChildEnded { run_id, outcome, outputs } => {
                self.end_child(run_id, End::of(outcome.clone(), at), Some(outputs.clone()));
            }
            Happening::Used(operations, used) => self.charge(at, operations, used),
            Happening::Files { batch, are_gaps } => {
                let (run_id, cause_seq) = match &batch.cause.operations[..] {
                    [only] => (&only.run_id, ends.get(&*only.key).copied()),
                    _ => (&self.run_id, None),
                };
                let kind = if *are_gaps {
                    EventKind::FileProvenanceGap
                } else {
                    EventKind::FileProvenance
                };
                self.journal.append(
                    at,
                    run_id,
                    kind(Batch { cause_seq, ..Batch::clone(batch) }.into()),
                );
                // A child's last step and its end can share this report.
                for child in self.children.iter_mut().filter(|child| child.end.is_some()) {
                    if batch.cause.operations.iter().any(|cause| cause.run_id == child.run_id) {
                        child.last_event = Some(self.journal.last);
                    }
                }
            }
            Happening::Log(run_id, log) => {
                self.journal.append(at, run_id, EventKind::Log(log.clone()));
            }
            Happening::Notice(notice) => {
                self.journal.append(at, &self.run_id, EventKind::Notice(notice.clone()));
            }
        }
    }

    fn charge(&mut self, at: Timestamp, operations: &[Operation], used: &Metered) {
        *self.usage_by_day.entry(crate::day_of(at)).or_default() += used.usage;
        if let Some(attempt) = self.attempts.last_mut() {
            attempt.usage += used.usage;
        }
        let mut payer = operations.first().map(|operation| operation.run_id.clone());
        while let Some(child) =
            self.children.iter_mut().find(|it| Some(&it.run_id) == payer.as_ref())
        {
            child.usage += used.usage;
            payer = Some(child.parent.clone());
        }
        for Operation { key, .. } in operations {
            if self.open.iter().any(|(open, _)| open.key == *key) {
                self.meters.entry(key.clone()).or_default().add(used);
            }
        }
    }

    /// An operation that a later attempt takes up again is still the same operation.
    fn open(&mut self, at: Timestamp, operation: &Operation) {
        if self.open.iter().all(|(open, _)| open.key != operation.key) {
            let Operation { run_id, node, kind, key } = operation.clone();
            self.journal.append(at, &run_id, EventKind::OperationStarted { node, kind, key });
            self.open.push((operation.clone(), at));
        }
    }

    pub(super) fn close(
        &mut self,
        at: Timestamp,
        operation: &Operation,
        status: OperationStatus,
        reason: Option<Reason>,
        output: Option<&Stored>,
    ) {
        // A step that a lost attempt left open ends with its node.
        let is_step =
            |key: &str| key.strip_prefix(&operation.key).is_some_and(|rest| rest.starts_with('-'));
        while let Some((step, _)) = self.open.iter().find(|(open, _)| is_step(&open.key)).cloned() {
            self.close(at, &step, OperationStatus::Cancelled, None, None);
        }
        let used = self.meters.remove(&operation.key);
        let position = self.open.iter().rposition(|(open, _)| open.key == operation.key);
        let started_at = position.map_or(at, |position| self.open.remove(position).1);
        let (output, output_blob) = match output {
            Some(Stored::Json(text)) => (serde_json::from_str(text.get()).ok(), None),
            Some(Stored::Blob(digest)) => (None, Some(*digest)),
            None => (None, None),
        };
        let Operation { run_id, node, kind, key } = operation.clone();
        let ended = EndedOperation {
            node,
            kind,
            key,
            status,
            started_at,
            active_plan: self.active_plan(),
            reason,
            output,
            output_blob,
            used,
        };
        self.journal.append(at, &run_id, EventKind::OperationEnded(ended));
    }

    fn start_child(&mut self, at: Timestamp, run_id: &RunId, parent: &RunId, bot: &str) {
        if self.children.iter().any(|child| child.run_id == *run_id) {
            let (child_run_id, bot) = (run_id.clone(), bot.into());
            return self.journal.append(
                at,
                parent,
                EventKind::SubbotAttached { child_run_id, bot },
            );
        }
        let started = EventKind::ChildStarted { child_run_id: run_id.clone(), bot: bot.into() };
        self.journal.append(at, parent, started);
        self.children.push(Child {
            run_id: run_id.clone(),
            parent: parent.clone(),
            bot: bot.into(),
            started_at: at,
            first_event: self.journal.last + 1,
            last_event: None,
            end: None,
            outputs: None,
            usage: Default::default(),
        });
        if let Some(attempt) = self.attempts.last().cloned() {
            self.journal.append(at, run_id, EventKind::RunStarted { attempt });
        }
    }

    pub(super) fn end_child(&mut self, run_id: &RunId, end: End, outputs: Option<Stored>) {
        if let Some(child) = self.children.iter_mut().rfind(|child| child.run_id == *run_id) {
            self.journal.append(end.at, run_id, (&end).into());
            child.last_event = Some(self.journal.last);
            child.end = Some(end);
            child.outputs = outputs;
        }
    }
}

impl End {
    pub(super) fn of(outcome: Outcome, at: Timestamp) -> Self {
        match outcome {
            Outcome::Completed { degraded } => {
                Self { status: Status::Completed, reason: None, degraded, at, retried_as: None }
            }
            Outcome::Failed(reason) => Self::stopped(Status::Failed, reason, at),
            Outcome::Cancelled => {
                let reason = Reason::new("CANCELLED", "its branch was cancelled");
                Self::stopped(Status::Cancelled, reason, at)
            }
        }
    }

    pub(super) fn stopped(status: Status, reason: Reason, at: Timestamp) -> Self {
        Self { status, reason: Some(reason), degraded: false, at, retried_as: None }
    }
}
