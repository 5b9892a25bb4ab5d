//! Control records as typed values, each stored with the version of its format.

use botferry_store::{RecordKey, RecordRange, RecordRow, RecordWrite, Written};
use botferry_types::{RunId, Tenant, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Ledger, LedgerError};

/// A record begins at a random revision up to this one. So a write that was decided on a record
/// since removed cannot land on a new one of the same name.
const FIRST_REVISION_MAX: u64 = 1 << 52;

/// A kind of control record.
pub trait Kind: Serialize + DeserializeOwned {
    /// Part of each record's key: never rename one.
    const KIND: &'static str;
    const FORMAT: u32 = 1;

    /// When [`Ledger::due`] should begin to give this record.
    fn due(&self) -> Option<Timestamp> {
        None
    }

    /// When retention may remove this record, unless it is due. By default, never.
    fn expiry(&self) -> Option<Expiry> {
        None
    }

    /// The write that stores this value under a name that must be free.
    fn create(&self, tenant: &Tenant, name: &str) -> RecordWrite {
        RecordWrite::Create(row(key::<Self>(tenant, name), first_revision(), self))
    }

    /// The write that stores this value in place of what was read under the name, if anything was.
    fn put_over(&self, read: Option<&Kept<Self>>, tenant: &Tenant, name: &str) -> RecordWrite {
        read.map_or_else(|| self.create(tenant, name), |kept| kept.replace(self))
    }
}

/// Stored beside a record's value, so that retention need not know the record's kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expiry {
    /// Once the retention period has passed since then.
    After(Timestamp),
    /// Once this run's root is gone.
    WithRun(RunId),
}

impl Expiry {
    pub fn of(row: &RecordRow) -> Option<Self> {
        let body = serde_json::from_str::<Versioned<&RawValue>>(&row.body).ok()?;
        body.expiry.filter(|_| row.due.is_none())
    }
}

/// A record as it was read. Its writes hold only while nobody else has changed it.
#[derive(Clone, Debug)]
pub struct Kept<T> {
    pub tenant: Tenant,
    pub name: String,
    pub revision: u64,
    pub value: T,
}

impl<T: Kind> Kept<T> {
    /// A record whose name must be free, with the write that stores it.
    pub fn new(tenant: Tenant, name: String, value: T) -> (Self, RecordWrite) {
        let revision = first_revision();
        let write = RecordWrite::Create(row(key::<T>(&tenant, &name), revision, &value));
        (Self { tenant, name, revision, value }, write)
    }

    pub fn replace(&self, value: &T) -> RecordWrite {
        RecordWrite::Replace(row(key::<T>(&self.tenant, &self.name), self.revision + 1, value))
    }

    pub fn remove(&self) -> RecordWrite {
        RecordWrite::Remove(key::<T>(&self.tenant, &self.name), self.revision)
    }

    fn parse(RecordRow { key, revision, body, .. }: RecordRow) -> Result<Self, LedgerError> {
        let unreadable =
            |reason| LedgerError::unreadable(format!("{} {}", key.kind, key.name), reason);
        let body: Versioned<&RawValue> =
            serde_json::from_str(&body).map_err(|error| unreadable(error.to_string()))?;
        if body.format > T::FORMAT {
            return Err(unreadable(format!("its version is {}", body.format)));
        }
        let value = serde_json::from_str(body.value.get())
            .map_err(|error| unreadable(error.to_string()))?;
        Ok(Self { tenant: key.tenant, name: key.name, revision, value })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Versioned<T> {
    format: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expiry: Option<Expiry>,
    value: T,
}

fn key<T: Kind>(tenant: &Tenant, name: &str) -> RecordKey {
    RecordKey { tenant: tenant.clone(), kind: T::KIND.into(), name: name.into() }
}

fn first_revision() -> u64 {
    fastrand::u64(1..=FIRST_REVISION_MAX)
}

fn row<T: Kind>(key: RecordKey, revision: u64, value: &T) -> RecordRow {
    let body =
        serde_json::to_string(&Versioned { format: T::FORMAT, expiry: value.expiry(), value });
    let body = body.expect("a record is plain data");
    RecordRow { key, revision, due: value.due(), body }
}

impl Ledger {
    /// All of the writes or none. After an outage, they may have been applied.
    pub async fn commit(&self, writes: Vec<RecordWrite>) -> Result<Written, LedgerError> {
        Ok(self.runs.commit(writes).await?)
    }

    /// Stores the record's changed value, unless somebody else has changed the record.
    pub async fn save<T: Kind>(&self, kept: &mut Kept<T>) -> Result<Written, LedgerError> {
        let written = self.commit(vec![kept.replace(&kept.value)]).await?;
        kept.revision += u64::from(written == Written::Applied);
        Ok(written)
    }

    pub async fn record<T: Kind>(
        &self,
        tenant: &Tenant,
        name: &str,
    ) -> Result<Option<Kept<T>>, LedgerError> {
        self.runs.record(&key::<T>(tenant, name)).await?.map(Kept::parse).transpose()
    }

    pub async fn records<T: Kind>(
        &self,
        tenant: &Tenant,
        range: &RecordRange,
    ) -> Result<Vec<Kept<T>>, LedgerError> {
        self.runs.records(tenant, T::KIND, range).await?.into_iter().map(Kept::parse).collect()
    }

    /// Of all tenants, the earliest first. One that cannot be read is reported and left out, so
    /// that it holds up no other.
    pub async fn due<T: Kind>(
        &self,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<Kept<T>>, LedgerError> {
        let rows = self.runs.due_records(T::KIND, now, limit).await?;
        let report = |error: &LedgerError| tracing::error!(%error, "a due record is skipped");
        Ok(rows.into_iter().filter_map(|row| Kept::parse(row).inspect_err(report).ok()).collect())
    }
}

#[cfg(test)]
mod tests {
    use botferry_store::{RecordStore as _, SqliteRuns};

    use super::*;
    use crate::Grants;

    #[tokio::test]
    async fn a_write_decided_on_a_removed_record_misses_a_new_one_of_its_name() {
        let directory = tempfile::tempdir().unwrap();
        let store = SqliteRuns::open(&directory.path().join("runs.sqlite")).unwrap();
        let commit = async |write| store.commit(vec![write]).await.unwrap();
        let (tenant, value) = (Tenant::default(), Grants::default());
        assert_eq!(commit(value.create(&tenant, "a")).await, Written::Applied);
        let stored = store.record(&key::<Grants>(&tenant, "a")).await.unwrap();
        let old = Kept::<Grants>::parse(stored.unwrap()).unwrap();
        assert_eq!(commit(old.remove()).await, Written::Applied);
        assert_eq!(commit(value.create(&tenant, "a")).await, Written::Applied);
        for stale in [old.replace(&value), old.remove()] {
            assert_eq!(commit(stale).await, Written::Refused);
        }
    }
}
