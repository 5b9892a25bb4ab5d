//! Notes what model nodes ask of a backend that cannot give it.

use super::{Lowering, features::Feature};
use crate::plan::{Backend, ModelSettings, NodeKind, Router};

impl Lowering<'_, '_> {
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
                let refusal = match names.map(|(own, default)| Backend::choose(own, default)) {
                    Some(Err(why)) => Some((Feature::BACKENDS, why)),
                    Some(Ok(backend)) if has_tools => {
                        let why = backend.check_restrictions(settings).err();
                        why.map(|why| (Feature::RESTRICTIONS, why))
                    }
                    _ => None,
                };
                let place = |why| Some(format!("node `{}`: {why}", node.name));
                found.extend(refusal.map(|(feature, why)| (feature, place(why), span)));
            }
        }
        for (feature, message, span) in found {
            self.note_as(feature, message, span);
        }
    }
}

/// What a setting comes to if no variable is set, unless only the run can tell.
fn likely(written: &str) -> Option<&str> {
    let default = || written.strip_prefix("${")?.strip_suffix('}')?.split_once(":-");
    Some(default().map_or(written, |(_, default)| default)).filter(|text| !text.contains('$'))
}
