//! The bot authority: a team's stored bots, over the platform's, over the baked catalog.

mod authority;
mod change;
mod history;
mod inputs;
mod routes;

use botferry_engine::lifecycle::Tier;
use botferry_types::Tenant;

pub use self::{
    authority::{Changes, Lookups, Resolver},
    history::StoredBot,
    inputs::{DeclaredVar, declared_vars},
    routes::routes,
};

fn tier_of(owner: &Tenant) -> Tier {
    if *owner == Tenant::platform() { Tier::Platform } else { Tier::Team }
}
