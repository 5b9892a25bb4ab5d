//! Finds where each fan-out's branches meet, what they run, and which of them can write.

use std::cell::Cell;

use serde_json::Value;

use super::{
    Places,
    components::Components,
    walk::{Direction, Walker},
};
use crate::{
    code::Code,
    plan::{Branch, Edge, FanOut, FanOutEach, Node, NodeId, NodeKind, Router, Workflow},
    report::Report,
};

const READING_TOOLS: &[&str] =
    &["read_file", "list_files", "search_codebase", "tree", "git_diff", "git_status"];

/// Whether a node can collect branches.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Join {
    No,
    /// It has `await`, or ordinary edges from several nodes.
    Free,
    /// It collects a fan-out, and nothing else leads to it.
    Taken,
}

pub fn describe(
    workflow: &mut Workflow,
    forward: &Components,
    walker: &mut Walker,
    places: &Places,
    report: &mut Report,
) {
    let mut joins: Vec<_> = workflow.nodes.iter().map(|node| join(workflow, node)).collect();
    // Later routers first, so that one in a branch takes its collector before the outer one looks.
    for &id in &forward.order {
        let NodeKind::Router(router) = &workflow[id].kind else { continue };
        if router.fan_out().is_none() {
            continue;
        }
        let collector = collector(workflow, id, &joins, walker);
        let found = branches(workflow, id, collector, walker);
        if let Some(collector) = collector.filter(|&node| node != NodeId::DONE) {
            let is_own = |from| from == id || found.members.binary_search(&from).is_ok();
            if sources(workflow, &workflow[collector]).all(is_own) {
                joins[collector.index()] = Join::Taken;
            }
        }
        let writers = found.branches.iter().filter(|branch| branch.mutates).count();
        let in_sequence = workflow.budget.max_parallel_branches == Some(1);
        let hazard = match router {
            Router::FanOutAll(_) if writers > 1 => Some("several of its branches can write"),
            Router::FanOutEach(_) if writers > 0 && !in_sequence => {
                Some("its branch can write, and is not `parallel_safe` or run one at a time")
            }
            _ => None,
        };
        if let Some(hazard) = hazard {
            let message = format_args!("a run can fail at `{}`: {hazard}", workflow[id].name);
            report.add(Code::ParallelWriters, places.nodes[id.index()], message);
        }
        if let NodeKind::Router(
            Router::FanOutAll(fan_out)
            | Router::FanOutEach(FanOutEach { fan_out, .. })
            | Router::Llm { fan_out: Some(fan_out), .. },
        ) = &mut workflow.nodes[id.index()].kind
        {
            *fan_out = found;
        }
    }
}

fn is_terminal(node: &Node) -> bool {
    matches!(node.kind, NodeKind::Done | NodeKind::Fail(_))
}

/// Where the node's ordinary edges come from.
fn sources(workflow: &Workflow, node: &Node) -> impl Iterator<Item = NodeId> {
    let edges = node.incoming.iter().map(|&edge| &workflow[edge]);
    edges.filter(|edge| edge.repeat.is_none()).map(|edge| edge.from)
}

fn join(workflow: &Workflow, node: &Node) -> Join {
    let mut sources = sources(workflow, node);
    let merges = sources.next().is_some_and(|first| sources.any(|other| other != first));
    if merges || node.awaits.is_some() { Join::Free } else { Join::No }
}

/// The first join from any target. Failing that, an inner fan-out's collector is shared; failing
/// that, `done` collects. A failure ends only its branch, so it collects nothing.
fn collector(
    workflow: &Workflow,
    router: NodeId,
    joins: &[Join],
    walker: &mut Walker,
) -> Option<NodeId> {
    let follows = |edge: &Edge| edge.repeat.is_none() && edge.to != router;
    let (mut shared, mut reaches_done) = (None, false);
    for edge in workflow[router].outgoing.iter().map(|&edge| &workflow[edge]) {
        let inner = Cell::new(None);
        let collects = |id: NodeId| match joins[id.index()] {
            Join::No => false,
            Join::Taken => {
                inner.set(inner.get().or(Some(id)));
                false
            }
            // Past an inner collector, a lone branch's paths may merge for reasons of their own.
            Join::Free if inner.get().is_some() && workflow[router].outgoing.len() == 1 => {
                workflow[id].awaits.is_some()
            }
            Join::Free => !is_terminal(&workflow[id]),
        };
        let start = (edge.to != router).then_some(edge.to);
        let met = walker.search(workflow, start, Direction::Forward, follows, collects);
        if let Some(&last) = met.last().filter(|&&last| collects(last)) {
            return Some(last);
        }
        shared = shared.or(inner.get());
        reaches_done |= walker.met(NodeId::DONE);
    }
    shared.or((reaches_done && joins[NodeId::DONE.index()] == Join::Free).then_some(NodeId::DONE))
}

fn branches(
    workflow: &Workflow,
    router: NodeId,
    collector: Option<NodeId>,
    walker: &mut Walker,
) -> FanOut {
    let per_item = matches!(workflow[router].kind, NodeKind::Router(Router::FanOutEach(_)));
    let is_inside =
        |node| Some(node) != collector && node != router && !is_terminal(&workflow[node]);
    let mut fan_out = FanOut { collector, ..FanOut::default() };
    for &edge in &workflow[router].outgoing {
        let start = Some(workflow[edge].to).filter(|&node| is_inside(node));
        let members = walker.search(
            workflow,
            start,
            Direction::Forward,
            |edge| is_inside(edge.to),
            |_| false,
        );
        let mutates = members.iter().any(|&node| mutates(&workflow[node], per_item));
        fan_out.branches.push(Branch { edge, mutates });
        fan_out.members.extend(members);
    }
    fan_out.members.sort();
    fan_out.members.dedup();
    fan_out
}

fn mutates(node: &Node, per_item: bool) -> bool {
    match &node.kind {
        NodeKind::Tool(tool) => !(per_item && tool.parallel_safe),
        NodeKind::Subbot(subbot) => !subbot.isolated,
        NodeKind::Agent(model) | NodeKind::Judge(model) => {
            let tools = model.settings.get("tools").and_then(Value::as_array);
            let writes = |tool: &Value| !READING_TOOLS.iter().any(|reading| tool == reading);
            model.settings.get("readonly") != Some(&Value::Bool(true))
                && tools.is_some_and(|tools| tools.iter().any(writes))
        }
        _ => false,
    }
}
