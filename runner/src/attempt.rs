//! One attempt, from its claim to its last report: materialize, execute, clean up.
//!
//! However it ends, its processes are dead and its directory is gone before it says how it ended.

use std::{
    collections::BTreeMap,
    pin::pin,
    time::{Duration, Instant},
};

use botferry_engine::{
    Reason,
    graph::{Machine, Outcome, Setting},
    lifecycle::{Command, Run, Stop},
};
use botferry_lang::Plan;
use botferry_ledger::{LedgerError, Record, Tenure, patiently};
use botferry_queue_schema::InlineBlob;
use botferry_types::{Coded, error_chain};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::{
    Runner,
    cache::MaterializeError,
    checks::Checks,
    execution::{Execution, Restored, Signals},
    files::{Files, rebuildable},
    observer::Observer,
    provenance::Provenance,
    reporter::Reporter,
    repository::{CheckedOut, Parcel, deliver, settle},
    scratch::Site,
    secrets::{SecretFiles, Trust},
    skills::Skills,
    spares::Loan,
    tool::Tools,
};

/// How long storage may still take once the attempt is interrupted. It ends a wait for an outage,
/// and lets a healthy store take the results that are in hand.
const INTERRUPTED_STORAGE_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Claimed {
    pub record: Record,
    pub site: Site,
    pub queue_wait: Duration,
}

/// Why an attempt ends before its interpreter says so.
pub enum Abort {
    /// The attempt still owns the run, and reports this with its last sealed progress.
    Stop(Stop),
    /// The lease is gone, or the run has another owner.
    Disowned,
    /// This host failed a tool, and another may do better.
    HostFailed(String),
}

impl Abort {
    pub fn failed(reason: Reason) -> Self {
        Self::Stop(Stop::Ended(Outcome::Failed(reason)))
    }

    pub fn not_materialized(error: &dyn std::error::Error) -> Self {
        Self::failed(Reason::new("MATERIALIZE_FAILED", error_chain(error)))
    }
}

impl From<LedgerError> for Abort {
    fn from(error: LedgerError) -> Self {
        match error {
            LedgerError::Refused(_) | LedgerError::NoSuchRun(_) => Self::Disowned,
            LedgerError::Key(cause) => Self::failed(Reason::of(&cause)),
            _ => Self::failed(Reason::new(error.code().to_uppercase(), error_chain(&error))),
        }
    }
}

