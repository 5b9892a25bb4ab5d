//! Contents under their digests: stored once, compressed, and verified on every read.
//!
//! A last-used record is written after its blob, so one that says "stored" means that the blob is
//! there. When a blob turns out missing or corrupt its record goes, and the next writer stores it
//! afresh.

use std::collections::BTreeMap;

use botferry_bundle::{compress, decompress};
use botferry_engine::{
    graph::Entries,
    lifecycle::{OpenCheckpoint, Run, Spill, Stored},
};
use botferry_store::{Fetched, Put};
use botferry_types::{BLOB_CONTENT_BYTES_MAX, Digest, Tenant, error_chain};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::{Ledger, LedgerError};

const TRANSFERS_AT_ONCE: usize = 8;
/// Less than this is compressed or hashed faster than another thread is woken.
const ON_THREAD_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Debug)]
pub struct Blob {
    pub digest: Digest,
    pub content: Bytes,
}

impl Blob {
    pub fn new(content: impl Into<Bytes>) -> Self {
        let content = content.into();
        Self { digest: Digest::of(&content), content }
    }
}

/// Runs blocking work on another thread, and passes its panic on.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

async fn process<T: Send + 'static>(
    bytes: Bytes,
    work: impl FnOnce(&[u8]) -> T + Send + 'static,
) -> T {
    if bytes.len() <= ON_THREAD_BYTES_MAX {
        work(&bytes)
    } else {
        off_thread(move || work(&bytes)).await
    }
}

impl Ledger {
    /// Compresses and uploads those that are not stored yet.
    pub async fn store(&self, tenant: &Tenant, mut blobs: Vec<Blob>) -> Result<(), LedgerError> {
        let digests: Vec<Digest> = blobs.iter().map(|blob| blob.digest).collect();
        let lacking = self.lacking(tenant, &digests).await?;
        blobs.retain(|blob| lacking.contains(&blob.digest));
        let uploads = stream::iter(blobs).map(|blob| async move {
            let stored = process(blob.content, compress).await;
            self.upload(tenant, &blob.digest, stored.into()).await
        });
        uploads.buffer_unordered(TRANSFERS_AT_ONCE).try_collect::<()>().await?;
        if !lacking.is_empty() {
            self.runs.touch_blobs(tenant, &lacking).await?;
        }
        Ok(())
    }

    /// Stores a blob that the caller has received compressed, and has verified.
    pub async fn store_compressed(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<(), LedgerError> {
        // Waits for a collector that is deleting it.
        self.lacking(tenant, &[*digest]).await?;
        self.upload(tenant, digest, stored).await?;
        Ok(self.runs.touch_blobs(tenant, &[*digest]).await?)
    }

    async fn upload(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<(), LedgerError> {
        if self.blobs.put(tenant, digest, stored.clone()).await? == Put::Created {
            return Ok(());
        }
        // An object without a record: another writer is just ahead, or it was found corrupt.
        match self.content(tenant, digest).await {
            Err(LedgerError::BlobCorrupt { .. } | LedgerError::BlobMissing(_)) => {
                tracing::warn!(%tenant, %digest, "replacing a corrupt blob");
                Ok(self.blobs.repair(tenant, digest, stored).await?)
            }
            other => other.map(drop),
        }
    }

    /// Downloads a blob and hands it, still compressed, to `verify`, which says what is wrong with
    /// it, if anything. It is corrupt only if two downloads in a row are.
    pub async fn fetch<T, F>(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        verify: impl Fn(Bytes) -> F,
    ) -> Result<T, LedgerError>
    where
        F: Future<Output = Result<T, String>>,
    {
        let download = || async {
            let corrupt = |reason| LedgerError::BlobCorrupt { digest: *digest, reason };
            match self.blobs.get(tenant, digest).await? {
                Fetched::Found(stored) => verify(stored).await.map_err(corrupt),
                Fetched::Oversized => Err(corrupt("it is larger than any blob can be".into())),
                Fetched::Missing => Err(LedgerError::BlobMissing(*digest)),
            }
        };
        let result = match download().await {
            Err(LedgerError::BlobCorrupt { .. }) => download().await,
            first => first,
        };
        if let Err(LedgerError::BlobCorrupt { .. } | LedgerError::BlobMissing(_)) = result {
            self.runs.forget_blob(tenant, digest).await?;
        }
        result
    }

    pub async fn content(&self, tenant: &Tenant, digest: &Digest) -> Result<Vec<u8>, LedgerError> {
        let expected = *digest;
        let verify = move |stored: &[u8]| {
            decompress(stored, &expected, BLOB_CONTENT_BYTES_MAX)
                .map_err(|error| error_chain(&error))
        };
        self.fetch(tenant, digest, |stored| process(stored, verify)).await
    }

    pub async fn store_spill(&self, tenant: &Tenant, spill: &Spill) -> Result<(), LedgerError> {
        let blobs = spill.0.iter();
        let blobs =
            blobs.map(|(digest, content)| Blob { digest: *digest, content: content.clone() });
        self.store(tenant, blobs.collect()).await
    }

    pub async fn read<T: DeserializeOwned>(
        &self,
        tenant: &Tenant,
        stored: &Stored,
    ) -> Result<T, LedgerError> {
        match stored {
            Stored::Json(json) => serde_json::from_str(json.get()),
            Stored::Blob(digest) => serde_json::from_slice(&self.content(tenant, digest).await?),
        }
        .map_err(|error| LedgerError::unreadable("a stored value", error))
    }

    pub async fn read_all<T: DeserializeOwned>(
        &self,
        tenant: &Tenant,
        named: Vec<(String, &Stored)>,
    ) -> Result<BTreeMap<String, T>, LedgerError> {
        let mut values = BTreeMap::new();
        for batch in named.chunks(TRANSFERS_AT_ONCE) {
            let reads: Vec<_> = batch.iter().map(|(_, stored)| self.read(tenant, stored)).collect();
            let names = batch.iter().map(|(name, _)| name.clone());
            let read = try_join_all(reads).await?;
            values.extend(names.zip(read));
        }
        Ok(values)
    }

    /// A checkpoint's entries, as the interpreter takes them.
    pub async fn entries(
        &self,
        tenant: &Tenant,
        checkpoint: &OpenCheckpoint,
    ) -> Result<Entries, LedgerError> {
        let named = checkpoint.entries().map(|(key, stored)| (key.to_owned(), stored)).collect();
        let entries = self.read_all::<Box<RawValue>>(tenant, named).await?;
        Ok(entries.into_iter().map(|(key, json)| (key, Box::<str>::from(json).into())).collect())
    }

    pub async fn open_checkpoint(&self, run: &Run) -> Result<OpenCheckpoint, LedgerError> {
        let head = &run.progress.checkpoint;
        let mut parts = Vec::new();
        for digest in &head.parts {
            parts.push(self.read(&run.tenant, &Stored::Blob(*digest)).await?);
        }
        Ok(OpenCheckpoint::new(head.clone(), parts))
    }
}
