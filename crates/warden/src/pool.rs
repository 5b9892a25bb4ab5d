//! A runner's wardens: started when a cell first needs one, kept for the next cell, and told of the deadline.
//!
//! Only busy wardens hear of renewals. One lock covers the deadline and their list, so none misses a renewal
//! or gets two in the wrong order.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::link::Link;
use crate::nursery::Nursery;
use crate::wire::Moment;
use crate::{Cell, CellSpec, Policy, PolicyError};

/// After a burst the others exit. Forking one again takes under a millisecond.
const IDLE_WARDENS_MAX: usize = 32;

/// The source of cells. The binary must call [`serve_if_warden`](crate::serve_if_warden) first in `main`.
#[derive(Clone)]
pub struct Wardens(Arc<Pool>);

struct Pool {
    policy_json: String,
    state: Mutex<State>,
}

struct State {
    deadline: Moment,
    nursery: Option<Arc<Nursery>>,
    idle: Vec<Arc<Link>>,
    busy: Vec<Arc<Link>>,
}

impl Wardens {
    /// Starts no process. It confines as far as the kernel allows: see [`confinement_gaps`](crate::confinement_gaps).
    pub fn new(policy: Policy) -> Result<Self, PolicyError> {
        let policy_json = serde_json::to_string(&policy.resolve()?)?;
        let state = Mutex::new(State {
            deadline: Moment::NEVER,
            nursery: None,
            idle: vec![],
            busy: vec![],
        });
        Ok(Self(Arc::new(Pool { policy_json, state })))
    }

    /// Past `deadline` every tool is killed and none starts, even if this process is frozen by then.
    ///
    /// There is no deadline before the first call, and each call replaces the last. A cell that lost a process
    /// to a deadline starts no more tools, whatever is permitted later.
    pub fn permit_until(&self, deadline: Instant) {
        let mut state = self.state();
        state.deadline = Moment::at(deadline);
        state.busy.iter().for_each(|link| link.permit_until(state.deadline));
    }

    pub fn open(&self, spec: CellSpec) -> Cell {
        Cell::new(self.clone(), spec)
    }

    pub(crate) async fn take(&self) -> io::Result<Arc<Link>> {
        let idle = std::iter::from_fn(|| self.state().idle.pop()).find(|link| link.is_alive());
        let link = match idle {
            Some(link) => link,
            None => Arc::new(Link::start(self.nursery()?).await?),
        };
        let mut state = self.state();
        link.permit_until(state.deadline);
        state.busy.push(link.clone());
        Ok(link)
    }

    fn nursery(&self) -> io::Result<Arc<Nursery>> {
        let nursery = &mut self.state().nursery;
        match nursery.clone().filter(|nursery| nursery.is_alive()) {
            Some(living) => Ok(living),
            None => Ok(nursery.insert(Nursery::start(&self.0.policy_json)?.into()).clone()),
        }
    }

    /// Takes back a warden whose cell is empty.
    pub(crate) fn put_back(&self, link: Arc<Link>) {
        self.forget(&link);
        let idle = &mut self.state().idle;
        if idle.len() < IDLE_WARDENS_MAX {
            idle.push(link);
        }
    }

    pub(crate) fn forget(&self, link: &Arc<Link>) {
        self.state().busy.retain(|busy| !Arc::ptr_eq(busy, link));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
