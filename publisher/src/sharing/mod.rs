//! How tenants and runs share the fleet.

use crate::http::Routes;

pub fn routes(_: &mut Routes) {}
