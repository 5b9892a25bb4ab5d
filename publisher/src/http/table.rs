//! The route table. The router, the check of roles and the OpenAPI document are all made from it.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    handler::Handler,
    http::Method,
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{MethodRouter, on},
};

use super::openapi::{Operation, Signature};
use crate::{ApiError, Publisher, access::Role};

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// The least that a token needs. None for a route that takes no token.
    pub role: Option<Role>,
    /// Generated clients name a function after it.
    pub id: &'static str,
    pub summary: &'static str,
    pub describe: fn(&mut Operation),
    handler: MethodRouter<Arc<Publisher>>,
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
    ) where
        H: Handler<Extractors, Arc<Publisher>> + Signature<Arguments>,
    {
        let (method, path) = route.split_once(' ').expect("a method and a path");
        let method: Method = method.parse().expect("an HTTP method");
        let handler = on(method.clone().try_into().expect("a usual method"), handler);
        let (role, describe) = (role.into(), H::describe);
        self.0.push(Route { method, path, role, id, summary, describe, handler });
    }

    pub fn into_router(self, publisher: &Arc<Publisher>) -> Router<Arc<Publisher>> {
        self.0.into_iter().fold(Router::new(), |router, Route { path, role, handler, .. }| {
            let guard = |role| from_fn_with_state((publisher.clone(), role), guard);
            match role {
                Some(role) => router.route(path, handler.route_layer(guard(role))),
                None => router.route(path, handler),
            }
        })
    }
}

/// Runs before any of a handler's extractors, so a refused request's body is never read.
async fn guard(
    State((publisher, role)): State<(Arc<Publisher>, Role)>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    let caller = publisher.authenticate(&parts).await?;
    caller.require(role)?;
    parts.extensions.insert(caller);
    Ok(next.run(Request::from_parts(parts, body)).await)
}
