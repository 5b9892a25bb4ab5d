//! The reason codes of the interpreter. `docs/failures.md` explains each one to users.

use super::value::Excess;
use crate::Reason;

macro_rules! codes {
    ($($code:ident)*) => {
        $(pub(super) const $code: &str = stringify!($code);)*

        /// Every code that the interpreter itself gives a failure.
        pub const REASON_CODES: &[&str] = &[$($code,)*];
    };
}

codes! {
    BUDGET_EXCEEDED
    CHECKPOINT_INVALID
    CHECKPOINT_MISMATCH
    DEADLOCK
    EXPRESSION_FAILED
    FAIL_NODE
    INVALID_COLLECTION
    INVALID_DURATION
    INVALID_INPUT
    INVALID_LOOP_CAP
    INVALID_SETTING
    LOOP_EXHAUSTED
    MODEL_TIMEOUT
    NESTING_TOO_DEEP
    NODE_UNSUPPORTED
    NO_OUTGOING_EDGE
    POSTCONDITION_FAILED
    REHEARSAL_UNSCRIPTED
    SCHEMA_MISMATCH
    SESSION_CONFLICT
    SESSION_NOT_FOUND
    SECRET_MISSING
    SUBBOT_FAILED
    TOOL_FAILED
    TOOL_TIMEOUT
    UNSAFE_REFERENCE
    VALUE_TOO_LARGE
    WAIT_TIMEOUT
    WORKSPACE_SAFETY
}

/// A failure that does not know yet at which node it happened.
#[derive(Debug)]
pub(super) struct Fault {
    pub code: &'static str,
    pub message: String,
}

impl Fault {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn expression(message: impl Into<String>) -> Self {
        Self::new(EXPRESSION_FAILED, message)
    }

    /// Says where it happened, such as "field `total`".
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.code, format!("{place}: {}", self.message))
    }
}

impl From<Excess> for Fault {
    fn from(excess: Excess) -> Self {
        Self::new(VALUE_TOO_LARGE, format!("a value is {excess}; keep large data in a file"))
    }
}

impl From<Fault> for Reason {
    fn from(fault: Fault) -> Self {
        Self::new(fault.code, fault.message)
    }
}
