//! Releases to start, and the operator's commands.

use botferry_harness::{Server, ServerBuilder, Signal, until};
use serde_json::{Value, json};

use crate::stage::*;

/// An epoch, and the versions that its build reads.
#[derive(Clone, Copy)]
pub struct Release {
    pub epoch: u64,
    pub window: &'static str,
}

/// What a [`Stage`] starts with.
pub const FIRST: Release = Release { epoch: 0, window: "1..1" };
pub const SECOND: Release = Release { epoch: 1, window: "1..1" };

impl Release {
    /// Nothing waits for a lease or a drain to run out, unless a test asks for that.
    pub fn configure(self, server: ServerBuilder) -> ServerBuilder {
        server
            .env("BOTFERRY_EPOCH", self.epoch.to_string())
            .env("BOTFERRY_TEST_WINDOW", self.window)
            .env("BOTFERRY_LEASE", "1h")
            .env("BOTFERRY_DRAIN", "1h")
    }

    pub async fn publisher(self, stage: &Stage) -> Server {
        self.publisher_with(stage, &[]).await
    }

    pub async fn publisher_with(self, stage: &Stage, settings: &[(&str, &str)]) -> Server {
        start(self.configure(stage.cluster.publisher().unwrap()), settings).await
    }

    pub async fn runner(self, stage: &Stage) -> Server {
        self.runner_with(stage, &[]).await
    }

    pub async fn runner_with(self, stage: &Stage, settings: &[(&str, &str)]) -> Server {
        start(self.configure(stage.cluster.runner().unwrap()), settings).await
    }
}

pub async fn stop(mut server: Server) {
    server.signal(Signal::TERM);
    assert!(server.exited().await.unwrap().success());
}

/// A launch that only the next version can express.
pub fn needing_next_version(bot: &str) -> Value {
    json!({"bot": bot, "labels": {"test-next-version": "yes"}})
}

/// The epoch of each attempt.
pub fn epochs(run: &Value) -> Vec<u64> {
    let attempts = run["attempts"].as_array().unwrap().iter();
    attempts.map(|attempt| attempt["epoch"].as_u64().unwrap()).collect()
}

impl Stage {
    /// Commands and requests go to `publisher` from now on. Gives the one that they went to.
    pub fn switch_to(&mut self, publisher: Server) -> Server {
        std::mem::replace(&mut self.publisher, publisher)
    }

    async fn command(&self, words: &str, status: i32) -> Value {
        let arguments = Vec::from_iter(words.split_whitespace().chain(["--json"]));
        let output = self.cli(&arguments).await;
        assert_eq!(output.status.code(), Some(status), "botferry {words}: {output:?}");
        document(&output, status)
    }

    /// Runs `botferry WORDS --json`, which must succeed.
    pub async fn order(&self, words: &str) -> Value {
        self.command(words, 0).await
    }

    /// Runs a command that must be refused with `code`, and gives the message and the hint.
    pub async fn refused(&self, words: &str, code: &str) -> String {
        let refusal = self.command(words, 2).await;
        assert_eq!(refusal["error_code"], code, "{refusal:#}");
        format!("{} {}", text(&refusal["error"]), refusal["hint"].as_str().unwrap_or_default())
    }

    pub async fn status_when(&self, what: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let status = || async {
            Some(self.api().get("/api/rollout").await.unwrap().success().unwrap()).filter(&is_so)
        };
        until(what, status).await.unwrap()
    }

    /// Waits until the queued run gives this reason, and returns the reason's message.
    pub async fn waits_for(&self, run_id: &str, code: &str) -> String {
        let reason = || async {
            let run = self.show(run_id).await;
            assert_eq!(run["status"], "queued", "{run:#}");
            (run["reason"]["code"] == code).then(|| text(&run["reason"]["message"]).to_owned())
        };
        until(&format!("run {run_id} to say `{code}`"), reason).await.unwrap()
    }
}
