//! What can go wrong with one request, and whether another is worth making.

use std::time::{Duration, SystemTime};

use botferry_egress::EgressError;
use botferry_engine::graph::Cause;
use botferry_types::Coded as _;
use reqwest::header::{HeaderMap, RETRY_AFTER};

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

/// `Retry-After` holds seconds or a date. OpenAI's protocol has a finer header beside it.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let millis = headers.get("retry-after-ms").and_then(|it| it.to_str().ok()?.parse().ok());
    if let Some(millis) = millis {
        return Some(Duration::from_millis(millis));
    }
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date() {
        let wait = |text: &str| {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            retry_after(&headers, SystemTime::UNIX_EPOCH).map(|wait| wait.as_millis())
        };
        assert_eq!(wait("1.5"), Some(1500));
        assert_eq!(wait("Thu, 01 Jan 1970 00:01:00 GMT"), Some(60_000));
        assert_eq!([wait("-1"), wait("NaN"), wait("1e99"), wait("soon")], [None; 4]);
        let finer = HeaderMap::from_iter([("retry-after-ms".parse().unwrap(), 250.into())]);
        assert_eq!(retry_after(&finer, SystemTime::UNIX_EPOCH), Some(Duration::from_millis(250)));
    }
}
