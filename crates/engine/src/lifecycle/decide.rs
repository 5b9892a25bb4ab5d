//! The one function that decides every transition.

use botferry_types::{RunId, RunnerId, Timestamp};

use super::{
    Command, End, EventKind, OperationStatus, Pause, Refusal, Report, Request, Resumption, Run,
    Standstill, State, Status, Stop,
};
use crate::{Reason, graph::Question, provenance::AnswerEvidence};

/// A run is parked when this many of its attempts in a row are lost before it finishes an operation.
pub const LOSSES_MAX: usize = 5;
/// A run is parked when this many of its messages in a row arrive damaged.
pub const DAMAGED_MESSAGES_MAX: u32 = 3;
/// Every step rewrites its attempts and plan deltas, so a run with this many is not resumed again.
pub const ATTEMPTS_MAX: usize = 1000;

const PARKED: &str = "parked";

/// The run's next revision, or `None` if the run is already as the command wants it.
///
/// Children that have ended leave the record, so the caller projects them first.
pub fn decide(run: &Run, command: &Command, now: Timestamp) -> Result<Option<Run>, Refusal> {
    if let Some(end) = run.end() {
        let repeated =
            matches!(command, Command::Request(Request::Cancel)) && end.status == Status::Cancelled;
        return if repeated { Ok(None) } else { Err(Refusal::Ended(end.status)) };
    }
    let mut next = run.clone();
    next.revision += 1;
    next.updated_at = now.max(run.updated_at);
    next.children.retain(|child| child.end.is_none());
    let changed = match command {
        Command::Claim { dispatch, runner, epoch } => next.claim(*dispatch, runner, *epoch)?,
        Command::Report(report) => next.take_report(report)?,
        Command::Request(request) => next.take_request(*request),
        Command::Resume(resumption) => next.resume(resumption)?,
        Command::OwnerLost { runner } => next.lose_owner(runner),
        Command::HandBack { runner, dispatch } => next.take_back(runner, *dispatch),
        Command::MessageDamaged { dispatch, detail } => next.replace_message(*dispatch, detail),
        Command::BackoffPassed => next.end_backoff(),
        Command::Hold { dispatch, why } => next.hold(*dispatch, why),
        Command::Release => next.end_hold(),
        Command::TakeKey => next.take_key(),
        Command::TakePlace(place) => next.take_place(*place),
        Command::KeepBack { dispatch } => next.keep_back(*dispatch),
        Command::Replace { by } => next.give_way(by),
        Command::PauseTimedOut { dispatch } => next.end_pause(*dispatch),
    };
    next.leave_seats();
    Ok(changed.then_some(next))
}

/// Each step returns whether it changed anything.
impl Run {
    fn claim(&mut self, dispatch: u64, runner: &RunnerId, epoch: u64) -> Result<bool, Refusal> {
        match &self.state {
            _ if dispatch != self.dispatch => return Err(Refusal::Superseded),
            State::Queued => {}
            // The reply to this very claim was lost.
            State::Running { runner: owner, reports: 0, .. } if owner == runner => {
                return Ok(false);
            }
            _ => return Err(Refusal::Superseded),
        }
        let attempt = self.next_attempt(runner, epoch);
        self.attempts.push(attempt.clone());
        self.state = State::Running { runner: runner.clone(), reports: 0, request: None };
        self.damaged_messages = 0;
        self.record(match self.attempts.len() {
            1 => EventKind::RunStarted { attempt },
            _ => EventKind::RunResumed { attempt },
        });
        Ok(true)
    }

    fn take_report(&mut self, report: &Report) -> Result<bool, Refusal> {
        let State::Running { runner, reports, .. } = &mut self.state else {
            return Err(Refusal::Superseded);
        };
        if *runner != report.runner || self.dispatch != report.dispatch {
            return Err(Refusal::Superseded);
        }
        if report.number <= *reports {
            return Ok(false);
        }
        *reports = report.number;
        self.absorb(report);
        match report.stop.clone() {
            None => {}
            Some(Stop::Ended(outcome)) => self.finish(End::of(outcome, self.updated_at)),
            Some(Stop::TimedOut) => {
                let limit = humantime::format_duration(self.launch.timeout.unwrap_or_default());
                let reason = Reason::new("TIMEOUT", format!("the run's timeout of {limit} passed"));
                self.finish(End::stopped(Status::TimedOut, reason, self.updated_at));
            }
            Some(Stop::Asking(questions)) => self.pause(Pause::asking(questions)),
            Some(Stop::Halted { node, reason }) => {
                self.pause(Pause { reason, node: Some(node), questions: Vec::new() });
            }
            Some(Stop::Interrupted) => self.release("its runner handed it over".into()),
        }
        Ok(true)
    }

