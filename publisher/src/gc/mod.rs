//! Retention and garbage collection.

use crate::http::Routes;

pub fn routes(_: &mut Routes) {}
