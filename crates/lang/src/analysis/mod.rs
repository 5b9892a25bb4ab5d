//! Checks a workflow's graph, and records in it what the interpreter would otherwise search for.
//!
//! Nothing here recurses, and no pass searches the whole graph for each node or reference.

mod components;
mod fan_out;
mod flow;
mod loops;
mod pitfalls;
mod routing;
mod walk;

use std::collections::HashSet;

use crate::{
    code::Code,
    limits::ANALYSIS_STEPS_MAX,
    plan::{NodeId, Workflow},
    report::Report,
    text::Span,
};

/// Where a workflow's parts are written.
#[derive(Default)]
pub struct Places {
    pub nodes: Vec<Span>,
    pub edges: Vec<Span>,
    pub readings: Vec<Reading>,
    /// The sources, where known, of edges that an error kept out of the graph.
    pub lost_edges: HashSet<Option<NodeId>>,
}

/// A reference to the output of `node`, read before `reader` runs.
#[derive(Clone, Copy)]
pub struct Reading {
    pub node: NodeId,
    pub reader: NodeId,
    pub span: Span,
}

pub fn run(workflow: &mut Workflow, places: &Places, report: &mut Report) {
    routing::check(workflow, places, report);
    let forward = components::Components::new(workflow, |edge| edge.repeat.is_none());
    if workflow.edges.iter().any(|edge| edge.repeat.is_none() && forward.closes_cycle(edge)) {
        flow::check_cycles(workflow, places, report);
    }
    if !places.lost_edges.is_empty() {
        return;
    }
    flow::check_paths(workflow, places, report);
    let mut walker = walk::Walker::new(workflow);

    loops::mark_resets(workflow, &forward, &mut walker);
    fan_out::describe(workflow, &forward, &mut walker, places, report);
    pitfalls::check(workflow, &mut walker, places, report);
    if walker.is_spent() {
        let message = format_args!(
            "loops and branches overlap so much that finding them takes over {ANALYSIS_STEPS_MAX} steps"
        );
        report.add(Code::LimitExceeded, places.nodes[workflow.entry.index()], message);
    }
}

fn node_ids(workflow: &Workflow) -> impl Iterator<Item = NodeId> + use<> {
    (0..workflow.nodes.len() as u32).map(NodeId)
}
