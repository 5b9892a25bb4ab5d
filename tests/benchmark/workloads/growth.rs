//! The cost of one item in a bot, and in a bot of ten times as many.
//!
//! The time of a tiny bot of the same shape is taken off first. Left in, that fixed cost would
//! inflate the smaller bot's items and hide growth.

use std::time::Duration;

use anyhow::Result;

use crate::bots::Bot;
use crate::command::time_validate;
use crate::report::{Row, Samples};
use crate::stage::Stage;

/// The fewest passes that make a loop.
const TINY: usize = 2;
const FACTOR: usize = 10;

pub async fn measure(items: usize, rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let cluster = &stage.cluster;
    let run = async |bot: &Bot| stage.time_settled(bot).await;
    let validate =
        async |bot: &Bot| time_validate(&cluster.directory, &cluster.catalog.join(&bot.name)).await;

    let computes = series(&stage, Bot::computes, items).await?;
    let loops = series(&stage, Bot::looping, items).await?;
    let tools = series(&stage, Bot::tools, items / FACTOR).await?;
    // Bots without tools take so little time that they need more samples, and can afford them.
    let pure_rounds = 3 * rounds;
    let mut rows = compare("validate, per compute node", &computes, pure_rounds, validate).await?;
    rows.extend(compare("run, per compute node", &computes, pure_rounds, &run).await?);
    rows.extend(compare("run, per loop pass", &loops, pure_rounds, &run).await?);
    rows.extend(compare("run, per tool", &tools, rounds, &run).await?);
    Ok(rows)
}

/// The tiny, the smaller and the larger bot, each with its number of items.
type Series = [(usize, Bot); 3];

async fn series(stage: &Stage, shape: fn(usize) -> Bot, items: usize) -> Result<Series> {
    let warm = async |items| anyhow::Ok((items, stage.warm(shape(items)).await?));
    Ok([warm(TINY).await?, warm(items).await?, warm(items * FACTOR).await?])
}

async fn compare(
    measure: &str,
    series: &Series,
    rounds: usize,
    time: impl AsyncFn(&Bot) -> Result<Duration>,
) -> Result<Vec<Row>> {
    let mut samples = <[Samples; 3]>::default();
    for _ in 0..rounds {
        for ((_, bot), samples) in series.iter().zip(&mut samples) {
            samples.push(time(bot).await?);
        }
    }
    let [(few, smaller), (many, larger)] = [1, 2].map(|index| {
        let (items, beyond_tiny) = (series[index].0, samples[index].median() - samples[0].median());
        (items, beyond_tiny * 1000.0 / (items - TINY) as f64)
    });
    Ok(vec![
        Row::amount(format!("{measure} of {few}"), smaller, "µs"),
        Row::amount(format!("{measure} of {many}"), larger, "µs"),
        Row::ratio(format!("{measure}, growth"), larger, smaller).target("at most 1.5x"),
    ])
}
