//! The operator's settings for models, and what all the agents of a process share.

use std::{collections::BTreeMap, sync::OnceLock, time::Duration};

use botferry_egress::{AddressRule, Egress, EgressError, Redirects};
use botferry_engine::graph::KNOWN_PROVIDERS;
use reqwest::{Client, Url, redirect::Policy};

use crate::{Account, Owner, Prices};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub struct ModelSettings {
    /// The model of nodes that name none, as PROVIDER/MODEL
    #[arg(long, global = true, env = "BOTFERRY_DEFAULT_MODEL")]
    #[arg(value_name = "BOTFERRY_DEFAULT_MODEL")]
    pub default_model: Option<String>,
    /// Providers besides anthropic and openai, separated by commas. NAME_BASE_URL gives each address
    #[arg(long, global = true, env = "BOTFERRY_PROVIDERS", value_name = "BOTFERRY_PROVIDERS")]
    #[arg(value_delimiter = ',')]
    pub providers: Vec<String>,
    /// Dollars for a million tokens, as MODEL=INPUT/OUTPUT, separated by commas
    #[arg(long, global = true, env = "BOTFERRY_PRICES", value_name = "BOTFERRY_PRICES")]
    #[arg(default_value = "", hide_default_value = true)]
    pub prices: Prices,
    /// How long a model may send nothing
    #[arg(long, global = true, env = "BOTFERRY_MODEL_SILENCE")]
    #[arg(value_name = "BOTFERRY_MODEL_SILENCE", default_value = "5m")]
    #[arg(value_parser = humantime::parse_duration)]
    pub model_silence: Duration,
}

impl ModelSettings {
    /// The accounts in this process's variables, by provider. No other variable is ever read, so a
    /// bot cannot name a "provider" that is some other service of the operator's.
    pub fn operators_accounts(&self) -> BTreeMap<String, Account> {
        let named = self.providers.iter().map(|name| name.trim());
        let read = |provider: &str| {
            let account = Account::read(provider, Owner::Operator, |name| std::env::var(name).ok());
            Some((provider.to_owned(), account?))
        };
        KNOWN_PROVIDERS.into_iter().chain(named).filter_map(read).collect()
    }
}

/// It costs nothing until its first call.
pub struct Agents {
    pub settings: ModelSettings,
    pub(crate) egress: Egress,
    /// For the operator's own addresses, so it has no rule and takes the usual proxy variables.
    operators_client: OnceLock<Result<Client, EgressError>>,
}

impl Agents {
    pub fn new(settings: ModelSettings, addresses: AddressRule) -> Self {
        Self { settings, egress: Egress::new(addresses), operators_client: OnceLock::new() }
    }

    /// For a provider's address. It follows no redirect, which would take the key along.
    pub(crate) fn client_for(&self, owner: Owner, url: &Url) -> Result<Client, EgressError> {
        match owner {
            Owner::Tenant => self.egress.client_for(url, Redirects::Return),
            Owner::Operator => {
                let builder = || Client::builder().redirect(Policy::none());
                let build = || Ok(builder().connect_timeout(CONNECT_TIME_MAX).build()?);
                self.operators_client.get_or_init(build).clone()
            }
        }
    }
}
