//! Who is asking, and what they may do.

mod caller;
mod identity;
mod oidc;
mod tenants;
mod tokens;

pub use self::{
    caller::{Caller, Role},
    identity::{Access, TENANT_HEADER, bearer},
    oidc::Issuers,
};
use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    tenants::routes(routes);
    tokens::routes(routes);
}
