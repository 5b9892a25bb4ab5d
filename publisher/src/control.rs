//! Stops runs and continues them. A live run continues as itself, and an ended one as a new run.

use botferry_engine::{
    graph::check_answer,
    lifecycle::{
        Answer, Command, Idempotency, Invocation, Refusal, Relation, Request, Resumption, Run,
        Status,
    },
};
use botferry_ledger::{LedgerError, Record};
use botferry_types::{Digest, RunId, RunKey};

use crate::{
    ApiError, Caller, Publisher,
    code::Origin,
    continuation::{Amendment, Continuation, by_name},
    request::{ForkRequest, ResumeRequest},
};

/// A resume, retry or replay that has passed its checks. No run has changed yet.
pub(crate) struct Step {
    record: Record,
    relation: Relation,
    answer: Option<Answer>,
    next: Continuation,
}

impl Step {
    /// Whether the run goes on as itself.
    pub fn is_in_place(&self) -> bool {
        self.record.run().end().is_none()
    }
}

impl Publisher {
    pub(crate) async fn request(&self, key: &RunKey, request: Request) -> Result<Run, ApiError> {
        let mut record = self.load_root(key).await?;
        self.ledger.apply(&mut record, &Command::Request(request)).await?;
        // With no live owner to carry it out, the request is carried out here.
        self.recover_if_abandoned(&mut record).await?;
        Ok(record.into_run())
    }

    pub(crate) async fn resume(
        &self,
        caller: &Caller,
        key: &RunKey,
        request: ResumeRequest,
    ) -> Result<Run, ApiError> {
        caller.may_supply(&request.source, &request.snapshot)?;
        self.take_step(caller, self.plan_resume(key, request).await?, None).await
    }

    pub(crate) async fn plan_resume(
        &self,
        key: &RunKey,
        request: ResumeRequest,
    ) -> Result<Step, ApiError> {
        let child_is_paused =
            !key.run_id.is_root() && self.ledger.find(key).await?.status() == Status::Paused;
        let root = key.root();
        let record = self.load_root(if child_is_paused { &root } else { key }).await?;
        let run = record.run();
        match run.status() {
            Status::Paused => {}
            _ => check_unfinished(run)?,
        }
        let answer = answer(run, &key.run_id, &request)?;
        let supplied = Origin::choose(None, request.source, request.snapshot)?;
        if request.frozen && supplied.is_some() {
            return Err(ApiError::invalid("`frozen` keeps the run's bytes, so it takes no source"));
        }
        let amendment = Amendment {
            budget: request.budget,
            without: request.without,
            own_source: supplied.is_some(),
            ..Amendment::default()
        };
        let prepared =
            self.code_for(run, supplied.or(by_name(run).filter(|_| !request.frozen))).await?;
        if prepared.code.workflow_hash != run.code.workflow_hash && !request.force {
            return Err(ApiError::new("workflow_changed", "the workflow has changed since it ran")
                .hint("--frozen continues on the original bytes, and --force on the new ones"));
        }
        let next = self.amend(run, prepared, amendment).await?;
        Ok(Step { record, relation: Relation::Resume, answer, next })
    }

    /// A retry or a replay: the same bytes and inputs, from the checkpoint or from the start.
    pub(crate) async fn repeat(
        &self,
        caller: &Caller,
        key: &RunKey,
        relation: Relation,
    ) -> Result<Run, ApiError> {
        self.take_step(caller, self.plan_repeat(key, relation).await?, None).await
    }

    pub(crate) async fn plan_repeat(
        &self,
        key: &RunKey,
        relation: Relation,
    ) -> Result<Step, ApiError> {
        let record = self.load_root(key).await?;
        let run = record.run();
        match relation {
            Relation::Retry => check_unfinished(run)?,
            _ => check_ended(run)?,
        }
        // Refuses now if the bytes are lost.
        let prepared = self.shelf.recall(run).await?;
        self.check_secrets(&run.tenant, &prepared.plan, &run.launch).await?;
        Ok(Step { next: Continuation::unchanged(run), record, relation, answer: None })
    }

    /// A bulk command names itself, and gets `run_exists` if the run has been continued before.
    pub(crate) async fn take_step(
        &self,
        caller: &Caller,
        step: Step,
        bulk_command: Option<Digest>,
    ) -> Result<Run, ApiError> {
        let is_in_place = step.is_in_place();
        let Step { mut record, relation, answer, next } = step;
        let run = record.run();
        if !is_in_place {
            if relation != Relation::Replay {
                let request = bulk_command.unwrap_or_else(|| Digest::of(run.run_id.as_str()));
                let first =
                    caller.invocation(Some(Idempotency { key: successor_key(run), request }));
                match self.descend(run, relation, first, next.clone(), None).await {
                    // Whoever names a run may continue it as often as they like.
                    Err(refusal)
                        if refusal.error_code == "run_exists" && bulk_command.is_none() => {}
                    outcome => return outcome,
                }
            }
            return self.descend(run, relation, caller.invocation(None), next, None).await;
        }
        let fleet = self.permit(run.format).await?;
        let resumption = Resumption {
            dispatch: run.dispatch,
            actor: caller.actor.clone(),
            answer,
            code: next.code,
            launch: next.launch,
            entry: Default::default(),
        };
        self.resume_seated(&fleet, &mut record, resumption).await?;
        self.outbox.send(record.run(), next.inline);
        Ok(record.into_run())
    }

