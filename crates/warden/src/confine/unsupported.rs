//! Confinement on systems other than Linux: there is none, and the gaps say so.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use crate::{CellSpec, Policy};

/// What this system cannot enforce, a sentence each.
pub fn confinement_gaps() -> Vec<String> {
    vec![
        "tools are not confined on this system: they can reach every file and process that the user can".into(),
        "a process that leaves its tool's process group outlives the run".into(),
    ]
}

pub(crate) struct Confinement;

impl Confinement {
    pub fn enter(_: Policy) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn prepare(&mut self, _: &CellSpec) -> io::Result<Option<Rc<OwnedFd>>> {
        Ok(None)
    }
}
