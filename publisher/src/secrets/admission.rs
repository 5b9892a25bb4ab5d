//! Refuses a run that is known to lack a secret or a provider's key, before it has cost anything.

use std::collections::BTreeSet;

use botferry_engine::{
    graph::{needed_providers, provider_variables},
    lifecycle::Launch,
};
use botferry_lang::Plan;
use botferry_ledger::Purpose;
use botferry_types::Tenant;

use crate::{ApiError, Publisher};

/// Each is a read at the launch and at every attempt.
const DECLARED_SECRETS_MAX: usize = 100;
/// For a bot whose node without a key will not be reached.
const PROVIDER_WAIVER: &str = "provider-keys";

impl Publisher {
    /// It reads nothing for a plan that has neither secrets nor models.
    pub(crate) async fn check_secrets(
        &self,
        tenant: &Tenant,
        plan: &Plan,
        launch: &Launch,
    ) -> Result<(), ApiError> {
        let declared = plan.secrets().map(|secret| secret.name).collect::<BTreeSet<_>>().len();
        if declared > DECLARED_SECRETS_MAX {
            return Err(ApiError::invalid(format!(
                "the bot declares {declared} secrets, over the limit of {DECLARED_SECRETS_MAX}"
            )));
        }
        // Only a runner can tell what a written value comes to.
        let needed = plan.secrets().filter(|it| !it.is_optional() && it.written().is_empty());
        let mut missing = Vec::new();
        for name in needed.map(|secret| secret.name).collect::<BTreeSet<_>>() {
            if self.ledger.open_secret(tenant, Purpose::BOTS, name).await?.is_none() {
                missing.push(name);
            }
        }
        if let Some(first) = missing.first() {
            let names = missing.join("`, `");
            let message = format!("the bot needs secrets that are not set: `{names}`");
            return Err(ApiError::new("secret_missing", message)
                .hint(format!("run `botferry secrets set {first}`"))
                .detail("secrets", &missing));
        }
        self.check_providers(tenant, plan, launch).await
    }

    /// A bot that lacks its forge's token often completes, and has pushed and posted nothing.
    pub(crate) async fn optional_secrets_warning(
        &self,
        tenant: &Tenant,
        plan: &Plan,
    ) -> Result<Option<String>, ApiError> {
        let optional = plan.secrets().filter(|it| it.is_optional() && it.written().is_empty());
        let names: BTreeSet<_> = optional.map(|secret| secret.name).collect();
        let mut unset = Vec::new();
        for name in names.into_iter().take(DECLARED_SECRETS_MAX) {
            if self.ledger.open_secret(tenant, Purpose::BOTS, name).await?.is_none() {
                unset.push(name);
            }
        }
        Ok((!unset.is_empty()).then(|| {
            format!(
                "the bot goes without its optional secrets that are not set: `{}`",
                unset.join("`, `")
            )
        }))
    }

    async fn check_providers(
        &self,
        tenant: &Tenant,
        plan: &Plan,
        launch: &Launch,
    ) -> Result<(), ApiError> {
        let needed = needed_providers(plan);
        if needed.is_empty()
            || launch.rehearsal
            || launch.without.iter().any(|name| name == PROVIDER_WAIVER)
        {
            return Ok(());
        }

        let in_shell = self.shell_providers.as_ref().filter(|_| *tenant == Tenant::default());
        let operators = match in_shell {
            Some(providers) => providers.clone(),
            None => self.ledger.grants(tenant).await?.providers,
        };
        let stored = self.ledger.provider_variables(tenant).await?;
        for (provider, node) in needed {
            let [key, url] = provider_variables(provider);
            if operators.contains(provider)
                || stored.contains_key(&key)
                || stored.contains_key(&url)
            {
                continue;
            }
            let otherwise = match in_shell {
                Some(_) => format!("export {key} or {url}"),
                None => {
                    format!("have the platform's admin run `botferry secrets grant {provider}`")
                }
            };
            let message = format!("node `{node}` needs {key}, for its model of `{provider}`");
            return Err(ApiError::new("provider_key_missing", message).hint(format!(
                "run `botferry secrets set {key}`, or {otherwise}; if the node will not be \
                 reached, add --without {PROVIDER_WAIVER}"
            )));
        }
        Ok(())
    }
}
