//! What the provider can answer, and the ways in which an answer goes wrong.

use std::{future, io};

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::wire::Turn;
use super::{Prompt, Wire};

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub(super) text: String,
    pub(super) calls: Vec<(String, Value)>,
    pub(super) usage: Option<(u64, u64)>,
    pub(super) model: Option<String>,
    pub(super) is_out_of_tokens: bool,
    pub(super) is_held: bool,
    retry_after: Option<u64>,
    fault: Option<Fault>,
}

#[derive(Clone, Debug)]
enum Fault {
    Status(StatusCode, String),
    Cut,
    Raw(String),
    Endless,
    Silent,
}

impl Answer {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn json(value: Value) -> Self {
        Self::text(value.to_string())
    }

    /// In the Responses format, `tool` may be `NAMESPACE/NAME`.
    pub fn call(tool: &str, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    pub fn status(status: u16) -> Self {
        Self::error(status, "the script says so")
    }

    pub fn error(status: u16, message: &str) -> Self {
        let status = StatusCode::from_u16(status).expect("a status has three digits");
        Self::faulty(Fault::Status(status, message.to_owned()))
    }

    /// Status 200, and a body that is not JSON.
    pub fn malformed() -> Self {
        Self::raw("event: message_start\ndata: {\"type\": <\n\n")
    }

    /// Status 200, and exactly this body.
    pub fn raw(body: impl Into<String>) -> Self {
        Self::faulty(Fault::Raw(body.into()))
    }

    /// Text that never ends.
    pub fn endless() -> Self {
        Self { text: "and on ".repeat(1024), ..Self::faulty(Fault::Endless) }
    }

    /// Nothing at all, on a connection that stays open.
    pub fn silent() -> Self {
        Self::faulty(Fault::Silent)
    }

    fn faulty(fault: Fault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    pub fn and_call(mut self, tool: &str, arguments: Value) -> Self {
        self.calls.push((tool.to_owned(), arguments));
        self
    }

    /// Tokens in and out. They are 10 and 5 otherwise.
    pub fn usage(self, input: u64, output: u64) -> Self {
        Self { usage: Some((input, output)), ..self }
    }

    /// The model that served. It is the one requested otherwise.
    pub fn model(self, model: &str) -> Self {
        Self { model: Some(model.to_owned()), ..self }
    }

    /// The model stopped at the request's limit of tokens.
    pub fn out_of_tokens(self) -> Self {
        Self { is_out_of_tokens: true, ..self }
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// The connection breaks halfway through the body.
    pub fn cut(self) -> Self {
        Self { fault: Some(Fault::Cut), ..self }
    }

    /// It goes out when the test releases it.
    pub fn held(self) -> Self {
        Self { is_held: true, ..self }
    }

    pub(super) async fn send(self, prompt: &Prompt, number: usize) -> Response {
        let turn = Turn { answer: &self, prompt, number };
        let mut pieces = if prompt.is_streaming() {
            turn.events()
        } else {
            let whole = turn.whole().to_string();
            let (start, end) = whole.split_at(whole.floor_char_boundary(whole.len() / 2));
            vec![start.to_owned(), end.to_owned()]
        };
        let body = match &self.fault {
            None => Body::from(pieces.concat()),
            Some(Fault::Status(status, message)) => {
                let wait = self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds));
                let error = Json(error(prompt.wire, *status, message));
                return (*status, AppendHeaders(wait), error).into_response();
            }
            Some(Fault::Silent) => future::pending().await,
            Some(Fault::Raw(body)) => Body::from(body.clone()),
            Some(Fault::Cut) => {
                pieces.truncate(pieces.len() / 2);
                let broken = stream::once(async {
                    // The server sends what it has only once the body makes it wait.
                    tokio::task::yield_now().await;
                    Err(io::Error::other("the script cuts the connection"))
                });
                Body::from_stream(sent(pieces).chain(broken))
            }
            Some(Fault::Endless) => {
                let first_text = pieces.iter().position(|piece| piece.contains("and on "));
                pieces.truncate(first_text.map_or(0, |position| position + 1));
                let again = if prompt.is_streaming() { pieces.pop() } else { None };
                let again = again.unwrap_or_else(|| self.text.clone());
                Body::from_stream(sent(pieces).chain(stream::repeat(again).map(Ok)))
            }
        };
        let kind = if prompt.is_streaming() { "text/event-stream" } else { "application/json" };
        ([(header::CONTENT_TYPE, kind)], body).into_response()
    }
}

fn sent(pieces: Vec<String>) -> impl Stream<Item = io::Result<String>> {
    stream::iter(pieces).map(Ok)
}

fn error(wire: Wire, status: StatusCode, message: &str) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let error = json!({"type": kind, "message": message});
    match wire {
        Wire::Messages => json!({"type": "error", "error": error}),
        Wire::Chat | Wire::Responses => json!({"error": error}),
    }
}
