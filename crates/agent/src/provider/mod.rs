//! One turn of a model: the request, its retries, and a reply that is whole and within bounds.

mod fault;
mod relay;
mod route;
mod translate;

use std::{
    sync::{LazyLock, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder as _, ExponentialBuilder};
use botferry_egress::EgressError;
use botferry_engine::{
    Usage,
    graph::{Cause, ModelCall, ModelNews},
    lifecycle::Stream,
};
use futures::StreamExt as _;
use genai::{
    ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{ChatStreamEvent, ReasoningEffort, StopReason, StreamEnd},
    resolver::AuthData,
};
use serde_json::Value;

pub use self::{fault::Fault, route::dial};
use self::{
    relay::{CALLS_MAX, Relay, too_many_calls},
    route::{Endpoint, Wire},
};
use crate::{
    Agents, Halt, Host,
    conversation::{Message, Speech},
    prices::prompt_tokens,
    tools::Offer,
};

/// Of a reply's text, its thoughts, or one call. 128,000 tokens come to half of it.
const TEXT_BYTES_MAX: usize = 1 << 20;
/// An error is quoted, and its start says what matters.
const ERROR_QUOTED_BYTES_MAX: usize = 2 << 10;
/// The longest replies take half as long.
const REPLY_TIME_MAX: Duration = Duration::from_secs(2 * 3600);
/// A longer wait means that a quota is spent. A fallback or a resume serves better than a held slot.
const RETRY_WAIT_MAX: Duration = Duration::from_secs(15 * 60);
/// Stop reasons with which vLLM, DeepSeek and gateways end a reply that they gave up on.
const GIVEN_UP: [&str; 4] = ["abort", "aborted", "error", "insufficient_system_resource"];
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_jitter()
    .without_max_times();

/// It reaches only relays, so it needs no roots, and no connection is of use twice.
static LIBRARY: LazyLock<Result<genai::Client, String>> = LazyLock::new(|| {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
    let http = http.build().map_err(|error| error.to_string())?;
    genai::Client::builder().with_reqwest(http).build().map_err(|error| error.to_string())
});

pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [Offer],
    pub may_call: bool,
    /// The schema of the reply's text. Only for a model that `takes_format`.
    pub format: Option<&'a Value>,
    pub max_tokens: Option<u64>,
    pub effort: Option<ReasoningEffort>,
}

pub struct Reply {
    pub speech: Speech,
    /// Of the request and the reply together, if the server counts them.
    pub context_tokens: Option<u64>,
}

pub struct Model<'a> {
    agents: &'a Agents,
    host: &'a dyn Host,
    endpoint: Endpoint,
    deadline: Option<Instant>,
    pub effort: Option<ReasoningEffort>,
}

fn local(error: impl ToString) -> Fault {
    Fault::Unreachable(EgressError::Failed(error.to_string()))
}

impl<'a> Model<'a> {
    pub fn new(agents: &'a Agents, call: &ModelCall, host: &'a dyn Host) -> Result<Self, Halt> {
        let effort = call.reasoning_effort.as_deref().map(|effort| {
            ReasoningEffort::from_keyword(effort).ok_or_else(|| {
                let message = format!(
                    "`reasoning_effort` is `{effort}`, not low, medium, high, xhigh or max"
                );
                Halt::failed(Cause::Other, "MODEL_REFUSED", message)
            })
        });
        Ok(Self {
            effort: effort.transpose()?,
            endpoint: Endpoint::find(agents, &call.route, host)?,
            deadline: call.limits.time_left.and_then(|left| Instant::now().checked_add(left)),
            agents,
            host,
        })
    }

    pub fn name(&self) -> &str {
        &self.endpoint.model
    }

    /// Servers of small models hold a reply to a schema, where the model alone would not.
    pub fn takes_format(&self) -> bool {
        self.endpoint.wire == Wire::Chat
    }

    pub async fn ask(&self, request: &Request<'_>) -> Result<Reply, Fault> {
        let (mut waits, mut tries) = (BACKOFF.build(), 0);
        loop {
            let fault = match self.ask_once(request).await {
                Ok(reply) => return Ok(reply),
                Err(fault) => fault,
            };
            tries += 1;
            let mut wait = waits.next().unwrap_or_default();
            if let Fault::Status { retry_after: Some(asked), .. } = fault {
                wait = wait.max(asked);
            }
            if tries >= fault.tries_max()
                || wait > RETRY_WAIT_MAX
                || self.deadline.is_some_and(|deadline| Instant::now() + wait >= deadline)
            {
                return Err(fault);
            }
            let note = format!("`{}` {fault}; trying again in {wait:.1?}\n", self.name());
            self.host.log(Stream::Stderr, note).await;
            tokio::time::sleep(wait).await;
        }
    }

