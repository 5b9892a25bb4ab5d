//! Idempotency keys: one makes one run, and a repeat of its request finds that run.
//!
//! A key that Botferry makes up holds a newline, which no caller's can.

use botferry_engine::lifecycle::{Idempotency, Run};
use botferry_types::Digest;

use crate::{ApiError, Caller, Publisher, request::LaunchRequest};

const IDEMPOTENCY_KEY_BYTES_MAX: usize = 256;

pub fn check_idempotency_key(key: &str) -> Result<(), ApiError> {
    if (1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len()) && !key.contains(char::is_control) {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "an `Idempotency-Key` takes 1 to {IDEMPOTENCY_KEY_BYTES_MAX} bytes, without control characters"
    )))
}

pub fn idempotency(key: String, request: &LaunchRequest) -> Idempotency {
    // Written anew, so that spacing and the order of keys do not count.
    let mut request = serde_json::json!(request);
    request.sort_all_objects();
    Idempotency { key, request: Digest::of(request.to_string()) }
}

impl Publisher {
    /// The run that this key has made, if it has made one. Refuses another request under the key.
    pub(crate) async fn made_before(
        &self,
        caller: &Caller,
        idempotency: &Idempotency,
    ) -> Result<Option<Run>, ApiError> {
        match self.ledger.load_by_idempotency_key(&caller.tenant, &idempotency.key).await? {
            Some(run) if run.invocation.idempotency.as_ref() != Some(idempotency) => {
                let message = "this idempotency key was used before, with a different request";
                let run_id = caller.reaches(&run.launch.bot).then_some(run.run_id);
                Err(ApiError::new("idempotency_conflict", message).detail("run_id", run_id))
            }
            made => Ok(made),
        }
    }
}
