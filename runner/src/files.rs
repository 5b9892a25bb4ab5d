//! The attempt's workspace, or its `PROJECT_SCRATCH_DIR`: restored at its start, and saved after
//! its tools.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use botferry_engine::lifecycle::Run;
use botferry_lang::Plan;
pub use botferry_ledger::rebuildable;
use botferry_ledger::{Ledger, LedgerError, patiently, saved_scratch, saved_workspace};
use botferry_types::Tenant;
use botferry_workspace::{Change, Saved, Tracker, remove_tree};
use serde_json::Value;

use crate::scratch::{Site, SiteLock};

pub struct Files {
    ledger: Ledger,
    tenant: Tenant,
    tracker: Arc<Mutex<Tracker>>,
    lock: SiteLock,
}

impl Files {
    /// The site's workspace holds the run's checkout, or nothing. An error leaves it empty.
    pub async fn restore(
        ledger: &Ledger,
        run: &Run,
        plan: &Plan,
        site: &Site,
    ) -> Result<Self, LedgerError> {
        let (saved, directory) = (saved_workspace(run)?, site.workspace().into());
        let files = Self::open(ledger, run, site, saved, directory, rebuildable(run, plan)).await?;
        // Not so for the scratch directory: an export holds the run's record, and none of those files.
        files.tracker().carry_small_saves();
        Ok(files)
    }

    pub async fn restore_scratch(
        ledger: &Ledger,
        run: &Run,
        site: &Site,
    ) -> Result<Self, LedgerError> {
        Self::open(
            ledger,
            run,
            site,
            saved_scratch(run)?,
            site.project_scratch().into(),
            Vec::new(),
        )
        .await
    }

    async fn open(
        ledger: &Ledger,
        run: &Run,
        site: &Site,
        saved: Saved,
        directory: PathBuf,
        rebuildable: Vec<String>,
    ) -> Result<Self, LedgerError> {
        let is_empty = saved.is_empty() && run.launch.repository.is_none();
        let mut blobs = ledger.blocking_blobs(&run.tenant);
        let mut restore = move || {
            Tracker::restore(&directory, &saved, &rebuildable, &mut blobs).inspect_err(|_| {
                // For the next try. If this fails, so does that.
                let _ = remove_tree(&directory).and_then(|()| fs::create_dir(&directory));
            })
        };
        let tracker = if is_empty { restore() } else { site.lock.off_thread(restore).await }?;
        let tracker = Arc::new(Mutex::new(tracker));
        Ok(Self {
            ledger: ledger.clone(),
            tenant: run.tenant.clone(),
            tracker,
            lock: site.lock.clone(),
        })
    }

    fn tracker(&self) -> MutexGuard<'_, Tracker> {
        self.tracker.lock().expect("no holder panics")
    }

    /// The rebuildable directories that the last checkpoint had, and this attempt lacks.
    pub fn left_out(&self) -> Vec<String> {
        self.tracker().left_out().to_vec()
    }

    pub fn is_baseline(&self, path: &Path) -> bool {
        self.tracker().is_baseline(path)
    }

    pub fn leave_out<'a>(&self, directory: &Path, names: impl Iterator<Item = &'a str>) {
        self.tracker().leave_out(directory, names);
    }

    /// Stores what has changed, and gives the workspace's new saved form if anything has.
    pub async fn capture(&self) -> Result<Option<Value>, LedgerError> {
        if self.tracker().is_trivially_unchanged() {
            return Ok(None);
        }
        let capture = || {
            let mut blobs = self.ledger.blocking_blobs(&self.tenant);
            self.with_tracker(move |tracker| tracker.capture(&mut blobs))
        };
        let saved = patiently(capture).await?;
        Ok(saved.map(|saved| serde_json::to_value(saved).expect("plain data")))
    }

    /// Of the last capture.
    pub fn take_changes(&self) -> Vec<Change> {
        self.tracker().take_changes()
    }

    pub async fn check_size(&self) -> Result<(), LedgerError> {
        if self.tracker().is_trivially_unchanged() {
            return Ok(());
        }
        self.with_tracker(|tracker| tracker.check_size()).await
    }

    pub async fn with_tracker<T: Send + 'static, E: Into<LedgerError> + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tracker) -> Result<T, E> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let tracker = self.tracker.clone();
        let work = move || work(&mut tracker.lock().expect("no holder panics"));
        self.lock.off_thread(work).await.map_err(Into::into)
    }
}