    fn take_request(&mut self, asked: Request) -> bool {
        match (&mut self.state, asked) {
            (State::Running { request, .. }, _) if *request >= Some(asked) => return false,
            (State::Running { request, .. }, _) => {
                *request = Some(asked);
                self.record(match asked {
                    Request::Cancel => EventKind::CancelRequested {},
                    Request::Pause => EventKind::PauseRequested {},
                });
            }
            (State::Paused(_), Request::Pause) => return false,
            _ => self.honour(asked),
        }
        true
    }

    fn give_way(&mut self, newer: &RunId) -> bool {
        self.seating.replaced_by = Some(newer.clone());
        self.take_request(Request::Cancel)
    }

    fn end_pause(&mut self, dispatch: u64) -> bool {
        let is_meant = self.status() == Status::Paused && self.dispatch == dispatch;
        let Some(limit) = self.patience().filter(|_| is_meant) else { return false };
        let limit = humantime::format_duration(limit);
        let reason = Reason::new("PAUSE_TIMEOUT", format!("it was paused for more than {limit}"));
        self.finish(End::stopped(Status::TimedOut, reason, self.updated_at));
        true
    }

    fn resume(&mut self, resumption: &Resumption) -> Result<bool, Refusal> {
        if self.status() != Status::Paused {
            return Err(Refusal::NotPaused(self.status()));
        }
        if resumption.dispatch != self.dispatch {
            return Err(Refusal::Superseded);
        }
        if self.attempts.len().max(self.deltas.len()) >= ATTEMPTS_MAX {
            return Err(Refusal::TooManyAttempts);
        }
        if let Some(answer) = &resumption.answer {
            let asked = self.questions().iter().find(|q| q.operation_key == answer.operation_key);
            let Question { run_id, node, .. } = asked.ok_or(Refusal::Superseded)?.clone();
            let (actor, values) = (resumption.actor.clone(), answer.values.clone());
            let evidence = Some(AnswerEvidence::of(self));
            let event = EventKind::QuestionAnswered { node, actor, values, evidence };
            self.journal.append(self.updated_at, &run_id, event);
            self.answers.push(answer.clone());
        }
        let cause = format!("resumed by {}", resumption.actor);
        self.change_code(&resumption.code, &cause);
        self.launch = resumption.launch.clone();
        self.losses.clear();
        self.damaged_messages = 0;
        self.seating.queued = resumption.entry.queued;
        self.seating.is_limited = resumption.entry.is_limited;
        self.enqueue(cause);
        Ok(true)
    }

    fn lose_owner(&mut self, runner: &RunnerId) -> bool {
        if self.owner() != Some(runner) {
            return false;
        }
        self.losses.push(runner.clone());
        if self.losses.len() >= LOSSES_MAX {
            self.park(format!("{LOSSES_MAX} attempts in a row were lost without progress"));
        } else {
            self.release(format!("runner {runner} was lost"));
        }
        true
    }

    fn take_back(&mut self, runner: &RunnerId, dispatch: u64) -> bool {
        let note = format!("runner {runner} lost its lease");
        if self.owner() == Some(runner) && self.dispatch == dispatch {
            self.release(note);
            return true;
        }
        let Some(loss) = self.losses.iter().position(|lost| lost == runner) else { return false };
        let parked_by_losses = self.losses.len() >= LOSSES_MAX && self.is_parked();
        self.losses.remove(loss);
        if parked_by_losses {
            self.enqueue(note);
        }
        true
    }

    fn replace_message(&mut self, dispatch: u64, detail: &str) -> bool {
        if self.state != State::Queued || self.dispatch != dispatch {
            return false;
        }
        self.damaged_messages += 1;
        if self.damaged_messages >= DAMAGED_MESSAGES_MAX {
            self.park(format!("{DAMAGED_MESSAGES_MAX} messages in a row were damaged: {detail}"));
        } else {
            self.enqueue(format!("its message went to the dead-letter queue: {detail}"));
        }
        true
    }

