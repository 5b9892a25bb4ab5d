//! All that can be asked of a run.

use botferry_types::{Coded, RunId, RunnerId, Timestamp};

use super::{
    ATTEMPTS_MAX, Answer, Code, Entry, Launch, Log, Progress, Request, Spill, Status, Stored,
};
use crate::{
    Metered, Reason,
    graph::{Effect, Ending, Given, Operation, Outcome, Question},
    provenance::Batch,
};

/// Applying a command a second time changes nothing more, so a writer that never saw its reply
/// can simply try again.
#[derive(Clone, Debug)]
pub enum Command {
    Claim {
        dispatch: u64,
        runner: RunnerId,
        epoch: u64,
    },
    Report(Box<Report>),
    Request(Request),
    Resume(Box<Resumption>),
    /// The owner's lease is gone, and so, as far as anyone knows, is the owner.
    OwnerLost {
        runner: RunnerId,
    },
    /// A runner that is alive gives up an attempt. The run is not to blame, even if it has been
    /// counted as lost meanwhile.
    HandBack {
        runner: RunnerId,
        dispatch: u64,
    },
    MessageDamaged {
        dispatch: u64,
        detail: String,
    },
    BackoffPassed,
    /// A runner met the run's message, and found its code on hold.
    Hold {
        dispatch: u64,
        why: String,
    },
    Release,
    TakeKey,
    /// None if the tenant has no limit any more.
    TakePlace(Option<u32>),
    /// A runner met the run's message, and found that its tenant's limit leaves it no place.
    KeepBack {
        dispatch: u64,
    },
    /// Cancels the run for a newer one with its concurrency key.
    Replace {
        by: RunId,
    },
    /// The pause that followed this dispatch has outlasted the launch's `pause_timeout`.
    PauseTimedOut {
        dispatch: u64,
    },
}

/// What an attempt did since its last report.
#[derive(Clone, Debug)]
pub struct Report {
    pub runner: RunnerId,
    pub dispatch: u64,
    /// Counts from 1 within the attempt.
    pub number: u64,
    pub happenings: Vec<(Timestamp, Happening)>,
    pub progress: Progress,
    /// Whether `progress` holds the answers that the attempt was given.
    pub answers_taken: bool,
    /// Set on the attempt's last report.
    pub stop: Option<Stop>,
}

#[derive(Clone, Debug)]
pub enum Happening {
    OperationStarted(Operation),
    Given(RunId, Given),
    OperationCompleted(Operation, Stored),
    OperationFailed(Operation, Reason),
    OperationCancelled(Operation),
    ChildStarted { run_id: RunId, parent: RunId, bot: String },
    ChildEnded { run_id: RunId, outcome: Outcome, outputs: Stored },
    Used(Vec<Operation>, Metered),
    Files { batch: Box<Batch>, are_gaps: bool },
    Log(RunId, Log),
    Notice(Reason),
}

impl Happening {
    /// What an effect adds to the record. `None` if it asks the driver to act instead.
    pub fn of(effect: &Effect, spill: &mut Spill) -> Option<Self> {
        Some(match effect {
            Effect::OperationStarted(operation) => Self::OperationStarted(operation.clone()),
            Effect::Given(run_id, given) => Self::Given(run_id.clone(), given.clone()),
            Effect::OperationEnded(operation, ending) => match (operation.clone(), ending) {
                (ended, Ending::Completed(output)) => {
                    Self::OperationCompleted(ended, spill.store(output))
                }
                (ended, Ending::Failed(reason)) => Self::OperationFailed(ended, reason.clone()),
                (ended, Ending::Cancelled) => Self::OperationCancelled(ended),
            },
            Effect::ChildStarted { run_id, parent, bot } => Self::ChildStarted {
                run_id: run_id.clone(),
                parent: parent.clone(),
                bot: bot.clone(),
            },
            Effect::ChildEnded { run_id, outcome, outputs } => Self::ChildEnded {
                run_id: run_id.clone(),
                outcome: outcome.clone(),
                outputs: spill.store(outputs),
            },
            Effect::Used(operations, used) => Self::Used(operations.clone(), used.clone()),
            Effect::Notice(notice) => Self::Notice(notice.clone()),
            Effect::StartTool(_)
            | Effect::StartModel(_)
            | Effect::StopTool(_)
            | Effect::Published(_) => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Ended(Outcome),
    TimedOut,
    Asking(Vec<Question>),
    Halted {
        node: String,
        reason: Reason,
    },
    /// The tools were stopped for a request, or because the runner is leaving.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct Resumption {
    /// Names the pause that was checked, so that nothing lands on a later one.
    pub dispatch: u64,
    pub actor: String,
    pub answer: Option<Answer>,
    pub code: Code,
    pub launch: Launch,
    pub entry: Entry,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the run has already ended as {0}")]
    Ended(Status),
    #[error("the run is {0}, and this needs one that is paused or has ended")]
    NotPaused(Status),
    #[error("the run has moved on since this was asked")]
    Superseded,
    #[error("another run took the seat first")]
    SeatTaken,
    #[error("the run has had {ATTEMPTS_MAX} attempts, which is the limit")]
    TooManyAttempts,
}

impl Coded for Refusal {
    fn code(&self) -> &'static str {
        match self {
            Self::Ended(_) => "run_ended",
            Self::NotPaused(_) => "run_active",
            Self::Superseded | Self::SeatTaken => "run_changed",
            Self::TooManyAttempts => "run_too_many_attempts",
        }
    }

    fn hint(&self) -> Option<String> {
        (*self == Self::TooManyAttempts)
            .then(|| "`botferry runs fork` continues it as a new run".into())
    }
}