/// Does work that may wait for the blob store without end, unless the attempt is interrupted.
pub async fn unless_interrupted<T, E: Into<Abort>>(
    interrupt: &CancellationToken,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Abort> {
    let given_up = async {
        interrupt.cancelled().await;
        tokio::time::sleep(INTERRUPTED_STORAGE_TIME_MAX).await;
    };
    tokio::select! {
        biased;
        done = work => done.map_err(Into::into),
        () = given_up => Err(Abort::Stop(Stop::Interrupted)),
    }
}

/// Interrupts the work when the run's time is up, whatever it is waiting for.
async fn within_timeout(
    times_out_at: Option<Instant>,
    interrupt: &CancellationToken,
    work: impl Future<Output = Result<Stop, Abort>>,
) -> Result<Stop, Abort> {
    let Some(times_out_at) = times_out_at else { return work.await };
    let mut work = pin!(work);
    tokio::select! {
        biased;
        Some(()) = interrupt.run_until_cancelled(tokio::time::sleep_until(times_out_at.into())) => {}
        ended = &mut work => return ended,
    }
    interrupt.cancel();
    match work.await {
        Ok(Stop::Interrupted) | Err(Abort::Stop(Stop::Interrupted)) => Ok(Stop::TimedOut),
        ended => ended,
    }
}

pub async fn execute(
    runner: &Runner,
    tenure: &Tenure,
    Claimed { record, site, queue_wait }: Claimed,
    slot: OwnedSemaphorePermit,
    inline: &[InlineBlob],
    interrupt: &CancellationToken,
) {
    let (key, dispatch) = (record.run().key(), record.run().dispatch);
    let mut observer = Observer::begin(runner.metrics.clone(), record.run(), queue_wait);
    let mut reporter = Reporter::new(runner.ledger.clone(), record, tenure.runner.clone());
    let mut environment = runner.environment.clone();
    environment.extend(site.environment());
    let mut tools = Tools::new(runner, key.tenant.clone(), &site, &environment, interrupt.clone());

    let times_out_at = reporter.times_out_at();
    let (mut parcel, mut loans) = (None, Vec::new());
    let work = async {
        let restoring =
            restore(runner, &mut reporter, &site, inline, environment, &mut parcel, &mut loans);
        let (restored, trust) = unless_interrupted(interrupt, restoring).await?;
        tools.entrust(trust);
        let signals = Signals { tenure, interrupt, draining: &runner.draining };
        Execution::new(restored, &mut reporter, &mut observer, &mut tools, signals).run().await
    };
    let work = within_timeout(times_out_at, interrupt, work);
    let ended = tenure.lapsed.run_until_cancelled(work).await.unwrap_or(Err(Abort::Disowned));

    let is_deserted = tools.close().await;
    let ended = match (ended, parcel) {
        (Ok(stop) | Err(Abort::Stop(stop)), Some(parcel)) if tenure.is_live() => {
            let delivery = Box::pin(deliver(runner, &mut reporter, &site, parcel, stop));
            tenure.lapsed.run_until_cancelled(delivery).await.unwrap_or(Err(Abort::Disowned))
        }
        (ended, _) => ended,
    };
    runner.layers.take_back(loans, &site).await;
    let cleared = if is_deserted { runner.scratch.vacate(site).await } else { site.clear().await };
    if let Err(error) = cleared {
        tracing::warn!(
            run_id = %key.run_id,
            tenant = %key.tenant,
            %error,
            "cannot remove the attempt's directory yet"
        );
        reporter.notice("CLEANUP_FAILED", format!("its removal will be tried again: {error}"));
    }
    // The last report needs no slot, and shares a batch with the next runs' claims.
    drop(slot);
    let own_name = tenure.runner.clone();
    let command = match ended {
        Ok(stop) | Err(Abort::Stop(stop)) if tenure.is_live() => {
            match tenure.lapsed.run_until_cancelled(reporter.commit(Some(stop))).await {
                Some(Ok(())) => {
                    observer.end(reporter.run());
                    runner.membership.count(reporter.run().status());
                    return runner.ring(reporter.record()).await;
                }
                Some(Err(LedgerError::Refused(_))) | None => {
                    Command::HandBack { runner: own_name, dispatch }
                }
                Some(Err(error)) => {
                    tracing::error!(
                        run_id = %key.run_id,
                        tenant = %key.tenant,
                        error = error_chain(&error),
                        "cannot report"
                    );
                    Command::OwnerLost { runner: own_name }
                }
            }
        }
        Err(Abort::HostFailed(reason)) if tenure.is_live() => {
            tracing::error!(
                run_id = %key.run_id,
                tenant = %key.tenant,
                reason,
                "this host failed a tool"
            );
            Command::OwnerLost { runner: own_name }
        }
        _ => Command::HandBack { runner: own_name, dispatch },
    };
    observer.end(reporter.run());
    runner.give_up(&key, command).await;
}

/// The checkout, and over it what the run has saved. The outer error may be an outage.
async fn restore_files(
    runner: &Runner,
    run: &Run,
    plan: &Plan,
    site: &Site,
) -> Result<Result<(Files, Option<CheckedOut>), Abort>, LedgerError> {
    let mut checked_out = None;
    if let Some(repository) = &run.launch.repository {
        match Box::pin(runner.repositories.check_out(&run.tenant, repository, site)).await {
            Ok(made) => checked_out = Some(made),
            Err(abort) => return Ok(Err(abort)),
        }
    }
    Ok(Ok((Files::restore(&runner.ledger, run, plan, site).await?, checked_out)))
}

/// Puts the run's collection, files and interpreter back as its record has them.
async fn restore(
    runner: &Runner,
    reporter: &mut Reporter,
    site: &Site,
    inline: &[InlineBlob],
    environment: BTreeMap<String, String>,
    parcel: &mut Option<Parcel>,
    loans: &mut Vec<Loan>,
) -> Result<(Restored, Trust), Abort> {
    let (ledger, run) = (&runner.ledger, reporter.run());
    let code = patiently(|| runner.code.get(run, inline)).await?;
    let (secrets, trust) = runner.vault.open(run, &code.plan, site, &environment).await?;
    let secret_files = SecretFiles::new(secrets.clone());
    runner
        .grants
        .link_into(site.home().as_ref())
        .map_err(|error| Abort::not_materialized(&error))?;
    for layer in &code.snapshot.layers {
        match runner.layers.materialize(&run.tenant, layer, inline, site).await {
            Ok(loan) => loans.extend(loan),
            Err(MaterializeError::Ledger(error)) => return Err(error.into()),
            Err(MaterializeError::Layer(error)) => return Err(Abort::not_materialized(&error)),
        }
    }
    let (files, checked_out) = patiently(|| restore_files(runner, run, &code.plan, site)).await??;
    let scratch = patiently(|| Files::restore_scratch(ledger, run, site)).await?;
    let is_first = run.progress.workspace.is_none();
    let skills = Skills::lend(&code.plan, site, &files, is_first).await;
    let skills = skills.map_err(|error| Abort::not_materialized(&error))?;
    let listing = checked_out.as_ref().map(|checked_out| checked_out.listing);
    if let Some(CheckedOut { checkout, .. }) = checked_out {
        let lent = skills.paths_over(&files);
        if is_first {
            checkout.add_tags().map_err(|error| Abort::not_materialized(&error))?;
        }
        if !is_first || !lent.is_empty() {
            Box::pin(settle(runner, site, &checkout.commit, &lent, &files.left_out())).await;
        }
        let (rebuildable, masker) = (rebuildable(run, &code.plan), trust.masker.clone());
        *parcel = Some(Parcel { checkout, rebuildable, masker });
    }
    let inputs = patiently(|| ledger.read(&run.tenant, &run.launch.inputs)).await?;
    let checkpoint = patiently(|| ledger.open_checkpoint(run)).await?;
    let entries = patiently(|| ledger.entries(&run.tenant, &checkpoint)).await?;
    let checks = Checks::new(runner, &code.plan, site, &environment);
    let setting = Setting {
        run_id: run.run_id.clone(),
        session_owner: run.session_owner().clone(),
        inputs,
        environment,
        collection_dir: site.collection(),
        secrets,
    };
    let mut machine = Machine::new(code.plan.clone(), setting, entries).map_err(Abort::failed)?;
    for answer in &run.answers {
        machine.answer(&answer.operation_key, answer.values.clone());
    }
    reporter.progress_mut().checkout = listing;
    let provenance =
        Provenance::new(ledger, reporter.run(), code.plan.clone(), site, trust.masker.clone());
    let left_out = files.left_out().join(", ");
    if !left_out.is_empty() {
        reporter.notice("REBUILDABLE_ABSENT", format!("not restored, as rebuildable: {left_out}"));
    }
    Ok((
        Restored { machine, checkpoint, files, provenance, scratch, skills, secret_files, checks },
        trust,
    ))
}
