//! Hosts one call of a model backend: its processes, its blobs, its account and its news.
//!
//! All that a backend says passes `mask` on its way to the interpreter or the journal.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use botferry_agent::{Account, Agents, Halt, Host, ModelSettings};
use botferry_egress::AddressRule;
use botferry_engine::{
    Reason,
    graph::{Cause, ModelCall, ModelEnd, ModelNews},
    lifecycle::Stream,
};
use botferry_ledger::{Blob, Ledger, LedgerError, patiently};
use botferry_secrets::Masking;
use botferry_types::{Coded as _, Digest, error_chain};
use botferry_warden::{Command, Process, SpawnError};
use serde_json::Value;
use tokio::{net::unix::pipe, sync::oneshot};
use tokio_util::sync::CancellationToken;

use crate::tool::{Bench, ToolNews};

/// What the model calls of all runs share.
pub struct Models {
    agents: Agents,
    ledger: Ledger,
}

impl Models {
    pub fn new(settings: ModelSettings, addresses: AddressRule, ledger: Ledger) -> Arc<Self> {
        Arc::new(Self { agents: Agents::new(settings, addresses), ledger })
    }
}

struct CallHost<'a> {
    bench: &'a Bench,
    call: &'a ModelCall,
    /// Each stream is cut at arbitrary places, and others come in between.
    streams: Mutex<Vec<(Stream, Masking)>>,
}

/// Gives the call's last news.
pub async fn run(bench: &Bench, call: &ModelCall, stop: CancellationToken) -> ToolNews {
    let host = CallHost { bench, call, streams: Mutex::default() };
    let ended = tokio::select! {
        biased;
        () = stop.cancelled() => Err(Halt::failed(Cause::Other, "CANCELLED", "the call was stopped")),
        ended = bench.models.agents.run(call, &host) => ended,
    };
    let streams = std::mem::take(&mut *host.streams.lock().expect("masking does not panic"));
    for (stream, mut masking) in streams {
        bench.log(&call.operation, stream, masking.push_text(String::new(), true)).await;
    }
    let end = match ended {
        Ok(ModelEnd::Answer { mut structured, text, conversation }) => {
            structured.iter_mut().for_each(|value| host.mask_value(value));
            ModelEnd::Answer { structured, text: host.mask(text), conversation }
        }
        Ok(ModelEnd::Question { text, is_permission, conversation }) => {
            ModelEnd::Question { text: host.mask(text), is_permission, conversation }
        }
        Ok(ModelEnd::Failed { cause, reason }) | Err(Halt::Failed(cause, reason)) => {
            ModelEnd::Failed { cause, reason: host.mask_reason(reason) }
        }
        Err(Halt::HostLost(reason)) => return ToolNews::Lost(reason),
    };
    ToolNews::Model(call.ticket, ModelNews::Ended(end))
}

impl CallHost<'_> {
    fn mask_reason(&self, reason: Reason) -> Reason {
        Reason::new(reason.code, self.mask(reason.message))
    }

    fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(std::mem::take(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.mask_value(field));
                let named = std::mem::take(fields).into_iter();
                fields.extend(named.map(|(name, field)| (self.mask(name), field)));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    fn mask_piece(&self, stream: Stream, text: String) -> String {
        let mut streams = self.streams.lock().expect("masking does not panic");
        let index = streams.iter().position(|(known, _)| *known == stream).unwrap_or_else(|| {
            streams.push((stream, self.bench.trust.masker.stream()));
            streams.len() - 1
        });
        streams[index].1.push_text(text, false)
    }

    fn environment(&self) -> impl DoubleEndedIterator<Item = &(String, String)> {
        self.bench.environment.iter().chain(&self.call.environment)
    }
}

fn storage_failed(error: LedgerError) -> Halt {
    Halt::failed(Cause::Other, &error.code().to_uppercase(), error_chain(&error))
}

#[async_trait]
impl Host for CallHost<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        self.environment().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    async fn spawn(
        &self,
        argv: Vec<String>,
        environment: Vec<(String, String)>,
    ) -> Result<(Process, pipe::Sender), SpawnError> {
        let env = self.environment().cloned().chain(environment).collect();
        let cell = self.bench.cell_for(self.call.access.readonly);
        cell.spawn_with_input(Command { argv, env, cwd: self.bench.workspace.clone() }).await
    }

    fn account(&self, provider: &str) -> Option<Account> {
        self.bench.trust.account(provider)
    }

    fn mask(&self, text: String) -> String {
        self.bench.trust.masker.text(text)
    }

    async fn log(&self, stream: Stream, text: String) {
        self.bench.log(&self.call.operation, stream, self.mask_piece(stream, text)).await;
    }

    async fn report(&self, news: ModelNews) {
        let (ticket, sender) = (self.call.ticket, &self.bench.news);
        let ModelNews::StepEnded { result, conversation } = news else {
            let _ = sender.send(ToolNews::Model(ticket, news)).await;
            return;
        };
        let mut result = result.map_err(|reason| self.mask_reason(reason));
        result.iter_mut().for_each(|value| self.mask_value(value));
        let (go_on, may_go_on) = oneshot::channel();
        let news = ModelNews::StepEnded { result, conversation };
        let _ = sender.send(ToolNews::Stepped(ticket, news, go_on)).await;
        if may_go_on.await.is_err() {
            std::future::pending().await
        }
    }

    async fn store(&self, content: Vec<u8>) -> Result<Digest, Halt> {
        let (ledger, blob) = (&self.bench.models.ledger, Blob::new(content));
        let stored = patiently(|| ledger.store(&self.bench.tenant, vec![blob.clone()])).await;
        stored.map(|()| blob.digest).map_err(storage_failed)
    }

    async fn load(&self, digest: &Digest) -> Result<Vec<u8>, Halt> {
        let ledger = &self.bench.models.ledger;
        patiently(|| ledger.content(&self.bench.tenant, digest)).await.map_err(storage_failed)
    }
}
