//! Stands between the provider library and the server, for one request.
//!
//! The library trusts its server. It buffers an error or an event of any length, and allocates as
//! many tool calls as an index says, so one reply could end the process and every run in it. It has
//! no hook for its transport. So it talks to this listener on loopback, which passes on only whole
//! events within the limits. The key is added here. Tools can dial the listener too, so its path is
//! a secret of this process, and good for one request.

use std::{
    convert::Infallible,
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    routing::post,
};
use botferry_egress::retry_after;
use botferry_engine::Usage;
use futures::{StreamExt as _, stream, stream::BoxStream};
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use tokio::time::timeout;

use super::{fault::Fault, route::Endpoint};
use crate::{loopback::Loopback, tools::read_body};

/// The longest replies have 128,000 tokens, and each may come in an event of 300 bytes.
const REPLY_BYTES_MAX: usize = 64 << 20;
/// Kept to be masked, which comes before it is cut for a quotation.
const ERROR_BYTES_MAX: usize = 128 << 10;
/// In one reply. Models make a dozen.
pub const CALLS_MAX: usize = 128;
const MODEL_NAME_BYTES_MAX: usize = 256;

pub struct Findings {
    endpoint: Endpoint,
    is_used: AtomicBool,
    /// If set, it is why the library's stream ends.
    pub fault: OnceLock<Fault>,
    /// The library passes over two of the ways in which a model declines.
    pub is_declined: AtomicBool,
    pub served_model: OnceLock<String>,
    /// Set once the reply has begun, to what its first event says it has used.
    pub opening_usage: OnceLock<Usage>,
}

pub struct Relay {
    pub base_url: String,
    pub findings: Arc<Findings>,
    _server: Loopback,
}

impl Relay {
    pub async fn open(endpoint: Endpoint) -> io::Result<Self> {
        let secret = uuid::Uuid::new_v4().simple();
        let (is_used, fault, is_declined, served_model, opening_usage) = Default::default();
        let findings = Arc::new(Findings {
            endpoint,
            is_used,
            fault,
            is_declined,
            served_model,
            opening_usage,
        });
        let router = Router::new()
            .route(&format!("/{secret}/{{*path}}"), post(forward))
            .layer(DefaultBodyLimit::disable())
            .with_state(findings.clone());
        let server = Loopback::serve(router).await?;
        Ok(Self { base_url: format!("{}/{secret}/", server.url), findings, _server: server })
    }
}

async fn forward(State(findings): State<Arc<Findings>>, request: Bytes) -> Body {
    if findings.is_used.swap(true, Relaxed) {
        return Body::empty();
    }
    let silence_max = findings.endpoint.silence_max;
    let sent = timeout(silence_max, send(&findings.endpoint, request)).await;
    let events = match sent.unwrap_or(Err(Fault::Silent(silence_max))) {
        Ok(events) => events,
        Err(fault) => {
            findings.fault.get_or_init(|| fault);
            return Body::empty();
        }
    };
    let reading = Reading { events, findings, stage: Stage::Unstarted };
    Body::from_stream(stream::unfold(reading, move |mut reading| async move {
        match timeout(silence_max, reading.next()).await.unwrap_or(Err(Fault::Silent(silence_max)))
        {
            Ok(event) => Some((Ok::<_, Infallible>(event?), reading)),
            Err(fault) => {
                reading.findings.fault.get_or_init(|| fault);
                None
            }
        }
    }))
}

type Events = BoxStream<'static, Result<Sse, sse_stream::Error>>;

async fn send(endpoint: &Endpoint, request: Bytes) -> Result<Events, Fault> {
    let sent = endpoint.post().body(request).send().await;
    let response = sent.map_err(|error| Fault::Unreachable(error.into()))?;
    if !response.status().is_success() {
        let status = response.status().as_u16();
        let retry_after = retry_after(response.headers(), SystemTime::now());
        let body = read_body(response, ERROR_BYTES_MAX).await.unwrap_or_default();
        let body = String::from_utf8_lossy(&body).trim().into();
        return Err(Fault::Status { status, body, retry_after });
    }
    let chunks = stream::try_unfold((response, 0), |(mut response, bytes)| async move {
        // A server that is always ready must not keep the thread.
        tokio::task::yield_now().await;
        let Some(chunk) = response.chunk().await.map_err(|_| Fault::Cut)? else { return Ok(None) };
        match bytes + chunk.len() {
            bytes @ ..=REPLY_BYTES_MAX => Ok(Some((chunk, (response, bytes)))),
            _ => Err(Fault::Endless(format!("{} MiB", REPLY_BYTES_MAX >> 20))),
        }
    });
    Ok(SseStream::from_bytes_stream(chunks).boxed())
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unstarted,
    Streaming,
    /// The model has stopped. Some servers then hang up without the closing event.
    Stopped,
    Closed,
}

