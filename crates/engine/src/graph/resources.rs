//! The slots that nodes hold through `needs`.
//!
//! A node takes all that it needs at once or nothing, so holders never wait for each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use botferry_lang::plan::Resource;
use serde::{Deserialize, Serialize};

use super::store::Scope;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lease {
    pub resource: String,
    /// Set if the resource has named members.
    pub member: Option<String>,
}

/// One run's resources.
#[derive(Default)]
pub(super) struct Pools(BTreeMap<String, Pool>);

#[derive(Default)]
struct Pool {
    holders: u64,
    leased: BTreeSet<String>,
    waiting: VecDeque<Scope>,
}

impl Pools {
    /// The leases, or `None` once the strand is queued for a resource that it lacks.
    pub fn acquire(
        &mut self,
        strand: &Scope,
        needs: &[String],
        declared: &BTreeMap<String, Resource>,
    ) -> Option<Vec<Lease>> {
        let mut leases = Vec::new();
        for name in needs {
            let pool = self.0.entry(name.clone()).or_default();
            let Some(member) = pool.vacancy(&declared[name]) else {
                pool.waiting.push_back(strand.clone());
                return None;
            };
            leases.push(Lease { resource: name.clone(), member });
        }
        self.hold(&leases);
        Some(leases)
    }

    pub fn hold(&mut self, leases: &[Lease]) {
        for lease in leases {
            let pool = self.0.entry(lease.resource.clone()).or_default();
            pool.holders += 1;
            pool.leased.extend(lease.member.clone());
        }
    }

    pub fn release(&mut self, leases: &[Lease]) {
        for lease in leases {
            let pool = self.0.entry(lease.resource.clone()).or_default();
            pool.holders -= 1;
            lease.member.as_ref().map(|member| pool.leased.remove(member));
        }
    }

    /// The strand that has waited longest for this resource, if a slot is free.
    pub fn next_in_line(
        &mut self,
        resource: &str,
        declared: &BTreeMap<String, Resource>,
    ) -> Option<Scope> {
        let pool = self.0.get_mut(resource)?;
        pool.vacancy(declared.get(resource)?)?;
        pool.waiting.pop_front()
    }
}

impl Pool {
    /// A free slot, with its member's name if it has one.
    fn vacancy(&self, resource: &Resource) -> Option<Option<String>> {
        match resource {
            Resource::Slots(slots) => (self.holders < *slots).then_some(None),
            Resource::Members(members) => {
                members.iter().find(|member| !self.leased.contains(*member)).cloned().map(Some)
            }
        }
    }
}
