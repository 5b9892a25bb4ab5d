//! Launches that schedules and webhooks keep for later.

use std::sync::Arc;

use botferry_lang::Plan;
use botferry_types::RunId;
use serde::Deserialize as _;

use crate::{ApiError, Caller, Publisher, launch::Launched, request::LaunchRequest};

/// Each firing reads it. Larger code belongs in a stored bot or a snapshot.
const STORED_LAUNCH_BYTES_MAX: usize = 1 << 20;

/// The run behind a key.
pub struct Keyed {
    pub run_id: RunId,
    pub is_new: bool,
}

impl LaunchRequest {
    /// For a launch that is copied for each of many runs.
    pub(crate) fn check_repeatable(&self) -> Result<(), ApiError> {
        let bytes = serde_json::to_vec(self).expect("plain data").len();
        if bytes > STORED_LAUNCH_BYTES_MAX {
            let message =
                format!("`launch` is {bytes} bytes, over the limit of {STORED_LAUNCH_BYTES_MAX}");
            return Err(ApiError::new("request_too_large", message));
        }
        Ok(())
    }
}

impl Publisher {
    /// Refuses now what a launch would refuse, as far as that can be known.
    pub(crate) async fn check_stored_launch(
        &self,
        caller: &Caller,
        request: LaunchRequest,
    ) -> Result<Arc<Plan>, ApiError> {
        if request.idempotency_key.is_some() {
            return Err(ApiError::invalid("a stored launch takes no idempotency key")
                .hint("each of its runs gets a key of its own"));
        }
        request.check_repeatable()?;
        let (_, prepared) = self.check_launch(caller, request).await?;
        Ok(prepared.plan.clone())
    }

    /// A key makes one run, even if the stored launch is edited between two tries.
    pub(crate) async fn launch_stored(
        &self,
        caller: &Caller,
        request: LaunchRequest,
        key: String,
    ) -> Result<Keyed, ApiError> {
        match self.launch(caller, request, Some(key)).await {
            Ok(Launched::New(run)) => Ok(Keyed { run_id: run.run_id, is_new: true }),
            Ok(Launched::Before(run)) => Ok(Keyed { run_id: run.run_id, is_new: false }),
            Err(refusal) if refusal.error_code == "idempotency_conflict" => {
                let run_id = RunId::deserialize(&refusal.details["run_id"]);
                Ok(Keyed { run_id: run_id.expect("a conflict names its run"), is_new: false })
            }
            Err(refusal) => Err(refusal),
        }
    }
}

impl LaunchRequest {
    /// What lists show of it.
    pub(crate) fn title(&self) -> String {
        let entry = || self.snapshot.as_ref().map(|snapshot| snapshot.entry.to_string());
        self.bot.clone().or_else(entry).unwrap_or_else(|| "(source)".into())
    }
}
