//! Signed deliveries that launch runs.

use crate::http::Routes;

pub fn routes(_: &mut Routes) {}
