//! The route table. The router, the check of roles and the OpenAPI document are all made from it.

use std::sync::Arc;

use axum::{
    Router,
    handler::Handler,
    http::Method,
    middleware::from_fn_with_state,
    routing::{MethodRouter, on},
};

use super::{
    guard::{Rules, guard},
    openapi::{Operation, Signature},
};
use crate::{Publisher, access::Role};

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// The least that a token needs. None for a route that takes no token.
    pub role: Option<Role>,
    /// Generated clients name a function after it.
    pub id: &'static str,
    pub summary: &'static str,
    pub describe: fn(&mut Operation),
    /// Names and descriptions.
    pub headers: Vec<(&'static str, &'static str)>,
    checks_bots: bool,
    reads_query: bool,
    handler: MethodRouter<Arc<Publisher>>,
}

impl Route {
    /// None for a route that takes no token.
    pub fn rules(&self) -> Option<Rules> {
        let Self { checks_bots, reads_query, .. } = *self;
        let names_run = self.path.starts_with("/api/runs/{id}");
        Some(Rules { role: self.role?, names_run, checks_bots, reads_query })
    }

    /// Describes a header that the handler reads.
    pub fn header(&mut self, name: &'static str, description: &'static str) -> &mut Self {
        self.headers.push((name, description));
        self
    }

    /// Opens the route to tokens that are limited to bots. The guard checks a run that the path
    /// names, and the handler all else.
    pub fn checks_bots(&mut self) -> &mut Self {
        self.checks_bots = true;
        self
    }
}

#[derive(Default)]
pub struct Routes(pub Vec<Route>);

impl Routes {
    /// `route` is a method and a path, such as `GET /api/runs/{id}`.
    pub fn add<H, Extractors: 'static, Arguments>(
        &mut self,
        route: &'static str,
        role: impl Into<Option<Role>>,
        id: &'static str,
        summary: &'static str,
        handler: H,
    ) -> &mut Route
    where
        H: Handler<Extractors, Arc<Publisher>> + Signature<Arguments>,
    {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        let method: Method = method.parse().expect("an HTTP method");
        let handler = on(method.clone().try_into().expect("a usual method"), handler);
        self.0.push_mut(Route {
            method,
            path,
            role: role.into(),
            id,
            summary,
            describe: H::describe,
            headers: Vec::new(),
            checks_bots: false,
            reads_query: H::READS_QUERY,
            handler,
        })
    }

    pub fn into_router(self, publisher: &Arc<Publisher>) -> Router<Arc<Publisher>> {
        self.0.into_iter().fold(Router::new(), |router, route| {
            let (rules, Route { path, handler, .. }) = (route.rules(), route);
            let Some(rules) = rules else { return router.route(path, handler) };
            let guard = from_fn_with_state((publisher.clone(), rules), guard);
            router.route(path, handler.route_layer(guard))
        })
    }
}
