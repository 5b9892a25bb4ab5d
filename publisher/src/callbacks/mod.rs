//! Signed requests that tell of runs.

use crate::http::Routes;

pub fn routes(_: &mut Routes) {}
