//! Takes deliveries. It asks for no token: the signature is the credential.

use std::time::Duration;

use axum::{Json, body::Body, extract::State, http::request::Parts};
use botferry_engine::lifecycle::Trigger;
use botferry_ledger::{Expiry, Kind, LedgerError};
use botferry_store::Written;
use botferry_types::{Name, RunId, Tenant, Timestamp, error_chain};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    SECRETS,
    format::{Delivery, WebhookFormat},
    webhook::Webhook,
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role,
    http::{
        Shared,
        extract::{Segments, read_metered_body},
        openapi::Described,
    },
};

/// GitHub sends nothing larger.
const PAYLOAD_BYTES_MAX: usize = 25 << 20;
/// Anyone can send a body, so what goes past this much draws on an allowance that all share. Only
/// bytes that have arrived count, so a sender that stalls takes nothing from others.
const SMALL_PAYLOAD_BYTES_MAX: usize = 256 << 10;
static LARGE_PAYLOAD_BYTES: Semaphore = Semaphore::const_new(8 * PAYLOAD_BYTES_MAX);
/// Senders have given up by then.
const READ_TIME_MAX: Duration = Duration::from_secs(30);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WebhookOutcome {
    Launched,
    /// It has made this run before.
    Duplicate,
    Ignored,
}

#[derive(Serialize, JsonSchema)]
pub struct WebhookReceipt {
    outcome: WebhookOutcome,
    run_id: Option<RunId>,
    /// Why it was ignored.
    reason: Option<String>,
}

/// The event that a GitHub payload first came as. GitHub does not sign the event, so without this a
/// payload that was filtered out could be sent again as an event that launches.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Seen {
    event: String,
    at: Timestamp,
}

impl Kind for Seen {
    const KIND: &'static str = "webhook_seen";

    fn expiry(&self) -> Option<Expiry> {
        Some(Expiry::After(self.at))
    }
}

impl Described for Parts {}

/// The one answer to a wrong signature, an old timestamp and an unknown webhook.
fn unsigned() -> ApiError {
    ApiError::new("unauthorized", "the delivery has no valid signature for this address")
        .hint("check the address, the secret, the format and the sender's clock")
}

/// With the part of the allowance that it takes up.
async fn read_payload(
    body: Body,
    allowance: &Semaphore,
) -> Result<(Bytes, SemaphorePermit<'_>), ApiError> {
    let mut taken = allowance.try_acquire_many(0).expect("it is never closed");
    let read = read_metered_body(body, PAYLOAD_BYTES_MAX, |bytes| {
        let more = bytes.saturating_sub(SMALL_PAYLOAD_BYTES_MAX) - taken.num_permits();
        taken.merge(allowance.try_acquire_many(more as u32).map_err(|_| {
            ApiError::new("service_unavailable", "too many large deliveries are arriving")
                .hint("try again in a moment")
        })?);
        Ok(())
    });
    let late = |_| ApiError::invalid("the body did not arrive in time");
    let payload = tokio::time::timeout(READ_TIME_MAX, read).await.map_err(late)??;
    Ok((payload, taken))
}

pub async fn deliver(
    State(publisher): Shared,
    Segments(segments): Segments,
    parts: Parts,
    body: Body,
) -> Result<Json<WebhookReceipt>, ApiError> {
    let (body, _taken) = read_payload(body, &LARGE_PAYLOAD_BYTES).await?;
    let (Ok(tenant), Ok(name)) = (segments["tenant"].parse(), segments["name"].parse::<Name>())
    else {
        return Err(unsigned());
    };
    let webhook = match publisher.signed_webhook(&tenant, name.as_str(), &parts, &body).await {
        Ok(webhook) => webhook.ok_or_else(unsigned)?,
        Err(error) if error.is_outage() => return Err(error.into()),
        // Any other answer would say that the webhook exists.
        Err(error) => {
            let error = error_chain(&error);
            tracing::error!(%tenant, webhook = %name, error, "a signature cannot be checked");
            return Err(unsigned());
        }
    };
    let delivery = webhook.format.read(&parts.headers, &body)?;
    let mut caller =
        Caller::new(tenant, format!("webhook:{name}"), Role::Launch).of_request(&parts);
    caller.trigger =
        Trigger::Webhook { webhook: name.to_string(), delivery_id: delivery.id.clone() };
    publisher.take_delivery(&caller, name.as_str(), &webhook, delivery).await.map(Json)
}

