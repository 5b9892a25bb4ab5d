//! The one store of sealed values, whatever they are for.
//!
//! The store, and not a process's settings, says which key seals. Only a rotation changes that, so
//! processes that have a new key can work beside those that have not.

use std::collections::BTreeSet;

use botferry_secrets::{KeyId, Sealed};
use botferry_store::{RecordRange, RecordWrite, Written};
use botferry_types::{Tenant, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Kept, Kind, Ledger, LedgerError};

const SEALING: &str = "sealing";
const RESEAL_PAGE_ITEMS: usize = 100;

/// What a value is for. Each purpose has names of its own.
#[derive(Clone, Copy, Debug)]
pub struct Purpose(pub &'static str);

impl Purpose {
    /// What `secrets set` stores. Bots can declare no others.
    pub const BOTS: Self = Self("bots");

    pub fn record_name(self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredSecret {
    pub sealed: Sealed,
    pub set_at: Timestamp,
}

impl Kind for StoredSecret {
    const KIND: &'static str = "secret";
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sealing {
    key: KeyId,
    /// Each is here before its first value is stored, so a rotation finds them all.
    tenants: BTreeSet<Tenant>,
}

impl Kind for Sealing {
    const KIND: &'static str = SEALING;
}

pub struct Resealing {
    pub key: KeyId,
    pub resealed: u64,
    /// What no key of this process opens, as `TENANT/PURPOSE/NAME`.
    pub unreadable: Vec<String>,
}

/// What a value is bound to.
fn place(tenant: &Tenant, record_name: &str) -> String {
    format!("{tenant}/{record_name}")
}

impl Ledger {
    /// The write that sets or replaces a value. It holds unless the value changes meanwhile.
    pub async fn seal_secret(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
        value: &str,
    ) -> Result<RecordWrite, LedgerError> {
        let sealing = self.amend_sealing(|sealing| sealing.tenants.insert(tenant.clone())).await?;
        let name = purpose.record_name(name);
        let sealed = self.keys.seal(&sealing.key, &place(tenant, &name), value)?;
        let secret = StoredSecret { sealed, set_at: Timestamp::now() };
        Ok(secret.put_over(self.record(tenant, &name).await?.as_ref(), tenant, &name))
    }

    pub async fn open_secret(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
    ) -> Result<Option<String>, LedgerError> {
        let kept = self.record(tenant, &purpose.record_name(name)).await?;
        kept.map(|kept| self.open_kept(&kept)).transpose()
    }

    /// The write that removes a value, if there is one. It needs no key.
    pub async fn remove_secret(
        &self,
        tenant: &Tenant,
        purpose: Purpose,
        name: &str,
    ) -> Result<Option<RecordWrite>, LedgerError> {
        let kept = self.record::<StoredSecret>(tenant, &purpose.record_name(name)).await?;
        Ok(kept.as_ref().map(Kept::remove))
    }

    /// Makes this process's own key the store's, and moves every tenant's values to it. If it is
    /// cut short, each value is under one key or the other, and a second call does the rest.
    pub async fn reseal_secrets(&self) -> Result<Resealing, LedgerError> {
        let key = self.keys.own()?;
        let adopt = |sealing: &mut Sealing| std::mem::replace(&mut sealing.key, key.clone()) != key;
        let Sealing { key, tenants } = self.amend_sealing(adopt).await?;
        let mut done = Resealing { key, resealed: 0, unreadable: Vec::new() };
        for tenant in &tenants {
            let mut range = RecordRange { limit: RESEAL_PAGE_ITEMS, ..RecordRange::default() };
            loop {
                let page = self.records::<StoredSecret>(tenant, &range).await?;
                let Some(last) = page.last() else { break };
                range.after = Some(last.name.clone());
                for kept in page {
                    self.reseal(kept, &mut done).await?;
                }
            }
        }
        Ok(done)
    }

    async fn reseal(
        &self,
        kept: Kept<StoredSecret>,
        done: &mut Resealing,
    ) -> Result<(), LedgerError> {
        let mut current = Some(kept);
        while let Some(kept) = current.filter(|kept| kept.value.sealed.key != done.key) {
            let place = place(&kept.tenant, &kept.name);
            let Ok(value) = self.open_kept(&kept) else {
                done.unreadable.push(place);
                break;
            };
            let sealed = self.keys.seal(&done.key, &place, &value)?;
            let write = kept.replace(&StoredSecret { sealed, set_at: kept.value.set_at });
            if self.commit(vec![write]).await? == Written::Applied {
                done.resealed += 1;
                break;
            }
            current = self.record(&kept.tenant, &kept.name).await?;
        }
        Ok(())
    }

    pub(crate) fn open_kept(&self, kept: &Kept<StoredSecret>) -> Result<String, LedgerError> {
        Ok(self.keys.open(&place(&kept.tenant, &kept.name), &kept.value.sealed)?)
    }

    /// `amend` says whether it changed anything.
    async fn amend_sealing(
        &self,
        amend: impl Fn(&mut Sealing) -> bool,
    ) -> Result<Sealing, LedgerError> {
        loop {
            let kept = self.record::<Sealing>(&Tenant::platform(), SEALING).await?;
            let mut sealing = match &kept {
                Some(kept) => kept.value.clone(),
                None => Sealing { key: self.keys.own()?, tenants: BTreeSet::new() },
            };
            if !amend(&mut sealing) && kept.is_some() {
                return Ok(sealing);
            }
            let write = sealing.put_over(kept.as_ref(), &Tenant::platform(), SEALING);
            if self.commit(vec![write]).await? == Written::Applied {
                return Ok(sealing);
            }
        }
    }
}
