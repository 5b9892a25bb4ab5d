//! Who is asking, and what they may do.

mod browser;
mod caller;
mod identity;
mod oidc;
mod sign_in;
mod tenants;
mod tokens;

pub use self::{
    caller::{Caller, Role},
    identity::{Access, TENANT_HEADER, credential},
    oidc::Issuers,
};
use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    tenants::routes(routes);
    tokens::routes(routes);
    sign_in::routes(routes);
}
