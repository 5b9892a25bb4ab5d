//! Drives the interpreter: advance, commit, start tools, wait.
//!
//! A tool's result is committed before anything that follows from it starts, and so is each step
//! of an agent. All else can be worked out again from the last checkpoint, so it rides along with a
//! commit that is needed anyway. That is how a one-step run gets by with its claim and its last
//! report.

use std::time::{Duration, Instant};

use botferry_engine::{
    Reason,
    graph::{Effect, Machine, ModelCall, ModelNews, Standing, Ticket, ToolCall, ToolResult},
    lifecycle::{OpenCheckpoint, Stop},
};
use botferry_ledger::Tenure;
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::{Abort, unless_interrupted},
    checks::Checks,
    files::Files,
    observer::Observer,
    provenance::Provenance,
    reporter::Reporter,
    secrets::SecretFiles,
    skills::Skills,
    tool::{ToolNews, Tools},
};

/// While tools run, the workspace is measured this often, or less often if that takes long.
const SIZE_CHECK_INTERVAL_MIN: Duration = Duration::from_secs(1);
const SIZE_CHECK_REST_FACTOR: u32 = 20;

/// All that an attempt takes up from the run's record.
pub struct Restored {
    pub machine: Machine,
    pub checkpoint: OpenCheckpoint,
    pub files: Files,
    pub provenance: Provenance,
    pub scratch: Files,
    pub skills: Skills,
    pub secret_files: SecretFiles,
    pub checks: Checks,
}

pub struct Signals<'a> {
    pub tenure: &'a Tenure,
    /// Stops the tools now.
    pub interrupt: &'a CancellationToken,
    /// Lets running tools finish, and starts no more.
    pub draining: &'a CancellationToken,
}

enum Unstarted {
    Tool(ToolCall),
    Model(Box<ModelCall>),
}

impl Unstarted {
    fn ticket(&self) -> Ticket {
        match self {
            Self::Tool(call) => call.ticket,
            Self::Model(call) => call.ticket,
        }
    }
}

pub struct Execution<'a> {
    state: Restored,
    reporter: &'a mut Reporter,
    observer: &'a mut Observer,
    tools: &'a mut Tools,
    signals: Signals<'a>,
    unstarted: Vec<Unstarted>,
    /// A tool has ended since the last commit.
    has_results: bool,
    size_check_at: Instant,
}

impl<'a> Execution<'a> {
    pub fn new(
        state: Restored,
        reporter: &'a mut Reporter,
        observer: &'a mut Observer,
        tools: &'a mut Tools,
        signals: Signals<'a>,
    ) -> Self {
        Self {
            size_check_at: Instant::now() + SIZE_CHECK_INTERVAL_MIN,
            unstarted: Vec::new(),
            has_results: false,
            state,
            reporter,
            observer,
            tools,
            signals,
        }
    }

    /// Returns with everything sealed for the last report.
    pub async fn run(mut self) -> Result<Stop, Abort> {
        let stop = loop {
            let wake_at = match self.advance() {
                Standing::Busy => {
                    self.commit().await?;
                    Some(Instant::now())
                }
                Standing::Waiting { wake_at } => {
                    wake_at.and_then(|at| self.reporter.instant_of(at))
                }
                Standing::Asking(questions) => break Stop::Asking(questions),
                Standing::Halted { node, reason } => break Stop::Halted { node, reason },
                Standing::Ended(outcome) => break Stop::Ended(outcome),
            };
            if self.has_results || self.reporter.due() <= Instant::now() {
                self.commit().await?;
            }
            if self.is_told_to_stop() {
                self.stop_tools().await?;
                break Stop::Interrupted;
            }
            if !self.signals.draining.is_cancelled() {
                self.check_before_paying().await?;
                self.start_work()?;
            }
            self.wait(wake_at).await?;
        };
        self.seal().await?;
        Ok(stop)
    }

    async fn check_before_paying(&mut self) -> Result<(), Abort> {
        let mut would_pay = self.tools.any_parked();
        for unstarted in &self.unstarted {
            if let Unstarted::Model(call) = unstarted {
                self.state.checks.programs(&call.operation, self.reporter)?;
                would_pay = true;
            }
        }
        if !would_pay {
            return Ok(());
        }
        let check = self.state.checks.daily_cap(&self.reporter.run().tenant);
        unless_interrupted(self.signals.interrupt, check).await
    }

    fn start_work(&mut self) -> Result<(), Abort> {
        for unstarted in self.unstarted.drain(..) {
            let environment = match &unstarted {
                Unstarted::Tool(call) => &call.environment,
                Unstarted::Model(call) => &call.environment,
            };
            self.state.skills.show_to(environment)?;
            self.state.secret_files.show_to(environment, !self.tools.any_running())?;
            let writers = &mut self.state.provenance.writers;
            match unstarted {
                Unstarted::Tool(call) => {
                    writers.start(call.ticket, &call.operation, false);
                    self.tools.start(call);
                }
                Unstarted::Model(call) => {
                    if !call.access.readonly {
                        writers.start(call.ticket, &call.operation, true);
                    }
                    self.tools.start_model(call);
                }
            }
        }
        self.tools.unpark();
        Ok(())
    }

