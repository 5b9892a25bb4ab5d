//! Signing a browser in: a token is exchanged for a cookie that no script can read.
//!
//! The store keeps the token sealed under a key that only the cookie holds, so neither gives it away
//! alone. Each use opens the token and checks it again, so a sign-in never outlives its token.

use std::{sync::Mutex, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, NoContent, Response},
};
use botferry_ledger::{Kept, Kind};
use botferry_secrets::{Key, Sealed};
use botferry_store::RecordRange;
use botferry_types::{Digest, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Caller,
    browser::{CONSOLE_HEADER, SIGN_IN_COOKIE, check_site, cookie},
    identity::{bearer, credential, invalid_token, unauthorized},
    tokens::WhoAmI,
};
use crate::{
    ApiError, Publisher,
    http::{
        Routes, Shared,
        openapi::{Described, Operation},
        operations_open_to,
    },
};

/// A cookie reads `bfs.HOLDER.KEY`.
pub const PREFIX: &str = "bfs.";
/// A working day.
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// More browsers than share one token. A further sign-in ends the oldest.
const SIGN_INS_MAX: usize = 64;
/// More than the one that each sign-in adds, so expired records never pile up.
const EXPIRED_PER_SIGN_IN: usize = 8;

pub fn routes(routes: &mut Routes) {
    let proof = "Any value. Another site cannot make a browser send it";
    routes.add("GET /api/sign-in", None, "get_sign_in", "Who is signed in", show);
    routes
        .add("POST /api/sign-in", None, "sign_in", "Exchange the bearer token for a cookie", begin)
        .header(CONSOLE_HEADER, proof);
    routes
        .add("POST /api/sign-out", None, "sign_out", "End the cookie's sign-in", end)
        .header(CONSOLE_HEADER, proof);
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SignIn {
    token: Sealed,
    expires_at: Timestamp,
}

impl Kind for SignIn {
    const KIND: &'static str = "sign_in";

    fn due(&self) -> Option<Timestamp> {
        Some(self.expires_at)
    }
}

/// The digest of a code that signs in once, and the token that it stands for.
#[derive(Default)]
pub struct Invitation(Mutex<Option<(Digest, String)>>);

impl Invitation {
    fn redeem(&self, code: &str) -> Option<String> {
        let mut held = self.0.lock().expect("no holder panics");
        held.take_if(|(digest, _)| *digest == Digest::of(code)).map(|(_, token)| token)
    }
}

fn record_name(holder: &str, key: &Key) -> String {
    format!("{holder}.{}", Digest::of(key.text()).hex())
}

impl Publisher {
    /// The path of a page that signs one browser in with this token, at this publisher alone.
    pub fn invite(&self, token: &str) -> String {
        let code = Digest::of(Key::random().text()).hex();
        *self.access.invitation.0.lock().expect("no holder panics") =
            Some((Digest::of(&code), token.into()));
        // A browser sends no fragment, so no log has the code.
        format!("/#code={code}")
    }

    async fn sign_in_of(&self, cookie: &str) -> Result<Option<(Key, Kept<SignIn>)>, ApiError> {
        let parts = cookie.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.'));
        let Some((holder, Some(key))) = parts.map(|(holder, key)| (holder, Key::parse(key))) else {
            return Ok(None);
        };
        let kept = self.ledger.record(&Tenant::platform(), &record_name(holder, &key)).await?;
        Ok(kept.map(|kept| (key, kept)))
    }

    pub(super) async fn signed_in_with(&self, cookie: &str) -> Result<Caller, ApiError> {
        let ended = || unauthorized("the sign-in has ended");
        let (key, Kept { name, value, .. }) = self.sign_in_of(cookie).await?.ok_or_else(ended)?;
        let caller = self.look_up(&key.open(&name, &value.token).ok_or_else(ended)?).await?;
        Ok(Caller { expires_at: Some(value.expires_at), ..caller })
    }

    /// Removes expired sign-ins, and this holder's oldest if it has no room for another.
    async fn make_room(&self, holder: &str, now: Timestamp) -> Result<(), ApiError> {
        let range = RecordRange {
            prefix: format!("{holder}."),
            limit: 2 * SIGN_INS_MAX,
            ..Default::default()
        };
        let mut held = self.ledger.records::<SignIn>(&Tenant::platform(), &range).await?;
        held.sort_by_key(|kept| kept.value.expires_at);
        held.truncate((held.len() + 1).saturating_sub(SIGN_INS_MAX));
        for kept in held.into_iter().chain(self.ledger.due(now, EXPIRED_PER_SIGN_IN).await?) {
            self.ledger.commit(vec![kept.remove()]).await?;
        }
        Ok(())
    }
}

/// The value of a `Set-Cookie` header.
struct SetCookie(String);

impl SetCookie {
    fn new(request: &HeaderMap, value: &str, lifetime: Duration) -> Self {
        // A proxy hides the scheme, but a browser names it with each POST.
        let is_plain =
            request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"http://"));
        let (seconds, secure) = (lifetime.as_secs(), if is_plain { "" } else { "; Secure" });
        Self(format!(
            "{SIGN_IN_COOKIE}={value}; Path=/api; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"
        ))
    }
}

