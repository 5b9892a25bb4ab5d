//! How each kind of sender signs and wraps a delivery. No clock, no I/O.

use std::time::Duration;

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use axum::http::HeaderMap;
use botferry_types::{Digest, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ApiError,
    signing::{ID_HEADER, SIGNATURE_HEADER, Secrets, TIMESTAMP_HEADER, standard_key},
};

/// Either way. The format's reference libraries allow the same.
const TIMESTAMP_SKEW_MAX: Duration = Duration::from_secs(300);
/// A shorter secret could be guessed from one captured delivery.
const GITHUB_SECRET_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;
/// An id is in the record that every step of its run rewrites.
const NAME_CHARS_KEPT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    /// X-Hub-Signature-256
    Github,
    /// Standard Webhooks
    Standard,
}

/// A delivery whose signature holds.
pub struct Delivery {
    /// The same for every repeat. Made only from what is signed.
    pub identity: Digest,
    /// What the sender calls it.
    pub id: String,
    pub event: String,
    pub payload: Value,
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl WebhookFormat {
    pub(super) fn check_secret(self, secret: &str) -> Result<(), ApiError> {
        match self {
            Self::Standard => standard_key(secret).map(drop),
            Self::Github if GITHUB_SECRET_BYTES.contains(&secret.len()) => Ok(()),
            Self::Github => {
                let (least, most) = GITHUB_SECRET_BYTES.into_inner();
                Err(ApiError::invalid(format!("`secret` has {least} to {most} bytes")))
            }
        }
    }

    pub(super) fn is_signed(
        self,
        secrets: &Secrets,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> bool {
        match self {
            Self::Github => {
                let tag = header(headers, "x-hub-signature-256").strip_prefix("sha256=");
                let tag = tag.and_then(|tag| hex::decode(tag).ok()).unwrap_or_default();
                secrets.valid_at(now).any(|secret| {
                    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
                    hmac::verify(&key, body, &tag).is_ok()
                })
            }
            Self::Standard => {
                let [id, timestamp, given] =
                    [ID_HEADER, TIMESTAMP_HEADER, SIGNATURE_HEADER].map(|n| header(headers, n));
                let is_recent = timestamp.parse().is_ok_and(|seconds: i64| {
                    seconds.abs_diff(now.as_millis() / 1000) <= TIMESTAMP_SKEW_MAX.as_secs()
                });
                let is_given = |right: &str| {
                    let same =
                        |one: &str| verify_slices_are_equal(one.as_bytes(), right.as_bytes());
                    !right.is_empty() && given.split(' ').any(|one| same(one).is_ok())
                };
                let expected = secrets.sign(id, timestamp, body, now);
                is_recent && !id.is_empty() && expected.split(' ').any(is_given)
            }
        }
    }

    pub(super) fn read(self, headers: &HeaderMap, body: &[u8]) -> Result<Delivery, ApiError> {
        // Not by the content type, which is not signed: any text in JSON could pass for the field.
        let is_form = body.starts_with(b"payload=");
        let field = (self == Self::Github && is_form)
            .then(|| url::form_urlencoded::parse(body).find(|(name, _)| name == "payload"));
        let json = field.flatten().map(|(_, json)| json);
        let json = json.as_deref().map_or(body, str::as_bytes);
        crate::http::extract::check_density(json)?;
        let payload: Value = serde_json::from_slice(json)
            .map_err(|error| ApiError::invalid(format!("the payload is not JSON: {error}")))?;
        let (identity, id, event) = match self {
            // GitHub signs the body alone, so a replay can bear any id.
            Self::Github => (
                Digest::of(json),
                header(headers, "x-github-delivery"),
                header(headers, "x-github-event"),
            ),
            Self::Standard => {
                let id = header(headers, ID_HEADER);
                (Digest::of(id), id, payload["type"].as_str().unwrap_or_default())
            }
        };
        let [id, event] = [id, event].map(|text| text.chars().take(NAME_CHARS_KEPT).collect());
        Ok(Delivery { identity, id, event, payload })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn the_example_in_github_s_manual_holds_and_nothing_near_it() {
        let secrets = Secrets::new(Some("It's a Secret to Everybody".into()));
        let holds = |signature: &str, body: &str| {
            let headers = headers(&[("x-hub-signature-256", signature)]);
            let now = Timestamp::default();
            WebhookFormat::Github.is_signed(&secrets, &headers, body.as_bytes(), now)
        };
        let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        assert!(holds(signature, "Hello, World!"));
        assert!(!holds(signature, "Hello, World!\n"));
        for length in 0..signature.len() {
            assert!(!holds(&signature[..length], "Hello, World!"), "{length}");
        }
    }

    #[test]
    fn the_content_type_cannot_change_what_a_signed_body_says() {
        let headers = headers(&[("content-type", "application/x-www-form-urlencoded")]);
        let read = |body: &str| WebhookFormat::Github.read(&headers, body.as_bytes()).unwrap();
        assert_eq!(read(r#"{"title": "&payload=7&"}"#).payload["title"], "&payload=7&");
        assert_eq!(read("payload=7").payload, 7);
    }

    #[test]
    fn a_standard_signature_holds_for_five_minutes_either_way_and_for_its_own_id() {
        let secrets = Secrets::new(None);
        let signatures = format!("v1a,x {}", secrets.sign("a", "1000", b"{}", Default::default()));
        let holds = |id, now: i64| {
            let pairs =
                [(ID_HEADER, id), (TIMESTAMP_HEADER, "1000"), (SIGNATURE_HEADER, &signatures)];
            let now = Timestamp::from_millis(now * 1000);
            WebhookFormat::Standard.is_signed(&secrets, &headers(&pairs), b"{}", now)
        };
        assert_eq!([699, 700, 1300, 1301].map(|now| holds("a", now)), [false, true, true, false]);
        assert!(!holds("b", 1000));
    }
}
