//! Control records as typed values, each stored with the version of its format.

use botferry_store::{RecordKey, RecordRange, RecordRow, RecordWrite, Written};
use botferry_types::{RunId, Tenant, Timestamp};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Ledger, LedgerError};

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
        put(key::<Self>(tenant, name), 1, self)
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
    pub fn replace(&self, value: &T) -> RecordWrite {
        put(key::<T>(&self.tenant, &self.name), self.revision + 1, value)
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
struct Versioned<T> {
    format: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expiry: Option<Expiry>,
    value: T,
}

fn key<T: Kind>(tenant: &Tenant, name: &str) -> RecordKey {
    RecordKey { tenant: tenant.clone(), kind: T::KIND.into(), name: name.into() }
}

fn put<T: Kind>(key: RecordKey, revision: u64, value: &T) -> RecordWrite {
    let body =
        serde_json::to_string(&Versioned { format: T::FORMAT, expiry: value.expiry(), value });
    let body = body.expect("a record is plain data");
    RecordWrite::Put(RecordRow { key, revision, due: value.due(), body })
}

impl Ledger {
    /// All of the writes or none. After an outage, they may have been applied.
    pub async fn commit(&self, writes: Vec<RecordWrite>) -> Result<Written, LedgerError> {
        Ok(self.runs.commit(writes).await?)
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
