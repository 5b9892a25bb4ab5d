//! Records the callbacks that a run owes, and makes one attempt at one of them.

use std::time::{Duration, SystemTime};

use axum::http::{StatusCode, header::CONTENT_TYPE};
use botferry_egress::{EgressError, Redirects, retry_after};
use botferry_engine::{Reason, lifecycle::Run};
use botferry_ledger::{Kept, Kind as _, LedgerError};
use botferry_store::{RecordRange, Written};
use botferry_types::{Coded as _, RunKey, Timestamp};

use super::delivery::{Callback, Failure, name};
use crate::{
    ApiError, Publisher,
    signing::{ID_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER},
};

/// The least that the Standard Webhooks format recommends.
const ATTEMPT_TIME_MAX: Duration = Duration::from_secs(15);
/// Nobody else sends a callback for this long. It covers the attempt and the writes around it.
const CLAIM_TIME: Duration = Duration::from_secs(45);

impl From<EgressError> for Failure {
    fn from(error: EgressError) -> Self {
        let retry_after = matches!(error, EgressError::Failed(_)).then_some(Duration::ZERO);
        Self { reason: Reason::new(error.code(), error.to_string()), retry_after }
    }
}

impl Publisher {
    /// The run's latest callbacks, the newest first.
    async fn callbacks_of(
        &self,
        run: &Run,
        limit: usize,
    ) -> Result<Vec<Kept<Callback>>, LedgerError> {
        let prefix = format!("{}-", run.run_id);
        self.ledger
            .records(&run.tenant, &RecordRange { prefix, after: None, descending: true, limit })
            .await
    }

    /// Gives each standstill its record. They are made in order, so the newest says which exist.
    pub(crate) async fn record_callbacks(&self, run: &Run) -> Result<(), LedgerError> {
        let Some(url) = &run.launch.callback else { return Ok(()) };
        let newest = self.callbacks_of(run, 1).await?.pop().map(|newest| newest.name);
        for index in 0..run.standstills.len() {
            let name = name(&run.run_id, index);
            if newest.as_ref().is_none_or(|newest| name > *newest) {
                let callback = Callback::new(run, url, index, self.ledger.runs.clock().await?);
                let write = callback.create(&run.tenant, &name);
                let _whoever_won = self.ledger.commit(vec![write]).await?;
            }
        }
        Ok(())
    }

    /// For an embedded command: one attempt at each of the run's callbacks that waits for one.
    /// Returns why any is not delivered.
    pub async fn send_callbacks(&self, key: &RunKey) -> Result<Vec<String>, ApiError> {
        let run = self.ledger.load(&key.root()).await?.into_run();
        if run.standstills.is_empty() {
            return Ok(Vec::new());
        }
        self.record_callbacks(&run).await?;
        let mut problems = Vec::new();
        for mut kept in self.callbacks_of(&run, run.standstills.len()).await?.into_iter().rev() {
            let now = self.ledger.runs.clock().await?;
            if kept.value.due.is_some() && !kept.value.is_claimed(now) {
                self.attempt(&mut kept).await?;
                let reason = kept.value.reason.as_ref();
                problems.extend(reason.map(|why| format!("{}: {}", kept.name, why.message)));
            }
        }
        Ok(problems)
    }

    /// Sends it unless somebody has changed it since it was read.
    pub(super) async fn attempt(&self, kept: &mut Kept<Callback>) -> Result<(), LedgerError> {
        // Counted from before the claim, so that a slow store cannot push the request past it.
        let deadline = tokio::time::Instant::now() + CLAIM_TIME - ATTEMPT_TIME_MAX;
        kept.value.begin_attempt(self.ledger.runs.clock().await?, CLAIM_TIME);
        if self.ledger.save(kept).await? == Written::Refused {
            return Ok(());
        }

        let deadline = deadline.min(tokio::time::Instant::now() + ATTEMPT_TIME_MAX);
        let outcome = tokio::time::timeout_at(deadline, self.post(kept)).await;
        let silent = || EgressError::Failed("the receiver did not answer in time".into()).into();
        kept.value.end_attempt(
            outcome.unwrap_or_else(|_| Err(silent())),
            self.ledger.runs.clock().await?,
        );
        // If it is refused, the claim has run out, and another attempt has the last word.
        let _ = self.ledger.save(kept).await?;
        Ok(())
    }

    async fn post(&self, Kept { tenant, name, value, .. }: &Kept<Callback>) -> Result<(), Failure> {
        let url = self.egress.check(&value.url)?;
        let secrets = self.callback_secrets(tenant).await.map_err(|error| {
            // Worded as for any caller, without the operator's hosts.
            let ApiError { error_code, error, .. } = error.into();
            Failure { reason: Reason::new(error_code, error), retry_after: Some(Duration::ZERO) }
        })?;
        let now = Timestamp::now();
        let timestamp = (now.as_millis() / 1000).to_string();
        let request = self.egress.client_for(&url, Redirects::Return)?.post(url);
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ID_HEADER, name)
            .header(SIGNATURE_HEADER, secrets.sign(name, &timestamp, value.body.as_bytes(), now))
            .header(TIMESTAMP_HEADER, timestamp)
            .body(value.body.clone());
        // Its body is never read.
        let reply = request.send().await.map_err(EgressError::from)?;
        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let asked = retry_after(reply.headers(), SystemTime::now()).unwrap_or_default();
        Err(Failure {
            reason: Reason::new("receiver_refused", format!("the receiver answered {status}")),
            retry_after: (status != StatusCode::GONE).then_some(asked),
        })
    }
}
