//! The programs that a plan's nodes need, and whether a run can complete without some of them.
//!
//! A run is given up only if every way on meets such a node. Anything in doubt counts as a way.

use std::collections::{BTreeMap, BTreeSet};

use botferry_lang::{
    Plan,
    plan::{
        Action, Backend, Language, ModelSettings, Node, NodeId, NodeKind, Part, Template, Tool,
        Workflow, WorkflowId,
    },
};

use super::{Operation, SUBBOT_DEPTH_MAX};

/// For a bot that installs a program itself.
pub const PROGRAMS_WAIVER: &str = "programs";

/// By program, the nodes that fail without it, or silently do less.
#[derive(Clone, Debug, Default)]
pub struct Needs(BTreeMap<String, Vec<(WorkflowId, NodeId)>>);

impl Needs {
    pub fn of(plan: &Plan) -> Self {
        let mut needs = Self::default();
        for (id, workflow) in (0..).map(WorkflowId).zip(&plan.workflows) {
            for (node_id, node) in (0..).map(NodeId).zip(&workflow.nodes) {
                for program in programs_of(workflow, node) {
                    needs.0.entry(program).or_default().push((id, node_id));
                }
            }
        }
        needs
    }

    /// Those that are not met. None if all are.
    pub fn unmet(&self, is_installed: impl Fn(&str) -> bool) -> Option<Self> {
        let unmet = self.0.iter().filter(|(program, _)| !is_installed(program));
        let unmet = unmet.map(|(program, nodes)| (program.clone(), nodes.clone()));
        Some(Self(unmet.collect())).filter(|unmet| !unmet.0.is_empty())
    }

    /// Each program, with the first node that needs it.
    pub fn describe(&self, plan: &Plan) -> String {
        let each = self.0.iter().map(|(program, nodes)| {
            let (workflow, node) = nodes[0];
            format!("`{program}` (node `{}`)", plan[workflow][node].name)
        });
        each.collect::<Vec<_>>().join(", ")
    }

    /// Whether the run could complete after this operation, and cannot without these programs.
    pub fn block(&self, plan: &Plan, operation: &Operation) -> bool {
        let root = plan.entry_workflow();
        let is_subbot = |node: &Node| matches!(node.kind, NodeKind::Subbot(_));
        let may_be_there = |node: &&Node| match operation.run_id.is_root() {
            true => node.name == operation.node,
            false => is_subbot(node),
        };
        let edges = root.nodes.iter().filter(may_be_there).flat_map(|node| &node.outgoing);
        let next: Vec<_> = edges.map(|edge| root[*edge].to).collect();
        let completes = |barred| {
            Search { plan, barred, children: BTreeMap::new() }.completes(
                plan.entry,
                next.clone(),
                0,
            )
        };
        !completes(self.0.values().flatten().copied().collect()) && completes(BTreeSet::new())
    }
}

struct Search<'a> {
    plan: &'a Plan,
    barred: BTreeSet<(WorkflowId, NodeId)>,
    /// Whether each can complete. One that is being searched counts as if it could.
    children: BTreeMap<WorkflowId, bool>,
}

impl Search<'_> {
    fn completes(&mut self, id: WorkflowId, mut ahead: Vec<NodeId>, depth: usize) -> bool {
        let workflow = &self.plan[id];
        let fan_outs = workflow.nodes.iter().filter_map(|node| match &node.kind {
            NodeKind::Router(router) => router.fan_out(),
            _ => None,
        });
        // A branch may never start, or fail alone.
        let in_branches: BTreeSet<_> = fan_outs.flat_map(|fan_out| &fan_out.members).collect();
        let mut seen = BTreeSet::new();
        while let Some(node_id) = ahead.pop() {
            if node_id == NodeId::DONE {
                return true;
            }
            if seen.insert(node_id)
                && (in_branches.contains(&node_id) || self.passes(id, node_id, depth))
            {
                ahead.extend(workflow[node_id].outgoing.iter().map(|edge| workflow[*edge].to));
            }
        }
        false
    }

    fn passes(&mut self, id: WorkflowId, node_id: NodeId, depth: usize) -> bool {
        let NodeKind::Subbot(subbot) = &self.plan[id][node_id].kind else {
            return !self.barred.contains(&(id, node_id));
        };
        let Some(child) = subbot.workflow.filter(|_| depth < SUBBOT_DEPTH_MAX) else { return true };
        if !self.children.contains_key(&child) {
            self.children.insert(child, true);
            let completes = self.completes(child, vec![self.plan[child].entry], depth + 1);
            self.children.insert(child, completes);
        }
        self.children[&child]
    }
}

fn programs_of(workflow: &Workflow, node: &Node) -> BTreeSet<String> {
    match &node.kind {
        // A postcondition decides in place of the command, and may spare it.
        NodeKind::Tool(Tool { action, postcondition: None, .. }) => match action {
            Action::Script { language: Language::Python, .. } => ["python3".into()].into(),
            Action::Script { language: Language::Node, .. } => ["node".into()].into(),
            Action::Command(text) | Action::Script { text, .. } => shell_programs(text),
            Action::Builtin(_) | Action::Connector(_) => BTreeSet::new(),
        },
        NodeKind::Agent(model) | NodeKind::Judge(model) => {
            let settings = ModelSettings { node: &model.settings, workflow: &workflow.settings };
            let has_other_ways =
                !settings.text("command").is_empty() || settings.fallbacks().next().is_some();
            let backend =
                Backend::choose(settings.text("backend"), settings.text("default_backend"));
            let program = backend.ok().filter(|_| !has_other_ways).and_then(Backend::program);
            program.map(String::from).into_iter().collect()
        }
        _ => BTreeSet::new(),
    }
}

fn shell_programs(template: &Template) -> BTreeSet<String> {
    let text = template.parts.iter().map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Slot(slot) => (!slot.raw).then_some("${value}"),
    });
    let text: Option<String> = text.collect();
    text.map(|text| botferry_shell::certain_programs(&text)).unwrap_or_default()
}
