//! Stored bots.

use crate::http::Routes;

pub fn routes(_: &mut Routes) {}
