//! Finds the edges that enter a loop from outside its body, and so start it afresh.
//!
//! The body is the ends of the loop's edges, and the nodes on paths of ordinary edges from their
//! targets to their sources.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    components::Components,
    walk::{Direction, Walker},
};
use crate::plan::{Edge, NodeId, Repeat, Workflow};

#[derive(Default)]
struct Ends {
    sources: BTreeSet<NodeId>,
    targets: BTreeSet<NodeId>,
}

/// `components` are those of the ordinary edges.
pub fn mark_resets(workflow: &mut Workflow, components: &Components, walker: &mut Walker) {
    let mut loops: BTreeMap<Repeat, Ends> = BTreeMap::new();
    for edge in &workflow.edges {
        if let Some(repeat) = edge.repeat {
            let ends = loops.entry(repeat).or_default();
            ends.sources.insert(edge.from);
            ends.targets.insert(edge.to);
        }
    }
    for (repeat, ends) in loops {
        if walker.is_spent() {
            return;
        }
        let body = body(workflow, &ends, components, walker);
        for target in ends.targets {
            walker.spend(workflow[target].incoming.len());
            for id in workflow[target].incoming.clone() {
                let edge = &mut workflow.edges[id.index()];
                if edge.repeat.is_none() && !body.contains(&edge.from) {
                    edge.resets.push(repeat);
                }
            }
        }
    }
}

fn body(
    workflow: &Workflow,
    ends: &Ends,
    components: &Components,
    walker: &mut Walker,
) -> HashSet<NodeId> {
    // Ordinary edges never lead to a higher component, so no path to a source leaves this range.
    let lowest = ends.sources.iter().map(|&node| components.of(node)).min().unwrap_or(0);
    let highest = ends.targets.iter().map(|&node| components.of(node)).max().unwrap_or(0);
    let follows = |edge: &Edge| {
        edge.repeat.is_none()
            && components.of(edge.to) >= lowest
            && components.of(edge.from) <= highest
    };
    let (targets, sources) = (ends.targets.iter().copied(), ends.sources.iter().copied());
    let after = walker.search(workflow, targets.clone(), Direction::Forward, follows, |_| false);
    walker.search(workflow, sources.clone(), Direction::Backward, follows, |_| false);
    after.into_iter().filter(|&node| walker.met(node)).chain(targets).chain(sources).collect()
}
