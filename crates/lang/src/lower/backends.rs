//! Notes what model nodes ask of a backend that cannot give it.

use super::{Lowering, features::Feature, properties::Properties};
use crate::{
    code::Code,
    plan::{
        Backend, FALLBACK_CAUSES, ModelSettings, NodeKind, Router, likely, mcp_server_of, texts,
    },
    syntax::find,
};

impl Lowering<'_, '_> {
    pub(super) fn check_fallbacks(&mut self, node: &Properties) {
        let fallbacks = node.written("fallbacks").map_or(&[][..], |entry| entry.block());
        let lists = fallbacks.iter().filter_map(|fallback| find(fallback.block(), "on"));
        for cause in lists.flat_map(|list| list.value.items()) {
            if !FALLBACK_CAUSES.contains(&cause.as_str()) {
                let message = format_args!("no call fails with `{}`", cause.text);
                let known = FALLBACK_CAUSES.into_iter();
                self.report.add_unknown(Code::NoEffect, cause.span, message, cause.as_str(), known);
            }
        }
    }

    /// Runs once the workflow's own settings are known.
    pub(super) fn check_backends(&mut self) {
        let mut found = Vec::new();
        for (node, &span) in self.workflow.nodes.iter().zip(&self.places.nodes) {
            let (model, has_tools) = match &node.kind {
                NodeKind::Agent(model) | NodeKind::Judge(model) => (model, true),
                NodeKind::Router(Router::Llm { model, .. }) => (model, false),
                _ => continue,
            };
            let settings =
                ModelSettings { node: &model.settings, workflow: &self.workflow.settings };
            if has_tools && settings.text("interaction") == "async" {
                found.push((Feature::ASYNC_QUESTIONS, None, span));
            }
            if settings.fallbacks().any(|fallback| !fallback["when"].is_null()) {
                found.push((Feature::FALLBACK_CONDITIONS, None, span));
            }
            let others = settings.fallbacks().filter_map(|fallback| fallback["backend"].as_str());
            for written in others.chain([settings.text("backend")]) {
                let names = likely(written).zip(likely(settings.text("default_backend")));
                let lacks = match names.map(|(own, default)| Backend::choose(own, default)) {
                    Some(Err(why)) => vec![(Feature::BACKENDS, why)],
                    Some(Ok(backend)) if has_tools => lacks(backend, settings),
                    _ => Vec::new(),
                };
                let place = |why| Some(format!("node `{}`: {why}", node.name));
                found.extend(lacks.into_iter().map(|(feature, why)| (feature, place(why), span)));
            }
        }
        for (feature, message, span) in found {
            self.note_as(feature, message, span);
        }
    }
}

fn lacks(backend: Backend, agent: ModelSettings) -> Vec<(Feature, String)> {
    let refusal = backend.check_restrictions(agent).err();
    let mut lacks = Vec::from_iter(refusal.map(|why| (Feature::RESTRICTIONS, why)));
    let tools = || texts(agent.get("tools"));
    let missing: Vec<_> = tools().filter(|tool| backend.lacks_tool(tool)).collect();
    if !missing.is_empty() {
        let why = format!("backend `{backend}` has no tool `{}`", missing.join("`, `"));
        lacks.push((Feature::MISSING_TOOLS, why));
    }
    let is_sse = |server: &&str| agent.get("mcp_server")[*server]["transport"] == "sse";
    if let Some(server) = tools().filter_map(mcp_server_of).find(is_sse)
        && backend != Backend::ClaudeCode
    {
        let why = format!("`{backend}` does not speak `sse`; give `{server}` `transport: http`");
        lacks.push((Feature::BACKENDS, why));
    }
    lacks
}
