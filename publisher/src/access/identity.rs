//! From a request's headers to its caller.
//!
//! What a token stands for is remembered for a moment, so a busy client costs the store next to
//! nothing. A revocation therefore takes hold everywhere within `MEMORY` plus `WATCH_INTERVAL`.

use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use botferry_types::{Digest, Tenant, Timestamp, error_chain};
use quick_cache::sync::Cache;

use super::{
    Caller, Issuers, Role,
    browser::{SIGN_IN_COOKIE, TENANT_COOKIE, check_site, cookie},
    sign_in::{self, Invitation},
    tokens,
};
use crate::{ApiError, Publisher};

pub const TENANT_HEADER: &str = "Botferry-Tenant";
const MEMORY: Duration = Duration::from_secs(2);
/// How often a held reply or a stream looks whether its token still holds.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// More cost a lookup each, and nothing else.
const REMEMBERED_MAX: usize = 10_000;
/// Above an ID token that lists hundreds of groups.
const TOKEN_BYTES_MAX: usize = 32 << 10;

pub struct Access {
    admin_token: Digest,
    issuers: Issuers,
    /// By the token's digest, with the time at which the lookup began.
    callers: Cache<Digest, (Instant, Caller)>,
    /// Those seen to exist. None is ever removed.
    pub(super) tenants: Cache<Tenant, ()>,
    pub(super) invitation: Invitation,
}

impl Access {
    pub fn new(admin_token: &str, issuers: Issuers) -> Self {
        Self {
            admin_token: Digest::of(admin_token),
            issuers,
            callers: Cache::new(REMEMBERED_MAX),
            tenants: Cache::new(REMEMBERED_MAX),
            invitation: Invitation::default(),
        }
    }

    pub(super) fn forget_credential(&self, text: &str) {
        self.callers.remove(&Digest::of(text));
    }

    pub(super) fn forget(&self, actor: &str) {
        self.callers.retain(|_, (_, caller)| caller.actor != actor);
    }
}

fn admin() -> Caller {
    Caller::new(Tenant::default(), "admin", Role::Platform)
}

pub(super) fn unauthorized(message: impl Into<String>) -> ApiError {
    ApiError::new("unauthorized", message)
        .hint("send `Authorization: Bearer TOKEN`; the CLI reads BOTFERRY_TOKEN")
}

pub(super) fn invalid_token() -> ApiError {
    unauthorized("the token is not valid")
}

pub(super) fn bearer(headers: &HeaderMap) -> Result<&str, ApiError> {
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    match header.and_then(|header| header.split_once(' ')) {
        Some((_, token)) if token.len() > TOKEN_BYTES_MAX => {
            Err(unauthorized(format!("the token is over the limit of {TOKEN_BYTES_MAX} bytes")))
        }
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim()),
        _ => Err(unauthorized("no token")),
    }
}

/// A token, or a cookie that stands for one.
#[derive(Clone, Copy)]
pub struct Credential<'a> {
    pub text: &'a str,
    pub is_cookie: bool,
}

pub fn credential(headers: &HeaderMap, only_reads: bool) -> Result<Credential<'_>, ApiError> {
    bearer(headers).map(|text| Credential { text, is_cookie: false }).or_else(|refusal| {
        let text = cookie(headers, SIGN_IN_COOKIE).filter(|text| text.starts_with(sign_in::PREFIX));
        let text = text.ok_or(refusal)?;
        check_site(headers, only_reads).map(|()| Credential { text, is_cookie: true })
    })
}

impl Publisher {
    /// The token's holder, in the tenant that the request names or else in its own.
    pub(crate) async fn authenticate(
        &self,
        credential: Credential<'_>,
        headers: &HeaderMap,
    ) -> Result<Caller, ApiError> {
        let caller = self.identify(credential.text).await?;
        let chosen = || cookie(headers, TENANT_COOKIE).filter(|_| credential.is_cookie);
        let named = headers.get(TENANT_HEADER).map(|named| named.as_bytes());
        let Some(named) = named.or_else(|| chosen().map(str::as_bytes)) else { return Ok(caller) };
        let tenant: Tenant = String::from_utf8_lossy(named).parse().map_err(|error| {
            ApiError::invalid(format!("`{TENANT_HEADER}`: {}", error_chain(&error)))
        })?;
        if tenant != caller.tenant && caller.role != Role::Platform {
            let message = format!("the token acts only in tenant `{}`", caller.tenant);
            return Err(ApiError::new("forbidden", message));
        }
        self.check_tenant(&tenant).await?;
        Ok(Caller { tenant, ..caller })
    }

    /// Returns once the token is revoked or has expired, or that cannot be ruled out.
    pub(crate) async fn lapse_of(&self, token: &str) -> ApiError {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if let Err(refusal) = self.identify(token).await {
                return refusal;
            }
        }
    }

    pub(super) async fn identify(&self, token: &str) -> Result<Caller, ApiError> {
        // Digests are compared, so the time that it takes says nothing about the token.
        let (digest, callers) = (Digest::of(token), &self.access.callers);
        if digest == self.access.admin_token {
            return Ok(admin());
        }
        let caller = match callers.get(&digest).filter(|(at, _)| at.elapsed() < MEMORY) {
            Some((_, caller)) => caller,
            None => {
                callers.remove_if(&digest, |(at, _)| at.elapsed() >= MEMORY);
                let look_up = async {
                    let began = Instant::now();
                    // Boxed, so that this rare path does not enlarge every request's future.
                    let caller = if token.starts_with(sign_in::PREFIX) {
                        Box::pin(self.signed_in_with(token)).await
                    } else {
                        Box::pin(self.look_up(token)).await
                    };
                    caller.map(|caller| (began, caller))
                };
                callers.get_or_insert_async(&digest, look_up).await?.1
            }
        };
        match caller.expires_at {
            Some(at) if at <= Timestamp::now() => {
                Err(unauthorized(format!("the token expired at {at}")))
            }
            _ => Ok(caller),
        }
    }

    pub(super) async fn look_up(&self, token: &str) -> Result<Caller, ApiError> {
        if Digest::of(token) == self.access.admin_token {
            return Ok(admin());
        }
        if token.starts_with(tokens::PREFIX) {
            return self.holder_of(token).await;
        }
        let caller = self.access.issuers.verify(token).await?;
        self.check_tenant(&caller.tenant).await?;
        Ok(caller)
    }
}
