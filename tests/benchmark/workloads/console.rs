//! The web console in headless Chromium, as the median time from asking for a run's page, with an
//! empty cache, until it has the whole journal and a click on a node has shown that node's output.

use std::time::Duration;

use anyhow::{Result, ensure};
use botferry_tests::browser_script;

use crate::bots::Bot;
use crate::report::{Row, Samples};
use crate::stage::Stage;

const NODES: usize = 200;

pub async fn measure(events: usize, rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let (cluster, mut rows) = (&stage.cluster, Vec::new());
    // Each pass starts and ends an operation.
    let passes = events / 2;
    for (name, bot, node, count) in [
        (format!("a run of {events} events"), Bot::looping(passes), 1, passes),
        (format!("a graph of {NODES} nodes"), Bot::computes(NODES), NODES, NODES),
    ] {
        bot.write(&cluster.catalog)?;
        let run = stage.publisher.api().run(&bot.launch()).await?;
        bot.check(&run)?;
        let mut script = browser_script("measure.ts", &cluster.directory);
        script.env("BOTFERRY_URL", stage.publisher.url());
        script.env("BOTFERRY_TOKEN", &cluster.admin_token);
        script.args(run["run_id"].as_str());
        script.args([format!("step{node}"), count.to_string(), rounds.to_string()]);
        let output = script.output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut samples = Samples::default();
        for milliseconds in String::from_utf8(output.stdout)?.lines() {
            samples.push(Duration::from_secs_f64(milliseconds.parse::<f64>()? / 1000.0));
        }
        rows.push(
            Row::amount(format!("{name}, until usable"), samples.median(), "ms")
                .under(2000.0, "ms"),
        );
    }
    Ok(rows)
}
