//! Admission: the one path by which a run comes to exist.

use std::sync::Arc;

use botferry_engine::{
    graph::{Inputs, Rehearsal, bind_inputs, cost_cap_warning, effective_budget},
    lifecycle::{Admission, Idempotency, Invocation, Launch, Run, Spill, Stored},
};
use botferry_lang::{Effect, Plan, Unsupported};
use botferry_queue_schema::InlineBlob;
use botferry_server::Span;
use botferry_store::Written;
use botferry_types::{Coded as _, Digest, RunId, RunKey, Tenant, Timestamp, error_chain};

use crate::{
    ApiError, Caller, Publisher,
    code::{Origin, Prepared},
    repositories::check_none_expected,
    request::{LaunchRequest, RetryRequest, check_items, duration},
};

const IDEMPOTENCY_KEY_BYTES_MAX: usize = 256;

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
    /// The request's own idempotency key outranks `key`. A key that a surface makes up holds a
    /// newline, which no caller's can.
    pub(crate) async fn launch(
        &self,
        caller: &Caller,
        mut request: LaunchRequest,
        key: Option<String>,
    ) -> Result<Launched, ApiError> {
        caller.may_launch(&request)?;
        request.idempotency_key.as_deref().map(check_idempotency_key).transpose()?;
        let key = request.idempotency_key.take().or(key);
        let (idempotency, bot) = (key.map(|key| idempotency(key, &request)), request.bot.clone());
        let launched = self.launch_once(caller, request, idempotency).await;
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
        idempotency: Option<Idempotency>,
    ) -> Result<Launched, ApiError> {
        let admitted = self.launch_anew(caller, request, idempotency.clone()).await;
        let (refusal, idempotency) = match (admitted, idempotency) {
            (Err(refusal), Some(idempotency)) => (refusal, idempotency),
            (admitted, _) => return admitted.map(Launched::New),
        };
        // Looked up after any refusal, so that a repeat finds its run even if the bot is gone.
        match self.ledger.load_by_idempotency_key(&caller.tenant, &idempotency.key).await {
            Ok(Some(run)) if run.invocation.idempotency == Some(idempotency) => {
                Ok(Launched::Before(run))
            }
            Ok(Some(run)) => {
                let message = "this idempotency key was used before, with a different request";
                let run_id = caller.reaches(&run.launch.bot).then_some(run.run_id);
                Err(ApiError::new("idempotency_conflict", message).detail("run_id", run_id))
            }
            Err(error) if refusal.error_code != "may_have_started" => Err(error.into()),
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
        let timeout = request.timeout.map(|text| duration("timeout", &text)).transpose()?;
        if timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(ApiError::invalid("`timeout` is zero").hint("leave it out for no limit"));
        }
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

pub fn check_idempotency_key(key: &str) -> Result<(), ApiError> {
    if (1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len()) && !key.contains(char::is_control) {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "an `Idempotency-Key` takes 1 to {IDEMPOTENCY_KEY_BYTES_MAX} bytes, without control characters"
    )))
}

fn idempotency(key: String, request: &LaunchRequest) -> Idempotency {
    // Written anew, so that spacing and the order of keys do not count.
    let mut request = serde_json::json!(request);
    request.sort_all_objects();
    Idempotency { key, request: Digest::of(request.to_string()) }
}

/// Refuses a plan that needs what is not executed and not waived. Returns whether a waiver applies.
pub fn check_waivers(unsupported: &[Unsupported], without: &[String]) -> Result<bool, ApiError> {
    check_items("without", without.iter())?;
    let unmet = |effect| {
        let features = unsupported.iter().filter(move |feature| feature.effect == effect);
        features
            .filter(move |feature| effect == Effect::Refused || !without.contains(&feature.name))
    };
    let unmet: Vec<_> = unmet(Effect::Refused).chain(unmet(Effect::Waivable)).collect();
    if unmet.is_empty() {
        return Ok(unsupported.iter().any(|feature| feature.effect == Effect::Waivable));
    }
    let uses = unmet.iter().map(|f| format!("`{}` ({}:{}: {})", f.name, f.file, f.line, f.message));
    let uses = uses.collect::<Vec<_>>().join("; ");
    let hint = if unmet[0].effect == Effect::Refused {
        format!("`{}` cannot be waived", unmet[0].name)
    } else {
        let flags: std::collections::BTreeSet<_> =
            unmet.iter().map(|feature| format!(" --without {}", feature.name)).collect();
        format!("to run it all the same, add{}", String::from_iter(flags))
    };
    let message = format!("the bot uses what Botferry does not execute: {uses}");
    Err(ApiError::new("unsupported_feature", message).hint(hint).detail("unsupported", unmet))
}
