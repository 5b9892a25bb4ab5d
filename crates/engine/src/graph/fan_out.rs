//! Starts the branches of a fan-out, as many at a time as the limits allow.
//!
//! A branch reads its parent's entries and writes its own. The parent stands still until all have
//! ended, so each branch sees the same state whenever it starts.

use std::collections::BTreeMap;

use botferry_lang::plan::{
    Branch, EdgeId, FanOut, FanOutEach, Node, NodeId, NodeKind, Router, Workflow, texts,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Machine,
    checkpoint::{EdgeName, mismatch},
    edges::ROUTES_KEY,
    failure::{Fault, INVALID_COLLECTION, NESTING_TOO_DEEP, WORKSPACE_SAFETY},
    scene::{Input, Mapped},
    schedule::Schedule,
    store::{Held, Kind, Scope},
    strand::{Owner, Phase, Place},
    value,
};

/// Fan-outs within one another in one run. It also ends a branch that leads back to its router.
pub const FAN_OUT_DEPTH_MAX: usize = 16;
/// Elements of one `fan_out_each`.
pub const FAN_OUT_ITEMS_MAX: usize = 100_000;
/// Branches of one `fan_out_each` at once: enough to keep every tool slot busy.
const EACH_BRANCHES_MAX: usize = super::tool::TOOLS_IN_FLIGHT_MAX;
/// With this many branches and children alive, a fan-out runs one branch at a time. The branches
/// of a `fan_out_all` may wait for each other's events, so a `fan_out_each` leaves them room.
const EACH_STRANDS_MAX: usize = 256;
const STRANDS_MAX: usize = 512;

pub(super) fn fan_out_at(node: &Node) -> Option<&FanOut> {
    match &node.kind {
        NodeKind::Router(router) => router.fan_out(),
        _ => None,
    }
}

pub(super) fn collector_of(node: &Node) -> Option<NodeId> {
    fan_out_at(node)?.collector
}

fn each_at(node: &Node) -> Option<&FanOutEach> {
    match &node.kind {
        NodeKind::Router(Router::FanOutEach(each)) => Some(each),
        _ => None,
    }
}

/// The kind of entry that lists this router's branches.
fn listing(node: &Node) -> Kind {
    if each_at(node).is_some() { Kind::Items } else { Kind::Targets }
}

fn schedule(node: &Node, branches: &[Value]) -> Result<Schedule, Fault> {
    match each_at(node) {
        Some(FanOutEach { key: Some(key), depends_on, .. }) => {
            Schedule::keyed(branches, key, depends_on.as_deref())
        }
        _ => Ok(Schedule::independent(branches.len())),
    }
}

impl Machine {
    /// Executes the router. Whatever is wrong with its branches fails it before one starts.
    pub(super) fn fan_out(
        &mut self,
        id: &Scope,
        router: &Router,
        input: &Mapped,
        output: Value,
    ) -> Result<(), Fault> {
        let (workflow, node) = self.node_of(id);
        let scene = self.scene(id).with(Input::Mapped(input));
        if scene.scopes.len() > FAN_OUT_DEPTH_MAX {
            let message = format!("fan-outs nest deeper than {FAN_OUT_DEPTH_MAX}");
            return Err(Fault::new(NESTING_TOO_DEEP, message));
        }
        let branches = match router {
            Router::FanOutEach(each) => {
                let items = scene.list(&each.over, |items| items.map(<[_]>::to_vec))?;
                let items =
                    items.ok_or_else(|| Fault::new(INVALID_COLLECTION, "`over` is null"))?;
                check_items(each, &items, scene.run.budget.caps.max_parallel_branches)?;
                items
            }
            _ => {
                let is_taken = |branch: &&Branch| {
                    let target = &workflow[workflow[branch.edge].to].name;
                    !matches!(router, Router::Llm { .. })
                        || texts(&output[ROUTES_KEY]).any(|chosen| chosen == target)
                };
                let all = router.fan_out().into_iter().flat_map(|fan_out| &fan_out.branches);
                let taken: Vec<_> = all.filter(is_taken).collect();
                check_writers(workflow, &taken)?;
                let names = taken.iter().map(|branch| EdgeName::of(workflow, branch.edge));
                names.map(|name| serde_json::json!(name)).collect()
            }
        };
        let (kind, schedule) = (listing(node), schedule(node, &branches)?);
        let branches = Held::new(branches.into())?;
        self.store.check_room(&branches)?;
        self.keep_output(id, output)?;
        self.store.put(&id.gathered(), kind, "", branches);
        let strand = self.edit(id);
        (strand.phase, strand.schedule) = (Phase::Fanning, Some(schedule));
        self.tend_branches(id)
    }

    /// Starts the branches that may start, and joins once none is left.
    pub(super) fn tend_branches(&mut self, id: &Scope) -> Result<(), Fault> {
        if self.strands[id].schedule.is_none() {
            self.restore_schedule(id)?;
        }
        let position = self.position(id);
        while self.has_room_for_branch(id)
            && let Some(index) = self.schedule(id).start_next()
        {
            self.start_branch(id, &id.branch(&position, index), index)?;
        }
        if self.strands[id].owned.is_empty() { self.join(id) } else { Ok(()) }
    }

