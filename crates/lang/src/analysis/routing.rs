//! Checks that each node's edges leave no doubt about where a run goes next.

use std::collections::HashSet;

use super::{Places, node_ids};
use crate::{
    code::Code,
    plan::{EdgeId, Guard, NodeId, NodeKind, Router, Workflow},
    report::Report,
};

pub fn check(workflow: &Workflow, places: &Places, report: &mut Report) {
    for id in node_ids(workflow).filter(|&id| !places.lost_edges.contains(&Some(id))) {
        let node = &workflow[id];
        match &node.kind {
            NodeKind::Done | NodeKind::Fail(_) => {}
            NodeKind::Router(router) if !matches!(router, Router::Condition) => {
                check_router(workflow, id, router, places, report);
            }
            _ if node.outgoing.is_empty() && !places.lost_edges.is_empty() => {}
            _ if node.outgoing.is_empty() => {
                let message = format_args!("no edge leaves `{}`, so a run fails there", node.name);
                report.add(Code::DeadEnd, places.nodes[id.index()], message);
            }
            _ => check_choice(workflow, id, places, report),
        }
    }
}

fn check_router(
    workflow: &Workflow,
    id: NodeId,
    router: &Router,
    places: &Places,
    report: &mut Report,
) {
    let node = &workflow[id];
    let is_guarded = |edge: &&EdgeId| workflow[**edge].guard.is_some();
    let (count, guarded) = (node.outgoing.len(), node.outgoing.iter().filter(is_guarded));
    let (fits, needed, on_guard) = match router {
        Router::FanOutEach(_) => (count == 1, "exactly one edge", Code::BadRouter),
        Router::Llm { .. } => (count >= 2, "two or more edges", Code::BadRouter),
        Router::RoundRobin => {
            (count - guarded.clone().count() >= 2, "two or more unguarded edges", Code::NoEffect)
        }
        Router::FanOutAll(_) | Router::Condition => (count >= 1, "an edge", Code::NoEffect),
    };
    if !fits {
        let message = format_args!("router `{}` needs {needed}", node.name);
        report.add(Code::BadRouter, places.nodes[id.index()], message);
    }
    for edge in guarded {
        let message = format_args!("router `{}` does not look at guards", node.name);
        report.add(on_guard, places.edges[edge.index()], message);
    }
}

/// A guard, or its absence, as far as two edges can be told apart by it.
#[derive(PartialEq, Eq, Hash)]
enum Condition<'a> {
    Always,
    Else,
    Field(&'a str, bool),
    Expr(&'a str),
}

fn check_choice(workflow: &Workflow, id: NodeId, places: &Places, report: &mut Report) {
    let node = &workflow[id];
    if let [only] = node.outgoing[..]
        && workflow[only].guard.is_none()
    {
        return;
    }
    let (mut all, mut lasting) = (HashSet::new(), HashSet::new());
    for &edge in &node.outgoing {
        let condition = || match &workflow[edge].guard {
            None => Condition::Always,
            Some(Guard::Else) => Condition::Else,
            Some(Guard::Field { name, negated }) => Condition::Field(name, *negated),
            Some(Guard::Expr(expr)) => Condition::Expr(&expr.text),
        };
        all.insert(condition());
        // A loop's edge gives way once it is spent, so another may share its guard.
        if workflow[edge].repeat.is_none() && !lasting.insert(condition()) {
            let alike = if workflow[edge].guard.is_some() { "the same guard" } else { "no guard" };
            let message = format_args!("an earlier edge from `{}` has {alike} too", node.name);
            report.add(Code::AmbiguousEdges, places.edges[edge.index()], message);
        }
    }
    let is_covered = all.iter().any(|condition| match condition {
        Condition::Always | Condition::Else => true,
        Condition::Field(name, negated) => all.contains(&Condition::Field(name, !negated)),
        Condition::Expr(_) => false,
    });
    if !is_covered {
        let message = format_args!("no edge leaves `{}` when none of its guards holds", node.name);
        report.add(Code::NoFallback, places.edges[node.outgoing[0].index()], message);
    }
}
