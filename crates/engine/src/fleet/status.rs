//! The fleet as an operator sees it, with the next safe step.

use schemars::JsonSchema;
use std::collections::{BTreeMap, BTreeSet};

use botferry_types::RunnerId;
use serde::{Deserialize, Serialize};

use super::{Backlog, Census, Hold, Identity, rollout::way_back};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RolloutStatus {
    pub mark: u64,
    pub write_version: u32,
    pub processes: Vec<Group>,
    pub builds: Vec<BuildRecord>,
    pub queued: Vec<Backlog>,
    pub holds: Vec<Hold>,
    /// Set when something is wrong that will not pass by itself.
    pub alert: Option<String>,
    pub next_step: String,
}

/// Live processes that are alike.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    #[serde(flatten)]
    pub identity: Identity,
    pub count: u64,
    pub ready: u64,
}

/// How a build has fared under an epoch, over the processes that the registry still has.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BuildRecord {
    pub build: String,
    pub epoch: u64,
    pub completed: u64,
    pub failed: u64,
    /// Leases that ended without a shutdown: crashes, and outages that outlasted them.
    pub lost_leases: u64,
}

impl Census {
    pub fn status(&self, queued: Vec<Backlog>, owners: &[RunnerId]) -> RolloutStatus {
        let mut groups = BTreeMap::<_, (u64, u64)>::new();
        for member in self.live() {
            let (count, ready) = groups.entry(member.identity.clone()).or_default();
            (*count, *ready) = (*count + 1, *ready + u64::from(member.is_fit()));
        }
        let mut builds = BTreeMap::<_, BuildRecord>::new();
        for process in &self.processes {
            let (member, Identity { epoch, build, .. }) =
                (&process.member, &process.member.identity);
            let new = || BuildRecord { build: build.clone(), epoch: *epoch, ..Default::default() };
            let record = builds.entry((epoch, build)).or_insert_with(new);
            record.completed += member.completed;
            record.failed += member.failed;
            record.lost_leases += u64::from(!process.is_live && !member.leaving);
        }
        let alert = self.alert(&queued);
        let group = |(identity, (count, ready))| Group { identity, count, ready };
        RolloutStatus {
            mark: self.fleet.mark,
            write_version: self.fleet.write_version,
            processes: groups.into_iter().map(group).collect(),
            builds: builds.into_values().collect(),
            holds: self.fleet.holds.clone(),
            next_step: if alert.is_some() {
                self.way_back()
            } else {
                self.next_step(&queued, owners)
            },
            alert,
            queued,
        }
    }

    /// Says which roles have live processes, and all of them below the mark.
    pub fn alert(&self, queued: &[Backlog]) -> Option<String> {
        let mark = self.fleet.mark;
        let roles = |is_below: bool| -> BTreeSet<_> {
            let staying =
                self.live().filter(|member| !member.leaving).map(|member| &member.identity);
            staying.filter(|who| (who.epoch < mark) == is_below).map(|who| &who.role).collect()
        };
        let stranded =
            Vec::from_iter(roles(true).difference(&roles(false)).map(ToString::to_string));
        let waiting: u64 = queued.iter().map(|queue| queue.runs).sum();
        (!stranded.is_empty()).then(|| {
            let roles = stranded.join(" and every ");
            format!(
                "every {roles} is below the mark of {mark}, and takes no work ({waiting} queued)"
            )
        })
    }

    /// How many processes are below the mark, and have not been told to stop.
    pub fn retired(&self) -> usize {
        self.live()
            .filter(|member| !member.leaving && member.identity.epoch < self.fleet.mark)
            .count()
    }

    fn way_back(&self) -> String {
        way_back(self.live().map(|member| member.identity.epoch).fold(self.fleet.mark, u64::max))
    }

    fn next_step(&self, queued: &[Backlog], owners: &[RunnerId]) -> String {
        let mark = self.fleet.mark;
        let staying = self.live().filter(|member| !member.leaving);
        let canary =
            staying.map(|member| member.identity.epoch).max().filter(|epoch| *epoch > mark);
        let mut steps =
            Vec::from_iter(canary.map(|epoch| self.step_for_canary(epoch, queued, owners)));
        if self.retired() > 0 {
            let fix = self.way_back();
            steps.push(format!(
                "remove the processes below epoch {mark}; if you meant to roll back, {fix}"
            ));
        }
        if steps.is_empty() {
            match self.finalize() {
                Ok(next) if next == self.fleet => {}
                Ok(next) => steps.push(format!(
                    "`botferry rollout finalize` once you will not roll back: it starts version {}",
                    next.write_version
                )),
                Err(refusal) => steps.push(refusal.with_hint()),
            }
        }
        steps.extend(queued.iter().filter_map(|Backlog { pool, version, runs, .. }| {
            let obstacle = self.obstacle(pool, *version).filter(|_| *runs > 0)?;
            Some(format!("unblock the queue of pool {pool}: {}", obstacle.message))
        }));
        if steps.is_empty() {
            "none: no rollout is under way".into()
        } else {
            steps.join(". Also, ")
        }
    }

    fn step_for_canary(&self, epoch: u64, queued: &[Backlog], owners: &[RunnerId]) -> String {
        if let Err(refusal) = self.promote(epoch, queued, owners) {
            return refusal.with_hint();
        }
        let mut roles = BTreeMap::<_, (u64, u64)>::new();
        for member in self.in_service().filter(|member| member.is_fit()) {
            let (new, old) = roles.entry(&member.identity.role).or_default();
            *(if member.identity.epoch == epoch { new } else { old }) += 1;
        }
        let outnumbered = roles.into_iter().filter(|(_, (new, old))| new < old);
        let shares = Vec::from_iter(
            outnumbered.map(|(role, (new, old))| format!("{role}: {new} of {}", new + old)),
        );
        let mut step = format!("`botferry rollout promote {epoch}`");
        if !shares.is_empty() {
            step = format!("bring the rest to epoch {epoch} ({}), then {step}", shares.join("; "));
        }
        if self.lacking(self.fleet.mark, queued, owners).is_empty() {
            step += &format!(", or remove epoch {epoch} to abandon it");
        }
        step
    }
}
