//! Requests to the publisher: over HTTP, or straight into the embedded one's router.

use std::time::Duration;

use axum::{
    body::Body,
    http::{
        Method, Request, Response,
        header::{AUTHORIZATION, USER_AGENT},
    },
};
use backon::{ExponentialBuilder, Retryable as _};
use botferry_publisher::{ApiError, TENANT_HEADER};
use botferry_types::Tenant;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tower::ServiceExt as _;
use url::Url;

use crate::{args::Target, embedded::Embedded};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
/// Above the longest time for which this client asks a reply to be held.
const SILENCE_MAX: Duration = Duration::from_secs(120);
/// Rides out the restart of a publisher or a store's failover: about a minute in all.
const PATIENCE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_max_times(35);

enum Transport {
    Remote(reqwest::Client),
    Embedded(Box<Embedded>),
}

pub struct Client {
    transport: Transport,
    base: Url,
    token: String,
    tenant: Option<Tenant>,
}

fn invalid_setting(message: String) -> ApiError {
    ApiError::new("invalid_setting", message)
}

fn unreachable(error: &dyn std::error::Error) -> ApiError {
    // The errors around it name the layers of the HTTP client.
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    ApiError::new("publisher_unreachable", format!("no answer from the publisher: {cause}"))
        .hint("check BOTFERRY_URL, or unset it to run on this machine")
}

impl Client {
    pub async fn connect(target: &Target) -> Result<Self, ApiError> {
        let Some(url) = target.publisher() else {
            let embedded = Embedded::open(target).await?;
            return Ok(Self {
                base: "http://embedded".parse().expect("a valid URL"),
                token: embedded.token.clone(),
                tenant: target.tenant.clone(),
                transport: Transport::Embedded(embedded.into()),
            });
        };
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut base = base.ok_or_else(|| {
            invalid_setting("BOTFERRY_URL must start with http:// or https://".into())
        })?;
        // The token is what counts, and errors quote the URL.
        let _ = base.set_password(None);
        let token = target.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| {
            invalid_setting("BOTFERRY_URL is set, and BOTFERRY_TOKEN is not".into())
                .hint("an admin makes one with `botferry tokens create`; the first is the publisher's BOTFERRY_ADMIN_TOKEN")
        })?;
        let mut http =
            reqwest::Client::builder().connect_timeout(CONNECT_TIME_MAX).read_timeout(SILENCE_MAX);
        if base.scheme() == "http" {
            // Loading the system's certificates takes longer than most commands.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| unreachable(&error))?;
        let (token, tenant) = (token.into(), target.tenant.clone());
        Ok(Self { transport: Transport::Remote(http), base, token, tenant })
    }

    pub fn embedded(&self) -> Option<&Embedded> {
        match &self.transport {
            Transport::Embedded(embedded) => Some(embedded),
            Transport::Remote(_) => None,
        }
    }

    /// The address of `/api/PATH?QUERY`, with every part escaped.
    pub fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL").pop_if_empty().push("api").extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, ApiError> {
        parse(self.send(Method::GET, url, &[], Bytes::new()).await?).await
    }

    /// For a run that is known to exist, which an outage of the publisher does not stop.
    pub async fn get_patiently<T: DeserializeOwned>(&self, url: &Url) -> Result<T, ApiError> {
        let passes = |error: &ApiError| {
            matches!(&*error.error_code, "publisher_unreachable" | "service_unavailable")
        };
        (|| self.get(url)).retry(PATIENCE).when(passes).await
    }

    /// A reply that is not a success comes back as its error.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Body, ApiError> {
        let agent = concat!("botferry/", env!("CARGO_PKG_VERSION"));
        let mut request =
            Request::builder().method(method).uri(url.as_str()).header(USER_AGENT, agent);
        if let Some(tenant) = &self.tenant {
            request = request.header(TENANT_HEADER, tenant.as_str());
        }
        for (name, value) in headers {
            request = request.header(*name, value.as_bytes());
        }
        let request = request.header(AUTHORIZATION, format!("Bearer {}", self.token)).body(body);
        let request = request.map_err(|error| invalid_setting(format!("the token: {error}")))?;
        let response: Response<Body> = match &self.transport {
            Transport::Embedded(embedded) => {
                let Ok(response) = embedded.router.clone().oneshot(request.map(Body::from)).await;
                response
            }
            Transport::Remote(http) => {
                let sent = async { http.execute(request.try_into()?).await };
                let failed = |error: reqwest::Error| {
                    let origin = self.base.origin().ascii_serialization();
                    unreachable(&error).hint(format!(
                        "check BOTFERRY_URL, which is {origin}, or unset it to run on this machine"
                    ))
                };
                Response::from(sent.await.map_err(failed)?).map(Body::new)
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        Err(parse(response.into_body()).await.unwrap_or_else(|_| {
            let code =
                if status.is_server_error() { "publisher_unreachable" } else { "unexpected_reply" };
            ApiError::new(
                code,
                format!("the server answered {status}, and not as a publisher does"),
            )
            .hint("check BOTFERRY_URL")
        }))
    }
}

pub async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    let bytes =
        axum::body::to_bytes(body, usize::MAX).await.map_err(|error| unreachable(&error))?;
    serde_json::from_slice(&bytes).map_err(unexpected)
}

pub fn unexpected(error: serde_json::Error) -> ApiError {
    ApiError::new("unexpected_reply", format!("the publisher's reply is not understood: {error}"))
}
