//! Many event streams of one run, and as many held replies of a run each.
//!
//! The run is silent while the cost is taken, with a nearly full tail in its record. Then it goes
//! on, and every stream must bring every event.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use botferry_harness::{Api, Witness};
use futures::future::try_join_all;
use reqwest::{Method, Response};
use serde_json::json;

use crate::bots::{self, Bot};
use crate::load::{Spenders, launch_many};
use crate::report::{Row, milliseconds};
use crate::stage::Stage;

const STEPS: usize = 20;
/// Lets requests that were just sent reach their wait.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);

async fn stream(api: &Api, run_id: &str) -> Result<Response> {
    let request = api.request(Method::GET, &format!("/api/runs/{run_id}/events"));
    Ok(request.header("Accept", "text/event-stream").send().await?.error_for_status()?)
}

pub async fn measure(watchers: usize, window: Duration) -> Result<Vec<Row>> {
    let (stage, witness) = (Stage::start().await?, Witness::start().await?);
    let (api, catalog) = (stage.publisher.api(), &stage.cluster.catalog);
    let spenders = Spenders::of(&stage.cluster, &[&stage.publisher], &[]).await?;
    let mut steps = vec![("/bin/true", ""); STEPS];
    steps[STEPS / 2] = (". \"$BUNDLE_DIR/witness.sh\"; ask watched", "");
    let bot = Bot::commands("watched", &steps);
    std::fs::write(bot.write(catalog)?.join("witness.sh"), witness.script())?;
    let run_id = api.launch(&bot.launch()).await?;
    let tool = witness.held("watched").await?;

    let streams = try_join_all((0..watchers).map(|_| stream(api, &run_id))).await?;
    tokio::time::sleep(ARRIVAL_TIME).await;
    let mut rows = spenders.watch(&format!("{watchers} streams of a silent run"), window).await?;
    let began = Instant::now();
    tool.release().await;
    let texts = try_join_all(streams.into_iter().map(Response::text)).await?;
    let time = milliseconds(began.elapsed());
    rows.push(Row::amount(format!("its last {} steps reach all streams", STEPS / 2), time, "ms"));
    bot.check(&api.show(&run_id).await?)?;
    let events = |text: &str| text.lines().filter(|line| line.starts_with("data:")).count();
    let expected = events(&stream(api, &run_id).await?.text().await?);
    ensure!(expected > 2 * STEPS, "the journal has only {expected} events");
    ensure!(texts.iter().all(|text| events(text) == expected), "a stream lacks events");

    let bot = bots::w1();
    bot.write(catalog)?;
    let run_ids = launch_many(api, &json!({"bot": bot.name, "pool": "later"}), watchers).await?;
    let waiting = async {
        tokio::time::sleep(2 * ARRIVAL_TIME).await;
        let rows = spenders.watch(&format!("{watchers} held replies"), window).await?;
        Ok((rows, stage.cluster.runner()?.env("BOTFERRY_POOL", "later").start().await?))
    };
    let waits = try_join_all(run_ids.iter().map(|run_id| api.wait(run_id)));
    let (runs, (held, _runner)) = tokio::try_join!(waits, waiting)?;
    runs.iter().try_for_each(|run| bot.check(run))?;
    rows.extend(held);
    Ok(rows)
}