    fn advance(&mut self) -> Standing {
        let (effects, standing) = self.state.machine.advance(self.reporter.clock());
        let mut withdrew_any = false;
        for mut effect in effects {
            self.observer.see(&mut effect);
            self.state.provenance.writers.see(&effect);
            match self.reporter.note(effect) {
                Some(Effect::StartTool(call)) => self.unstarted.push(Unstarted::Tool(call)),
                Some(Effect::StartModel(call)) => self.unstarted.push(Unstarted::Model(call)),
                Some(Effect::Published(artifact)) => self.state.provenance.published.push(artifact),
                Some(Effect::StopTool(ticket)) => {
                    self.tools.stop(ticket);
                    if self.unstarted.extract_if(.., |call| call.ticket() == ticket).count() > 0 {
                        let reason = Reason::new("CANCELLED", "stopped before it started");
                        self.state.machine.tool_ended(ticket, ToolResult::Aborted(reason));
                        withdrew_any = true;
                    }
                }
                _ => {}
            }
        }
        if withdrew_any { Standing::Busy } else { standing }
    }

    fn is_told_to_stop(&self) -> bool {
        let Signals { interrupt, draining, .. } = self.signals;
        let is_drained = draining.is_cancelled() && !self.tools.any_working();
        interrupt.is_cancelled() || self.reporter.run().request().is_some() || is_drained
    }

    /// What the tools still print is logged, and what models used is charged. Results and files are
    /// not kept.
    async fn stop_tools(&mut self) -> Result<(), Abort> {
        self.signals.interrupt.cancel();
        while self.tools.any_running() {
            let news = self.tools.next().await;
            let is_usage = matches!(news, ToolNews::Model(_, ModelNews::Used { .. }));
            self.take(news)?;
            if is_usage {
                self.advance();
            }
            if self.reporter.is_full() {
                self.commit().await?;
            }
        }
        Ok(())
    }

    async fn wait(&mut self, wake_at: Option<Instant>) -> Result<(), Abort> {
        let alarms = [wake_at, Some(self.reporter.due())];
        let alarm = alarms.into_iter().flatten().fold(self.size_check_at, Instant::min);
        let mut news = if alarm <= Instant::now() {
            self.tools.next_if_ready()
        } else {
            tokio::select! {
                news = self.tools.next() => Some(news),
                () = tokio::time::sleep_until(alarm.into()) => None,
                () = self.signals.interrupt.cancelled() => None,
            }
        };
        // Results that are ready together share a commit.
        while let Some(item) = news {
            self.take(item)?;
            news = if self.reporter.is_full() { None } else { self.tools.next_if_ready() };
        }
        let began = Instant::now();
        if self.size_check_at <= began {
            if self.tools.any_running() {
                self.state.files.check_size().await?;
                self.state.scratch.check_size().await?;
            }
            let rest = SIZE_CHECK_INTERVAL_MIN.max(began.elapsed() * SIZE_CHECK_REST_FACTOR);
            self.size_check_at = Instant::now() + rest;
        }
        Ok(())
    }

    fn take(&mut self, news: ToolNews) -> Result<(), Abort> {
        let writers = &mut self.state.provenance.writers;
        match news {
            ToolNews::Printed(run_id, log) => self.reporter.log(run_id, log),
            ToolNews::Model(ticket, used @ ModelNews::Used { .. }) => {
                self.state.machine.model_news(ticket, used);
            }
            // The interruption may be what ended it, and then that is not its result.
            ToolNews::Ended(..) | ToolNews::Model(..) | ToolNews::Stepped(..)
                if self.signals.interrupt.is_cancelled() => {}
            ToolNews::Model(ticket, news) => {
                if matches!(news, ModelNews::Ended(_)) {
                    writers.end(ticket);
                    self.has_results = true;
                }
                self.state.machine.model_news(ticket, news);
            }
            ToolNews::Stepped(ticket, news, go_on) => {
                writers.end_step(ticket);
                self.state.machine.model_news(ticket, news);
                self.tools.park(ticket, go_on);
                self.has_results = true;
            }
            ToolNews::Ended(ticket, result) => {
                if matches!(result, ToolResult::Aborted(_)) {
                    writers.interrupt(ticket);
                }
                writers.end(ticket);
                self.state.machine.tool_ended(ticket, result);
                self.has_results = true;
            }
            ToolNews::Lost(reason) => return Err(Abort::HostFailed(reason)),
        }
        Ok(())
    }

    async fn seal(&mut self) -> Result<(), Abort> {
        let Restored { machine, checkpoint, files, provenance, scratch, .. } = &mut self.state;
        let is_scan_due =
            std::mem::take(&mut self.has_results) && !provenance.writers.are_all_working();
        let changes = machine.take_changes();
        let sealing =
            self.reporter.seal(checkpoint, changes, files, is_scan_due, scratch, provenance);
        unless_interrupted(self.signals.interrupt, sealing).await?;
        if is_scan_due {
            provenance.start_over();
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), Abort> {
        self.seal().await?;
        if !self.signals.tenure.is_live() {
            return Err(Abort::Disowned);
        }
        Ok(self.reporter.commit(None).await?)
    }
}
