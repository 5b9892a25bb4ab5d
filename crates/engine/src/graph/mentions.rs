//! Finds out whether a workflow reads what the interpreter keeps only on demand.

use botferry_lang::plan::{
    Action, Cap, Expr, Guard, NodeKind, Reference, Root, Router, Template, Term, Workflow,
};

/// The key under which an output holds its node's duration.
pub(super) const DURATION_KEY: &str = "_duration_ms";

#[derive(Clone, Copy, Default)]
pub(super) struct Mentions {
    pub duration: bool,
    pub previous_output: bool,
}

impl Mentions {
    pub fn of(workflow: &Workflow) -> Self {
        let mut found = Self::default();
        found.templates(&workflow.prompts);
        found.templates(workflow.foreaches.iter().map(|foreach| &foreach.over));
        for each in &workflow.loops {
            match &each.cap {
                Cap::Template(template) => found.templates([template]),
                Cap::Expr(expr) => found.expr(expr),
                Cap::Fixed(_) | Cap::Unbounded(_) => {}
            }
        }
        found.templates(workflow.presets.values().flat_map(|preset| &preset.focus));
        for edge in &workflow.edges {
            found.templates(edge.with.values());
            if let Some(Guard::Expr(expr)) = &edge.guard {
                found.expr(expr);
            }
        }
        for node in &workflow.nodes {
            match &node.kind {
                NodeKind::Tool(tool) => {
                    found.templates(&tool.postcondition);
                    if let Action::Command(text) | Action::Script { text, .. } = &tool.action {
                        found.templates([text]);
                    }
                }
                NodeKind::Compute(fields) => fields.iter().for_each(|(_, expr)| found.expr(expr)),
                NodeKind::Router(Router::FanOutEach(each)) => found.templates([&each.over]),
                NodeKind::Subbot(subbot) => found.templates(subbot.with.values()),
                NodeKind::Emit { with, .. } => found.templates(with.values()),
                NodeKind::Fail(fail) => found.templates(&fail.message),
                _ => {}
            }
        }
        found
    }

    fn templates<'t>(&mut self, templates: impl IntoIterator<Item = &'t Template>) {
        let slots = templates.into_iter().flat_map(Template::slots);
        slots.for_each(|slot| self.reference(&slot.reference));
    }

    fn expr(&mut self, expr: &Expr) {
        for term in &expr.terms {
            match term {
                Term::Path(reference) => self.reference(reference),
                Term::Text(text) => self.duration |= text == DURATION_KEY,
                _ => {}
            }
        }
    }

    fn reference(&mut self, Reference { root, path }: &Reference) {
        self.duration |= path.iter().any(|name| name == DURATION_KEY);
        self.previous_output |= matches!(root, Root::Loop(_))
            && path.first().is_none_or(|member| member == "previous_output");
    }
}
