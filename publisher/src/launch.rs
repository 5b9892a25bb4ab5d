//! Admission: the one path by which a run comes to exist.

use std::sync::Arc;

use botferry_engine::{
    graph::{Inputs, Rehearsal, bind_inputs, cost_cap_warning, effective_budget},
    lifecycle::{Admission, Idempotency, Invocation, Launch, Run, Spill, Stored},
};
use botferry_lang::Plan;
use botferry_queue_schema::InlineBlob;
use botferry_server::Span;
use botferry_store::Written;
use botferry_types::{Coded as _, RunId, RunKey, Tenant, Timestamp, error_chain};

use crate::{
    ApiError, Caller, Publisher,
    code::{Origin, Prepared},
    idempotency::idempotency,
    repositories::check_none_expected,
    request::{LaunchRequest, RetryRequest, check_items, time_limit},
    waivers::check_waivers,
};

pub enum Launched {
    New(Run),
    /// The idempotency key was seen before, with the same request.
    Before(Run),
}

pub fn new_run_id() -> RunId {
    uuid::Uuid::now_v7().to_string().parse().expect("a UUID is a valid run id")
}

impl Caller {
    /// Whoever admits it fills in the workflow.
    pub fn invocation(&self, idempotency: Option<Idempotency>) -> Invocation {
        Invocation {
            id: new_run_id(),
            actor: self.actor.clone(),
            trigger: self.trigger.clone(),
            client: self.client.clone(),
            workflow: String::new(),
            retry: 0,
            idempotency,
            traceparent: self.traceparent.clone(),
        }
    }
}

impl Publisher {
    /// The surface has taken any key out of the request, and has checked it.
    pub(crate) async fn launch(
        &self,
        caller: &Caller,
        request: LaunchRequest,
        key: Option<String>,
    ) -> Result<Launched, ApiError> {
        let bot = request.bot.clone();
        let launched = self.launch_once(caller, request, key).await;
        let answer = match &launched {
            Ok(Launched::New(_)) => return launched,
            Ok(Launched::Before(run)) => Ok(&run.run_id),
            Err(refusal) => Err(refusal),
        };
        self.record_unadmitted(caller, bot.as_deref(), answer).await;
        launched
    }

    async fn launch_once(
        &self,
        caller: &Caller,
        request: LaunchRequest,
        key: Option<String>,
    ) -> Result<Launched, ApiError> {
        caller.may_launch(&request)?;
        let Some(idempotency) = key.map(|key| idempotency(key, &request)) else {
            return self.launch_anew(caller, request, None).await.map(Launched::New);
        };
        // Pinning asks a git host, which costs far more than this read.
        if request.repo.is_some()
            && let Some(run) = self.made_before(caller, &idempotency).await?
        {
            return Ok(Launched::Before(run));
        }
        let refusal = match self.launch_anew(caller, request, Some(idempotency.clone())).await {
            Ok(run) => return Ok(Launched::New(run)),
            Err(refusal) => refusal,
        };
        // Looked up after any refusal, so that a repeat finds its run even if the bot is gone.
        match self.made_before(caller, &idempotency).await {
            Ok(Some(run)) => Ok(Launched::Before(run)),
            Err(other)
                if other.error_code == "idempotency_conflict"
                    || refusal.error_code != "may_have_started" =>
            {
                Err(other)
            }
            Ok(None) | Err(_) => Err(refusal),
        }
    }

    /// Every check of a request, and the storing of all that its run would name.
    pub(crate) async fn check_launch(
        &self,
        caller: &Caller,
        mut request: LaunchRequest,
    ) -> Result<(Launch, Arc<Prepared>), ApiError> {
        let wanted = request.take_repository()?;
        if !request.repos.is_empty() {
            return Err(ApiError::invalid(
                "`repos` makes many runs, so only a batch or a schedule takes it",
            )
            .hint("use `botferry launch` or `botferry schedules create`"));
        }
        let sharing = request.sharing()?;
        let origin = Origin::choose(request.bot, request.source, request.snapshot)?
            .ok_or_else(|| ApiError::invalid("give `bot` or `source` to say what to run"))?;
        let timeout = time_limit("timeout", request.timeout.as_deref())?;
        let retry = request.retry.as_ref().map(RetryRequest::policy).transpose()?;
        check_items("labels", request.labels.keys())?;
        check_items("labels", request.labels.values())?;
        check_items("rebuildable", request.rebuildable.iter())?;
        botferry_workspace::check_rebuildable(&request.rebuildable)
            .map_err(|e| ApiError::of(&e))?;
        if let Some(url) = &request.callback {
            self.check_callback(&caller.tenant, url).await?;
        }

        let named = matches!(origin, Origin::Named(_));
        let prepared = self.shelf.prepare(&caller.tenant, origin).await?;
        prepared.add_waivers_to(&mut request.without);
        let (tenant, plan) = (&caller.tenant, &prepared.plan);
        let pool = self.pool_of_launch(tenant, plan, request.pool).await?;
        let unsupported = self.unsupported_in(tenant, &pool, plan, &request.without).await?;
        let rehearsal = request.rehearsal.map(Rehearsal::read).transpose()?;
        let inputs = Inputs {
            vars: request.vars,
            preset: request.preset,
            budget: request.budget,
            rehearsal,
        };
        let mut launch = Launch {
            repository: None,
            bot: prepared.bot.clone(),
            named,
            pool,
            waived: check_waivers(&unsupported, &request.without)?,
            rehearsal: inputs.rehearsal.is_some(),
            warnings: self.warnings(tenant, plan, &inputs).await?,
            budget: effective_budget(prepared.plan.entry_workflow(), &inputs.budget)?,
            inputs: self.bind(&caller.tenant, &prepared.plan, inputs).await?,
            labels: request.labels,
            timeout,
            without: request.without,
            rebuildable: request.rebuildable,
            retry,
            sharing,
            callback: request.callback,
        };
        self.check_secrets(&caller.tenant, &prepared.plan, &launch).await?;
        match wanted {
            Some(wanted) => {
                launch.repository = Some(self.pin(&caller.tenant, wanted).await?.into())
            }
            None => check_none_expected(prepared.expectation.as_deref(), &launch.without)?,
        }
        Ok((launch, prepared))
    }

