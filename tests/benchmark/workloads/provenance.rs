//! What it costs to ask where a file came from, and to keep the records.
//!
//! Asking: a run writes one file, then loops on a node that publishes, then writes another. Two
//! such runs, one ten times as long, are asked the same questions in turn. An event is read
//! with the rest of its commit, so idle tools keep the long loop out of the commits that are read.
//!
//! Recording has no switch. But files in a `.git` directory are scanned and saved like any others,
//! and get no record. So the same chain of tools is timed writing there, and writing beside it.
//! W2 writes nothing, and the check that it got no record stands for its figure.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use botferry_harness::Api;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::bots::{self, Bot, CHAIN_STEPS};
use crate::report::{Row, Samples};
use crate::stage::Stage;

const FACTOR: usize = 10;
/// A pass starts, ends and publishes.
const EVENTS_PER_PASS: usize = 3;

fn long_run(events: usize) -> Value {
    let source = format!(
        "schema counter:\n  count: int\n\
         tool early:\n  command: `printf x > early; mkdir many; cd many; seq 200 | xargs touch`\n\
         compute pass:\n  output: counter\n  publish: count\n  expr:\n    count: \"1\"\n\
         tool before:\n  command: `/bin/true`\n\
         tool after:\n  command: `/bin/true`\n\
         tool rest:\n  command: `/bin/true`\n\
         compute last:\n  output: counter\n  publish: count\n  expr:\n    count: \"1\"\n\
         tool late:\n  command: `printf x > late`\n\
         workflow main:\n  entry: early\n  early -> before\n  before -> pass\n  pass -> pass as again({})\n  \
         pass -> after\n  after -> rest\n  rest -> last\n  last -> last as more(30)\n  last -> late\n  late -> done\n",
        events / EVENTS_PER_PASS
    );
    json!({"source": source})
}

async fn get(api: &Api, run: &Value, rest: &str) -> Result<Value> {
    let run_id = run["run_id"].as_str().context("no run id")?;
    api.get(&format!("/api/runs/{run_id}/provenance{rest}")).await?.success()
}

pub async fn resolve(events: usize, rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let api = stage.publisher.api();
    let runs = [api.run(&long_run(events)).await?, api.run(&long_run(events * FACTOR)).await?];
    stage.settle().await?;
    let questions = [
        ("a file written first", "path=early", "x", "exact"),
        ("a file written last", "path=late", "x", "exact"),
        ("a file never written", "path=never", "x", "unknown"),
        ("a chain of 25", "path=count&root=run-artifact", r#"{"count":1}"#, "exact"),
    ];
    let mut rows = Vec::new();
    for (measure, query, content, status) in questions {
        let query = format!("?{query}&sha256={}", hex::encode(Sha256::digest(content)));
        let mut samples = <[Samples; 2]>::default();
        for _ in 0..rounds {
            for (run, samples) in runs.iter().zip(&mut samples) {
                let began = Instant::now();
                let answer = get(api, run, &query).await?;
                samples.push(began.elapsed());
                ensure!(answer["status"] == status, "{measure} is {}", answer["status"]);
            }
        }
        let [shorter, longer] = samples.map(|samples| samples.median());
        rows.extend([
            Row::amount(format!("{measure}, of {events} events"), shorter, "ms"),
            Row::amount(format!("{measure}, of {} events", events * FACTOR), longer, "ms"),
            Row::ratio(format!("{measure}, growth"), longer, shorter).target("at most 1.5x"),
        ]);
    }
    Ok(rows)
}

/// No two runs write the same bytes, so that each step has content to save.
fn writing_into(directory: &str) -> Bot {
    let command =
        |step| format!("mkdir -p {directory}; echo $BOTFERRY_OPERATION_KEY > {directory}/{step}");
    let commands: Vec<_> = (0..CHAIN_STEPS).map(command).collect();
    let steps: Vec<_> = commands.iter().map(|command| (command.as_str(), "")).collect();
    Bot::commands(&format!("W2-in-{}", directory.trim_start_matches(['.', '$'])), &steps)
}

pub async fn recording(rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let (api, mut bots) = (stage.publisher.api(), Vec::new());
    for (bot, records) in [
        (bots::w2(), 0),
        (writing_into("$TMPDIR"), 0),
        (writing_into(".git"), 0),
        (writing_into("out"), CHAIN_STEPS),
    ] {
        let bot = stage.warm(bot).await?;
        let page = get(api, &api.run(&bot.launch()).await?, "/records").await?;
        let made = page["records"].as_array().map(Vec::len);
        ensure!(made == Some(records), "{} made {made:?} records", bot.name);
        bots.push(bot);
    }
    let mut samples = <[Samples; 4]>::default();
    for _ in 0..rounds {
        for (bot, samples) in bots.iter().zip(&mut samples) {
            samples.push(stage.time_settled(bot).await?);
        }
    }
    let [plain, unsaved, unrecorded, recorded] = samples.map(|samples| samples.median());
    Ok(vec![
        Row::amount("W2, which gets no record", plain, "ms"),
        Row::amount("W2 with a file a step, through a shell, not saved", unsaved, "ms"),
        Row::amount("W2 with a file a step, saved but not recorded", unrecorded, "ms"),
        Row::amount("W2 with a file a step, saved and recorded", recorded, "ms"),
        Row::ratio("recorded against not recorded", recorded, unrecorded).target("at most 1.05x"),
    ])
}
