//! What a launch of a bot can set, for a client that makes a form of it.

use std::collections::BTreeMap;

use axum::{Json, extract::State};
use botferry_engine::graph::effective_budget;
use botferry_lang::plan::{Effect, Workflow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    ApiError, Caller,
    code::Origin,
    http::{Shared, extract::Segments},
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct DeclaredVar {
    name: String,
    /// As the language spells it, such as `string[]`.
    #[serde(rename = "type")]
    type_name: String,
    default: Option<Value>,
    /// Empty if any value will do.
    choices: Vec<String>,
    /// A regular expression that the value must match.
    matching: Option<String>,
}

pub fn declared_vars(workflow: &Workflow) -> Vec<DeclaredVar> {
    let declared = workflow.vars.iter().map(|(name, var)| DeclaredVar {
        name: name.clone(),
        type_name: var.ty.to_string(),
        default: var.default.clone(),
        choices: var.choices.clone(),
        matching: var.matching.clone(),
    });
    declared.collect()
}

#[derive(Serialize, JsonSchema)]
pub struct BotInputs {
    vars: Vec<DeclaredVar>,
    /// The vars that each preset sets.
    presets: BTreeMap<String, BTreeMap<String, Value>>,
    /// The bot's own caps.
    budget: Map<String, Value>,
    /// What a launch must name in `without`, each with the reason.
    waivers: BTreeMap<String, String>,
}

pub async fn show(
    State(publisher): Shared,
    caller: Caller,
    Segments(mut segments): Segments,
) -> Result<Json<BotInputs>, ApiError> {
    let name = segments.remove("name").unwrap_or_default();
    if !caller.reaches(&name) {
        caller.require_all_bots("read another bot")?;
    }
    let prepared = publisher.shelf.prepare(&caller.tenant, Origin::Named(name)).await?;
    let (workflow, mut waived) = (prepared.plan.entry_workflow(), Vec::new());
    prepared.add_waivers_to(&mut waived);
    let features = prepared.plan.unsupported().iter();
    let waivers = features.filter(|it| it.effect == Effect::Waivable && !waived.contains(&it.name));
    let presets = workflow.presets.iter().map(|(name, it)| (name.clone(), it.vars.clone()));
    Ok(Json(BotInputs {
        vars: declared_vars(workflow),
        presets: presets.collect(),
        budget: effective_budget(workflow, &Map::new())?,
        waivers: waivers.map(|it| (it.name.clone(), it.message.clone())).collect(),
    }))
}
