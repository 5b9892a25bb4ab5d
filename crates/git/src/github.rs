//! Trades a GitHub App's key for a token that serves one repository for an hour.

use std::{net::SocketAddr, time::Duration};

use botferry_types::{Timestamp, error_chain};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::{Client, RequestBuilder, StatusCode, redirect::Policy};
use serde_json::{Value, json};

use crate::{GitError, Purpose, Remote, credential::as_file, remote::Server};

const REQUEST_TIME_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 1 << 20;
/// GitHub takes a claim of at most ten minutes, and clocks differ.
const CLAIM_SECONDS_BEFORE: i64 = 60;
const CLAIM_SECONDS_AFTER: i64 = 300;

pub(crate) struct App<'a> {
    pub id: &'a str,
    pub private_key: &'a str,
    pub remote: &'a Remote,
}

impl App<'_> {
    /// None if the app is not installed on the repository, which may be a public one.
    pub async fn token(
        &self,
        server: &Server,
        addresses: &[SocketAddr],
        purpose: Purpose,
    ) -> Result<Option<String>, GitError> {
        let api = match &*server.name() {
            "github.com" => "https://api.github.com".into(),
            name => format!("{}://{name}/api/v3", server.transport.name()),
        };
        let client = Client::builder()
            .user_agent("botferry")
            .timeout(REQUEST_TIME_MAX)
            .redirect(Policy::none())
            .no_proxy()
            .resolve_to_addrs(&server.host.to_string(), addresses);
        let client = client.build().map_err(|error| self.unreachable(&error))?;
        let key = self.remote.key();
        let (_, name) = key.split_once('/').unwrap_or_default();
        let installation = client.get(format!("{api}/repos/{name}/installation"));
        let Some(installation) = self.ask(installation).await? else { return Ok(None) };
        let id = installation["id"].as_u64().unwrap_or_default();
        let mut scope = json!({"repositories": [name.rsplit('/').next()]});
        // A push takes all that the app may do there, since one that changes a workflow needs more.
        if purpose == Purpose::Read {
            scope["permissions"] = json!({"contents": "read"});
        }
        let request = client.post(format!("{api}/app/installations/{id}/access_tokens"));
        let reply = self.ask(request.json(&scope)).await?;
        Ok(reply.and_then(|reply| reply["token"].as_str().map(String::from)))
    }

    async fn ask(&self, request: RequestBuilder) -> Result<Option<Value>, GitError> {
        let now = Timestamp::now().as_millis() / 1000;
        let claims = json!({"iss": self.id, "iat": now - CLAIM_SECONDS_BEFORE, "exp": now + CLAIM_SECONDS_AFTER});
        let claim = EncodingKey::from_rsa_pem(as_file(self.private_key).as_bytes())
            .and_then(|key| jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key))
            .map_err(|_| self.denied("the app's key cannot sign".into()))?;
        let request = request.bearer_auth(claim).header("accept", "application/vnd.github+json");
        let mut reply = request.send().await.map_err(|error| self.unreachable(&error))?;
        let (status, mut body) = (reply.status(), Vec::new());
        let answered = format!("the app's login was answered with {status}");
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        } else if status.is_server_error() {
            return Err(GitError::Unreachable { url: self.remote.url(), detail: answered });
        } else if !status.is_success() {
            return Err(self.denied(answered));
        }
        while body.len() <= REPLY_BYTES_MAX
            && let Some(chunk) = reply.chunk().await.map_err(|error| self.unreachable(&error))?
        {
            body.extend(chunk);
        }
        serde_json::from_slice(&body).map_err(|_| self.denied("the host is no GitHub".into()))
    }

    fn denied(&self, detail: String) -> GitError {
        GitError::Denied { url: self.remote.url(), has_credential: true, detail }
    }

    fn unreachable(&self, error: &reqwest::Error) -> GitError {
        GitError::Unreachable { url: self.remote.url(), detail: error_chain(error) }
    }
}
