//! What a tenant's model nodes may use: its own stored keys, and the operator's that it was granted.

use std::collections::{BTreeMap, BTreeSet};

use botferry_engine::graph::KNOWN_PROVIDERS;
use botferry_store::RecordRange;
use botferry_types::Tenant;
use serde::{Deserialize, Serialize};

use crate::{Kind, Ledger, LedgerError, Purpose, StoredSecret};

const PAGE_ITEMS: usize = 200;

/// The providers whose keys, in a runner's environment, serve this tenant too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grants {
    pub providers: BTreeSet<String>,
}

impl Grants {
    /// A tenant has one such record.
    pub const NAME: &str = "providers";
}

impl Kind for Grants {
    const KIND: &'static str = "grants";
}

impl Ledger {
    pub async fn grants(&self, tenant: &Tenant) -> Result<Grants, LedgerError> {
        Ok(self.record(tenant, Grants::NAME).await?.map(|kept| kept.value).unwrap_or_default())
    }

    /// The stored `NAME_BASE_URL`s and their `NAME_API_KEY`s, and the keys that need no address.
    pub async fn provider_variables(
        &self,
        tenant: &Tenant,
    ) -> Result<BTreeMap<String, String>, LedgerError> {
        let prefix = Purpose::BOTS.record_name("");
        let mut range = RecordRange { prefix, limit: PAGE_ITEMS, ..RecordRange::default() };
        let mut candidates = BTreeMap::new();
        loop {
            let page = self.records::<StoredSecret>(tenant, &range).await?;
            range.after = page.get(PAGE_ITEMS - 1).map(|last| last.name.clone());
            let wanted = |name: &str| name.ends_with("_API_KEY") || name.ends_with("_BASE_URL");
            let page = page.into_iter().filter(|kept| wanted(&kept.name));
            candidates.extend(page.map(|kept| (kept.name[range.prefix.len()..].to_owned(), kept)));
            if range.after.is_none() {
                break;
            }
        }
        let has_address = |provider: &str| {
            KNOWN_PROVIDERS.iter().any(|known| known.eq_ignore_ascii_case(provider))
                || candidates.contains_key(&format!("{provider}_BASE_URL"))
        };
        let used = candidates
            .iter()
            .filter(|(name, _)| name.strip_suffix("_API_KEY").is_none_or(has_address));
        used.map(|(name, kept)| Ok((name.clone(), self.open_kept(kept)?))).collect()
    }
}
