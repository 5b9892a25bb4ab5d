//! What a resumed, retried or forked run goes on with, and the making of a descendant from that.

use std::sync::Arc;

use botferry_engine::{
    graph::{Inputs, Machine, Setting, effective_budget},
    lifecycle::{Admission, Code, Invocation, Launch, Relation, Run},
};
use botferry_queue_schema::InlineBlob;
use botferry_types::RunKey;
use serde_json::{Map, Value};

use crate::{
    ApiError, Publisher,
    code::{Origin, Prepared},
    waivers::check_waivers,
};

/// What a continuation changes about the original launch.
#[derive(Default)]
pub struct Amendment {
    pub vars: Map<String, Value>,
    pub budget: Map<String, Value>,
    pub without: Vec<String>,
    /// The caller supplied the source, so no name stands for it any more.
    pub own_source: bool,
}

/// Code and launch options that are checked against each other.
#[derive(Clone)]
pub struct Continuation {
    pub code: Code,
    pub inline: Vec<InlineBlob>,
    pub launch: Launch,
    pub workflow: String,
}

impl Continuation {
    pub fn unchanged(run: &Run) -> Self {
        let (launch, workflow) = (run.launch.clone(), run.invocation.workflow.clone());
        Self { code: run.code.clone(), inline: Vec::new(), launch, workflow }
    }
}

pub fn by_name(run: &Run) -> Option<Origin> {
    run.launch.named.then(|| Origin::Named(run.launch.bot.clone()))
}

impl Publisher {
    pub(crate) async fn unchanged_current_code(&self, run: &Run) -> Result<Continuation, ApiError> {
        let prepared = self.code_for(run, by_name(run)).await?;
        if prepared.code.workflow_hash != run.code.workflow_hash {
            return Err(ApiError::new("workflow_changed", "the workflow has changed"));
        }
        self.amend(run, prepared, Amendment::default()).await
    }

    /// Without an origin, the bytes that the run has.
    pub(crate) async fn code_for(
        &self,
        run: &Run,
        origin: Option<Origin>,
    ) -> Result<Arc<Prepared>, ApiError> {
        match origin {
            Some(origin) => self.shelf.prepare(&run.tenant, origin).await,
            None => self.shelf.recall(run).await,
        }
    }

    pub(crate) async fn amend(
        &self,
        run: &Run,
        prepared: Arc<Prepared>,
        amendment: Amendment,
    ) -> Result<Continuation, ApiError> {
        let mut inputs: Inputs = self.ledger.read(&run.tenant, &run.launch.inputs).await?;
        inputs.vars.extend(amendment.vars);
        inputs.budget.extend(amendment.budget);
        let mut launch = run.launch.clone();
        launch.without.extend(amendment.without);
        prepared.add_waivers_to(&mut launch.without);
        launch.without.sort();
        launch.without.dedup();
        launch.named &= !amendment.own_source;
        let (tenant, plan) = (&run.tenant, &prepared.plan);
        let unsupported = self.unsupported_in(tenant, &launch.pool, plan, &launch.without).await?;
        launch.waived |= check_waivers(&unsupported, &launch.without)?;
        launch.warnings = self.warnings(tenant, plan, &inputs).await?;
        launch.budget = effective_budget(prepared.plan.entry_workflow(), &inputs.budget)?;
        launch.inputs = self.bind(&run.tenant, &prepared.plan, inputs).await?;
        self.check_secrets(&run.tenant, &prepared.plan, &launch).await?;
        if prepared.code.plan != run.code.plan {
            self.check_checkpoint_fits(run, &prepared, &launch).await?;
        }
        let (code, inline) = (prepared.code.clone(), prepared.inline.clone());
        Ok(Continuation {
            code,
            inline,
            launch,
            workflow: prepared.plan.entry_workflow().name.clone(),
        })
    }

    /// Refusing here leaves the run as it is, where a runner could only fail it.
    async fn check_checkpoint_fits(
        &self,
        run: &Run,
        prepared: &Prepared,
        launch: &Launch,
    ) -> Result<(), ApiError> {
        let checkpoint = self.ledger.open_checkpoint(run).await?;
        let setting = Setting {
            run_id: run.run_id.clone(),
            session_owner: run.session_owner().clone(),
            inputs: self.ledger.read(&run.tenant, &launch.inputs).await?,
            environment: Default::default(),
            collection_dir: String::new(),
            secrets: Default::default(),
        };
        let entries = self.ledger.entries(&run.tenant, &checkpoint).await?;
        Machine::new(prepared.plan.clone(), setting, entries).map(drop).map_err(|reason| {
            ApiError::new("checkpoint_mismatch", reason.message)
                .hint("--frozen continues on the original bytes")
        })
    }

    pub(crate) async fn descend(
        &self,
        parent: &Run,
        relation: Relation,
        invocation: Invocation,
        next: Continuation,
        note: Option<String>,
    ) -> Result<Run, ApiError> {
        if !self.ledger.bequeath(parent).await? {
            let message = format!("run {} went on while it was being read", parent.run_id);
            return Err(ApiError::new("run_changed", message).hint("ask again"));
        }
        let run_id = match invocation.retry {
            0 => invocation.id.clone(),
            _ => parent.run_id.successor(),
        };
        let admission = Admission {
            key: RunKey::new(&parent.tenant, &run_id),
            version: self.version_for(&next.launch).max(parent.format),
            launch: next.launch,
            code: next.code,
            invocation: Invocation { workflow: next.workflow, ..invocation },
            parent: Some((parent, relation)),
            note,
        };
        self.admit(admission, next.inline).await
    }
}
