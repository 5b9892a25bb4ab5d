//! From launch to result, one run at a time. The bots take turns, so that drift hits all alike.

use std::time::Duration;

use anyhow::Result;

use crate::bots;
use crate::report::{Row, Samples};
use crate::stage::Stage;

/// Lets the runner clean up after one run before the next begins.
const PAUSE: Duration = Duration::from_millis(10);

pub async fn measure(rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let mut series = Vec::new();
    for bot in [bots::w1(), bots::w2(), bots::w3()] {
        series.push((stage.warm(bot).await?, Samples::default()));
    }
    for _ in 0..rounds {
        for (bot, samples) in &mut series {
            tokio::time::sleep(PAUSE).await;
            samples.push(stage.time(bot).await?);
        }
    }

    let mut rows = Vec::new();
    for (bot, samples) in &series {
        rows.extend([50, 99].map(|percent| {
            Row::amount(format!("{} p{percent}", bot.name), samples.percentile(percent), "ms")
        }));
    }
    let (w1, w3) = (series[0].1.median(), series[2].1.median());
    rows.push(Row::ratio("W3 over W1, p50", w3, w1).target("at most 1.5x"));
    Ok(rows)
}
