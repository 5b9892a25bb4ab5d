//! Saves strands and restores them. What is saved names nodes and edges, and holds no index into
//! the plan, so that it can be restored on an edited one.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use botferry_lang::plan::{EdgeId, NodeId, NodeKind, Subbot, Workflow, WorkflowId};
use botferry_types::RunId;
use serde::{Deserialize, Serialize};

use super::{
    Changes, Machine, Outcome,
    failure::{CHECKPOINT_INVALID, CHECKPOINT_MISMATCH, Fault},
    fan_out::{FAN_OUT_DEPTH_MAX, collector_of, fan_out_at},
    machine::millis,
    resources::Lease,
    store::{Kind, Scope, damaged},
    strand::{Owner, Phase, Place, Strand},
    subbot::SUBBOT_DEPTH_MAX,
};
use crate::Reason;

/// The version of a checkpoint's entries.
pub const CHECKPOINT_FORMAT: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format: u64,
    clock_ms: u64,
    /// This run has failed, and was still stopping its tools. Its failed node must not run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failing: Option<(RunId, Reason)>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedStrand {
    owner: Owner,
    place: SavedPlace,
    phase: Phase,
    step: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    before: Option<SavedPlace>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    leases: Vec<Lease>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedPlace {
    node: String,
    via: Vec<EdgeName>,
}

/// An edge's source, its target, and its number among the edges between the two.
#[derive(Serialize, Deserialize)]
pub(super) struct EdgeName(pub String, pub String, pub usize);

impl EdgeName {
    pub fn of(workflow: &Workflow, id: EdgeId) -> Self {
        let (from, to) = (workflow[id].from, workflow[id].to);
        let number = between(workflow, from, to).take_while(|other| *other != id).count();
        Self(workflow[from].name.clone(), workflow[to].name.clone(), number)
    }
}

fn between(workflow: &Workflow, from: NodeId, to: NodeId) -> impl Iterator<Item = EdgeId> {
    let (outgoing, incoming) = (&workflow[from].outgoing, &workflow[to].incoming);
    let fewer = if outgoing.len() <= incoming.len() { outgoing } else { incoming };
    fewer.iter().copied().filter(move |id| workflow[*id].from == from && workflow[*id].to == to)
}

/// Finds nodes by name. A workflow is indexed when it is first asked about.
#[derive(Default)]
pub(super) struct Names(HashMap<WorkflowId, HashMap<String, NodeId>>);

impl Names {
    fn node(&mut self, id: WorkflowId, workflow: &Workflow, name: &str) -> Option<NodeId> {
        let names = workflow.nodes.iter().map(|node| node.name.clone());
        let index = self.0.entry(id).or_insert_with(|| names.zip((0..).map(NodeId)).collect());
        index.get(name).copied()
    }

    pub fn edge(&mut self, id: WorkflowId, workflow: &Workflow, name: &EdgeName) -> Option<EdgeId> {
        let (from, to) = (self.node(id, workflow, &name.0)?, self.node(id, workflow, &name.1)?);
        between(workflow, from, to).nth(name.2)
    }
}

pub(super) fn mismatch(workflow: &Workflow, node: &str, problem: &str) -> Fault {
    let message = format!(
        "the run stopped at node `{node}`, which {problem} in {}; put it back, or replay the run",
        workflow.path
    );
    Fault::new(CHECKPOINT_MISMATCH, message)
}

impl Machine {
    /// What changed since the last call. Applied to the earlier entries, it gives a checkpoint.
    pub fn take_changes(&mut self) -> Changes {
        for id in std::mem::take(&mut self.unsaved) {
            let strand = &self.strands[&id];
            let workflow = &self.plan[strand.workflow];
            let save = |place: &Place| SavedPlace {
                node: workflow[place.node].name.clone(),
                via: place.via.iter().map(|edge| EdgeName::of(workflow, *edge)).collect(),
            };
            let saved = SavedStrand {
                owner: strand.owner.clone(),
                place: save(&strand.place),
                phase: strand.phase.clone(),
                step: strand.step,
                before: strand.before.as_ref().map(save),
                last: strand.last.clone(),
                leases: strand.leases.clone(),
            };
            self.store.note(&id, Kind::Strand, "", saved);
        }
        if self.store.has_changes() {
            let failing = match &self.outcome {
                Some(Outcome::Failed(reason)) => {
                    Some((self.setting.run_id.clone(), reason.clone()))
                }
                _ => None,
            };
            let header =
                Header { format: CHECKPOINT_FORMAT, clock_ms: millis(self.clock), failing };
            self.store.note(&Scope::root(), Kind::Header, "", header);
        }
        self.store.take_changes()
    }