impl Publisher {
    async fn signed_webhook(
        &self,
        tenant: &Tenant,
        name: &str,
        parts: &Parts,
        body: &Bytes,
    ) -> Result<Option<Webhook>, LedgerError> {
        let (webhook, secrets) = tokio::try_join!(
            self.ledger.record::<Webhook>(tenant, name),
            self.signing_secrets(tenant, SECRETS, name)
        )?;
        Ok(webhook.zip(secrets).and_then(|(webhook, secrets)| {
            let format = webhook.value.format;
            let is_signed = format.is_signed(&secrets, &parts.headers, body, Timestamp::now());
            is_signed.then_some(webhook.value)
        }))
    }

    async fn take_delivery(
        &self,
        caller: &Caller,
        name: &str,
        webhook: &Webhook,
        delivery: Delivery,
    ) -> Result<WebhookReceipt, ApiError> {
        let ignored = |reason| WebhookReceipt {
            outcome: WebhookOutcome::Ignored,
            run_id: None,
            reason: Some(reason),
        };
        let identity = format!("{name}/{}", delivery.identity.hex());
        if webhook.format == WebhookFormat::Github
            && !self.is_first_event(&caller.tenant, &identity, &delivery.event).await?
        {
            return Ok(ignored("the same payload came as another event before".into()));
        }
        if let Some(reason) = webhook.ignores(&delivery) {
            return Ok(ignored(reason));
        }
        let request = webhook.launch_for(name, &delivery.payload)?;
        match self.launch_stored(caller, request, format!("webhook\n{identity}")).await {
            Ok(run) => Ok(WebhookReceipt {
                outcome: if run.is_new {
                    WebhookOutcome::Launched
                } else {
                    WebhookOutcome::Duplicate
                },
                run_id: Some(run.run_id),
                reason: None,
            }),
            // The launch asked to be skipped. A sender would answer an error by trying again.
            Err(refusal) if refusal.error_code == "concurrency_key_busy" => {
                Ok(ignored(refusal.error))
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn is_first_event(
        &self,
        tenant: &Tenant,
        identity: &str,
        event: &str,
    ) -> Result<bool, LedgerError> {
        let seen = Seen { event: event.into(), at: Timestamp::now() };
        if self.ledger.commit(vec![seen.create(tenant, identity)]).await? == Written::Applied {
            return Ok(true);
        }
        let first = self.ledger.record::<Seen>(tenant, identity).await?;
        Ok(first.is_none_or(|first| first.value.event == event))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt as _, StreamExt as _, stream};

    use super::*;

    #[tokio::test]
    async fn only_the_large_bodies_that_have_arrived_take_up_the_allowance() {
        let allowance = Semaphore::new(10);
        let over = |bytes| vec![b' '; SMALL_PAYLOAD_BYTES_MAX + bytes];
        let begun = stream::iter([Ok::<_, ApiError>(over(4))]).chain(stream::pending());
        let mut stalled = Box::pin(read_payload(Body::from_stream(begun), &allowance));
        assert!((&mut stalled).now_or_never().is_none());
        let _held = read_payload(over(6).into(), &allowance).await.unwrap();
        assert!(read_payload(over(0).into(), &allowance).await.is_ok());
        let refusal = read_payload(over(1).into(), &allowance).await.unwrap_err();
        assert_eq!(refusal.error_code, "service_unavailable");
        drop(stalled);
        assert!(read_payload(over(4).into(), &allowance).await.is_ok());
    }
}
