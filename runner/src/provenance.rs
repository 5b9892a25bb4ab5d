//! Hands what a capture found, and what nodes published, to the engine's recorder.
//!
//! A step that changed no file and published nothing reads nothing here.

use std::{
    fs::{self, File},
    io::{self, Read as _},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use botferry_engine::{
    lifecycle::{Happening, Progress, Run, Spill},
    provenance::{
        Artifact, Authorship, Baseline, CLAIMS_BYTES_MAX, Claims, Index, Occasion, Places,
        Recorder, Scan, Writers,
    },
};
use botferry_lang::Plan;
use botferry_ledger::{Ledger, LedgerError, ProvenanceBlobs, patiently};
use botferry_secrets::Masker;
use botferry_types::{Change, Digest, Timestamp};
use botferry_workspace as workspace;
use rustix::fs::{Mode, OFlags};

use crate::{files::Files, scratch::Site};

pub struct Provenance {
    pub writers: Writers,
    /// Since the last sealing.
    pub published: Vec<Artifact>,
    shared: Arc<Shared>,
}

struct Shared {
    blobs: Mutex<ProvenanceBlobs>,
    plan: Arc<Plan>,
    snapshot: Digest,
    places: Places,
    reports: PathBuf,
    masker: Masker,
}

struct Findings {
    changes: Vec<Change>,
    authorship: Authorship,
    published: Vec<Artifact>,
}

impl Provenance {
    pub fn new(ledger: &Ledger, run: &Run, plan: Arc<Plan>, site: &Site, masker: Masker) -> Self {
        let [workspace, .., reports] = site.writable().map(PathBuf::from);
        let places = Places { workspace, collection: site.collection().into() };
        let (blobs, snapshot) = (ledger.provenance_blobs(&run.tenant).into(), run.code.snapshot);
        let shared = Shared { blobs, plan, snapshot, places, reports, masker }.into();
        Self { writers: Writers::default(), published: Vec::new(), shared }
    }

    /// The index after these changes, and what to report once the spill is stored.
    pub async fn record(
        &mut self,
        changes: Vec<Change>,
        files: &Files,
        run: &Run,
        sealed: &Progress,
    ) -> Result<Option<(Index, Vec<Happening>, Spill)>, LedgerError> {
        if changes.is_empty() && self.published.is_empty() {
            return Ok(None);
        }
        let findings = Arc::new(Findings {
            changes,
            authorship: self.writers.authorship(),
            published: std::mem::take(&mut self.published),
        });
        let occasion = Occasion::of(run, sealed, Timestamp::now());
        let record = || {
            let (shared, findings) = (self.shared.clone(), findings.clone());
            let occasion = occasion.clone();
            files.with_tracker(move |tracker| shared.record(&findings, tracker, occasion))
        };
        patiently(record).await.map(Some)
    }

    /// A scan has been made. Whether or not it found a change, a line that stayed in a report
    /// would speak for the operation's next step too.
    pub fn start_over(&mut self) {
        for key in self.writers.start_over() {
            let _ = fs::remove_file(self.shared.report_of(&key));
        }
    }
}

impl Shared {
    fn report_of(&self, key: &str) -> PathBuf {
        self.reports.join(format!("{key}.origins"))
    }

    fn record(
        &self,
        Findings { changes, authorship, published }: &Findings,
        tracker: &workspace::Tracker,
        occasion: Occasion,
    ) -> Result<(Index, Vec<Happening>, Spill), LedgerError> {
        let mut blobs = self.blobs.lock().expect("no holder panics");
        let mut recorder = Recorder::new(occasion, &mut *blobs);
        let mask = |text| self.masker.text(text);
        let report = match &authorship.report_keys[..] {
            [only] if !changes.is_empty() => read_report(&self.report_of(only)).ok(),
            _ => Some(Vec::new()),
        };
        recorder.scan(Scan {
            changes,
            paths: &mut tracker.paths(),
            authorship,
            claims: report.and_then(|report| Claims::parse(&report, &self.places, &mask)),
            attachments: &Baseline::attachments(&self.plan, self.snapshot),
            mask: &mask,
        })?;
        published.iter().try_for_each(|artifact| recorder.publish(artifact))?;
        recorder.finish()
    }
}

/// The tool owns the file, so it may be a link or a FIFO.
fn read_report(path: &Path) -> io::Result<Vec<u8>> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut report = Vec::new();
    match rustix::fs::open(path, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT) => 0,
        opened => File::from(opened?).take(CLAIMS_BYTES_MAX as u64 + 1).read_to_end(&mut report)?,
    };
    Ok(report)
}
