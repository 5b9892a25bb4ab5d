//! Finds where each fan-out's branches meet, what they run, and which of them can write.

use serde_json::Value;

use super::{
    Places, node_ids,
    walk::{Direction, Walker},
};
use crate::{
    code::Code,
    plan::{Branch, Edge, FanOut, FanOutEach, Node, NodeId, NodeKind, Router, Workflow},
    report::Report,
};

const READING_TOOLS: &[&str] =
    &["read_file", "list_files", "search_codebase", "tree", "git_diff", "git_status"];

pub fn describe(
    workflow: &mut Workflow,
    walker: &mut Walker,
    places: &Places,
    report: &mut Report,
) {
    let joins: Vec<_> = workflow.nodes.iter().map(|node| is_join(workflow, node)).collect();
    for id in node_ids(workflow) {
        let NodeKind::Router(router) = &workflow[id].kind else { continue };
        if router.fan_out().is_none() {
            continue;
        }
        let collector = collector(workflow, id, &joins, walker);
        let found = branches(workflow, id, collector, walker);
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

/// It has `await`, or ordinary edges from several nodes.
fn is_join(workflow: &Workflow, node: &Node) -> bool {
    let edges = node.incoming.iter().map(|&edge| &workflow[edge]);
    let mut sources = edges.filter(|edge| edge.repeat.is_none()).map(|edge| edge.from);
    node.awaits.is_some() || sources.next().is_some_and(|first| sources.any(|other| other != first))
}

/// The first join from any target. A failure ends only its branch, so it collects nothing, and
/// `done` collects only when nothing else does.
fn collector(
    workflow: &Workflow,
    router: NodeId,
    joins: &[bool],
    walker: &mut Walker,
) -> Option<NodeId> {
    let collects = |node: NodeId| joins[node.index()] && !is_terminal(&workflow[node]);
    let follows = |edge: &Edge| edge.repeat.is_none() && edge.to != router;
    let mut reaches_done = false;
    for edge in workflow[router].outgoing.iter().map(|&edge| &workflow[edge]) {
        let start = (edge.to != router).then_some(edge.to);
        let met = walker.search(workflow, start, Direction::Forward, follows, collects);
        if let Some(&last) = met.last().filter(|&&last| collects(last)) {
            return Some(last);
        }
        reaches_done |= walker.met(NodeId::DONE);
    }
    (reaches_done && joins[NodeId::DONE.index()]).then_some(NodeId::DONE)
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
