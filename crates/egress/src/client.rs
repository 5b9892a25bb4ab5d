//! The client that keeps to the rule.

use std::{
    error::Error,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use botferry_types::{Coded, error_chain};
use reqwest::{
    Client,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::{Attempt, Policy},
};
use url::{Host, Url};

use crate::AddressRule;

/// As many as common clients follow.
const REDIRECTS_MAX: usize = 10;
/// Common servers refuse a longer one.
const URL_BYTES_MAX: usize = 8 << 10;
const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EgressError {
    #[error("the URL is invalid: {0}")]
    InvalidUrl(String),
    /// It does not say what a name resolved to: that would map the network for whoever asks.
    #[error("`{host}` is not a public address")]
    Refused { host: String },
    /// The only kind that another try may cure.
    #[error("the request failed: {0}")]
    Failed(String),
}

impl Coded for EgressError {
    fn code(&self) -> &'static str {
        match self {
            Self::InvalidUrl(_) => "invalid_url",
            Self::Refused { .. } => "address_refused",
            Self::Failed(_) => "request_failed",
        }
    }

    fn hint(&self) -> Option<String> {
        matches!(self, Self::Refused { .. })
            .then(|| "the operator can list its range in BOTFERRY_ALLOW_ADDRESSES".into())
    }
}

impl EgressError {
    /// The refusal behind an error of a request, if that is what it was.
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |&cause| cause.source())
            .find_map(|cause| cause.downcast_ref())
    }
}

impl From<reqwest::Error> for EgressError {
    fn from(error: reqwest::Error) -> Self {
        // A URL may hold a token.
        let error = error.without_url();
        Self::behind(&error).cloned().unwrap_or_else(|| Self::Failed(error_chain(&error)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redirects {
    Follow,
    /// The redirect is the reply. For requests that carry a credential or a signature.
    Return,
}

/// Cheap to clone. It costs nothing until its first request.
#[derive(Clone)]
pub struct Egress {
    rule: Arc<AddressRule>,
    clients: Arc<[OnceLock<Result<Client, EgressError>>; 2]>,
}

impl Egress {
    pub fn new(rule: AddressRule) -> Self {
        Self { rule: rule.into(), clients: Arc::default() }
    }

    /// Judges all that can be known without the network. A name is judged when it is dialled.
    pub fn check(&self, url: &str) -> Result<Url, EgressError> {
        if url.len() > URL_BYTES_MAX {
            return Err(EgressError::InvalidUrl(format!("it is over {URL_BYTES_MAX} bytes long")));
        }
        let url = Url::parse(url).map_err(|error| EgressError::InvalidUrl(error.to_string()))?;
        check(&self.rule, &url)?;
        Ok(url)
    }

    /// A client for requests to this URL's host, and no other: a literal address passes no
    /// resolver, so it is judged here. The caller bounds the reply's time and size.
    pub fn client_for(&self, url: &Url, redirects: Redirects) -> Result<Client, EgressError> {
        check(&self.rule, url)?;
        self.clients[redirects as usize].get_or_init(|| self.build(redirects)).clone()
    }

    fn build(&self, redirects: Redirects) -> Result<Client, EgressError> {
        let rule = self.rule.clone();
        let follow = move |attempt: Attempt| match check(&rule, attempt.url()) {
            Err(refusal) => attempt.error(refusal),
            Ok(()) => Policy::limited(REDIRECTS_MAX).redirect(attempt),
        };
        let builder = Client::builder()
            .no_proxy()
            .referer(false)
            .user_agent(concat!("botferry/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIME_MAX)
            .dns_resolver(Resolver(self.rule.clone()))
            .redirect(match redirects {
                Redirects::Follow => Policy::custom(follow),
                Redirects::Return => Policy::none(),
            });
        Ok(builder.build()?)
    }
}

fn check(rule: &AddressRule, url: &Url) -> Result<(), EgressError> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(EgressError::InvalidUrl("it must begin with http:// or https://".into()));
    }
    let address: IpAddr = match url.host() {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.into(),
        Some(Host::Domain(_)) | None => return Ok(()),
    };
    if rule.permits(address) {
        Ok(())
    } else {
        Err(EgressError::Refused { host: address.to_string() })
    }
}

struct Resolver(Arc<AddressRule>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = self.0.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let permitted: Vec<SocketAddr> = found.filter(|at| rule.permits(at.ip())).collect();
            if permitted.is_empty() {
                return Err(EgressError::Refused { host: name.as_str().into() }.into());
            }
            Ok(Box::new(permitted.into_iter()) as Addrs)
        })
    }
}
