//! A bounded cache of layers on disk, from which each attempt gets a tree of its own.
//!
//! That is a spare if there is one, and is otherwise unpacked from a tar. An entry appears only when
//! it is whole and verified. It is checked again on each use, and made anew if it has been damaged
//! since, so nothing here needs to be durable.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::SystemTime,
};

use botferry_bundle::{LayerError, LayerRef, unpack_layer, unpack_stored};
use botferry_ledger::{Ledger, LedgerError, patiently};
use botferry_queue_schema::InlineBlob;
use botferry_types::{Tenant, error_chain};
use botferry_workspace::remove_tree;
use bytes::Bytes;
use tokio::sync::Mutex;

use crate::{
    metrics::Lookups,
    scratch::{Site, SiteLock},
    spares::{self, Loan, Spares},
};

/// Counting small entries as this large bounds their number too.
const ENTRY_BYTES_MIN: u64 = 64 << 10;
/// The directory is trimmed each time this share of its limit has been added.
const TRIM_SHARE: u64 = 16;
/// So few files are checked, and so few trees moved, faster than another thread is woken.
const ON_THREAD_NAMES_MAX: usize = 16;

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
    spares: Spares,
    bytes_max: u64,
    /// What may be added before the next trim.
    room: AtomicU64,
    /// Attempts that miss the same layer share one download.
    downloads: [Mutex<()>; 16],
    lookups: Lookups,
}

impl LayerCache {
    pub fn new(
        ledger: Ledger,
        directory: PathBuf,
        spares: Spares,
        bytes_max: u64,
        lookups: Lookups,
    ) -> Self {
        let (room, downloads) = Default::default();
        Self { ledger, directory, spares, bytes_max, room, downloads, lookups }
    }

    /// A loan goes to [`Self::take_back`] when the attempt ends.
    pub async fn materialize(
        &self,
        tenant: &Tenant,
        layer: &LayerRef,
        inline: &[InlineBlob],
        site: &Site,
    ) -> Result<Option<Loan>, MaterializeError> {
        let into = Path::new(&site.collection()).join(&layer.name);
        let Some(shelf) = self.spares.shelf(tenant, layer) else {
            return self.unpack(tenant, layer, inline, &into, &site.lock).await.map(|()| None);
        };
        let take = move || (shelf.take(&into), shelf, into);
        let (taken, shelf, into) = handle_names(layer.files, &site.lock, take).await;
        if let Some(loan) = taken.map_err(LayerError::Io)? {
            self.lookups.hits.inc();
            return Ok(Some(loan));
        }
        self.unpack(tenant, layer, inline, &into, &site.lock).await?;
        Ok(site.lock.off_thread(move || shelf.adopt(&into)).await)
    }

    /// The attempt's tools are dead.
    pub async fn take_back(&self, loans: Vec<Loan>, site: &Site) {
        let (trees, added) = (loans.len(), loans.iter().filter_map(|loan| loan.new_bytes));
        let added = added.map(|bytes| bytes.max(ENTRY_BYTES_MIN)).sum();
        handle_names(trees, &site.lock, move || loans.iter().for_each(Loan::give_back)).await;
        self.make_room(added);
    }

    async fn unpack(
        &self,
        tenant: &Tenant,
        layer: &LayerRef,
        inline: &[InlineBlob],
        into: &Path,
        lock: &SiteLock,
    ) -> Result<(), MaterializeError> {
        let hex = layer.digest.hex();
        let entry = self.directory.join(format!("{tenant}/{hex}.tar"));
        if unpack_cached(&entry, layer, into, lock).await? {
            self.lookups.hits.inc();
            return Ok(());
        }
        let stripe = usize::from_str_radix(&hex[..1], 16).expect("a hex digit");
        let mut turn = Some(self.downloads[stripe].lock().await);
        // Those that waited for the same layer need not wait for each other.
        turn.take_if(|_| entry.exists());
        if unpack_cached(&entry, layer, into, lock).await? {
            self.lookups.hits.inc();
            return Ok(());
        }
        self.lookups.misses.inc();
        let admit = |stored: Bytes| {
            let (entry, layer, into) = (entry.clone(), layer.clone(), into.to_owned());
            lock.off_thread(move || match admit(&stored, &layer, &entry, &into) {
                Err(LayerError::Corrupt(corrupt)) => match remove_tree(&into) {
                    Ok(()) => Err(error_chain(&corrupt)),
                    Err(error) => Ok(Err(error.into())),
                },
                admitted => Ok(admitted),
            })
        };
        let carried = match inline.iter().find(|blob| blob.digest == layer.digest) {
            Some(blob) => admit(blob.gzip.clone()).await.ok(),
            None => None,
        };
        match carried {
            Some(admitted) => admitted,
            None => patiently(|| self.ledger.fetch(tenant, &layer.digest, admit)).await?,
        }?;
        self.make_room(layer.bytes.max(ENTRY_BYTES_MIN));
        Ok(())
    }

