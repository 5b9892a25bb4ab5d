//! What a backend may ask of the attempt that it works in, and how it says that it cannot go on.

use async_trait::async_trait;
use botferry_engine::{
    Reason,
    graph::{Cause, ModelNews},
    lifecycle::Stream,
};
use botferry_types::Digest;
use botferry_warden::{Process, SpawnError};
use tokio::net::unix::pipe;

use crate::Account;

/// A backend touches files and starts programs only through its host, so it reaches no more than
/// a tool does. To stop a backend, the host drops its future.
#[async_trait]
pub trait Host: Send + Sync {
    /// A variable of the environment that `spawn` gives, such as `PROJECT_DIR` or `HOME`.
    fn variable(&self, name: &str) -> Option<&str>;

    /// Starts a program in the workspace, as a tool, with these variables added. Under `readonly`
    /// it cannot write there. Its input ends when the sender is dropped.
    async fn spawn(
        &self,
        argv: Vec<String>,
        environment: Vec<(String, String)>,
    ) -> Result<(Process, pipe::Sender), SpawnError>;

    /// How this run reaches a provider, if it may.
    fn account(&self, provider: &str) -> Option<Account>;

    /// Hides what must not be stored. `log` and `report` do it themselves, and `store` does not.
    fn mask(&self, text: String) -> String;

    async fn log(&self, stream: Stream, text: String);

    /// After `StepEnded`, returns once the step is durable and the next one may start.
    /// A backend returns its end, and does not report it.
    async fn report(&self, news: ModelNews);

    async fn store(&self, content: Vec<u8>) -> Result<Digest, Halt>;

    async fn load(&self, digest: &Digest) -> Result<Vec<u8>, Halt>;
}

/// Why a call ends with neither an answer nor a question.
#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    Failed(Cause, Reason),
    /// The host failed, and another may do better.
    HostLost(String),
}

impl Halt {
    pub fn failed(cause: Cause, code: &str, message: impl Into<String>) -> Self {
        Self::Failed(cause, Reason::new(code, message))
    }

    /// For a process that ended as [`botferry_warden::Exit::Lapsed`].
    pub fn lapsed() -> Self {
        Self::HostLost("an agent's process was killed with its warden or lease".into())
    }

    /// Some, if it was the host that failed and not the command.
    pub fn of_spawn(error: &SpawnError) -> Option<Self> {
        matches!(error, SpawnError::Lapsed | SpawnError::Warden { .. })
            .then(|| Self::HostLost(error.to_string()))
    }
}
