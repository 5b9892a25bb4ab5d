//! An attempt's code, read from its snapshot alone: never from a catalog or a stored bot.

use axum::{Json, extract::State};
use botferry_bundle::{LayerFile, LayerRef, Snapshot, read_layer};
use botferry_engine::{
    graph::effective_budget,
    lifecycle::{Attempt, PlanDelta},
};
use botferry_lang::{Plan, plan::Drawing};
use botferry_ledger::{Found, LedgerError, off_thread, parse_code};
use botferry_types::{Digest, RunId, RunKey, error_chain};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::attempt_named;
use crate::{
    ApiError, Publisher,
    bots::{DeclaredVar, declared_vars},
    http::{
        Shared,
        extract::{Parameters, Target},
        openapi::Download,
    },
};

/// Of all texts in one reply. Real bots have a tenth of this, and a layer's route gives the rest.
const TEXT_BYTES_MAX: usize = 4 << 20;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WorkflowView {
    pub run_id: RunId,
    /// Null until the run's first attempt.
    pub attempt: Option<Attempt>,
    pub provenance: CodeProvenance,
    pub snapshot: Digest,
    pub plan: Digest,
    /// The changes that led to `plan`, oldest first.
    pub plan_deltas: Vec<PlanDelta>,
    /// This and the next five are of the run's own workflow, which for a child is not the entry's.
    pub workflow_hash: Digest,
    pub name: String,
    pub path: String,
    pub budget: Map<String, Value>,
    pub vars: Vec<DeclaredVar>,
    pub graph: Drawing,
    pub collection: Snapshot,
    pub sources: Vec<SourceFile>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CodeProvenance {
    AttemptSnapshot,
    /// The code that the first attempt is to execute.
    Launch,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SourceFile {
    pub path: String,
    pub bytes: usize,
    pub executable: bool,
    pub digest: Digest,
    /// Null if it is not UTF-8, or if the reply has no room for it. `.bot` files get room first.
    pub text: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowParameters {
    /// An attempt's id, or its number from 1. The default is the latest.
    attempt: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LayerParameters {
    /// An attempt's id, or its number from 1. The default is the latest.
    attempt: Option<String>,
    /// Of a layer of the collection. The default is its root.
    name: Option<String>,
}

struct Executed {
    found: Found,
    attempt: Option<Attempt>,
    /// Of `collection` and `plan`.
    digests: (Digest, Digest),
    collection: Snapshot,
    plan: Plan,
}

fn missing(message: String) -> ApiError {
    ApiError::new("attempt_snapshot_missing", message).detail("source", "attempt_snapshot")
}

fn altered(what: String) -> ApiError {
    LedgerError::unreadable(what, "it does not match its id").into()
}

impl Publisher {
    async fn code_blob(&self, key: &RunKey, digest: &Digest) -> Result<Bytes, ApiError> {
        match self.ledger.content(&key.tenant, digest).await {
            Err(lost @ LedgerError::BlobMissing(_)) => {
                Err(missing(format!("the attempt's code is lost: {lost}"))
                    .hint("launching the same bytes again stores them afresh"))
            }
            content => Ok(content?.into()),
        }
    }

    async fn executed(&self, key: &RunKey, attempt: Option<&str>) -> Result<Executed, ApiError> {
        let found = self.ledger.find(key).await?;
        let Found { root, child, .. } = &found;
        let attempt = match attempt {
            Some(name) => Some(attempt_named(&found, name)?),
            None => root.attempts_of(child.as_ref()).last(),
        };
        if let Some(attempt) = attempt.filter(|it| it.digest(&root.run_id) != it.id) {
            return Err(altered(format!("attempt {}", attempt.id)));
        }
        let digests =
            attempt.map_or((root.code.snapshot, root.code.plan), |it| (it.snapshot, it.plan));
        let (snapshot, plan) =
            tokio::try_join!(self.code_blob(key, &digests.0), self.code_blob(key, &digests.1))?;
        let (collection, plan) = off_thread(move || parse_code(&snapshot, &plan)).await?;
        Ok(Executed { attempt: attempt.cloned(), found, digests, collection, plan })
    }
}

fn sources(layers: Vec<(LayerRef, Bytes)>) -> Result<Vec<SourceFile>, LedgerError> {
    let mut files = Vec::new();
    for (layer, tar) in layers {
        let corrupt =
            |e| LedgerError::BlobCorrupt { digest: layer.digest, reason: error_chain(&e) };
        let members = read_layer(&tar, &layer).map_err(corrupt)?.into_iter();
        files.extend(
            members.map(|it| LayerFile { path: format!("{}/{}", layer.name, it.path), ..it }),
        );
    }
    files.sort_by_key(|file| (!file.path.ends_with(".bot"), file.content.len()));
    let mut room = TEXT_BYTES_MAX;
    let shown = files.into_iter().map(|LayerFile { path, content, executable }| {
        let text = str::from_utf8(&content).ok().filter(|text| text.len() <= room);
        room -= text.map_or(0, str::len);
        let (bytes, digest) = (content.len(), Digest::of(&content));
        SourceFile { path, bytes, executable, digest, text: text.map(String::from) }
    });
    let mut shown: Vec<_> = shown.collect();
    shown.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(shown)
}

pub async fn show(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<WorkflowParameters>,
) -> Result<Json<WorkflowView>, ApiError> {
    let Executed { found, attempt, digests, collection, plan } =
        publisher.executed(&key, parameters.attempt.as_deref()).await?;
    let (workflow, budget) = match &found.child {
        None => {
            let budget = attempt.as_ref().map_or(&found.root.launch.budget, |it| &it.budget);
            (plan.entry_workflow(), budget.clone())
        }
        Some(child) => {
            let paths = [child.bot.clone(), format!("{}/main.bot", child.bot)];
            let workflow = plan.workflows.iter().find(|workflow| paths.contains(&workflow.path));
            let lacking = || missing(format!("the attempt's code has no `{}`", child.bot));
            let workflow = workflow.ok_or_else(lacking)?;
            (workflow, effective_budget(workflow, &Map::new())?)
        }
    };
    let active = attempt.as_ref().map_or(found.root.active_plan(), |it| it.active_plan);
    let mut plan_deltas = found.root.deltas;
    while plan_deltas.pop_if(|delta| delta.id != active).is_some() {}
    if let Some(delta) = plan_deltas.iter().find(|it| it.digest(&found.root.run_id) != it.id) {
        return Err(altered(format!("plan delta {}", delta.ordinal)));
    }
    let mut layers = Vec::new();
    for layer in &collection.layers {
        layers.push((layer.clone(), publisher.code_blob(&key, &layer.digest).await?));
    }
    Ok(Json(WorkflowView {
        run_id: key.run_id,
        provenance: match attempt {
            Some(_) => CodeProvenance::AttemptSnapshot,
            None => CodeProvenance::Launch,
        },
        attempt,
        snapshot: digests.0,
        plan: digests.1,
        plan_deltas,
        workflow_hash: workflow.hash,
        name: workflow.name.clone(),
        path: workflow.path.clone(),
        budget,
        vars: declared_vars(workflow),
        graph: plan.drawing(workflow),
        collection,
        sources: publisher.shelf.in_turn(move || sources(layers)).await?,
    }))
}

pub async fn layer(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(LayerParameters { attempt, name }): Parameters<LayerParameters>,
) -> Result<Download, ApiError> {
    let Snapshot { root, layers, .. } =
        publisher.executed(&key, attempt.as_deref()).await?.collection;
    let name = name.unwrap_or(root);
    let layer = layers.iter().find(|layer| layer.name == name).ok_or_else(|| {
        ApiError::new("layer_not_found", format!("the attempt's code has no layer {name:?}"))
    })?;
    Ok(Download(publisher.code_blob(&key, &layer.digest).await?.into()))
}

#[cfg(test)]
mod tests {
    use botferry_bundle::{Catalog, freeze_inline};

    use super::*;

    #[test]
    fn a_text_is_left_out_past_the_limit() {
        let is_shown = |bytes: usize| {
            let frozen = freeze_inline(&Catalog::new(None), &" ".repeat(bytes)).unwrap();
            let layer = (frozen.snapshot.layers[0].clone(), frozen.layers[0].tar.clone());
            sources(vec![layer]).unwrap()[0].text.is_some()
        };
        assert!(is_shown(TEXT_BYTES_MAX) && !is_shown(TEXT_BYTES_MAX + 1));
    }
}
