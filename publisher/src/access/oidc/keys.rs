//! One issuer's signing keys, fetched when a token needs them and never more often than allowed.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use botferry_types::error_chain;
use jsonwebtoken::{
    DecodingKey, Header,
    jwk::{Jwk, PublicKeyUse},
};
use reqwest::{Certificate, Client, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use super::settings::{IssuerSettings, secure_url};
use crate::{ApiError, http::extract::read_body};

/// Anybody can send a token that names an unknown key, so this bounds the load on the issuer.
const FETCH_INTERVAL_MIN: Duration = Duration::from_secs(5);
/// After this the keys are fetched again, which ends trust in those that were withdrawn.
const FRESH_TIME: Duration = Duration::from_secs(5 * 60);
/// For how long the last keys serve while the issuer does not answer.
const AGE_MAX: Duration = Duration::from_secs(6 * 3600);
const REQUEST_TIME_MAX: Duration = Duration::from_secs(5);
/// A thousand keys fit.
const DOCUMENT_BYTES_MAX: usize = 1 << 20;

pub enum Source {
    Discovery { url: Url, issuer: String },
    Url(Url),
    File(PathBuf),
}

struct Key {
    id: Option<String>,
    key: DecodingKey,
}

#[derive(Default)]
struct Known {
    keys: Vec<Key>,
    fetched_at: Option<Instant>,
    last_fetch_failed: bool,
}

pub struct Keys(Arc<Fetcher>);

struct Fetcher {
    source: Source,
    client: Client,
    bearer_file: Option<PathBuf>,
    known: Mutex<Known>,
    /// When the last fetch ended. Held during one.
    turn: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|error| format!("the document is invalid: {error}"))
}

/// A key of a kind that is not known spoils no other.
fn signing_keys(json: &[u8]) -> Result<Vec<Key>, String> {
    #[derive(Deserialize)]
    struct KeySet {
        keys: Vec<Value>,
    }
    let keys = parse::<KeySet>(json)?.keys.into_iter().filter_map(|key| {
        let jwk: Jwk = serde_json::from_value(key).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        signs.then_some(Key { id: jwk.common.key_id, key })
    });
    Ok(keys.collect())
}

impl Keys {
    /// Checks the files, and dials nothing: an issuer that is down must not stop a start.
    pub fn new(source: Source, settings: &IssuerSettings) -> Result<Self, String> {
        if let Source::File(path) = &source {
            signing_keys(&read(path)?).map_err(|error| format!("{}: {error}", path.display()))?;
        }
        settings.bearer_file.as_deref().map(read).transpose()?;
        let mut client = Client::builder().timeout(REQUEST_TIME_MAX).redirect(Policy::none());
        if let Some(path) = &settings.ca_file {
            let roots = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
            if roots.is_empty() {
                return Err(format!("{} holds no certificate in PEM", path.display()));
            }
            client = client.tls_certs_only(roots);
        }
        Ok(Self(Arc::new(Fetcher {
            source,
            client: client.build().map_err(|error| error_chain(&error))?,
            bearer_file: settings.bearer_file.clone(),
            known: Mutex::default(),
            turn: Arc::default(),
        })))
    }

    /// The keys that may have signed a token with this header.
    pub async fn fitting(&self, header: &Header) -> Result<Vec<DecodingKey>, ApiError> {
        let fresh = self.0.fitting(header, FRESH_TIME);
        if !fresh.is_empty() {
            return Ok(fresh);
        }
        let mut turn = self.0.turn.clone().lock_owned().await;
        if turn.is_none_or(|ended| ended.elapsed() >= FETCH_INTERVAL_MIN) {
            // A task of its own, so that a caller who hangs up cannot cut a fetch short.
            let fetcher = self.0.clone();
            let _ = tokio::spawn(async move {
                fetcher.refresh().await;
                *turn = Some(Instant::now());
            })
            .await;
        }
        let keys = self.0.fitting(header, AGE_MAX);
        if keys.is_empty() && self.0.known.lock().expect("no holder panics").last_fetch_failed {
            return Err(ApiError::new(
                "service_unavailable",
                "the issuer's keys cannot be fetched",
            )
            .hint("try again in a moment; the publisher's log has the cause"));
        }
        Ok(keys)
    }
}

impl Fetcher {
    fn fitting(&self, header: &Header, age_max: Duration) -> Vec<DecodingKey> {
        let known = self.known.lock().expect("no holder panics");
        let is_usable = known.fetched_at.is_some_and(|at| at.elapsed() < age_max);
        let fits = |Key { id, key }: &&Key| {
            key.family() == header.alg.family() && (header.kid.is_none() || header.kid == *id)
        };
        known.keys.iter().filter(|key| is_usable && fits(key)).map(|it| it.key.clone()).collect()
    }

    async fn refresh(&self) {
        let fetched = self.fetch().await;
        let mut known = self.known.lock().expect("no holder panics");
        known.last_fetch_failed = fetched.is_err();
        match fetched {
            Ok(keys) => (known.keys, known.fetched_at) = (keys, Some(Instant::now())),
            Err(error) => tracing::warn!(error, "an OIDC issuer's keys cannot be fetched"),
        }
    }

    async fn fetch(&self) -> Result<Vec<Key>, String> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        signing_keys(&match &self.source {
            Source::File(path) => read(path)?,
            Source::Url(url) => self.get(url, true).await?,
            Source::Discovery { url, issuer } => {
                let found: Discovery = parse(&self.get(url, true).await?)?;
                if found.issuer != *issuer {
                    return Err(format!("{url} describes another issuer, {}", found.issuer));
                }
                let keys = secure_url(&found.jwks_uri)?;
                // The credential goes to no host that the operator did not name.
                self.get(&keys, keys.origin() == url.origin()).await?
            }
        })
    }

    async fn get(&self, url: &Url, with_bearer: bool) -> Result<Vec<u8>, String> {
        let mut request = self.client.get(url.clone());
        if let Some(path) = self.bearer_file.as_ref().filter(|_| with_bearer) {
            // Read each time, since Kubernetes rotates it.
            request = request.bearer_auth(String::from_utf8_lossy(&read(path)?).trim());
        }
        let response = request.send().await.map_err(|error| error_chain(&error))?;
        if !response.status().is_success() {
            return Err(format!("{url} answered {}", response.status()));
        }
        let body = axum::http::Response::from(response).map(axum::body::Body::new).into_body();
        let body = read_body(body, DOCUMENT_BYTES_MAX).await;
        body.map(Vec::from).map_err(|error| format!("{url}: {error}"))
    }
}
