//! A small client of a server's HTTP interface. Bodies stay JSON, as a user's script sees them.

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::support::http_client;
use crate::until;

#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    url: String,
    token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// A string, if the body is not JSON.
    pub body: Value,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let status = response.status().as_u16();
        let text = response.text().await?;
        Ok(Self { status, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
    }

    /// The body, or an error that quotes it unless the status is 2xx.
    pub fn success(self) -> Result<Value> {
        ensure!((200..300).contains(&self.status), "HTTP {}: {}", self.status, self.body);
        Ok(self.body)
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        Self { client: http_client(), url: url.to_owned(), token: token.to_owned() }
    }

    /// A request that carries the token, for [`Reply::to`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        Reply::to(self.request(Method::POST, path).json(body)).await
    }

    /// Returns the run's id.
    pub async fn launch(&self, launch: &Value) -> Result<String> {
        let run = self.post("/api/runs", launch).await?.success()?;
        Ok(run["run_id"].as_str().with_context(|| format!("no run id in {run}"))?.to_owned())
    }

    pub async fn show(&self, run_id: &str) -> Result<Value> {
        self.get(&format!("/api/runs/{run_id}")).await?.success()
    }

    /// Returns the run once it is terminal or paused.
    pub async fn wait(&self, run_id: &str) -> Result<Value> {
        let path = format!("/api/runs/{run_id}?wait=30s");
        until(&format!("run {run_id} to end or pause"), || async {
            match self.get(&path).await.and_then(Reply::success) {
                Ok(run) if run["status"] == "queued" || run["status"] == "running" => None,
                outcome => Some(outcome),
            }
        })
        .await?
    }

    /// Launches and waits.
    pub async fn run(&self, launch: &Value) -> Result<Value> {
        self.wait(&self.launch(launch).await?).await
    }
}
