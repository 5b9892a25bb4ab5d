//! What can go wrong with one request, and whether another is worth making.

use std::time::Duration;

use botferry_egress::EgressError;
use botferry_engine::graph::Cause;
use botferry_types::Coded as _;

use crate::Halt;

/// No provider has a code for it. These are the words of Anthropic, OpenAI, Gemini, vLLM and
/// llama.cpp.
const OVERFLOW_WORDS: [&str; 6] = [
    "maximum number of tokens allowed",
    "prompt is too long",
    "context_length_exceeded",
    "context length",
    "context size",
    "context window",
];

/// For an account that can spend no more. They come with status 400 or 429.
const SPENT_WORDS: [&str; 3] = ["insufficient_quota", "credit balance", "API usage limits"];

/// Each reads as the end of a sentence that begins with the model's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("answered with status {status}: {body}")]
    Status { status: u16, body: String, retry_after: Option<Duration> },
    #[error("reported an error: {0}")]
    Reported(String),
    #[error("cannot be reached: {0}")]
    Unreachable(EgressError),
    #[error("broke off its reply")]
    Cut,
    #[error("sent a malformed reply: {0}")]
    Malformed(String),
    #[error("sent nothing for {0:?}; BOTFERRY_MODEL_SILENCE sets this limit")]
    Silent(Duration),
    #[error("did not end its reply within {0}")]
    Endless(String),
    #[error("ran out of tokens in the middle of its reply; raise the node's `max_tokens`")]
    Truncated,
    #[error("filled its context in the middle of its reply")]
    Overflowed,
    #[error("declined to answer")]
    Declined,
}

impl Fault {
    pub fn malformed(why: impl ToString) -> Self {
        Self::Malformed(why.to_string())
    }

    pub fn is_overflow(&self) -> bool {
        match self {
            // A conversation with images can pass a request's limit in bytes first.
            Self::Overflowed | Self::Status { status: 413, .. } => true,
            Self::Status { status: 400, body, .. } | Self::Reported(body) => {
                OVERFLOW_WORDS.iter().any(|words| body.contains(words))
            }
            _ => false,
        }
    }

    /// A stream that has begun reports it in an event.
    fn is_rate_limit(&self) -> bool {
        matches!(self, Self::Status { status: 429, .. })
            || matches!(self, Self::Reported(body) if body.contains("rate_limit"))
    }

    fn is_spent(&self) -> bool {
        let (Self::Status { body, .. } | Self::Reported(body)) = self else { return false };
        SPENT_WORDS.iter().any(|words| body.contains(words))
    }

    /// How many requests are made in all.
    pub fn tries_max(&self) -> usize {
        match self {
            _ if self.is_spent() => 1,
            _ if self.is_rate_limit() => 8,
            // These are slow, or paid for.
            Self::Silent(_) | Self::Malformed(_) => 2,
            _ if self.verdict().0 == Cause::TransientExhausted => 5,
            _ => 1,
        }
    }

    fn verdict(&self) -> (Cause, &'static str) {
        match self {
            _ if self.is_overflow() => (Cause::Other, "MODEL_CONTEXT_FULL"),
            _ if self.is_spent() || self.is_rate_limit() => {
                (Cause::UsageWindow, "MODEL_RATE_LIMITED")
            }
            Self::Status { status: 401 | 403, .. } => (Cause::Auth, "MODEL_KEY_REFUSED"),
            Self::Status { status: 402, .. } => (Cause::UsageWindow, "MODEL_RATE_LIMITED"),
            Self::Status { status: 404, .. } => (Cause::Unavailable, "MODEL_UNKNOWN"),
            Self::Status { status: 408 | 409 | 500.., .. }
            | Self::Reported(_)
            | Self::Unreachable(EgressError::Failed(_)) => {
                (Cause::TransientExhausted, "MODEL_UNREACHABLE")
            }
            Self::Unreachable(_) => (Cause::Unavailable, "MODEL_UNREACHABLE"),
            Self::Status { .. } | Self::Declined => (Cause::Other, "MODEL_REFUSED"),
            Self::Cut | Self::Malformed(_) | Self::Silent(_) => {
                (Cause::TransientExhausted, "MODEL_REPLY_BROKEN")
            }
            Self::Endless(_) | Self::Truncated | Self::Overflowed => {
                (Cause::Other, "MODEL_REPLY_TOO_LONG")
            }
        }
    }

    pub fn into_halt(self, model: &str) -> Halt {
        let (cause, code) = self.verdict();
        let hint = match &self {
            Self::Unreachable(error) => error.hint(),
            Self::Status { retry_after: Some(wait), .. } => {
                Some(format!("it asks for a wait of {} s", wait.as_secs()))
            }
            _ => None,
        };
        let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
        Halt::failed(cause, code, format!("`{model}` {self}{hint}"))
    }
}