    /// The run that continues an ended one: its automatic retry, or its first resume or retry.
    pub(crate) async fn successor_of(&self, run: &Run) -> Result<Option<RunId>, LedgerError> {
        let Some(end) = run.end() else { return Ok(None) };
        if end.retried_as.is_some() {
            return Ok(end.retried_as.clone());
        }
        let successor =
            self.ledger.load_by_idempotency_key(&run.tenant, &successor_key(run)).await?;
        Ok(successor.map(|successor| successor.run_id))
    }

    pub(crate) async fn fork(
        &self,
        caller: &Caller,
        key: &RunKey,
        request: ForkRequest,
    ) -> Result<Run, ApiError> {
        caller.may_supply(&request.source, &request.snapshot)?;
        let run = self.load_root(key).await?.into_run();
        if run.status() != Status::Paused {
            check_ended(&run)?;
        }
        let ForkRequest { vars, source, snapshot, budget, without } = request;
        let supplied = Origin::choose(None, source, snapshot)?;
        let amendment = Amendment { vars, budget, without, own_source: supplied.is_some() };
        let next = self.amend(&run, self.code_for(&run, supplied).await?, amendment).await?;
        self.descend(&run, Relation::Fork, caller.invocation(None), next, None).await
    }

    /// Makes the automatic retry that an ended run owes, unless it exists.
    pub(crate) async fn start_owed_retry(&self, run: &Run) -> Result<(), ApiError> {
        let Some(run_id) = run.end().and_then(|end| end.retried_as.as_ref()) else { return Ok(()) };
        match self.ledger.load(&RunKey::new(&run.tenant, run_id)).await {
            Err(LedgerError::NoSuchRun(_)) => {}
            other => return Ok(other.map(drop)?),
        }
        let (next, note) = match self.unchanged_current_code(run).await {
            Ok(next) => (next, None),
            // The retry has been promised. If its bytes are lost, it fails for all to see.
            Err(refusal) => {
                let note = format!("it keeps the original bytes, because {refusal}");
                (Continuation::unchanged(run), Some(note))
            }
        };
        let invocation = Invocation { retry: run.invocation.retry + 1, ..run.invocation.clone() };
        match self.descend(run, Relation::Resume, invocation, next, note).await {
            Err(refusal) if refusal.error_code != "run_exists" => Err(refusal),
            _ => Ok(()),
        }
    }

    pub(crate) async fn load_root(&self, key: &RunKey) -> Result<Record, ApiError> {
        if key.run_id.is_root() {
            return Ok(self.ledger.load(key).await?);
        }
        let root = self.ledger.find(key).await?.root.run_id;
        Err(ApiError::new("run_is_child", format!("run {} is part of run {root}", key.run_id))
            .hint(format!("ask this of run {root}")))
    }
}

/// No header holds a newline, so no launch can take this idempotency key.
fn successor_key(run: &Run) -> String {
    format!("continues\n{}", run.run_id)
}

fn check_ended(run: &Run) -> Result<(), ApiError> {
    match run.status() {
        Status::Paused => Err(ApiError::new("run_paused", "the run is paused, and has not ended")
            .hint("resume it, or cancel it first")),
        status if run.end().is_none() => Err(ApiError::of(&Refusal::NotPaused(status))),
        _ => Ok(()),
    }
}

/// Whether the run has ended with something left to do.
fn check_unfinished(run: &Run) -> Result<(), ApiError> {
    if run.status() == Status::Completed {
        return Err(ApiError::of(&Refusal::Ended(Status::Completed))
            .hint("`botferry runs replay` runs it again from the start"));
    }
    check_ended(run)
}

/// Picks the question that the answers are for, and checks them against it.
fn answer(
    run: &Run,
    asked_of: &RunId,
    request: &ResumeRequest,
) -> Result<Option<Answer>, ApiError> {
    let ResumeRequest { answers, node, question: named, .. } = request;
    let chosen = run.questions_of(asked_of).into_iter().find(|question| {
        node.as_ref().is_none_or(|node| question.node == *node)
            && named.as_ref().is_none_or(|key| question.operation_key == *key)
    });
    match chosen {
        Some(question) => Ok(Some(Answer {
            operation_key: question.operation_key.clone(),
            values: check_answer(question, answers.clone())?,
        })),
        None if named.is_some() => Err(ApiError::of(&Refusal::Superseded)),
        None if answers.is_empty() && node.is_none() && run.questions().is_empty() => Ok(None),
        None => {
            let place = node.as_ref().map(|node| format!(" at `{node}`")).unwrap_or_default();
            let waiting = Vec::from_iter(run.questions_of(asked_of).iter().map(|it| &*it.node));
            let hint = (!waiting.is_empty()).then(|| format!("it waits at {}", waiting.join(", ")));
            let message = format!("the run waits for no answer{place}");
            Err(ApiError { hint, ..ApiError::new("run_asks_nothing", message) })
        }
    }
}