struct Reading {
    events: Events,
    findings: Arc<Findings>,
    stage: Stage,
}

impl Reading {
    /// The next event, as the library is to read it.
    async fn next(&mut self) -> Result<Option<String>, Fault> {
        while self.stage != Stage::Closed {
            let (name, data) = match (self.events.next().await, self.stage) {
                (Some(Ok(Sse { event, data: Some(data), .. })), _) => (event, data),
                (Some(Ok(_)), _) => continue,
                (Some(Err(sse_stream::Error::Body(error))), _) => {
                    return Err(error.downcast().map_or(Fault::Cut, |fault| *fault));
                }
                (Some(Err(error)), _) => return Err(Fault::malformed(error)),
                (None, Stage::Stopped) => (None, "[DONE]".into()),
                (None, Stage::Unstarted) => return Err(Fault::malformed("it holds no events")),
                (None, _) => return Err(Fault::Cut),
            };
            if data.trim() == "[DONE]" {
                self.stage = Stage::Closed;
            } else {
                self.inspect(&serde_json::from_str(&data).map_err(Fault::malformed)?)?;
            }
            // In JSON, a line break can only be white space.
            let (name, data) = (name.as_deref().unwrap_or("message"), data.replace('\n', " "));
            return Ok(Some(format!("event: {name}\ndata: {data}\n\n")));
        }
        Ok(None)
    }

    fn inspect(&mut self, event: &Value) -> Result<(), Fault> {
        let at = |pointer: &str| event.pointer(pointer).filter(|value| !value.is_null());
        let kind = event["type"].as_str();
        let error = at("/error").or(at("/response/error"));
        if let Some(error) = error.or((kind == Some("error")).then_some(event)) {
            let mut error = error.to_string();
            error.truncate(error.floor_char_boundary(ERROR_BYTES_MAX));
            return Err(Fault::Reported(error));
        }
        self.findings.opening_usage.get_or_init(|| stated_usage(&event["message"]["usage"]));
        if at("/response/incomplete_details/reason").is_some_and(|it| it == "content_filter")
            || at("/choices/0/delta/refusal").is_some_and(|text| text != "")
            || kind == Some("response.refusal.done")
        {
            self.findings.is_declined.store(true, Relaxed);
        }
        let calls = at("/choices/0/delta/tool_calls").and_then(Value::as_array);
        if calls.into_iter().flatten().any(|call| call["index"].as_u64() >= Some(CALLS_MAX as u64))
        {
            return Err(too_many_calls());
        }
        let model = at("/model").or(at("/message/model")).or(at("/response/model"));
        let is_name = |name: &&str| (1..=MODEL_NAME_BYTES_MAX).contains(&name.len());
        if let Some(model) = model.and_then(Value::as_str).filter(is_name) {
            self.findings.served_model.get_or_init(|| model.into());
        }
        self.stage = match kind {
            Some("message_stop" | "response.completed" | "response.incomplete") => Stage::Closed,
            _ if self.stage == Stage::Stopped || at("/choices/0/finish_reason").is_some() => {
                Stage::Stopped
            }
            _ => Stage::Streaming,
        };
        Ok(())
    }
}

/// Only Anthropic states any before the end.
fn stated_usage(usage: &Value) -> Usage {
    let count = |name: &str| usage[name].as_u64().unwrap_or(0);
    Usage {
        input_tokens: count("input_tokens"),
        output_tokens: count("output_tokens"),
        cache_read_tokens: count("cache_read_input_tokens"),
        cache_write_tokens: count("cache_creation_input_tokens"),
        cost_usd: None,
    }
}

pub fn too_many_calls() -> Fault {
    Fault::Malformed(format!("it makes over {CALLS_MAX} tool calls"))
}

#[cfg(test)]
mod tests {
    use std::{sync::atomic::AtomicUsize, time::Duration};

    use super::{super::route::Wire, *};

    #[tokio::test]
    async fn the_key_serves_one_request_on_the_secret_path() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        let count = post(|| async { _ = ASKED.fetch_add(1, Relaxed) });
        let provider = Loopback::serve(Router::new().route("/", count)).await.unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let endpoint = Endpoint {
            model: "m".into(),
            wire: Wire::Chat,
            silence_max: Duration::from_secs(600),
            url: provider.url.parse().unwrap(),
            key: Some("key".into()),
            client: client.clone(),
        };
        let relay = Relay::open(endpoint).await.unwrap();
        let base_url: reqwest::Url = relay.base_url.parse().unwrap();
        for (path, asked) in [("/other/chat", 0), ("chat", 1), ("chat", 1)] {
            client.post(base_url.join(path).unwrap()).send().await.unwrap();
            assert_eq!(ASKED.load(Relaxed), asked, "{path}");
        }
    }
}
