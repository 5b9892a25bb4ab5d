//! Warns of valid graphs that seldom do what their author means.

use std::collections::HashSet;

use super::{
    Places, node_ids,
    walk::{Direction, Walker},
};
use crate::{
    code::Code,
    plan::{Branch, Edge, FanOut, NodeId, NodeKind, Root, Router, Workflow},
    report::Report,
};

/// Needs the fan-outs described.
pub fn check(workflow: &Workflow, walker: &mut Walker, places: &Places, report: &mut Report) {
    for id in idle_awaits(workflow, walker) {
        let message = format_args!(
            "`{}` has `await`, but no fan-out's branches end there, so it waits for none",
            workflow[id].name
        );
        report.add(Code::IdleAwait, places.nodes[id.index()], message);
    }
    for id in node_ids(workflow) {
        if let NodeKind::Router(Router::FanOutAll(fan_out)) = &workflow[id].kind
            && let Some(event) = starved_event(workflow, fan_out, walker)
        {
            let message = format_args!(
                "the first branches of `{}` all wait, and leave no slot for the one that emits `{event}`",
                workflow[id].name
            );
            report.add(Code::StarvedWait, places.nodes[id.index()], message);
        }
    }
    check_foreaches(workflow, walker, places, report);
}

/// The first `await` nodes after a fan-out that collect none.
fn idle_awaits(workflow: &Workflow, walker: &mut Walker) -> Vec<NodeId> {
    let fan_out = |id: NodeId| match &workflow[id].kind {
        NodeKind::Router(router) => router.fan_out(),
        _ => None,
    };
    let collectors: HashSet<_> =
        node_ids(workflow).filter_map(|id| fan_out(id)?.collector).collect();
    let routers = node_ids(workflow).filter(|&id| fan_out(id).is_some());
    let follows = |edge: &Edge| edge.repeat.is_none() && workflow[edge.from].awaits.is_none();
    let mut met = walker.search(workflow, routers, Direction::Forward, follows, |_| false);
    met.retain(|id| workflow[*id].awaits.is_some() && !collectors.contains(id));
    met
}

/// An event that only a queued branch emits, if each branch with a slot waits for such a one.
fn starved_event<'w>(
    workflow: &'w Workflow,
    fan_out: &FanOut,
    walker: &mut Walker,
) -> Option<&'w str> {
    let slots = usize::try_from(workflow.budget.max_parallel_branches?).ok()?;
    let (first, queued) = fan_out.branches.split_at_checked(slots)?;
    let is_member = |id: &NodeId| fan_out.members.binary_search(id).is_ok();
    let mut kinds = |branch: &Branch| {
        let start = Some(workflow[branch.edge].to).filter(is_member);
        let follows = |edge: &Edge| is_member(&edge.to);
        let met = walker.search(workflow, start, Direction::Forward, follows, |_| false);
        met.into_iter().map(|id| &workflow[id].kind)
    };
    let emitted = |kind: &'w NodeKind| match kind {
        NodeKind::Emit { event, .. } => Some(event.as_str()),
        _ => None,
    };
    let mut late: HashSet<_> = queued.iter().flat_map(&mut kinds).filter_map(emitted).collect();
    for event in first.iter().flat_map(&mut kinds).filter_map(emitted) {
        late.remove(event);
    }
    let awaited = |kind: &NodeKind| match kind {
        NodeKind::Wait { event, .. } => late.get(event.as_str()).copied(),
        _ => None,
    };
    first.iter().try_fold(None, |_, branch| kinds(branch).find_map(awaited).map(Some))?
}

/// A foreach over `input.f`, where `f` is something that its source is given.
fn check_foreaches(workflow: &Workflow, walker: &mut Walker, places: &Places, report: &mut Report) {
    for foreach in &workflow.foreaches {
        let mut read = foreach.over.slots().map(|slot| &slot.reference);
        let Some(field) = read.find(|it| it.root == Root::Input).and_then(|it| it.path.first())
        else {
            continue;
        };
        let from = workflow[foreach.edge].from;
        let source = &workflow[from];
        // A schema is checked with the reference, and a router's output is its input.
        let is_settled = match &source.kind {
            NodeKind::Router(_) => true,
            NodeKind::Compute(fields) => {
                fields.binary_search_by(|(name, _)| name.as_str().cmp(field)).is_ok()
            }
            _ => source.output.is_some(),
        };
        walker.spend(source.incoming.len());
        if is_settled || walker.is_spent() {
            continue;
        }
        if source.incoming.iter().any(|&edge| workflow[edge].with.contains_key(field))
            || from == workflow.entry && workflow.vars.contains_key(field)
        {
            let message = format_args!(
                "`input.{field}` here reads the output of `{}`, not what it is given",
                source.name
            );
            let hint = "name the list where it comes from, under `outputs` or `vars`";
            let span = places.edges[foreach.edge.index()];
            report.add_hinted(Code::UndeclaredField, span, message, hint);
        }
    }
}
