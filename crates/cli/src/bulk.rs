//! `runs cancel`, `resume` and `retry` by filter. Each page is printed as it comes, so the number
//! of runs costs no memory.

use std::collections::BTreeMap;

use botferry_publisher::{
    ApiError,
    bulk::{BulkPage, Handled, Outcome},
    request::BulkRequest,
};
use serde_json::json;

use crate::{
    client::Client,
    launch::post,
    output::{Exit, Output},
    render,
    suggest::doubt_bots,
    terminal::Busy,
};

pub async fn execute(
    client: &Client,
    output: &Output,
    verb: &str,
    mut request: BulkRequest,
) -> Result<Exit, ApiError> {
    let busy = Busy::with("looking for runs");
    let path = ["bulk", verb];
    let mut page: BulkPage = post(client, &path, &request, None).await?;
    let mut counts = BTreeMap::<String, u64>::new();
    let json = |text: &str| output.json_text(if output.json { text } else { "" });
    json("{\"runs\": [");
    let failure = loop {
        for run in &page.runs {
            let outcome = render::outcome_name(&run.outcome);
            if output.json {
                json(&format!("{}\n  {}", if counts.is_empty() { "" } else { "," }, json!(run)));
            } else {
                output.text(&line(run, &outcome));
            }
            *counts.entry(outcome).or_default() += 1;
        }
        busy.say(&format!("{} runs so far", counts.values().sum::<u64>()));
        request.cursor = page.next_cursor;
        if request.cursor.is_none() {
            break None;
        }
        match post(client, &path, &request, None).await {
            Ok(next) => page = next,
            Err(error) => break Some(error),
        }
    };
    let (dry_run, totals, error) = (request.dry_run, json!(counts), json!(failure));
    json(&format!("\n], \"dry_run\": {dry_run}, \"counts\": {totals}, \"failure\": {error}}}\n"));
    output.note(&summary(&counts, dry_run));
    if counts.is_empty() {
        doubt_bots(client, output, request.filter.bot.as_slice()).await;
    }
    if client.embedded().is_some()
        && ["resumed", "continued"].iter().any(|o| counts.contains_key(*o))
    {
        output.note("The runs are waiting: `botferry dev` executes them, or `runs wait` one.");
    }
    Ok(match failure {
        Some(error) => Output::new(false).refusal(&error.hint("repeat the command to do the rest")),
        None if counts.contains_key("refused") => Exit::Failed,
        None => Exit::Done,
    })
}

fn line(Handled { run_id, bot, outcome }: &Handled, name: &str) -> String {
    let more = match outcome {
        Outcome::Continued { continued_as } | Outcome::AlreadyContinued { continued_as } => {
            format!(" as {continued_as}")
        }
        Outcome::Refused { refusal } => render::refusal(refusal),
        _ => String::new(),
    };
    format!("{run_id}  {bot}  {}{more}\n", name.replace('_', " "))
}

fn summary(counts: &BTreeMap<String, u64>, dry_run: bool) -> String {
    let counts = counts.iter().map(|(name, count)| format!("{count} {}", name.replace('_', " ")));
    match counts.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "No run matches.".into(),
        counts if dry_run => format!("{counts}. This was a dry run, and changed nothing."),
        counts => format!("{counts}."),
    }
}
