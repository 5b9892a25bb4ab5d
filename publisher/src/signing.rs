//! Signing secrets, and signatures in the Standard Webhooks format.

use std::time::Duration;

use aws_lc_rs::{hmac, rand};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use botferry_ledger::{LedgerError, Purpose};
use botferry_store::RecordWrite;
use botferry_types::{Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiError, Publisher, request::duration};

pub const ID_HEADER: &str = "webhook-id";
pub const TIMESTAMP_HEADER: &str = "webhook-timestamp";
pub const SIGNATURE_HEADER: &str = "webhook-signature";

const PREFIX: &str = "whsec_";
const KEY_BYTES: std::ops::RangeInclusive<usize> = 24..=64;
const GRACE_DEFAULT: Duration = Duration::from_secs(24 * 3600);

/// A secret, and the one before it while the other side changes over. Stored sealed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secrets {
    pub current: String,
    former: Option<(String, Timestamp)>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SigningSecretRotation {
    /// By default, a random one.
    pub secret: Option<String>,
    /// How long the present secret stays valid. By default, `24h`.
    pub grace: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SigningSecret {
    pub secret: String,
}

impl Secrets {
    pub fn new(secret: Option<String>) -> Self {
        let random = || {
            let mut key = [0; 32];
            rand::fill(&mut key).expect("the system gives random bytes");
            format!("{PREFIX}{}", STANDARD.encode(key))
        };
        Self { current: secret.unwrap_or_else(random), former: None }
    }

    pub fn rotate(
        self,
        rotation: &SigningSecretRotation,
        now: Timestamp,
    ) -> Result<Self, ApiError> {
        let grace = rotation.grace.as_ref().map(|text| duration("grace", text)).transpose()?;
        let grace = grace.unwrap_or(GRACE_DEFAULT);
        let former = (!grace.is_zero()).then(|| (self.current, now.plus(grace)));
        Ok(Self { former, ..Self::new(rotation.secret.clone()) })
    }

    pub fn valid_at(&self, now: Timestamp) -> impl Iterator<Item = &str> {
        let former = self.former.iter().filter(move |(_, until)| now < *until);
        std::iter::once(&*self.current).chain(former.map(|(secret, _)| &**secret))
    }

    /// One signature for each valid secret, as the header holds them.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8], now: Timestamp) -> String {
        let signatures = self.valid_at(now).flat_map(standard_key).map(|key| {
            let mut signing = hmac::Context::with_key(&key);
            signing.update(format!("{id}.{timestamp}.").as_bytes());
            signing.update(body);
            format!("v1,{}", STANDARD.encode(signing.sign()))
        });
        signatures.collect::<Vec<_>>().join(" ")
    }
}

pub fn standard_key(secret: &str) -> Result<hmac::Key, ApiError> {
    let key = STANDARD.decode(secret.strip_prefix(PREFIX).unwrap_or(secret)).ok();
    let key = key.filter(|key| KEY_BYTES.contains(&key.len())).ok_or_else(|| {
        let (least, most) = KEY_BYTES.into_inner();
        ApiError::invalid(format!(
            "`secret` is `{PREFIX}` and the base64 of {least} to {most} bytes"
        ))
    })?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &key))
}

impl Publisher {
    pub(crate) async fn signing_secrets(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
    ) -> Result<Option<Secrets>, LedgerError> {
        let text = self.ledger.open_secret(tenant, purpose, name).await?;
        // The parser's message could quote the secret.
        let unreadable = |_| LedgerError::unreadable("a signing secret", "it does not parse");
        text.map(|text| serde_json::from_str(&text).map_err(unreadable)).transpose()
    }

    pub(crate) async fn seal_signing_secrets(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
        secrets: &Secrets,
    ) -> Result<RecordWrite, LedgerError> {
        let text = serde_json::to_string(secrets).expect("plain data");
        self.ledger.seal_secret(tenant, purpose, name, &text).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_that_of_the_reference_libraries() {
        let secrets = Secrets::new(Some(format!("{PREFIX}MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")));
        let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", br#"{"test": 2432232314}"#);
        let signature = secrets.sign(id, "1614265330", body, Timestamp::default());
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn a_former_secret_lasts_for_its_grace() {
        let now = Timestamp::default();
        let secrets = Secrets::new(None).rotate(&Default::default(), now).unwrap();
        let last = now.plus(GRACE_DEFAULT - Duration::from_millis(1));
        assert_eq!(secrets.valid_at(last).count(), 2);
        assert!(secrets.valid_at(now.plus(GRACE_DEFAULT)).eq([&*secrets.current]));
    }

    #[test]
    fn a_key_has_the_size_that_the_format_asks_for() {
        let fits = |bytes| standard_key(&STANDARD.encode(vec![7; bytes])).is_ok();
        assert_eq!([23, 24, 64, 65].map(fits), [false, true, true, false]);
    }
}