    pub(super) fn schedule(&mut self, id: &Scope) -> &mut Schedule {
        self.live(id).schedule.as_mut().expect("a fan-out is scheduled before its branches work")
    }

    /// The items or the edges of the fan-out at which this strand stands.
    pub(super) fn branches(&self, id: &Scope) -> Option<&[Value]> {
        let listed = self.store.get(&id.gathered(), listing(self.node_of(id).1), "")?;
        listed.as_array().map(Vec::as_slice)
    }

    fn restore_schedule(&mut self, id: &Scope) -> Result<(), Fault> {
        let (workflow, node) = self.node_of(id);
        let changed = || mismatch(workflow, &node.name, "fans out differently");
        let owned = self.strands[id].owned.clone();
        let live = owned.iter().filter_map(|branch| match self.strands[branch].owner {
            Owner::FanOut(_, index) => Some((index, branch)),
            _ => None,
        });
        let live: BTreeMap<_, _> = live.collect();
        let gathered = id.gathered();
        let pages = self.store.all(&gathered, Kind::Marks);
        let pages = pages.map(|(page, held)| page.parse().ok().zip(held.value.as_str()));
        let pages = pages.collect::<Option<_>>().ok_or_else(changed)?;
        let schedule = schedule(node, self.branches(id).ok_or_else(changed)?)?;
        let indexes: Vec<_> = live.keys().copied().collect();
        self.live(id).schedule = Some(schedule.restore(&pages, &indexes).ok_or_else(changed)?);
        live.values().for_each(|branch| self.wake(branch));
        Ok(())
    }

    /// One branch may always run, so no fan-out starves.
    fn has_room_for_branch(&self, id: &Scope) -> bool {
        let live = self.strands[id].owned.len();
        let cap = self.run_of(id).budget.caps.max_parallel_branches;
        let room = match each_at(self.node_of(id).1) {
            Some(_) => live < EACH_BRANCHES_MAX && self.strands.len() < EACH_STRANDS_MAX,
            None => self.strands.len() < STRANDS_MAX,
        };
        live == 0 || room && cap.is_none_or(|cap| (live as u64) < cap)
    }

    fn start_branch(&mut self, id: &Scope, branch: &Scope, index: usize) -> Result<(), Fault> {
        let plan = self.plan.clone();
        let (workflow, node) = self.node_in(&plan, id);
        let branches = self.branches(id).unwrap_or_default();
        let (listed, count) = (branches[index].clone(), branches.len());
        let edge = match each_at(node) {
            Some(each) => {
                let item = Held::new(value::object([
                    ("item", listed.clone()),
                    ("index", index.into()),
                    ("count", count.into()),
                    (each.alias.as_str(), listed),
                ]))?;
                self.store.put(branch, Kind::Item, &node.name, item);
                node.outgoing[0]
            }
            None => self.edge_named(id, &listed).ok_or_else(|| {
                mismatch(workflow, &node.name, "has lost the edge of one of its branches")
            })?,
        };
        let parent = &self.strands[id];
        let stop = collector_of(node);
        let router = Place { node: parent.place.node, via: Vec::new() };
        self.add_strand(branch.clone(), parent.branch(branch, index, stop, router));
        self.cross(branch, edge)
    }

    pub(super) fn edge_named(&mut self, id: &Scope, name: &Value) -> Option<EdgeId> {
        let workflow = self.strands[id].workflow;
        self.names.edge(workflow, &self.plan[workflow], &EdgeName::deserialize(name).ok()?)
    }
}

fn check_items(each: &FanOutEach, items: &[Value], at_once: Option<u64>) -> Result<(), Fault> {
    if items.len() > FAN_OUT_ITEMS_MAX {
        let message = format!("{} items are over the limit of {FAN_OUT_ITEMS_MAX}", items.len());
        return Err(Fault::new(INVALID_COLLECTION, message));
    }
    let mutates = each.fan_out.branches.iter().any(|branch| branch.mutates);
    if mutates && items.len() > 1 && at_once != Some(1) {
        let message = "its branches may all write to the workspace; set `max_parallel_branches: 1`, \
                       or mark their tools `parallel_safe` and their subbots `isolated`";
        return Err(Fault::new(WORKSPACE_SAFETY, message));
    }
    Ok(())
}

fn check_writers(workflow: &Workflow, branches: &[&Branch]) -> Result<(), Fault> {
    let mut writers = branches.iter().filter(|branch| branch.mutates);
    let mut next = || writers.next().map(|branch| &workflow[workflow[branch.edge].to].name);
    match next().zip(next()) {
        Some((one, other)) => Err(Fault::new(
            WORKSPACE_SAFETY,
            format!("the branches at `{one}` and `{other}` may both write to the workspace"),
        )),
        None => Ok(()),
    }
}
