//! Finds the run that the start of an id stands for.
//!
//! A child is `ROOT_CHILD`, and either part may be cut short. A whole id costs no request.

use botferry_engine::lifecycle::RunSummary;
use botferry_publisher::ApiError;
use botferry_types::RunId;
use serde::Deserialize;

use crate::{client::Client, render};

const ROOT_CHARS: usize = 36;
const CHILD_CHARS: usize = 20;
/// The time and the counter of a UUIDv7. Only a run's automatic retries share as much with it.
const DISTINCT_ROOT_CHARS: usize = 28;
/// More than a launch with all its automatic retries.
const CANDIDATES_MAX: usize = 128;
const CANDIDATES_SHOWN: usize = 10;

#[derive(Deserialize)]
struct Page {
    runs: Vec<RunSummary>,
    next_cursor: Option<RunId>,
}

/// An id that commands accept, and that is no longer than a root's.
pub fn abbreviated(run_id: &RunId) -> String {
    let id = run_id.as_str();
    let Some((root, child)) = id.split_once('_') else { return id.into() };
    format!("{:.ROOT_CHARS$}", format!("{root:.DISTINCT_ROOT_CHARS$}_{child}"))
}

/// Newest first. Children count only if the prefix reaches into their own part.
async fn starting_with(client: &Client, prefix: &str) -> Result<Vec<RunSummary>, ApiError> {
    let (wants_children, limit) = (prefix.contains('_'), CANDIDATES_MAX.to_string());
    // Lists go down from their cursor, and `z` sorts after every character of an id.
    let (mut cursor, mut found) = (format!("{prefix}z"), Vec::new());
    loop {
        let url = client.url(&["runs"], &[("cursor", &cursor), ("limit", &limit)]);
        let Page { runs, next_cursor } = client.get(&url).await?;
        found.extend(runs.into_iter().filter(|run| {
            run.run_id.as_str().starts_with(prefix) && run.run_id.is_root() != wants_children
        }));
        let next = next_cursor.filter(|next| next.as_str().starts_with(prefix));
        cursor = match next.filter(|_| found.len() < CANDIDATES_MAX) {
            None => return Ok(found),
            // This sorts between a root and its children, of which there may be thousands.
            Some(child) if !wants_children && !child.is_root() => format!("{}-", child.root()),
            Some(next) => next.to_string(),
        };
    }
}

pub async fn complete(client: &Client, run_id: &mut RunId) -> Result<(), ApiError> {
    let typed = run_id.as_str();
    let (root, child) = typed.split_once('_').map_or((typed, None), |(a, b)| (a, Some(b)));
    if root.len() >= ROOT_CHARS && child.is_none_or(|child| child.len() >= CHILD_CHARS) {
        return Ok(());
    }
    let mut found = starting_with(client, root).await?;
    if let Some(child) = child.filter(|_| found.len() < CANDIDATES_MAX) {
        for root in std::mem::take(&mut found) {
            found.extend(
                starting_with(client, &format!("{}_{child:.CHILD_CHARS$}", root.run_id)).await?,
            );
        }
    }
    match &found[..] {
        // The publisher says that there is no such run.
        [] => {}
        [only] => *run_id = only.run_id.clone(),
        several => {
            let newest = &several[..several.len().min(CANDIDATES_SHOWN)];
            let which = if newest.len() < several.len() { "the newest are" } else { "they are" };
            let ids: Vec<_> = newest.iter().map(|run| &run.run_id).collect();
            return Err(ApiError::new("run_ambiguous", format!("several runs start with {typed}"))
                .hint(format!(
                    "give more of the id; {which}\n{}",
                    render::narrow_list(newest).trim_end()
                ))
                .detail("candidates", ids));
        }
    }
    Ok(())
}