    async fn ask_once(&self, request: &Request<'_>) -> Result<Reply, Fault> {
        let relay = Relay::open(self.endpoint.clone()).await.map_err(local)?;
        let mut is_line_open = false;
        let reading = self.read(request, &relay, &mut is_line_open);
        let end = tokio::time::timeout(REPLY_TIME_MAX, reading).await;
        if is_line_open {
            self.host.log(Stream::Assistant, "\n".into()).await;
        }
        let end = end.unwrap_or_else(|_| Err(Fault::Endless(format!("{REPLY_TIME_MAX:?}"))));
        let end = match relay.findings.fault.get().cloned().map_or(end, Err) {
            Ok(end) => end,
            Err(fault) => return Err(self.settle(fault, &relay).await),
        };
        let counted = end.captured_usage.as_ref().map(translate::usage);
        self.charge(counted, &relay).await;

        let speech = translate::speech(end.captured_content, self.name());
        let context_tokens = counted.map(|usage| prompt_tokens(&usage) + usage.output_tokens);
        match end.captured_stop_reason {
            _ if relay.findings.is_declined.load(Relaxed) => Err(Fault::Declined),
            Some(reason) if reason.raw() == "model_context_window_exceeded" => {
                Err(Fault::Overflowed)
            }
            Some(StopReason::MaxTokens(_)) => Err(Fault::Truncated),
            Some(StopReason::ContentFilter(_)) => Err(Fault::Declined),
            Some(reason) if GIVEN_UP.contains(&reason.raw()) => Err(Fault::Cut),
            _ if speech.calls.len() > CALLS_MAX => Err(too_many_calls()),
            _ => Ok(Reply { speech, context_tokens }),
        }
    }

    /// None stands for tokens that nobody counted.
    async fn charge(&self, counted: Option<Usage>, relay: &Relay) {
        let served_model = relay.findings.served_model.get().cloned();
        let mut usage = counted.unwrap_or_default();
        let prices = &self.agents.settings.prices;
        usage.cost_usd = counted
            .and_then(|usage| prices.cost_of_request(self.name(), served_model.as_deref(), &usage));
        self.host.report(ModelNews::Used { usage, served_model }).await;
    }

    /// Charges what a broken reply has cost, and makes its fault fit to be quoted.
    async fn settle(&self, mut fault: Fault, relay: &Relay) -> Fault {
        if let Some(stated) = relay.findings.opening_usage.get().filter(|_| !fault.is_overflow()) {
            self.charge(Some(*stated), relay).await;
            self.charge(None, relay).await;
            // A budget that is now spent stops the next try.
            self.host.report(ModelNews::GoesOn).await;
        }
        if let Fault::Status { body, .. } | Fault::Reported(body) = &mut fault {
            *body = self.host.mask(std::mem::take(body));
            body.truncate(body.floor_char_boundary(ERROR_QUOTED_BYTES_MAX));
        }
        fault
    }

    async fn read(
        &self,
        request: &Request<'_>,
        relay: &Relay,
        is_line_open: &mut bool,
    ) -> Result<StreamEnd, Fault> {
        let adapter = match self.endpoint.wire {
            Wire::Messages => AdapterKind::Anthropic,
            Wire::Chat => AdapterKind::OpenAI,
            Wire::Responses => AdapterKind::OpenAIResp,
        };
        let target = ServiceTarget {
            endpoint: genai::resolver::Endpoint::from_owned(relay.base_url.as_str()),
            auth: AuthData::from_single("added-by-the-relay"),
            model: ModelIden::new(adapter, self.name()),
        };
        let (chat, options) = translate::request(request, self.endpoint.wire, self.name());
        let library = LIBRARY.as_ref().map_err(local)?;
        let started = library.exec_chat_stream(target, chat, Some(&options)).await;
        let mut events = started.map_err(local)?.stream;
        let (mut text_bytes, mut thought_bytes) = (0, 0);
        while let Some(event) = events.next().await {
            let bytes = match event.map_err(Fault::malformed)? {
                ChatStreamEvent::End(end) => return Ok(end),
                ChatStreamEvent::Chunk(chunk) if !chunk.content.is_empty() => {
                    text_bytes += chunk.content.len();
                    if text_bytes <= TEXT_BYTES_MAX {
                        *is_line_open = !chunk.content.ends_with('\n');
                        self.host.log(Stream::Assistant, chunk.content).await;
                    }
                    text_bytes
                }
                ChatStreamEvent::ReasoningChunk(chunk) => {
                    thought_bytes += chunk.content.len();
                    thought_bytes
                }
                ChatStreamEvent::ToolCallChunk(chunk) => {
                    chunk.tool_call.fn_arguments.as_str().map_or(0, str::len)
                }
                _ => 0,
            };
            if bytes > TEXT_BYTES_MAX {
                return Err(Fault::Endless(format!("{} MiB of text", TEXT_BYTES_MAX >> 20)));
            }
        }
        Err(Fault::Cut)
    }
}
