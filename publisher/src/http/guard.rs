//! What every route with a role does before its handler, and so before any body is read.
//!
//! A token that is limited to bots is refused wherever a route has not said that it can serve one.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody as _},
    extract::{FromRequestParts as _, Request, State},
    http::{HeaderValue, Method, header::CACHE_CONTROL, request::Parts},
    middleware::Next,
    response::Response,
};
use botferry_ledger::LedgerError;
use futures::{StreamExt as _, stream};

use super::extract::{Parameters, Target};
use crate::{
    ApiError, Caller, Publisher,
    access::{Role, credential},
    request::Nothing,
};

/// Above a filter on every label that a run can have.
const URI_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Copy)]
pub struct Rules {
    pub role: Role,
    pub names_run: bool,
    pub checks_bots: bool,
    pub reads_query: bool,
}

impl Rules {
    pub fn admit(self, caller: &Caller, only_reads: bool) -> Result<(), ApiError> {
        caller.require(self.role)?;
        if self.checks_bots || (self.names_run && only_reads) {
            return Ok(());
        }
        caller.require_all_bots("use this route")
    }
}

pub async fn guard(
    State((publisher, rules)): State<(Arc<Publisher>, Rules)>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    let only_reads = matches!(parts.method, Method::GET | Method::HEAD);
    let credential = credential(&parts.headers, only_reads)?;
    let caller = publisher.authenticate(credential, &parts.headers).await?.of_request(&parts);
    rules.admit(&caller, only_reads)?;
    let (token, is_cookie) = (credential.text.to_owned(), credential.is_cookie);
    check_uri(&mut parts, rules).await?;
    let is_limited = caller.bots.is_some();
    parts.extensions.insert(caller);
    if is_limited && rules.names_run {
        check_run(&publisher, &mut parts, only_reads).await?;
    }
    // A change that has begun is never broken off.
    if !only_reads {
        return Ok(next.run(Request::from_parts(parts, body)).await);
    }
    let mut response = tokio::select! {
        biased;
        response = next.run(Request::from_parts(parts, body)) => response,
        refusal = publisher.lapse_of(&token) => return Err(refusal),
    };
    // A shared cache keeps no answer to a token by itself, but may keep one to a cookie.
    if is_cookie {
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    let is_stream = response.body().size_hint().exact().is_none();
    Ok(if is_stream { response.map(|body| until_lapse(body, publisher, token)) } else { response })
}

async fn check_uri(parts: &mut Parts, rules: Rules) -> Result<(), ApiError> {
    if parts.uri.path_and_query().is_some_and(|uri| uri.as_str().len() > URI_BYTES_MAX) {
        let message = format!("the path and the query are over the limit of {URI_BYTES_MAX} bytes");
        return Err(ApiError::new("request_too_large", message));
    }
    if !rules.reads_query && parts.uri.query().is_some() {
        Parameters::<Nothing>::from_request_parts(parts, &()).await?;
    }
    Ok(())
}

/// A child belongs to its root's bot, whatever its own is called.
async fn check_run(
    publisher: &Arc<Publisher>,
    parts: &mut Parts,
    only_reads: bool,
) -> Result<(), ApiError> {
    let Target { caller, key } = Target::from_request_parts(parts, publisher).await?;
    let root = publisher.ledger.load(&key.root()).await?.into_run();
    if !caller.reaches(&root.launch.bot) {
        return Err(LedgerError::NoSuchRun(root.run_id).into());
    }
    // Any source can bear the bot's name.
    if !only_reads && !root.launch.named {
        caller.require_all_bots("steer a run that was not launched by name")?;
    }
    Ok(())
}

/// Breaks the body off with an error, so that a part is never taken for the whole.
fn until_lapse(body: Body, publisher: Arc<Publisher>, token: String) -> Body {
    let lapse = Box::pin(async move { publisher.lapse_of(&token).await });
    let chunks = stream::unfold(Some((body.into_data_stream(), lapse)), |state| async {
        let (mut chunks, mut lapse) = state?;
        tokio::select! {
            biased;
            refusal = &mut lapse => Some((Err(axum::Error::new(refusal)), None)),
            chunk = chunks.next() => Some((chunk?, Some((chunks, lapse)))),
        }
    });
    Body::from_stream(chunks)
}
