//! Who is asking, and what they may do.

mod caller;

use axum::http::{header::AUTHORIZATION, request::Parts};
use botferry_types::{Digest, Tenant};

pub use self::caller::{Caller, Role};
use crate::{ApiError, Publisher, http::Routes};

pub fn routes(_: &mut Routes) {}

impl Publisher {
    pub(crate) async fn authenticate(&self, parts: &Parts) -> Result<Caller, ApiError> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.split_once(' '));
        match token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            // Digests are compared, so the time that it takes says nothing about the token.
            Some((_, token)) if Digest::of(token.trim()) == self.admin_token => {
                Ok(Caller::new(Tenant::default(), "admin", Role::Platform).of_request(parts))
            }
            given => {
                let message = if given.is_some() { "the token is not valid" } else { "no token" };
                Err(ApiError::new("unauthorized", message)
                    .hint("send `Authorization: Bearer TOKEN`; the CLI reads BOTFERRY_TOKEN"))
            }
        }
    }
}
