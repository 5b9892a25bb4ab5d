//! A model provider on loopback that answers from a script, in the wire format it is asked in.

mod answer;
mod prompt;
mod wire;

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::Result;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use self::answer::Answer;
pub use self::prompt::{Prompt, Wire};
use crate::until;

pub struct Provider {
    url: String,
    shared: Shared,
    server: JoinHandle<()>,
}

/// A request that waits for its answer. Dropping this releases it.
pub struct HeldAnswer {
    pub prompt: Prompt,
    release: oneshot::Sender<()>,
}

type Responder = Arc<dyn Fn(&Prompt) -> Answer + Send + Sync>;

#[derive(Default)]
struct Desk {
    script: VecDeque<Answer>,
    responder: Option<Responder>,
    prompts: Vec<Prompt>,
    held: VecDeque<HeldAnswer>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Desk>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Desk> {
        self.0.lock().expect("no holder panics")
    }
}

impl Provider {
    pub const KEY: &str = "sk-scripted-provider-key";

    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, shared) = (format!("http://{}", listener.local_addr()?), Shared::default());
        let speaking = |wire| {
            post(move |State(shared), headers: HeaderMap, Json(body): Json<Value>| {
                serve(shared, Prompt { wire, headers, body, received_at: Instant::now() })
            })
        };
        let routes = Router::new()
            .route("/v1/messages", speaking(Wire::Messages))
            .route("/v1/chat/completions", speaking(Wire::Chat))
            .route("/v1/responses", speaking(Wire::Responses))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let server =
            tokio::spawn(async { axum::serve(listener, routes).await.expect("it serves") });
        Ok(Self { url, shared, server })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The variables that point a client of either vendor here.
    pub fn env(&self) -> [(&'static str, String); 4] {
        [
            ("ANTHROPIC_BASE_URL", self.url.clone()),
            ("ANTHROPIC_API_KEY", Self::KEY.into()),
            ("OPENAI_BASE_URL", format!("{}/v1", self.url)),
            ("OPENAI_API_KEY", Self::KEY.into()),
        ]
    }

    /// Adds answers, which go out in this order.
    pub fn script(&self, answers: impl IntoIterator<Item = Answer>) {
        self.shared.lock().script.extend(answers);
    }

    /// Chooses the answers whenever the script is empty.
    pub fn respond(&self, responder: impl Fn(&Prompt) -> Answer + Send + Sync + 'static) {
        self.shared.lock().responder = Some(Arc::new(responder));
    }

    /// Every request so far.
    pub fn prompts(&self) -> Vec<Prompt> {
        self.shared.lock().prompts.clone()
    }

    /// The next request whose answer is [`Answer::held`].
    pub async fn held(&self) -> Result<HeldAnswer> {
        until("a request whose answer is held", || async { self.shared.lock().held.pop_front() })
            .await
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl HeldAnswer {
    pub fn release(self) {
        // The client may have hung up meanwhile.
        let _ = self.release.send(());
    }

    /// Waits until the client has hung up.
    pub async fn gone(&self) -> Result<()> {
        until("the client to hang up", || async { self.release.is_closed().then_some(()) }).await
    }
}

async fn serve(shared: Shared, prompt: Prompt) -> Response {
    let (number, scripted, responder) = {
        let mut desk = shared.lock();
        desk.prompts.push(prompt.clone());
        (desk.prompts.len(), desk.script.pop_front(), desk.responder.clone())
    };
    let answer = scripted.or_else(|| responder.map(|responder| responder(&prompt)));
    let answer = answer.unwrap_or_else(|| Answer::error(400, "no answer is scripted"));
    if answer.is_held {
        let (release, released) = oneshot::channel();
        shared.lock().held.push_back(HeldAnswer { prompt: prompt.clone(), release });
        let _ = released.await;
    }
    answer.send(&prompt, number).await
}
