//! Opens what one attempt may use: the secrets that its bots declare, and its providers' accounts.
//!
//! They are read anew for each attempt. A run that has neither secrets nor models reads nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Write as _},
    os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _},
};

use botferry_agent::{Account, Owner};
use botferry_engine::{
    graph::{SECRETS_DIR_VARIABLE, Secrets},
    lifecycle::Run,
};
use botferry_lang::Plan;
use botferry_ledger::{Ledger, LedgerError, Purpose, off_thread, patiently};
use botferry_secrets::Masker;
use botferry_types::Tenant;

use crate::{attempt::Abort, scratch::Site};

/// A shorter key is a stand-in for a server that needs none, and may be an ordinary word.
const MASKED_KEY_BYTES_MIN: usize = 12;

pub struct Vault {
    pub ledger: Ledger,
    /// From this process's variables, by provider.
    pub operators_accounts: BTreeMap<String, Account>,
    /// Has those accounts without a grant.
    pub operators_tenant: Option<Tenant>,
}

/// What the tools and model calls of an attempt are trusted with.
#[derive(Default)]
pub struct Trust {
    pub masker: Masker,
    tenants_variables: BTreeMap<String, String>,
    granted: BTreeMap<String, Account>,
}

impl Trust {
    /// A tenant that has stored a key or an address gets nothing of the operator's for that provider.
    pub fn account(&self, provider: &str) -> Option<Account> {
        let stored = |name: &str| self.tenants_variables.get(name).cloned();
        Account::read(provider, Owner::Tenant, stored).or(self.granted.get(provider).cloned())
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        let stored = self.tenants_variables.iter().filter(|(name, _)| name.ends_with("_API_KEY"));
        let granted = self.granted.values().filter_map(|account| account.key.as_ref());
        let keys = stored.map(|(_, key)| key).chain(granted).map(String::as_str);
        keys.filter(|key| key.len() >= MASKED_KEY_BYTES_MIN)
    }
}

impl Vault {
    pub async fn open(
        &self,
        run: &Run,
        plan: &Plan,
        site: &Site,
        environment: &BTreeMap<String, String>,
    ) -> Result<(Secrets, Trust), Abort> {
        let (ledger, tenant) = (&self.ledger, &run.tenant);
        let names = plan.secrets().filter(|secret| secret.may_be_stored()).map(|it| it.name);
        let mut stored = BTreeMap::new();
        for name in names.collect::<BTreeSet<_>>() {
            let value = patiently(|| ledger.open_secret(tenant, Purpose::BOTS, name)).await?;
            stored.extend(value.map(|value| (name, value)));
        }
        let (directory, id) = (format!("{}/secrets", site.path()), run.workspace_id.to_string());
        let secrets = Secrets::resolve(plan, &stored, environment, &directory, &id);
        let secrets = secrets.map_err(Abort::failed)?;
        let mut trust = match plan.calls_models() {
            true => patiently(|| self.accounts(tenant)).await?,
            false => Trust::default(),
        };
        let values: BTreeSet<_> = secrets.values().chain(trust.keys()).map(String::from).collect();
        if !values.is_empty() {
            trust.masker = off_thread(move || Masker::new(values.iter().map(String::as_str))).await;
        }
        Ok((secrets, trust))
    }

    async fn accounts(&self, tenant: &Tenant) -> Result<Trust, LedgerError> {
        let (tenants_variables, grants) =
            tokio::try_join!(self.ledger.provider_variables(tenant), self.ledger.grants(tenant))?;
        let mut granted = self.operators_accounts.clone();
        if self.operators_tenant.as_ref() != Some(tenant) {
            granted.retain(|provider, _| grants.providers.contains(provider));
        }
        Ok(Trust { masker: Masker::default(), tenants_variables, granted })
    }
}

/// Keeps secret files on disk for the bot whose turn it is. They lie where tools can only read.
pub struct SecretFiles {
    secrets: Secrets,
    directories: BTreeSet<String>,
}

impl SecretFiles {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, directories: BTreeSet::new() }
    }

    /// Lays out the files of the call that has this environment. If it runs alone, other bots' go.
    pub fn show_to(
        &mut self,
        environment: &[(String, String)],
        is_alone: bool,
    ) -> Result<(), Abort> {
        let own = environment.iter().find(|(name, _)| name == SECRETS_DIR_VARIABLE);
        let arranged = self.arrange(own.map(|(_, directory)| directory), is_alone);
        arranged.map_err(|error| Abort::not_materialized(&error))
    }

    fn arrange(&mut self, own: Option<&String>, is_alone: bool) -> io::Result<()> {
        let is_withdrawn = |directory: &String| is_alone && Some(directory) != own;
        self.directories.extract_if(.., is_withdrawn).try_for_each(fs::remove_dir_all)?;
        let Some(own) = own.filter(|own| self.directories.insert(own.to_string())) else {
            return Ok(());
        };
        DirBuilder::new().recursive(true).mode(0o700).create(own)?;
        self.secrets.files_in(own).try_for_each(|(name, content)| {
            let path = format!("{own}/{name}");
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(0o400).open(path)?;
            file.write_all(content.as_bytes())
        })
    }
}
