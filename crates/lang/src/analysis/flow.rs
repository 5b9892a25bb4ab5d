//! Checks paths: every node is reached, cycles are declared, and outputs are read after they exist.

use std::collections::HashSet;

use super::{Places, Reading, components::Components, node_ids};
use crate::{
    code::Code,
    plan::{Edge, NodeId, Workflow},
    report::Report,
};

pub fn check_paths(workflow: &Workflow, places: &Places, report: &mut Report) {
    let components = Components::new(workflow, |_| true);
    let is_reached = |node| components.descends(node, workflow.entry);
    for node in node_ids(workflow).filter(|&node| node > NodeId::FAIL && !is_reached(node)) {
        let message = format_args!("no path from the entry reaches `{}`", workflow[node].name);
        report.add(Code::Unreachable, places.nodes[node.index()], message);
    }
    let readings = places.readings.iter().filter(|r| is_reached(r.node) && is_reached(r.reader));
    for Reading { node, reader, span } in too_early(workflow, &components, readings) {
        let (node, reader) = (&workflow[node].name, &workflow[reader].name);
        report.add(
            Code::NotYetRun,
            span,
            format_args!("`{node}` cannot have run before `{reader}`"),
        );
    }
}

/// A cycle through an end of some loop's edge is common in existing bots, so it is only a warning.
pub fn check_cycles(workflow: &Workflow, places: &Places, report: &mut Report) {
    let mut on_loop = vec![false; workflow.nodes.len()];
    for edge in workflow.edges.iter().filter(|edge| edge.repeat.is_some()) {
        (on_loop[edge.from.index()], on_loop[edge.to.index()]) = (true, true);
    }
    let apart = |edge: &Edge| !on_loop[edge.from.index()] && !on_loop[edge.to.index()];
    let mut found = (Code::UndeclaredCycle, back_edges(workflow, apart));
    if found.1.is_empty() && workflow.budget.max_iterations.is_none() {
        found = (Code::UncappedCycle, back_edges(workflow, |edge| edge.repeat.is_none()));
    }
    for index in found.1 {
        let edge = &workflow.edges[index];
        let (from, to) = (&workflow[edge.from].name, &workflow[edge.to].name);
        let message = format_args!("`{from} -> {to}` closes a cycle that no loop caps");
        report.add(found.0, places.edges[index], message);
    }
}

/// For each knot of cycles among the accepted edges, the index of one edge that goes back.
fn back_edges(workflow: &Workflow, follows: impl Fn(&Edge) -> bool) -> Vec<usize> {
    let components = Components::new(workflow, &follows);
    let mut reported = HashSet::new();
    let goes_back = |index: &usize| {
        let edge = &workflow.edges[*index];
        follows(edge)
            && components.closes_cycle(edge)
            && components.descends(edge.from, edge.to)
            && reported.insert(components.of(edge.to))
    };
    (0..workflow.edges.len()).filter(goes_back).collect()
}

/// The readings with no path from their node to their reader.
fn too_early<'a>(
    workflow: &Workflow,
    components: &Components,
    readings: impl Iterator<Item = &'a Reading>,
) -> Vec<Reading> {
    let mut is_cyclic = vec![false; workflow.nodes.len()];
    for edge in workflow.edges.iter().filter(|edge| components.closes_cycle(edge)) {
        is_cyclic[components.of(edge.to)] = true;
    }
    // For each component, the node beyond it that has the most descendants in the search.
    let mut widest: Vec<Option<NodeId>> = vec![None; workflow.nodes.len()];
    for &node in &components.order {
        for to in workflow[node].outgoing.iter().map(|&edge| workflow[edge].to) {
            let known = [Some(to), widest[components.of(to)], widest[components.of(node)]];
            widest[components.of(node)] =
                known.into_iter().flatten().max_by_key(|&node| components.descendants(node));
        }
    }
    // With the order of the components, those descendants settle nearly all readings at once.
    let (mut early, mut open) = (Vec::new(), Vec::new());
    for &reading in readings {
        let (from, to) = (components.of(reading.node), components.of(reading.reader));
        if from < to || from == to && !is_cyclic[from] {
            early.push(reading);
        } else if from > to
            && !widest[from].is_some_and(|node| components.descends(reading.reader, node))
        {
            open.push((from, to, reading));
        }
    }
    // The rest are settled 64 sources at a time, each a bit that flows down the components.
    open.sort_by_key(|(from, ..)| *from);
    let sources: Vec<_> = open.chunk_by(|a, b| a.0 == b.0).collect();
    let mut reached = vec![0u64; workflow.nodes.len()];
    for batch in sources.chunks(u64::BITS as usize) {
        let readings = || {
            batch.iter().enumerate().flat_map(|(bit, of)| of.iter().map(move |open| (open, bit)))
        };
        let lowest = readings().map(|((_, to, _), _)| *to).min().unwrap_or(0);
        let highest = batch[batch.len() - 1][0].0;
        reached[lowest..=highest].fill(0);
        readings().for_each(|((from, ..), bit)| reached[*from] |= 1 << bit);
        let end = components.order.partition_point(|&node| components.of(node) <= highest);
        for &node in components.order[lowest..end].iter().rev() {
            for &edge in &workflow[node].outgoing {
                reached[components.of(workflow[edge].to)] |= reached[components.of(node)];
            }
        }
        let unreached = readings().filter(|((_, to, _), bit)| reached[*to] >> bit & 1 == 0);
        early.extend(unreached.map(|((.., reading), _)| *reading));
    }
    early
}
