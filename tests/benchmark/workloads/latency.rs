//! From launch to result, one run at a time. The bots take turns, so that drift hits all alike.

use std::time::Duration;

use anyhow::Result;

use crate::bots::{self, Bot};
use crate::report::{Row, Samples, number};
use crate::systems::{Botferry, System};

/// Lets the worker clean up after one run before the next begins.
const PAUSE: Duration = Duration::from_millis(10);

/// W2 takes a peer half a second, so it sits most turns out.
const TURNS_PER_W2: usize = 10;

pub async fn of_botferry(turns: usize) -> Result<Vec<Row>> {
    let bots = [bots::w1(), bots::w2(), bots::w3()];
    let mut rows = measure(Botferry::start(&bots).await?, &bots, turns).await?;
    let (w1, w3) = (number(&rows, "W1 latency p50")?, number(&rows, "W3 latency p50")?);
    rows.push(Row::ratio("W3 latency p50 against W1's", w3, w1).at_most(1.5));
    Ok(rows)
}

pub async fn measure(mut system: impl System, bots: &[Bot], turns: usize) -> Result<Vec<Row>> {
    system.start_workers().await?;
    let mut series = Vec::new();
    for bot in bots {
        // The first run fills caches and opens connections.
        system.time(bot).await?;
        series.push((bot, Samples::default()));
    }
    let w2 = bots::w2().name;
    for turn in 0..turns {
        for (bot, samples) in &mut series {
            if bot.name != w2 || turn.is_multiple_of(TURNS_PER_W2) {
                tokio::time::sleep(PAUSE).await;
                samples.push(system.time(bot).await?);
            }
        }
    }

    let rows = series.iter().flat_map(|(bot, samples)| {
        [50, 99].map(|percent| {
            let measure = format!("{} latency p{percent}", bot.name);
            Row::amount(measure, samples.percentile(percent), "ms")
        })
    });
    Ok(rows.collect())
}