    /// No attempt waits for an eviction.
    fn make_room(&self, added: u64) {
        if self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(added)).is_err() {
            let room = self.bytes_max / TRIM_SHARE;
            self.room.store(room, Relaxed);
            let (tars, trees) = (self.directory.clone(), self.spares.directory().to_owned());
            let bytes_kept = self.bytes_max - room;
            tokio::task::spawn_blocking(move || trim(&tars, &trees, bytes_kept));
        }
    }
}

async fn handle_names<T: Send + 'static>(
    names: usize,
    lock: &SiteLock,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if names <= ON_THREAD_NAMES_MAX { work() } else { lock.off_thread(work).await }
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
    let (entry, layer, into) = (entry.to_owned(), layer.clone(), into.to_owned());
    let unpack = move || match unpack_layer(tar, &layer, &into) {
        Err(LayerError::Corrupt(corrupt)) => {
            tracing::warn!(?entry, error = error_chain(&corrupt), "dropping a damaged cache entry");
            let _ = fs::remove_file(entry);
            remove_tree(&into)?;
            Ok(false)
        }
        unpacked => unpacked.map(|()| true),
    };
    lock.off_thread(unpack).await
}

/// Verifies a compressed layer into the cache and into the collection, in one pass.
fn admit(stored: &[u8], layer: &LayerRef, entry: &Path, into: &Path) -> Result<(), LayerError> {
    let directory = entry.parent().expect("an entry lies in its tenant's directory");
    fs::create_dir_all(directory)?;
    let mut partial = tempfile::Builder::new().prefix("").suffix(".tar").tempfile_in(directory)?;
    unpack_stored(stored, layer, into, &mut partial)?;
    // It may have been evicted meanwhile.
    let _ = partial.persist(entry);
    Ok(())
}

fn list(directory: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
}

/// Removes the entries that were used longest ago. Other runners may be doing the same.
///
/// Spares keep to half of the room, or a burst of one bot would evict the tars of all others.
fn trim(tars: &Path, trees: &Path, bytes_kept: u64) {
    let tars = list(tars).flat_map(|(tenant, _)| list(&tenant));
    let tars = tars.filter(|(path, _)| path.extension() == Some("tar".as_ref()));
    let mut entries: Vec<_> = tars.map(|(path, about)| (about.len(), path, about)).collect();
    for (path, about) in list(trees).flat_map(|(shelf, _)| list(&shelf)) {
        match spares::seal_of(&path) {
            Some(seal) => entries.push((seal.disk_bytes, path, about)),
            None if path.extension() == Some(spares::EVICTED.as_ref()) => drop(remove_tree(&path)),
            None => {}
        }
    }
    // Each use of a tar, and each move of a spare, sets its change time.
    entries.sort_unstable_by_key(|(.., about)| (about.ctime(), about.ctime_nsec()));
    let (mut room, mut spare_room) = (bytes_kept, bytes_kept / 2);
    for (bytes, path, about) in entries.into_iter().rev() {
        let bytes = bytes.max(ENTRY_BYTES_MIN);
        let spare_bytes = if about.is_dir() { bytes } else { 0 };
        if bytes <= room && spare_bytes <= spare_room {
            (room, spare_room) = (room - bytes, spare_room - spare_bytes);
        } else {
            let _: io::Result<()> =
                if about.is_dir() { spares::evict(&path) } else { fs::remove_file(path) };
        }
    }
    // Only an empty shelf goes.
    list(trees).for_each(|(shelf, _)| drop(fs::remove_dir(shelf)));
}
