//! Where a node's calls go: its own route with each of its providers, then its fallbacks.

use std::fmt;

use botferry_lang::{
    Plan,
    plan::{ModelSettings, NodeKind, Policy, likely, texts},
};

use super::{Talk, brief::Task};
use crate::{
    graph::{
        Backend, Cause, Inputs, Machine, Route,
        failure::{Fault, INVALID_SETTING},
        inputs::override_budget,
        scene::Scene,
        store::Scope,
    },
    list_price,
};

const DEFAULT_CAUSES: [&str; 2] = ["usage_window", "unavailable"];
const PROVIDER_CAUSES: [&str; 4] = ["usage_window", "auth", "unavailable", "transient_exhausted"];

pub(super) struct Candidate<'a> {
    /// None skips the node.
    pub route: Option<Route>,
    on: Vec<&'a str>,
}

impl Candidate<'_> {
    pub fn takes(&self, cause: Cause) -> bool {
        let name = match cause {
            Cause::UsageWindow => "usage_window",
            Cause::Auth => "auth",
            Cause::Unavailable => "unavailable",
            Cause::TransientExhausted => "transient_exhausted",
            Cause::Other => "any",
        };
        self.on.iter().any(|taken| *taken == name || *taken == "any")
    }
}

/// The first is never a skip.
pub(super) fn candidates<'a>(
    scene: &Scene,
    settings: ModelSettings<'a>,
) -> Result<Vec<Candidate<'a>>, Fault> {
    let backend_or = |written: &str, default: &str| {
        let written = scene.setting(written)?.unwrap_or_default();
        Backend::choose(&written, default).map_err(|why| Fault::new(INVALID_SETTING, why))
    };
    let default = scene.setting(settings.text("default_backend"))?.unwrap_or_default();
    let backend = backend_or(settings.text("backend"), &default)?;
    let model = scene.setting(settings.text("model"))?;
    let providers = scene.setting(settings.text("provider"))?.unwrap_or_default();
    let providers = providers.split(',').map(str::trim).filter(|name| !name.is_empty());
    let mut providers: Vec<_> = providers.map(|name| Some(name.to_owned())).collect();
    providers.resize(providers.len().max(1), None);
    let own = providers.into_iter().map(|provider| Candidate {
        route: Some(Route { backend, model: model.clone(), provider }),
        on: PROVIDER_CAUSES.into(),
    });
    let mut all: Vec<_> = own.collect();
    // One with a condition is reached only under a waiver, and is then left out.
    for fallback in settings.fallbacks().filter(|fallback| fallback["when"].is_null()) {
        let text = |name: &str| fallback[name].as_str().unwrap_or_default();
        let other = backend_or(text("backend"), &backend.to_string())?;
        let route = Route {
            backend: other,
            model: scene.setting(text("model"))?.or(model.clone().filter(|_| other == backend)),
            provider: scene.setting(text("provider"))?,
        };
        let on: Vec<_> = texts(&fallback["on"]).collect();
        all.push(Candidate {
            route: (text("action") != "skip").then_some(route),
            on: if on.is_empty() { DEFAULT_CAUSES.into() } else { on },
        });
    }
    Ok(all)
}

impl Machine {
    /// The talk's route. If an edit or the environment has changed its backend, it starts anew.
    pub(super) fn route(
        &self,
        id: &Scope,
        settings: ModelSettings,
        talk: &mut Talk,
    ) -> Result<Route, Fault> {
        let candidate = candidates(&self.scene(id), settings)?.into_iter().nth(talk.route);
        let fits = |route: &Route| talk.backend.is_none_or(|backend| backend == route.backend);
        match candidate.and_then(|candidate| candidate.route).filter(fits) {
            Some(route) => Ok(route),
            None => {
                *talk = Talk::default();
                self.route(id, settings, talk)
            }
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "backend `{}`", self.backend)?;
        self.model.iter().try_for_each(|model| write!(f, ", model `{model}`"))?;
        self.provider.iter().try_for_each(|provider| write!(f, ", provider `{provider}`"))
    }
}

/// What a launch says if it has a cost cap, and a model whose cost may stay unknown.
pub fn cost_cap_warning(plan: &Plan, inputs: &Inputs) -> Option<String> {
    let mut root = plan.entry_workflow().budget.clone();
    override_budget(&mut root, &inputs.budget).ok()?;
    let workflows = plan.workflows.iter().enumerate().filter(|(index, workflow)| {
        root.max_cost_usd.is_some()
            || *index != plan.entry.index() && workflow.budget.max_cost_usd.is_some()
    });
    let mut unpriced = workflows.flat_map(|(_, workflow)| {
        workflow.nodes.iter().filter(|node| {
            let task = match &node.kind {
                NodeKind::Agent(_) | NodeKind::Judge(_) => Task::Agent,
                NodeKind::Router(_) if node.kind.model().is_some() => Task::Route,
                NodeKind::Human(human) if human.interaction.asks_a_model() => {
                    Task::Fill { may_escalate: false }
                }
                NodeKind::Tool(tool) if tool.policy == Policy::Recover => Task::Rewrite,
                _ => return false,
            };
            let own = task.settings(node);
            let settings = ModelSettings { node: &own, workflow: &workflow.settings };
            !is_priced(settings)
        })
    });
    let first = unpriced.next().filter(|_| inputs.rehearsal.is_none())?;
    let others = match unpriced.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    Some(format!(
        "`max_cost_usd` cannot be enforced for `{}`{others} unless `BOTFERRY_PRICES` has the \
         model, which has no list price; `max_tokens` needs none",
        first.name
    ))
}

/// Whether each of a node's routes has a listed model, or a backend that reports its own cost.
fn is_priced(settings: ModelSettings) -> bool {
    let own = [settings.text("backend"), settings.text("model")];
    let others = settings.fallbacks().map(|fallback| {
        ["backend", "model"].map(|name| fallback[name].as_str().unwrap_or(settings.text(name)))
    });
    let default = likely(settings.text("default_backend")).unwrap_or_default();
    others.chain([own]).all(|[backend, model]| {
        let backend = likely(backend).map(|backend| Backend::choose(backend, default));
        let model = likely(model).unwrap_or_default();
        backend == Some(Ok(Backend::ClaudeCode))
            || list_price(model.split_once('/').map_or(model, |(_, name)| name)).is_some()
    })
}
