//! Reads the parts of a request, and refuses what is wrong with the API's own error.

use std::{collections::HashMap, error::Error as _, str::FromStr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::request::Parts,
};
use botferry_engine::graph::check_items;
use botferry_types::{Name, RunKey, error_chain};
use bytes::Bytes;
use http_body_util::BodyExt as _;
use serde::de::DeserializeOwned;

use crate::{ApiError, Caller, Publisher, request::duration};

/// Above a source file of the largest size that the language allows, once it is escaped.
const JSON_BYTES_MAX: usize = 16 << 20;
/// An oversized body is read this far, since a client that is cut off while it writes sees a
/// network fault in place of the refusal, and tries again.
const DISCARDED_BYTES_MAX: usize = 256 << 20;
/// A client that has sent nothing of its body for this long has gone.
const BODY_SILENCE_MAX: Duration = Duration::from_secs(60);
pub const PAGE_ITEMS_MAX: usize = 1000;
/// A longer `wait` is cut to this, and the caller asks again.
const WAIT_MAX: Duration = Duration::from_secs(600);

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(parts.extensions.get::<Self>().expect("the route has a role").clone())
    }
}

/// The run that a route names, within the caller's tenant.
pub struct Target {
    pub caller: Caller,
    pub key: RunKey,
}

impl FromRequestParts<Arc<Publisher>> for Target {
    type Rejection = ApiError;

    async fn from_request_parts(
        parts: &mut Parts,
        state: &Arc<Publisher>,
    ) -> Result<Self, ApiError> {
        let caller = Caller::from_request_parts(parts, state).await?;
        let Segments(segments) = Segments::from_request_parts(parts, state).await?;
        let run_id = segments["id"].parse();
        let run_id = run_id.map_err(|error| ApiError::new("run_not_found", error_chain(&error)))?;
        Ok(Self { key: RunKey { tenant: caller.tenant.clone(), run_id }, caller })
    }
}

/// The variable parts of the path, by name.
pub struct Segments(pub HashMap<String, String>);

impl Segments {
    /// The segment `{name}`.
    pub fn name(&self) -> Result<Name, ApiError> {
        self.0["name"].parse().map_err(|error| ApiError::invalid(error_chain(&error)))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Segments {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(segments)| Self(segments)).map_err(|e| ApiError::invalid(e.body_text()))
    }
}

/// The query string. A parameter that is left empty counts as absent.
pub struct Parameters<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let filled =
            pairs.filter(|pair| pair.split_once('=').is_none_or(|(_, value)| !value.is_empty()));
        let uri = format!("/?{}", filled.collect::<Vec<_>>().join("&"));
        let uri = uri.parse().map_err(|_| ApiError::invalid("the query is malformed"))?;
        Query::try_from_uri(&uri).map(|Query(query)| Self(query)).map_err(|error| {
            // The rejection's own text only says that deserializing failed.
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            ApiError::invalid(format!("the query is invalid: {cause}"))
        })
    }
}

/// A JSON body, whatever the content type says, since schedulers often cannot set one. An empty
/// body is an empty object.
pub struct JsonBody<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Default> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = read_body(request.into_body(), JSON_BYTES_MAX).await?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if json.is_empty() {
            return Ok(Self(T::default()));
        }
        if !json.starts_with(b"{") {
            return Err(ApiError::invalid("the body is not a JSON object"));
        }
        check_density(json)?;
        let invalid = |error: String| ApiError::invalid(format!("the body is invalid: {error}"));
        let mut reader = serde_json::Deserializer::from_slice(json);
        let body =
            serde_path_to_error::deserialize(&mut reader).map_err(|e| invalid(e.to_string()))?;
        reader.end().map_err(|error| invalid(error.to_string()))?;
        Ok(Self(body))
    }
}

pub fn check_density(json: &[u8]) -> Result<(), ApiError> {
    check_items(json)
        .map_err(|excess| ApiError::new("request_too_large", format!("the body is {excess}")))
}

pub async fn read_body(body: Body, bytes_max: usize) -> Result<Bytes, ApiError> {
    read_metered_body(body, bytes_max, |_| Ok(())).await
}

/// `allow` is asked each time that what is kept would grow, with its new size.
pub async fn read_metered_body(
    mut body: Body,
    bytes_max: usize,
    mut allow: impl FnMut(usize) -> Result<(), ApiError>,
) -> Result<Bytes, ApiError> {
    let (mut kept, mut bytes) = (Vec::new(), 0);
    while bytes <= DISCARDED_BYTES_MAX
        && let Some(data) = next_chunk(&mut body, BODY_SILENCE_MAX).await?
    {
        bytes += data.len();
        if bytes <= bytes_max {
            allow(bytes)?;
            kept.extend_from_slice(&data);
        }
    }
    if bytes <= bytes_max {
        return Ok(kept.into());
    }
    let at_least = if bytes > DISCARDED_BYTES_MAX { "at least " } else { "" };
    let message = format!("the body is {at_least}{bytes} bytes, over the limit of {bytes_max}");
    Err(ApiError::new("request_too_large", message))
}

async fn next_chunk(body: &mut Body, silence_max: Duration) -> Result<Option<Bytes>, ApiError> {
    let unreadable = |why: String| ApiError::invalid(format!("the body cannot be read: {why}"));
    let frame = tokio::time::timeout(silence_max, body.frame()).await;
    let frame = frame.map_err(|_| unreadable(format!("nothing came for {silence_max:?}")))?;
    let frame = frame.transpose().map_err(|error| unreadable(error.to_string()))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

pub fn page_size(limit: Option<usize>, default: usize) -> Result<usize, ApiError> {
    match limit.unwrap_or(default) {
        limit @ 1..=PAGE_ITEMS_MAX => Ok(limit),
        _ => Err(ApiError::invalid(format!("`limit` is from 1 to {PAGE_ITEMS_MAX}"))),
    }
}

/// The number in a cursor. Clients see only text, which they hand back as it came.
pub fn position<T: FromStr + Default>(cursor: Option<&str>) -> Result<T, ApiError> {
    let position = cursor.map_or_else(|| Ok(T::default()), str::parse);
    position.map_err(|_| ApiError::invalid("`cursor` is not one that this route gave"))
}

pub fn wait_time(wait: Option<&str>) -> Result<Duration, ApiError> {
    Ok(wait.map(|text| duration("wait", text)).transpose()?.unwrap_or_default().min(WAIT_MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_that_stalls_is_given_up() {
        let mut body = Body::from_stream(futures::stream::pending::<std::io::Result<Bytes>>());
        let refusal = next_chunk(&mut body, Duration::from_millis(1)).await.unwrap_err();
        assert!(refusal.error.contains("nothing came for 1ms"), "{refusal}");
    }
}