    fn end_backoff(&mut self) -> bool {
        let delayed = matches!(self.state, State::Delayed { .. });
        if delayed {
            self.approach();
        }
        delayed
    }

    fn hold(&mut self, dispatch: u64, why: &str) -> bool {
        let is_waiting = self.state == State::Queued && self.dispatch == dispatch;
        if is_waiting {
            self.state = State::Held;
            self.record(EventKind::Notice(Reason::new("HELD", why)));
        }
        is_waiting
    }

    fn end_hold(&mut self) -> bool {
        let is_held = self.state == State::Held;
        if is_held {
            self.enqueue("its hold was released".into());
        }
        is_held
    }

    /// The run has no owner any more. What was asked of the owner is done now.
    fn release(&mut self, note: String) {
        match self.request() {
            Some(request) => self.honour(request),
            None => {
                self.seating.is_recovered = true;
                self.enqueue(note);
            }
        }
    }

    fn honour(&mut self, request: Request) {
        match request {
            Request::Cancel => {
                let reason = match &self.seating.replaced_by {
                    Some(newer) => Reason::new("REPLACED", format!("run {newer} replaced it")),
                    None => Reason::new("CANCELLED", "cancelled on request"),
                };
                self.finish(End::stopped(Status::Cancelled, reason, self.updated_at));
            }
            Request::Pause => self.pause(Pause::because("operator", "paused on request")),
        }
    }

    fn enqueue(&mut self, note: String) {
        self.approach();
        self.dispatch += 1;
        self.record(EventKind::RunQueued { note: Some(note) });
    }

    pub fn is_parked(&self) -> bool {
        matches!(&self.state, State::Paused(pause) if pause.reason.code == PARKED)
    }

    fn park(&mut self, message: String) {
        self.pause(Pause::because(PARKED, message));
    }

    fn pause(&mut self, pause: Pause) {
        if self.request() == Some(Request::Cancel) {
            return self.honour(Request::Cancel);
        }
        self.record(EventKind::RunPaused { reason: pause.reason.clone() });
        let reason = Some(pause.reason.clone());
        self.stand_still(State::Paused(pause), reason);
    }

    fn finish(&mut self, mut end: End) {
        for (operation, _) in self.open.clone().into_iter().rev() {
            self.close(end.at, &operation, OperationStatus::Cancelled, None, None);
        }
        let live = self.children.iter().filter(|child| child.end.is_none());
        for run_id in live.map(|child| child.run_id.clone()).rev().collect::<Vec<_>>() {
            let reason = Reason::new("PARENT_ENDED", format!("its root run {}", end.status));
            self.end_child(&run_id, End::stopped(Status::Cancelled, reason, end.at), None);
        }
        let retries_left =
            self.launch.retry.is_some_and(|policy| self.invocation.retry < policy.retries);
        let failed = matches!(end.status, Status::Failed | Status::TimedOut);
        // A retry of a pause that timed out would only ask again, and hold the key again.
        if failed && retries_left && self.request().is_none() && self.status() != Status::Paused {
            end.retried_as = Some(self.run_id.successor());
        }
        end.degraded |= self.launch.waived;
        self.record((&end).into());
        let reason = end.reason.clone();
        self.stand_still(State::Ended(end), reason);
    }

    fn stand_still(&mut self, state: State, reason: Option<Reason>) {
        self.state = state;
        if self.launch.callback.is_some() {
            let (at, status, is_parked) = (self.updated_at, self.status(), self.is_parked());
            self.standstills.push(Standstill { at, status, reason, is_parked });
        }
    }

    pub(super) fn record(&mut self, kind: EventKind) {
        self.journal.append(self.updated_at, &self.run_id, kind);
    }
}

impl Pause {
    fn because(code: &str, message: impl Into<String>) -> Self {
        Self { reason: Reason::new(code, message), node: None, questions: Vec::new() }
    }

    fn asking(questions: Vec<Question>) -> Self {
        Self { questions, ..Self::because("human", "waiting for an answer") }
    }
}
