//! The bot of a chaos run, and a scheduler that launches it.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail};
use botferry_harness::{Reply, Witness};
use reqwest::Method;
use serde_json::json;

use super::fleet::Publishers;

pub const STEPS: usize = 4;

const TRY_TIME_MAX: Duration = Duration::from_secs(5);
const TRY_PAUSE: Duration = Duration::from_millis(250);
/// Longer than any string of faults keeps both publishers from their stores.
const LAUNCH_TIME_MAX: Duration = Duration::from_secs(300);

/// Each execution tells the witness what it found in the workspace, and adds the number of that
/// call to it. So the last output names the executions that counted. The third runs in a child.
const STEP: &str = r#"
. "$BUNDLE_DIR/witness.sh"
touch trail
tell "$1 $(cat trail)" || exit
printf '%s,' "$CALL" >> trail
echo "$CALL" > "step-$1"
sleep 0.2
echo "trail $(cat trail) files $(cat step-* | tr '\n' ,)"
"#;

const MAIN: &str = r#"
tool zero:
  command: `bash "$BUNDLE_DIR/step.sh" 0`

tool one:
  command: `bash "$BUNDLE_DIR/step.sh" 1`

subbot two:
  source: "child.bot"

tool last:
  command: `bash "$BUNDLE_DIR/step.sh" 3`

workflow w:
  entry: zero
  worktree: none
  zero -> one
  one -> two
  two -> last
  last -> done
"#;

const CHILD: &str = r#"
tool two:
  command: `bash "$BUNDLE_DIR/step.sh" 2`

workflow w:
  entry: two
  worktree: none
  two -> done
"#;

pub fn write_bot(catalog: &Path, witness: &Witness) -> Result<()> {
    let (bundle, script) = (catalog.join("chaos"), witness.script());
    fs::create_dir(&bundle)?;
    let files =
        [("main.bot", MAIN), ("child.bot", CHILD), ("step.sh", STEP), ("witness.sh", &script)];
    Ok(files.into_iter().try_for_each(|(name, text)| fs::write(bundle.join(name), text))?)
}

pub struct Accepted {
    pub run_id: String,
    pub tries: usize,
}

/// Tries each publisher in turn, with one idempotency key, until one accepts.
pub async fn launch(publishers: Publishers, number: usize, delay: Duration) -> Result<Accepted> {
    tokio::time::sleep(delay).await;
    let (began, mut tries) = (Instant::now(), 0);
    while began.elapsed() < LAUNCH_TIME_MAX {
        tries += 1;
        let request = {
            let apis = publishers.read().expect("no holder panics");
            apis[(number + tries) % apis.len()].request(Method::POST, "/api/runs")
        };
        let request = request.header("Idempotency-Key", number).timeout(TRY_TIME_MAX);
        match Reply::to(request.json(&json!({"bot": "chaos"}))).await {
            Err(_) | Ok(Reply { status: 503, .. }) => tokio::time::sleep(TRY_PAUSE).await,
            Ok(reply) => {
                let run =
                    reply.success().with_context(|| format!("launch {number} was refused"))?;
                let run_id = run["run_id"].as_str().context("a reply without a run id")?.to_owned();
                return Ok(Accepted { run_id, tries });
            }
        }
    }
    bail!("no publisher accepted launch {number} within {LAUNCH_TIME_MAX:?}")
}