    async fn launch_anew(
        &self,
        caller: &Caller,
        request: LaunchRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<Run, ApiError> {
        let (launch, prepared) = self.check_launch(caller, request).await?;
        if !launch.rehearsal && prepared.plan.calls_models() {
            self.check_daily_cap(&caller.tenant).await?;
        }
        let workflow = prepared.plan.entry_workflow().name.clone();
        let invocation = Invocation { workflow, ..caller.invocation(idempotency) };
        let key = RunKey::new(&caller.tenant, &invocation.id);
        let (code, version) = (prepared.code.clone(), self.version_for(&launch));
        self.admit(
            Admission { key, version, launch, code, invocation, parent: None, note: None },
            prepared.inline.clone(),
        )
        .await
    }

    /// What a launch asks for and may not get.
    pub(crate) async fn warnings(
        &self,
        tenant: &Tenant,
        plan: &Plan,
        inputs: &Inputs,
    ) -> Result<Vec<String>, ApiError> {
        let unset = self.optional_secrets_warning(tenant, plan).await?;
        Ok(cost_cap_warning(plan, inputs).into_iter().chain(unset).collect())
    }

    /// The lowest version that this build can write the launch in.
    pub(crate) fn version_for(&self, launch: &Launch) -> u32 {
        let window = self.ledger.window;
        // Stands in for a feature of the next version, which only a test build's window holds.
        let needs_next = cfg!(debug_assertions) && launch.labels.contains_key("test-next-version");
        if needs_next { window.max } else { window.min }
    }

    /// Checks inputs against a plan, and stores them if they are too large for the run's record.
    pub(crate) async fn bind(
        &self,
        tenant: &Tenant,
        plan: &Plan,
        inputs: Inputs,
    ) -> Result<Stored, ApiError> {
        let mut spill = Spill::default();
        let stored = spill.store(&bind_inputs(plan, inputs)?);
        self.ledger.store_spill(tenant, &spill).await?;
        Ok(stored)
    }

    /// Records the run with its invocation and audit row, and with that accepts it. Its message follows.
    pub(crate) async fn admit(
        &self,
        admission: Admission<'_>,
        inline: Vec<InlineBlob>,
    ) -> Result<Run, ApiError> {
        let fleet = self.permit(admission.version).await?;
        // A descendant stays in its parent's trace, unless its caller brings another.
        let inherited = admission.parent.and_then(|(run, _)| run.invocation.traceparent.as_deref());
        let caller = Span::remote(admission.invocation.traceparent.as_deref().or(inherited));
        let span = caller.child("launch");
        let mut run = admission.into_run(Timestamp::now());
        run.invocation.traceparent = span.describe(&run).traceparent();
        let mut losses = 0;
        let created = loop {
            let seated = self.seat(&fleet, &mut run, losses).await;
            seated.inspect_err(|refusal| span.fail(&refusal.error_code))?;
            #[expect(clippy::disallowed_methods, reason = "the one place where a run is made")]
            let created = self.ledger.create(&run).await;
            if !matches!(created, Ok(Written::Refused)) || !self.lost_a_seat(&run).await? {
                break created;
            }
            losses += 1;
        };
        if let Err(error) = &created {
            span.fail(error.code());
        }
        match created {
            Ok(Written::Applied) => {
                self.launches.inc();
                self.outbox.send(&run, inline);
                Ok(run)
            }
            Ok(Written::Refused) => Err(ApiError::new("run_exists", "the run exists already")),
            Err(error) if error.is_outage() => {
                tracing::warn!(
                    run_id = %run.run_id,
                    tenant = %run.tenant,
                    error = error_chain(&error),
                    "launch unconfirmed"
                );
                let message =
                    format!("the run store did not say whether it has run {}", run.run_id);
                Err(ApiError::new("may_have_started", message)
                    .hint("look the run up first; only a launch with an idempotency key is safe to repeat")
                    .detail("run_id", &run.run_id))
            }
            Err(error) => Err(error.into()),
        }
    }
}
