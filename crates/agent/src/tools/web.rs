//! `web_fetch`. The request leaves from the runner, so it is held to the rule for addresses.

use std::time::Duration;

use botferry_egress::{Egress, EgressError, Redirects};
use botferry_types::Coded as _;
use reqwest::{Response, header::CONTENT_TYPE};

use super::html;

const TIME_MAX: Duration = Duration::from_secs(30);
/// The rest is not read. Far less fits into a result, even when most of a page is markup.
const PAGE_BYTES_MAX: usize = 2 << 20;

/// The start of a body.
pub async fn read_body(mut response: Response, bytes_max: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() < bytes_max
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(bytes_max);
    Ok(body)
}

pub fn explain(error: EgressError) -> String {
    error.explained()
}

pub async fn fetch(egress: &Egress, url: &str) -> Result<String, String> {
    let get = async {
        let url = egress.check(url)?;
        let request = egress.client_for(&url, Redirects::Follow)?.get(url).timeout(TIME_MAX);
        let response = request.send().await?;
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_html = kind.is_some_and(|kind| kind.contains("html"));
        Ok((response.status(), is_html, read_body(response, PAGE_BYTES_MAX).await?))
    };
    let (status, is_html, body) = get.await.map_err(explain)?;
    if body.contains(&0) {
        return Err("it is not text".into());
    }
    let mut text = String::from_utf8_lossy(&body).into_owned();
    if is_html {
        let rendering = tokio::task::spawn_blocking(move || html::to_text(&text));
        text = rendering.await.map_err(|_| "the page cannot be shown as text")?;
    }
    if status.is_success() { Ok(text) } else { Err(format!("status {status}\n{text}")) }
}
