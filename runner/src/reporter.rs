//! Gathers what an attempt does, and commits it.
//!
//! A report has two halves. Sealing stores the blobs that it will name, and may be abandoned. The
//! commit that follows is repeated until its outcome is known.

use std::time::{Duration, Instant};

use botferry_engine::{
    Reason,
    graph::{Changes, Effect},
    lifecycle::{Command, Happening, Log, OpenCheckpoint, Progress, Report, Run, Spill, Stop},
};
use botferry_ledger::{Ledger, LedgerError, Record, patiently};
use botferry_types::{RunId, RunnerId, Timestamp};

use crate::{files::Files, logs::PIECE_OVERHEAD_BYTES, provenance::Provenance};

/// Logs stop here for the rest of a run, and its tools go on.
const RUN_LOG_BYTES_MAX: u64 = 64 << 20;
/// Keeps one report well within a database document, however its text is escaped.
const REPORT_LOG_BYTES_MAX: usize = 512 << 10;
/// Progress that nothing depends on waits this long for a commit that is needed anyway.
const LAZY_COMMIT_DELAY: Duration = Duration::from_millis(250);
/// Even a silent tool's time is saved, so that a lost runner refunds little of a timeout.
const CLOCK_COMMIT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Reporter {
    ledger: Ledger,
    record: Record,
    runner: RunnerId,
    dispatch: u64,
    reports: u64,
    began: Instant,
    clock_at_start: Duration,
    /// As of the last sealing.
    progress: Progress,
    answers_taken: bool,
    happenings: Vec<(Timestamp, Happening)>,
    /// How many of `happenings` `progress` accounts for.
    sealed: usize,
    spill: Spill,
    reported_at: Instant,
    unreported_since: Option<Instant>,
    unreported_log_bytes: usize,
}

impl Reporter {
    pub fn new(ledger: Ledger, record: Record, runner: RunnerId) -> Self {
        let Run { dispatch, progress, .. } = record.run();
        Self {
            dispatch: *dispatch,
            reports: 0,
            began: Instant::now(),
            clock_at_start: progress.clock,
            progress: progress.clone(),
            answers_taken: false,
            happenings: Vec::new(),
            sealed: 0,
            spill: Spill::default(),
            reported_at: Instant::now(),
            unreported_since: None,
            unreported_log_bytes: 0,
            ledger,
            record,
            runner,
        }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn run(&self) -> &Run {
        self.record.run()
    }

    /// As of the last sealing. The next report has it.
    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn progress_mut(&mut self) -> &mut Progress {
        &mut self.progress
    }

    /// How long the run has executed, over all its attempts.
    pub fn clock(&self) -> Duration {
        self.clock_at_start + self.began.elapsed()
    }

    /// When the run's clock will show this, unless that is beyond all reach.
    pub fn instant_of(&self, clock: Duration) -> Option<Instant> {
        self.began.checked_add(clock.saturating_sub(self.clock_at_start))
    }

    pub fn times_out_at(&self) -> Option<Instant> {
        self.instant_of(self.progress.clock_inherited.saturating_add(self.run().launch.timeout?))
    }

    /// When what has been gathered should be committed at the latest.
    pub fn due(&self) -> Instant {
        let delay = if self.is_full() { Duration::ZERO } else { LAZY_COMMIT_DELAY };
        self.unreported_since
            .map_or(self.reported_at + CLOCK_COMMIT_INTERVAL, |since| since + delay)
    }

    pub fn is_full(&self) -> bool {
        self.unreported_log_bytes >= REPORT_LOG_BYTES_MAX
    }

    /// Takes an effect that is only for the record, and gives any other back.
    pub fn note(&mut self, effect: Effect) -> Option<Effect> {
        match Happening::of(&effect, &mut self.spill) {
            Some(happening) => self.push(happening),
            None => return Some(effect),
        }
        None
    }

    pub fn notice(&mut self, code: &str, message: String) {
        self.push(Happening::Notice(Reason::new(code, message)));
    }

    pub fn log(&mut self, run_id: RunId, log: Log) {
        if self.progress.log_bytes >= RUN_LOG_BYTES_MAX {
            return;
        }
        let mut bytes = log.text.len();
        match self.happenings.last_mut() {
            Some((_, Happening::Log(last_run, last)))
                if (&*last_run, &last.node, last.stream) == (&run_id, &log.node, log.stream) =>
            {
                last.text.push_str(&log.text);
            }
            _ => {
                bytes += PIECE_OVERHEAD_BYTES;
                self.push(Happening::Log(run_id, log));
            }
        }
        self.unreported_log_bytes += bytes;
        self.progress.log_bytes += bytes as u64;
        if self.progress.log_bytes >= RUN_LOG_BYTES_MAX {
            let message = format!("logs stop at {} MiB for one run", RUN_LOG_BYTES_MAX >> 20);
            self.notice("LOGS_FULL", message);
        }
    }

    fn push(&mut self, happening: Happening) {
        self.unreported_since.get_or_insert_with(Instant::now);
        self.happenings.push((Timestamp::now(), happening));
    }

    /// Brings the progress up to the interpreter's state, and to `files` if they may have changed.
    pub async fn seal(
        &mut self,
        checkpoint: &mut OpenCheckpoint,
        changes: Changes,
        files: &Files,
        may_have_changed: bool,
        scratch: &Files,
        provenance: &mut Provenance,
    ) -> Result<(), LedgerError> {
        checkpoint.apply(changes, &mut self.spill);
        let workspace = if may_have_changed { files.capture().await? } else { None };
        let run = self.record.run();
        let mut recorded =
            provenance.record(files.take_changes(), files, run, &self.progress).await?;
        if let Some((.., spill)) = &mut recorded {
            self.spill.0.append(&mut spill.0);
        }
        let scratch = if may_have_changed { scratch.capture().await? } else { None };
        patiently(|| self.ledger.store_spill(&self.record.run().tenant, &self.spill)).await?;
        self.spill = Spill::default();
        self.progress.checkpoint = checkpoint.head().clone();
        self.progress.workspace = workspace.or(self.progress.workspace.take());
        self.progress.scratch = scratch.or(self.progress.scratch.take());
        if let Some((index, batches, _)) = recorded {
            self.progress.provenance = index;
            batches.into_iter().for_each(|batch| self.push(batch));
        }
        self.answers_taken = true;
        self.sealed = self.happenings.len();
        Ok(())
    }

    /// Reports what is sealed. Of the rest, it keeps only what claims no progress.
    pub async fn commit(&mut self, stop: Option<Stop>) -> Result<(), LedgerError> {
        let mut happenings = std::mem::take(&mut self.happenings);
        let unsealed = happenings.split_off(std::mem::take(&mut self.sealed));
        let mut has_gap = false;
        happenings.extend(unsealed.into_iter().filter(|(_, happening)| match happening {
            Happening::Log(..) | Happening::Notice(_) | Happening::Used(..) => true,
            Happening::OperationStarted(_) => !has_gap,
            _ => {
                has_gap = true;
                false
            }
        }));
        (self.unreported_since, self.unreported_log_bytes) = (None, 0);
        self.reported_at = Instant::now();
        self.reports += 1;
        self.progress.clock = self.clock();
        let report = Report {
            runner: self.runner.clone(),
            dispatch: self.dispatch,
            number: self.reports,
            happenings,
            progress: self.progress.clone(),
            answers_taken: self.answers_taken,
            stop,
        };
        self.ledger.apply_patiently(&mut self.record, &Command::Report(report.into())).await
    }
}
