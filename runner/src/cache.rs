//! A bounded cache of layers on disk, from which each attempt gets a copy of its own.
//!
//! An entry appears only when it is whole and verified. It is verified again on each use, and
//! fetched anew if it has been damaged since, so nothing here needs to be durable.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Seek as _},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::SystemTime,
};

use botferry_bundle::{LayerError, LayerRef, unpack_layer, verify_layer};
use botferry_ledger::{Ledger, LedgerError, off_thread, patiently};
use botferry_queue_schema::InlineBlob;
use botferry_types::{Tenant, error_chain};
use botferry_workspace::remove_tree;
use bytes::Bytes;
use tokio::sync::Mutex;

use crate::{
    metrics::Lookups,
    scratch::{Site, SiteLock},
};

/// Counting small entries as this large bounds their number too.
const ENTRY_BYTES_MIN: u64 = 64 << 10;
/// The directory is trimmed each time this share of its limit has been added.
const TRIM_SHARE: u64 = 16;
/// A layer this small is unpacked faster than another thread is woken.
const ON_THREAD_BYTES_MAX: u64 = 8 << 10;

#[derive(Debug, thiserror::Error)]
pub enum MaterializeError {
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Layer(#[from] LayerError),
}

pub struct LayerCache {
    ledger: Ledger,
    directory: PathBuf,
    bytes_max: u64,
    /// What may be added before the next trim.
    room: AtomicU64,
    /// Attempts that miss the same layer share one download.
    downloads: [Mutex<()>; 16],
    lookups: Lookups,
}

impl LayerCache {
    pub fn new(ledger: Ledger, directory: PathBuf, bytes_max: u64, lookups: Lookups) -> Self {
        Self {
            ledger,
            directory,
            bytes_max,
            room: 0.into(),
            downloads: Default::default(),
            lookups,
        }
    }

    pub async fn materialize(
        &self,
        tenant: &Tenant,
        layer: &LayerRef,
        inline: &[InlineBlob],
        site: &Site,
    ) -> Result<(), MaterializeError> {
        let (hex, into) = (layer.digest.hex(), Path::new(&site.collection()).join(&layer.name));
        let entry = self.directory.join(format!("{tenant}/{hex}.tar"));
        if unpack_cached(&entry, layer, &into, &site.lock).await? {
            self.lookups.hits.inc();
            return Ok(());
        }
        let stripe = usize::from_str_radix(&hex[..1], 16).expect("a hex digit");
        let turn = self.downloads[stripe].lock().await;
        if unpack_cached(&entry, layer, &into, &site.lock).await? {
            self.lookups.hits.inc();
            return Ok(());
        }
        self.lookups.misses.inc();
        let admit = |stored: Bytes| {
            let (entry, layer) = (entry.clone(), layer.clone());
            off_thread(move || match admit(&stored, &layer, &entry) {
                Err(LayerError::Corrupt(corrupt)) => Err(error_chain(&corrupt)),
                admitted => Ok(admitted),
            })
        };
        let carried = match inline.iter().find(|blob| blob.digest == layer.digest) {
            Some(blob) => admit(blob.gzip.clone()).await.ok(),
            None => None,
        };
        let tar = match carried {
            Some(tar) => tar,
            None => patiently(|| self.ledger.fetch(tenant, &layer.digest, admit)).await?,
        }?;
        drop(turn);
        self.make_room(layer.bytes).await;
        Ok(unpack(tar, layer, &into, &site.lock).await?)
    }

    async fn make_room(&self, added: u64) {
        let take = |room: u64| room.checked_sub(added.max(ENTRY_BYTES_MIN));
        if self.room.fetch_update(Relaxed, Relaxed, take).is_err() {
            let room = self.bytes_max / TRIM_SHARE;
            self.room.store(room, Relaxed);
            let (directory, bytes_kept) = (self.directory.clone(), self.bytes_max - room);
            off_thread(move || trim(&directory, bytes_kept)).await;
        }
    }
}

/// Returns whether the entry was there and sound.
async fn unpack_cached(
    entry: &Path,
    layer: &LayerRef,
    into: &Path,
    lock: &SiteLock,
) -> Result<bool, LayerError> {
    let Ok(tar) = File::open(entry) else { return Ok(false) };
    // The time of last use, which only orders evictions.
    let _ = tar.set_modified(SystemTime::now());
    match unpack(tar, layer, into, lock).await {
        Err(LayerError::Corrupt(corrupt)) => {
            tracing::warn!(?entry, error = error_chain(&corrupt), "dropping a damaged cache entry");
            let _ = fs::remove_file(entry);
            let partial = into.to_owned();
            lock.off_thread(move || remove_tree(&partial)).await?;
            Ok(false)
        }
        unpacked => unpacked.map(|()| true),
    }
}

async fn unpack(
    tar: File,
    layer: &LayerRef,
    into: &Path,
    lock: &SiteLock,
) -> Result<(), LayerError> {
    if layer.bytes <= ON_THREAD_BYTES_MAX {
        return unpack_layer(tar, layer, into);
    }
    let (layer, into) = (layer.clone(), into.to_owned());
    lock.off_thread(move || unpack_layer(tar, &layer, &into)).await
}

/// Verifies a compressed layer into the cache. The open file outlives an eviction.
fn admit(stored: &[u8], layer: &LayerRef, entry: &Path) -> Result<File, LayerError> {
    let directory = entry.parent().expect("an entry lies in its tenant's directory");
    fs::create_dir_all(directory)?;
    let mut partial = tempfile::Builder::new().prefix("").suffix(".tar").tempfile_in(directory)?;
    let mut writer = BufWriter::with_capacity(256 << 10, &mut partial);
    verify_layer(stored, layer, &mut writer)?;
    writer.into_inner().map_err(io::IntoInnerError::into_error)?.rewind()?;
    Ok(partial.persist(entry).unwrap_or_else(|evicted| evicted.file.into_file()))
}

/// Removes the entries that were used longest ago. Other runners may be doing the same.
fn trim(directory: &Path, bytes_kept: u64) {
    let list = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let entries = list(directory).flat_map(|tenant| list(&tenant.path())).filter_map(|entry| {
        let path = Some(entry.path()).filter(|path| path.extension() == Some("tar".as_ref()))?;
        let metadata = entry.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len().max(ENTRY_BYTES_MIN), path))
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_unstable();
    let mut bytes = 0;
    for (_, entry_bytes, path) in entries.into_iter().rev() {
        bytes += entry_bytes;
        if bytes > bytes_kept {
            let _ = fs::remove_file(path);
        }
    }
}
