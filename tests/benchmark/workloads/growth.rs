//! The cost of one item, and of one among ten times as many: steps, queued runs and files.
//!
//! The time of a tiny bot of the same shape is taken off first. Left in, that fixed cost would
//! inflate the smaller bot's items and hide growth.

use std::time::Duration;

use anyhow::Result;

use super::{drain, shipping};
use crate::bots::{self, Bot};
use crate::bundles::{S_MAX, S_TENTH};
use crate::command::time_validate;
use crate::report::{Row, Samples, number};
use crate::stage::Stage;

/// The fewest passes that make a loop.
const TINY: usize = 2;
const FACTOR: usize = 10;

pub async fn steps(items: usize, rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let cluster = &stage.cluster;
    let run = async |bot: &Bot| stage.time_settled(bot).await;
    let validate =
        async |bot: &Bot| time_validate(&cluster.directory, &cluster.catalog.join(&bot.name)).await;

    let computes = series(&stage, Bot::computes, items).await?;
    let loops = series(&stage, Bot::looping, items).await?;
    let tools = series(&stage, Bot::tools, items / FACTOR).await?;
    // Bots without tools take so little time that they need more samples, and can afford them.
    let (pure_rounds, validations) = (3 * rounds, 21 * rounds);
    let mut rows = compare("Validating a compute node", &computes, validations, validate).await?;
    rows.extend(compare("Running a compute node", &computes, pure_rounds, &run).await?);
    rows.extend(compare("A pass of a loop", &loops, pure_rounds, &run).await?);
    rows.extend(compare("Running a tool", &tools, rounds, &run).await?);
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
    let costs = [1, 2].map(|index| {
        let (items, beyond_tiny) = (series[index].0, samples[index].median() - samples[0].median());
        (items, beyond_tiny * 1000.0 / (items - TINY) as f64)
    });
    Ok(rows(measure, "steps", costs).into())
}

/// Launching into a backlog, and draining it.
pub async fn queued(runs: usize) -> Result<Vec<Row>> {
    let mut drains = Vec::new();
    for runs in [runs, runs * FACTOR] {
        drains.push((runs, drain::of_botferry(&bots::w1(), runs).await?));
    }
    let mut all = Vec::new();
    for (measure, rate) in [("Launching a run", "W1 launch rate"), ("Draining a run", "W1 drain")] {
        let cost =
            |(runs, rows): &(usize, Vec<Row>)| anyhow::Ok((*runs, 1e6 / number(rows, rate)?));
        all.extend(rows(measure, "queued runs", [cost(&drains[0])?, cost(&drains[1])?]));
    }
    Ok(all)
}

/// What a file of a bundle adds to the time from launch to result.
pub async fn files(rounds: usize) -> Result<Vec<Row>> {
    let (mut cold, mut warm) = ([(0, 0.0); 2], [(0, 0.0); 2]);
    for (index, size) in [&S_TENTH, &S_MAX].into_iter().enumerate() {
        let shipped = shipping::measure(size, rounds).await?;
        for (state, costs) in [("cold", &mut cold), ("warm", &mut warm)] {
            let beyond_w1 = number(&shipped, &format!("{} {state}, beyond W1", size.name))?;
            costs[index] = (size.files, beyond_w1 * 1000.0 / size.files as f64);
        }
    }
    let all =
        [rows("Shipping a file cold", "files", cold), rows("Shipping a file warm", "files", warm)];
    Ok(all.into_iter().flatten().collect())
}

/// From the smaller and the larger number of items, each with the microseconds that one takes.
fn rows(
    measure: &str,
    items: &str,
    [(few, smaller), (many, larger)]: [(usize, f64); 2],
) -> [Row; 3] {
    [
        Row::amount(format!("{measure}, {few} {items}"), smaller, "µs"),
        Row::amount(format!("{measure}, {many} {items}"), larger, "µs"),
        Row::ratio(format!("{measure}, {FACTOR}x the {items}"), larger, smaller).at_most(1.5),
    ]
}
