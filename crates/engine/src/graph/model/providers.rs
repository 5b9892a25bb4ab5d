//! Which provider a model's name means, and which providers a plan cannot do without.

use std::collections::BTreeMap;

use botferry_lang::{
    Plan,
    plan::{ModelSettings, NodeKind, Router},
};

use crate::graph::Backend;

/// Those that have an address of their own.
pub const KNOWN_PROVIDERS: [&str; 2] = ["anthropic", "openai"];

/// The names of a provider's key and address, such as `OPENAI_API_KEY` and `OPENAI_BASE_URL`.
pub fn provider_variables(provider: &str) -> [String; 2] {
    let prefix = provider.to_ascii_uppercase().replace('-', "_");
    [format!("{prefix}_API_KEY"), format!("{prefix}_BASE_URL")]
}

/// The provider that a model's name states or implies, and the rest of the name.
pub fn split_model<'a>(name: &'a str, provider: Option<&'a str>) -> Option<(&'a str, &'a str)> {
    let implied = match name.as_bytes() {
        _ if name.starts_with("claude") => Some("anthropic"),
        [b'g', b'p', b't', ..] | [b'o', b'0'..=b'9', ..] => Some("openai"),
        _ => provider,
    };
    name.split_once('/').or(Some(name).zip(implied).map(|(name, maker)| (maker, name)))
}

/// Each with a node that has no other route, whatever the runner's variables are.
pub fn needed_providers(plan: &Plan) -> BTreeMap<&str, &str> {
    let mut needed = BTreeMap::new();
    for workflow in &plan.workflows {
        for node in &workflow.nodes {
            let (NodeKind::Agent(model)
            | NodeKind::Judge(model)
            | NodeKind::Router(Router::Llm { model, .. })) = &node.kind
            else {
                continue;
            };
            let settings = ModelSettings { node: &model.settings, workflow: &workflow.settings };
            if let Some(provider) = sole_provider(settings) {
                needed.entry(provider).or_insert(node.name.as_str());
            }
        }
    }
    needed
}

fn sole_provider(settings: ModelSettings<'_>) -> Option<&str> {
    if !settings.text("provider").is_empty() || settings.fallbacks().next().is_some() {
        return None;
    }
    let model = Some(settings.text("model")).filter(|model| !model.contains('$'))?;
    let provider = match Backend::choose(settings.text("backend"), settings.text("default_backend"))
    {
        Ok(Backend::ClaudeCode) if !model.contains('/') => Some("anthropic"),
        Ok(Backend::Codex) if !model.contains('/') => Some("openai"),
        Ok(_) => split_model(model, None).map(|(maker, _)| maker),
        Err(_) => None,
    };
    provider.filter(|provider| KNOWN_PROVIDERS.contains(provider))
}
