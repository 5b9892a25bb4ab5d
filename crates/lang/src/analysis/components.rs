//! The strongly connected components of a workflow's graph, by Tarjan's method without recursion.

use std::ops::Range;

use super::node_ids;
use crate::plan::{Edge, NodeId, Workflow};

const UNSET: u32 = u32::MAX;

pub struct Components {
    /// Each node's component. An edge never leads to a higher number.
    of: Vec<u32>,
    /// The visit numbers of each node and its descendants in the search, which starts at the entry.
    subtree: Vec<Range<u32>>,
    /// The nodes, by ascending component.
    pub order: Vec<NodeId>,
}

impl Components {
    /// Considers only the edges that `follows` accepts.
    pub fn new(workflow: &Workflow, follows: impl Fn(&Edge) -> bool) -> Self {
        let count = workflow.nodes.len();
        let (mut of, mut subtree) = (vec![UNSET; count], vec![UNSET..UNSET; count]);
        let (mut low, mut order, mut unplaced) = (vec![0; count], Vec::new(), Vec::new());
        let (mut visits, mut path) = (0, Vec::new());
        for root in std::iter::once(workflow.entry).chain(node_ids(workflow)) {
            if subtree[root.index()].start == UNSET {
                path.push((root, 0));
            }
            while let Some((node, next)) = path.pop() {
                let at = node.index();
                if subtree[at].start == UNSET {
                    (subtree[at].start, low[at]) = (visits, visits);
                    visits += 1;
                    unplaced.push(node);
                }
                if let Some(&edge) = workflow[node].outgoing.get(next) {
                    let (edge, to) = (&workflow[edge], workflow[edge].to.index());
                    if follows(edge) && subtree[to].start == UNSET {
                        // The edge is looked at again once its target is finished.
                        path.extend([(node, next), (edge.to, 0)]);
                        continue;
                    }
                    if follows(edge) && of[to] == UNSET {
                        low[at] = low[at].min(low[to]);
                    }
                    path.push((node, next + 1));
                    continue;
                }
                subtree[at].end = visits;
                let component = order.len() as u32;
                while low[at] == subtree[at].start && of[at] == UNSET {
                    let Some(member) = unplaced.pop() else { break };
                    of[member.index()] = component;
                    order.push(member);
                }
            }
        }
        Self { of, subtree, order }
    }

    /// The component's number, which is where its nodes start in `order`.
    pub fn of(&self, node: NodeId) -> usize {
        self.of[node.index()] as usize
    }

    /// Whether an accepted edge lies on a cycle.
    pub fn closes_cycle(&self, edge: &Edge) -> bool {
        self.of(edge.from) == self.of(edge.to)
    }

    pub fn descendants(&self, node: NodeId) -> usize {
        self.subtree[node.index()].len()
    }

    /// Whether the search went through `ancestor` to `node`. From the entry, that is reachability.
    pub fn descends(&self, node: NodeId, ancestor: NodeId) -> bool {
        self.subtree[ancestor.index()].contains(&self.subtree[node.index()].start)
    }
}
