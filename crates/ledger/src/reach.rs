//! Finds the blobs that runs and records need.
//!
//! A digest that stands in their text is kept, and if it is a blob's, that blob is searched in turn.
//! Snapshots and workspaces are read by type instead, so that no layer or pack is downloaded.

use std::{
    collections::{HashSet, VecDeque},
    str::from_utf8,
};

use botferry_bundle::Snapshot;
use botferry_engine::lifecycle::Run;
use botferry_store::BlobState;
use botferry_types::{Digest, Tenant};
use botferry_workspace::{Saved, blobs_of};
use futures::{StreamExt as _, stream};

use crate::{Ledger, LedgerError, off_thread, saved_scratch, saved_workspace};

const PREFIX: &[u8] = b"sha256:";
const DIGEST_TEXT_BYTES: usize = PREFIX.len() + 64;
const DOWNLOADS_AT_ONCE: usize = 8;

fn digests_in(text: &[u8]) -> impl Iterator<Item = Digest> {
    let candidates = text.windows(DIGEST_TEXT_BYTES).filter(|window| window.starts_with(PREFIX));
    candidates.filter_map(|window| from_utf8(window).ok()?.parse().ok())
}

/// What a blob was found to name.
enum Named {
    /// These name nothing in turn.
    Leaves(Vec<Digest>),
    Text(Vec<Digest>),
}

enum Source {
    Blob(Digest),
    Workspace(Saved),
}

/// A search through one tenant's blobs.
pub struct Reach<'a> {
    ledger: &'a Ledger,
    tenant: &'a Tenant,
    /// Objects that were seen in the blob store, whether or not they have a record.
    listed: HashSet<Digest>,
    kept: HashSet<Digest>,
    /// Apart from `kept`, since one content can be both a workspace's pack and a run's value.
    searched: HashSet<Digest>,
    /// Found in text, and not yet known to be blobs.
    mentioned: Vec<Digest>,
    unread: VecDeque<Source>,
}

impl<'a> Reach<'a> {
    pub fn new(ledger: &'a Ledger, tenant: &'a Tenant, listed: HashSet<Digest>) -> Self {
        let (kept, searched, mentioned, unread) = Default::default();
        Self { ledger, tenant, listed, kept, searched, mentioned, unread }
    }

    /// The answer is whole once [`Self::follow`] has succeeded.
    pub fn holds(&self, digest: &Digest) -> bool {
        self.kept.contains(digest)
    }

    pub fn add_text(&mut self, text: &str) {
        self.mentioned.extend(digests_in(text.as_bytes()));
    }

    /// For a text that names only layers.
    pub fn add_leaves(&mut self, text: &str) {
        self.kept.extend(digests_in(text.as_bytes()));
    }

    /// Call it before [`Self::follow`] meets the run's text, which names the workspace too.
    pub fn add_workspace(&mut self, run: &Run) -> Result<(), LedgerError> {
        for saved in [saved_workspace(run)?, saved_scratch(run)?] {
            if saved.index().is_some_and(|index| self.searched.insert(index)) {
                self.unread.push_back(Source::Workspace(saved));
            }
        }
        Ok(())
    }

    /// Reads all that has been added, and all that it leads to. After an error, another call goes
    /// on without the blob that failed.
    pub async fn follow(&mut self) -> Result<(), LedgerError> {
        loop {
            self.find_blobs_among_mentions().await?;
            if self.unread.is_empty() {
                return Ok(());
            }
            let (ledger, tenant) = (self.ledger, self.tenant);
            let reads = stream::iter(std::mem::take(&mut self.unread));
            let reads = reads.map(|source| read(ledger, tenant, source));
            let (mut reads, mut outcome) = (reads.buffer_unordered(DOWNLOADS_AT_ONCE), Ok(()));
            while let Some(named) = reads.next().await {
                match named {
                    Ok(Named::Leaves(digests)) => self.kept.extend(digests),
                    Ok(Named::Text(digests)) => self.mentioned.extend(digests),
                    Err(error) if error.is_outage() => return Err(error),
                    Err(error) => outcome = Err(error),
                }
            }
            outcome?;
        }
    }

    /// Most digests are no blob's, such as the id of an attempt.
    async fn find_blobs_among_mentions(&mut self) -> Result<(), LedgerError> {
        let mut mentioned = HashSet::<Digest>::from_iter(std::mem::take(&mut self.mentioned));
        mentioned.retain(|digest| !self.searched.contains(digest));
        let (mut blobs, unlisted): (Vec<Digest>, Vec<Digest>) =
            mentioned.into_iter().partition(|digest| self.listed.contains(digest));
        if !unlisted.is_empty() {
            // A blob that is newer than the listing can name old ones.
            let records = self.ledger.runs.blob_records(self.tenant, &unlisted).await?;
            let unmarked = records.iter().filter(|record| record.state != BlobState::Marked);
            blobs.extend(unmarked.map(|record| record.digest));
        }
        self.kept.extend(&blobs);
        self.searched.extend(&blobs);
        self.unread.extend(blobs.into_iter().map(Source::Blob));
        Ok(())
    }
}

async fn read(ledger: &Ledger, tenant: &Tenant, source: Source) -> Result<Named, LedgerError> {
    match source {
        Source::Workspace(saved) => {
            let mut blobs = ledger.blocking_blobs(tenant);
            Ok(Named::Leaves(off_thread(move || blobs_of(&saved, &mut blobs)).await?))
        }
        Source::Blob(digest) => {
            let content = ledger.content(tenant, &digest).await?;
            let named = move || match Snapshot::from_bytes(&content) {
                Ok(snapshot) => Named::Leaves(snapshot.layers.iter().map(|l| l.digest).collect()),
                Err(_) => Named::Text(digests_in(&content).collect()),
            };
            Ok(off_thread(named).await)
        }
    }
}

impl Ledger {
    /// Counts all that a descendant can inherit from a run as used, so that it outlives the run.
    /// False if the run has moved on since it was read: some of it may have gone already.
    pub async fn bequeath(&self, run: &Run) -> Result<bool, LedgerError> {
        let mut reach = Reach::new(self, &run.tenant, HashSet::new());
        let estate =
            |run: &Run| serde_json::to_string(&(&run.launch, &run.progress)).expect("plain data");
        reach.add_text(&estate(run));
        if reach.mentioned.is_empty() {
            return Ok(true);
        }
        // Damage is left for the runner to find, which says so on the descendant.
        let _ = reach.add_workspace(run);
        while let Err(error) = reach.follow().await {
            if matches!(error, LedgerError::Store(_)) {
                return Err(error);
            }
        }
        self.lacking(&run.tenant, &Vec::from_iter(reach.kept)).await?;
        Ok(estate(self.load(&run.key()).await?.run()) == estate(run))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_found_wherever_they_stand() {
        let [a, b] = ["a", "b"].map(Digest::of);
        let text = format!("{a}é sha256:12 \\\"sha256:{b}");
        assert_eq!(Vec::from_iter(digests_in(text.as_bytes())), [a, b]);
        assert_eq!(digests_in(&text.as_bytes()[1..text.len() - 1]).count(), 0);
    }
}