    /// Rebuilds the strands from the store. None of them is woken yet.
    pub(super) fn restore(&mut self) -> Result<(), Fault> {
        let root = Scope::root();
        let format = self.store.get(&root, Kind::Header, "").map(|header| &header["format"]);
        if format.is_none_or(|format| *format != CHECKPOINT_FORMAT) {
            let format = format.map_or("none".into(), ToString::to_string);
            let message = format!(
                "the checkpoint has format {format}, and this version reads {CHECKPOINT_FORMAT}"
            );
            return Err(Fault::new(CHECKPOINT_INVALID, message));
        }
        let header: Header = self.store.noted(std::slice::from_ref(&root), Kind::Header, "")?;
        self.clock = Duration::from_millis(header.clock_ms);
        let failing = header.failing.filter(|(run_id, _)| *run_id == self.setting.run_id);
        self.outcome = failing.map(|(_, reason)| Outcome::Failed(reason));

        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (id, record) in self.store.everywhere(Kind::Strand) {
            let saved = SavedStrand::deserialize(record);
            let saved = saved.map_err(|error| damaged(&id.to_string(), error))?;
            by_owner.entry(saved.owner.strand().cloned()).or_default().push((id, saved));
        }
        let mut pending = by_owner.remove(&None).unwrap_or_default();
        while let Some((id, saved)) = pending.pop() {
            let strand = self.revive(&id, saved)?;
            pending.extend(by_owner.remove(&Some(id.clone())).unwrap_or_default());
            self.add_strand(id, strand);
        }
        self.unsaved.clear();
        if !by_owner.is_empty() || !self.strands.contains_key(&root) {
            return Err(damaged(&root.to_string(), "a strand is missing"));
        }
        Ok(())
    }

    fn revive(&mut self, id: &Scope, saved: SavedStrand) -> Result<Strand, Fault> {
        let nowhere = Place { node: NodeId::DONE, via: Vec::new() };
        let (mut strand, expected_id) = match &saved.owner {
            Owner::Launch => {
                (Strand::main(id, Owner::Launch, self.plan.entry, nowhere), Scope::root())
            }
            Owner::Subbot(owner) => {
                let (workflow, node) = self.node_of(owner);
                let NodeKind::Subbot(Subbot { workflow: Some(child), .. }) = node.kind else {
                    return Err(mismatch(workflow, &node.name, "is no longer a subbot"));
                };
                let strand = Strand::main(id, saved.owner.clone(), child, nowhere);
                (strand, owner.child(&self.position(owner)))
            }
            Owner::FanOut(owner, index) => {
                let stop = collector_of(self.node_of(owner).1);
                let strand = self.strands[owner].branch(id, *index, stop, nowhere);
                (strand, owner.branch(&self.position(owner), *index))
            }
        };
        let owner_fits = match &saved.owner {
            Owner::FanOut(owner, _) => self.strands[owner].phase == Phase::Fanning,
            _ => true,
        };
        let too_deep = id.depth() > SUBBOT_DEPTH_MAX || strand.scopes.len() > FAN_OUT_DEPTH_MAX + 1;
        if *id != expected_id || !owner_fits || too_deep {
            return Err(damaged(&id.to_string(), "it does not fit its owner"));
        }

        let (workflow_id, workflow) = (strand.workflow, &self.plan[strand.workflow]);
        let mut find = |place: SavedPlace| {
            let node = self.names.node(workflow_id, workflow, &place.node);
            let node = node.ok_or_else(|| mismatch(workflow, &place.node, "is gone"))?;
            let via =
                place.via.iter().filter_map(|edge| self.names.edge(workflow_id, workflow, edge));
            Ok::<_, Fault>(Place { node, via: via.collect() })
        };
        strand.place = find(saved.place)?;
        strand.before = saved.before.map(find).transpose()?;
        let node = &workflow[strand.place.node];
        if saved.phase == Phase::Fanning && fan_out_at(node).is_none() {
            return Err(mismatch(workflow, &node.name, "no longer fans out"));
        }
        strand.phase = saved.phase;
        strand.step = saved.step;
        strand.last = saved.last;
        strand.leases = saved.leases;
        Ok(strand)
    }
}
