//! The secret that signs a tenant's callbacks. It is made when it is first needed.

use botferry_ledger::{Kind, LedgerError, Purpose};
use botferry_store::Written;
use botferry_types::{Tenant, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    ApiError, Caller, Publisher,
    signing::{Secrets, SigningSecretRotation, standard_key},
};

const SECRETS: Purpose = Purpose("callback");
const NAME: &str = "signing";

/// Written with the secret. Of two that make or replace it at once, one fails on this.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretChanged {
    at: Timestamp,
}

impl Kind for SecretChanged {
    const KIND: &'static str = "callback_secret";
}

impl Publisher {
    /// Refuses a launch whose callbacks could never be sent.
    pub(crate) async fn check_callback(&self, tenant: &Tenant, url: &str) -> Result<(), ApiError> {
        self.egress.check(url).map_err(|error| ApiError::of(&error))?;
        self.callback_secrets(tenant).await?;
        Ok(())
    }

    pub(super) async fn callback_secrets(&self, tenant: &Tenant) -> Result<Secrets, LedgerError> {
        if let Some(secrets) = self.signing_secrets(tenant, SECRETS, NAME).await? {
            return Ok(secrets);
        }
        let first = SecretChanged { at: Timestamp::now() }.create(tenant, NAME);
        let sealed = self.seal_signing_secrets(tenant, SECRETS, NAME, &Secrets::new(None)).await?;
        let _whoever_won = self.ledger.commit(vec![first, sealed]).await?;
        let secrets = self.signing_secrets(tenant, SECRETS, NAME).await?;
        secrets.ok_or_else(|| LedgerError::unreadable("the secret of callbacks", "it is gone"))
    }

    pub(super) async fn rotate_callback_secret(
        &self,
        caller: &Caller,
        rotation: &SigningSecretRotation,
    ) -> Result<String, ApiError> {
        let tenant = &caller.tenant;
        loop {
            let last = self.ledger.record::<SecretChanged>(tenant, NAME).await?;
            let present = self.signing_secrets(tenant, SECRETS, NAME).await?;
            let changed = SecretChanged { at: Timestamp::now() };
            let secrets = match present {
                Some(present) => present.rotate(rotation, changed.at)?,
                None => Secrets::new(rotation.secret.clone()),
            };
            standard_key(&secrets.current)?;
            let writes = vec![
                changed.put_over(last.as_ref(), tenant, NAME),
                self.seal_signing_secrets(tenant, SECRETS, NAME, &secrets).await?,
                caller.audit("callback_secret.rotated", tenant, json!({})),
            ];
            if self.ledger.commit(writes).await? == Written::Applied {
                return Ok(secrets.current);
            }
        }
    }
}
