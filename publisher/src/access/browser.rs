//! What a browser adds to a request by itself, and so also to one that another site makes it send.

use axum::http::{HeaderMap, header::COOKIE};

use crate::ApiError;

pub const SIGN_IN_COOKIE: &str = "botferry_sign_in";
/// Stands in for the tenant's header, which a link to a download cannot send.
pub const TENANT_COOKIE: &str = "botferry_tenant";
/// Another site could send it only after a CORS preflight, which no route grants.
pub const CONSOLE_HEADER: &str = "Botferry-Console";

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Another program's cookie on the same host need not be UTF-8.
    let pairs =
        headers.get_all(COOKIE).iter().flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
    let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.find(|(given, _)| *given == name).map(|(_, value)| value)
}

/// `SameSite` alone would trust other ports and sibling domains. Browsers send `Sec-Fetch-Site` only
/// over HTTPS and loopback, so a change needs the console's header as well.
pub fn check_site(headers: &HeaderMap, only_reads: bool) -> Result<(), ApiError> {
    let refusal = |message: String| Err(ApiError::new("forbidden", message));
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
        return refusal("another site cannot use a browser's sign-in".into());
    }
    if !only_reads && !headers.contains_key(CONSOLE_HEADER) {
        return refusal(format!("a change from a browser needs the header `{CONSOLE_HEADER}`"));
    }
    Ok(())
}
