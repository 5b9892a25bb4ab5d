//! The HTTP API. Embedded commands go through this same router, without a socket.

mod audit;
pub mod console;
mod emergencies;
pub mod extract;
mod files;
mod fleet;
mod guard;
mod journal;
mod launches;
pub mod openapi;
pub mod paging;
mod provenance;
mod runs;
mod schemas;
mod sessions;
mod table;

use std::sync::Arc;

use axum::{Router, http::Method};

pub use self::{
    files::{Downloads, Listings},
    table::Routes,
};
use crate::{ApiError, Caller, Publisher};

pub type Shared = axum::extract::State<Arc<Publisher>>;

fn routes() -> Routes {
    let mut routes = Routes::default();
    launches::routes(&mut routes);
    runs::routes(&mut routes);
    journal::routes(&mut routes);
    sessions::routes(&mut routes);
    files::routes(&mut routes);
    provenance::routes(&mut routes);
    crate::attempts::routes(&mut routes);
    crate::bots::routes(&mut routes);
    crate::schedules::routes(&mut routes);
    crate::webhooks::routes(&mut routes);
    crate::callbacks::routes(&mut routes);
    crate::repositories::routes(&mut routes);
    crate::secrets::routes(&mut routes);
    crate::access::routes(&mut routes);
    crate::sharing::routes(&mut routes);
    crate::toolchains::routes(&mut routes);
    crate::usage::routes(&mut routes);
    audit::routes(&mut routes);
    fleet::routes(&mut routes);
    crate::activity::routes(&mut routes);
    emergencies::routes(&mut routes);
    crate::gc::routes(&mut routes);
    routes.add("GET /api/openapi.json", None, "get_openapi", "This document", openapi::serve);
    routes
}

/// The ids of the routes with a role whose guard lets this caller pass.
pub fn operations_open_to(caller: &Caller) -> Vec<&'static str> {
    let open = routes().0.into_iter().filter(|route| {
        route.rules().is_some_and(|rules| rules.admit(caller, route.method == Method::GET).is_ok())
    });
    open.map(|route| route.id).collect()
}

impl Publisher {
    pub fn router(self: &Arc<Self>) -> Router {
        routes()
            .into_router(self)
            .fallback(async || ApiError::new("route_not_found", "there is no such route"))
            .method_not_allowed_fallback(async || {
                ApiError::new("method_not_allowed", "the route does not take this method")
            })
            .with_state(self.clone())
    }
}
