//! The fleet as an operator sees it, with the next safe step.

use std::collections::{BTreeMap, BTreeSet};

use botferry_types::Coded as _;
use serde::{Deserialize, Serialize};

use super::{Backlog, Census, Hold, Identity, rollout::way_back};

#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    #[serde(flatten)]
    pub identity: Identity,
    pub count: u64,
    pub ready: u64,
}

/// How a build has fared under an epoch, over the processes that the registry still has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BuildRecord {
    pub build: String,
    pub epoch: u64,
    pub completed: u64,
    pub failed: u64,
    /// Leases that ended without a shutdown: crashes, and outages that outlasted them.
    pub lost_leases: u64,
}

impl Census {
    pub fn status(&self, queued: Vec<Backlog>) -> RolloutStatus {
        let mut groups = BTreeMap::<_, (u64, u64)>::new();
        for member in self.live() {
            let (count, ready) = groups.entry(member.identity.clone()).or_default();
            (*count, *ready) = (*count + 1, *ready + u64::from(member.ready));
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
                way_back(
                    self.live().map(|member| member.identity.epoch).fold(self.fleet.mark, u64::max),
                )
            } else {
                self.next_step(&queued)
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

    fn next_step(&self, queued: &[Backlog]) -> String {
        let mark = self.fleet.mark;
        let epochs =
            || self.live().filter(|member| !member.leaving).map(|member| member.identity.epoch);
        if let Some(epoch) = epochs().max().filter(|newest| *newest > mark) {
            return match self.promote(epoch, queued) {
                Ok(_) => format!(
                    "`botferry rollout promote {epoch}`, or remove epoch {epoch} to abandon it"
                ),
                Err(refusal) => format!("{refusal}: {}", refusal.hint().unwrap_or_default()),
            };
        }
        if epochs().any(|epoch| epoch < mark) {
            return format!("remove the processes below epoch {mark}");
        }
        match self.finalize() {
            Ok(next) if next == self.fleet => "none: no rollout is under way".into(),
            Ok(next) => format!(
                "`botferry rollout finalize` once you will not roll back: it starts version {}",
                next.write_version
            ),
            Err(refusal) => format!("{refusal}: {}", refusal.hint().unwrap_or_default()),
        }
    }
}
