//! Verifies and exports a stored run. It reads the stores directly, since the ledger's own reads
//! mark a damaged blob for repair, and these must change nothing.

use std::io::{self, BufWriter};

use axum::{Json, extract::State};
use botferry_attest::{Store, Stretch, Verdict};
use botferry_ledger::{Ledger, LedgerError, off_thread};
use botferry_store::{Fetched, StoreError};
use botferry_types::{Digest, RunId, RunKey};
use bytes::Bytes;
use tokio::runtime::Handle;

use crate::{
    ApiError, Publisher,
    http::{Shared, extract::Target, openapi::Download},
};

const PIECE_BYTES: usize = 256 << 10;

/// Use it only off the runtime's own threads.
struct Stored {
    ledger: Ledger,
    key: RunKey,
    runtime: Handle,
}

impl Stored {
    fn read<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> io::Result<T> {
        self.runtime.block_on(call).map_err(|error| io::Error::other(LedgerError::from(error)))
    }
}

impl Store for Stored {
    fn record(&self, run_id: &RunId) -> io::Result<Option<Bytes>> {
        let row = self.read(self.ledger.runs.get(&RunKey::new(&self.key.tenant, run_id)))?;
        Ok(row.map(|row| row.body.into()))
    }

    fn stretch(&self, seq: u64) -> io::Result<Option<Stretch>> {
        let segment = self.read(self.ledger.runs.segment_reaching(&self.key, seq))?;
        Ok(segment.map(|it| Stretch { first: it.first, last: it.last, text: it.body.into() }))
    }

    fn blob(&self, digest: &Digest) -> io::Result<Option<Bytes>> {
        Ok(match self.read(self.ledger.blobs.get(&self.key.tenant, digest))? {
            Fetched::Found(stored) => Some(stored),
            // It is there, and nothing of it is right.
            Fetched::Oversized => Some(Bytes::new()),
            Fetched::Missing => None,
        })
    }
}

impl Publisher {
    /// It does not read the record, which may be damaged.
    async fn stored(&self, key: RunKey) -> Result<Stored, ApiError> {
        let row = self.ledger.runs.get(&key).await?;
        if row.is_none() || !key.run_id.is_root() {
            self.load_root(&key).await?;
        }
        Ok(Stored { ledger: self.ledger.clone(), key, runtime: Handle::current() })
    }
}

pub async fn verify(
    State(publisher): Shared,
    Target { key, .. }: Target,
) -> Result<Json<Verdict>, ApiError> {
    let stored = publisher.stored(key).await?;
    let place = publisher.downloads.begin(&stored.key.tenant)?;
    let verdict = off_thread(move || {
        let _place = place;
        botferry_attest::verify(&stored, &stored.key.run_id)
    })
    .await;
    let cause = |error: io::Error| {
        error.downcast().unwrap_or_else(|other| LedgerError::unreadable("the run", other))
    };
    Ok(Json(verdict.map_err(cause)?))
}

pub async fn export(
    State(publisher): Shared,
    Target { key, .. }: Target,
) -> Result<Download, ApiError> {
    let stored = publisher.stored(key).await?;
    let tenant = stored.key.tenant.clone();
    publisher.download(&tenant, move |pipe| {
        let mut out = BufWriter::with_capacity(PIECE_BYTES, pipe);
        botferry_attest::export(&stored, &stored.key.run_id, &mut out)
    })
}
