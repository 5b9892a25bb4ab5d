//! Breadth-first searches that cost what they visit, under one limit for all of them.

use crate::{
    limits::ANALYSIS_STEPS_MAX,
    plan::{Edge, NodeId, Workflow},
};

#[derive(Clone, Copy)]
pub enum Direction {
    Forward,
    Backward,
}

pub struct Walker {
    /// For each node, the number of the last search that met it.
    met_in: Vec<u32>,
    search: u32,
    steps: usize,
}

impl Walker {
    pub fn new(workflow: &Workflow) -> Self {
        Self { met_in: vec![0; workflow.nodes.len()], search: 0, steps: 0 }
    }

    pub fn is_spent(&self) -> bool {
        self.steps > ANALYSIS_STEPS_MAX
    }

    pub fn spend(&mut self, steps: usize) {
        self.steps += steps;
    }

    /// Whether the last search met the node.
    pub fn met(&self, node: NodeId) -> bool {
        self.met_in[node.index()] == self.search
    }

    /// The nodes met from `starts`, in order, up to and with the first for which `is_goal` holds.
    pub fn search(
        &mut self,
        workflow: &Workflow,
        starts: impl IntoIterator<Item = NodeId>,
        direction: Direction,
        follows: impl Fn(&Edge) -> bool,
        is_goal: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        self.search += 1;
        let mut met = Vec::new();
        starts.into_iter().for_each(|node| self.meet(node, &mut met));
        let mut next = 0;
        while let Some(&node) = met.get(next).filter(|_| !self.is_spent()) {
            next += 1;
            if is_goal(node) {
                break;
            }
            let edges = match direction {
                Direction::Forward => &workflow[node].outgoing,
                Direction::Backward => &workflow[node].incoming,
            };
            self.spend(1 + edges.len());
            for edge in edges.iter().map(|&edge| &workflow[edge]).filter(|edge| follows(edge)) {
                self.meet(if edge.from == node { edge.to } else { edge.from }, &mut met);
            }
        }
        met.truncate(next);
        met
    }

    fn meet(&mut self, node: NodeId, met: &mut Vec<NodeId>) {
        if std::mem::replace(&mut self.met_in[node.index()], self.search) != self.search {
            met.push(node);
        }
    }
}
