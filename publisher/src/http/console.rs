//! The web console's files, which are part of the program. They hold no data, and need no token.
//!
//! All but `/` lie below `/console`, so that a proxy can publish them without the probes.

use axum::{
    Router,
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
    routing::get,
};
use rust_embed::Embed;

use crate::ApiError;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";
const PAGE: &str = "index.html";
/// Each name below it has a hash of the content.
const HASHED: &str = "assets/";

#[derive(Embed)]
#[folder = "console/dist"]
struct Built;

pub fn router() -> Router {
    let page = get(async || file(PAGE));
    Router::new()
        .route("/", page.clone())
        .route("/console", page.clone())
        .route("/console/", page)
        .route("/console/{*path}", get(async |Path(path): Path<String>| file(&path)))
}

/// A path that is no file is one of the console's own pages.
fn file(path: &str) -> Response {
    let is_hashed = path.starts_with(HASHED);
    let content = match Built::get(path) {
        Some(found) => found.data,
        None if is_hashed || path == PAGE => {
            return ApiError::new("file_not_found", "the console has no such file").into_response();
        }
        None => return file(PAGE),
    };
    let media_type = mime_guess::from_path(path).first_or_octet_stream();
    let caching = if is_hashed { "public, max-age=31536000, immutable" } else { "no-cache" };
    let headers = [
        (header::CONTENT_TYPE, media_type.as_ref()),
        (header::CACHE_CONTROL, caching),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers, content).into_response()
}
