//! The life of a run: its record, its journal, and the one function that changes them.
//!
//! ```text
//! queued → running ⇄ paused
//!             └→ completed | failed | cancelled | timed_out
//! ```
//!
//! An ended run never changes again. A child's state lives in its root's record.

mod attempt;
mod audit;
mod check;
mod checkpoint;
mod command;
mod decide;
mod delta;
mod event;
mod launch;
mod lulls;
mod report;
mod repository;
mod run;
mod seats;
mod tier;
mod view;

pub use attempt::Attempt;
pub use audit::{AuditRow, Client, Trigger};
pub use check::{checked_digest, with_check, without_check};
pub use checkpoint::{Checkpoint, OpenCheckpoint, Part, Spill, Stored};
pub use command::{Command, Happening, Refusal, Report, Resumption, Stop};
pub use decide::{ATTEMPTS_MAX, DAMAGED_MESSAGES_MAX, LOSSES_MAX, decide};
pub use delta::PlanDelta;
pub use event::{EndedOperation, Event, EventKind, Journal, Log, OperationStatus, Stream};
pub use launch::{
    Admission, Code, Idempotency, Invocation, Launch, Lineage, Relation, RetryPolicy,
};
pub use lulls::{Ends, Passage};
pub use repository::{
    Author, BranchTip, Pin, PushRequest, PushResult, PushStatus, Repository, RepositoryView, Work,
};
pub use run::{
    Answer, Child, End, Pause, Progress, Projection, Request, Run, Standstill, State, Status,
};
pub use seats::{Concurrency, Entry, Overlap, Priority, Seating, Sharing, Wait};
pub use tier::{BundleSource, BundleSources, Tier};
pub use view::{OperationView, PauseView, Quality, RunDetail, RunSummary};