impl IntoResponse for SetCookie {
    fn into_response(self) -> Response {
        ([(header::SET_COOKIE, self.0)], NoContent).into_response()
    }
}

impl Described for SetCookie {
    fn describe(operation: &mut Operation) {
        NoContent::describe(operation);
    }
}

async fn begin(State(publisher): Shared, headers: HeaderMap) -> Result<SetCookie, ApiError> {
    check_site(&headers, false)?;
    let given = bearer(&headers)?;
    // A sign-in could otherwise prolong itself for ever.
    if given.starts_with(PREFIX) {
        return Err(invalid_token());
    }
    let token = publisher.access.invitation.redeem(given).unwrap_or_else(|| given.into());
    let caller = publisher.identify(&token).await?;
    let (holder, key, now) = (Digest::of(&caller.actor).hex(), Key::random(), Timestamp::now());
    publisher.make_room(&holder, now).await?;
    let name = record_name(&holder, &key);
    let expires_at = caller.expires_at.into_iter().fold(now.plus(LIFETIME), Ord::min);
    let sign_in = SignIn { token: key.seal(&name, &token), expires_at };
    publisher.ledger.commit(vec![sign_in.create(&Tenant::platform(), &name)]).await?;
    Ok(SetCookie::new(&headers, &format!("{PREFIX}{holder}.{}", key.text()), expires_at.since(now)))
}

async fn end(State(publisher): Shared, headers: HeaderMap) -> Result<SetCookie, ApiError> {
    check_site(&headers, false)?;
    let cookie = cookie(&headers, SIGN_IN_COOKIE).unwrap_or_default();
    if let Some((_, kept)) = publisher.sign_in_of(cookie).await? {
        publisher.ledger.commit(vec![kept.remove()]).await?;
        publisher.access.forget_credential(cookie);
    }
    Ok(SetCookie::new(&headers, "", Duration::ZERO))
}

#[derive(Serialize, JsonSchema)]
struct SignedIn {
    /// Null without a valid cookie or token.
    caller: Option<WhoAmI>,
    /// The `operationId` of each route that the caller may use.
    operations: Vec<&'static str>,
}

/// No cache may give one browser's answer to another.
struct Private(SignedIn);

impl IntoResponse for Private {
    fn into_response(self) -> Response {
        ([(header::CACHE_CONTROL, "no-store")], Json(self.0)).into_response()
    }
}

impl Described for Private {
    fn describe(operation: &mut Operation) {
        Json::<SignedIn>::describe(operation);
    }
}

async fn show(State(publisher): Shared, headers: HeaderMap) -> Result<Private, ApiError> {
    let caller = async { publisher.authenticate(credential(&headers, true)?, &headers).await };
    Ok(Private(match caller.await {
        Ok(caller) => {
            SignedIn { operations: operations_open_to(&caller), caller: Some(caller.into()) }
        }
        Err(refusal) if refusal.error_code == "unauthorized" => {
            SignedIn { caller: None, operations: Vec::new() }
        }
        Err(error) => return Err(error),
    }))
}
