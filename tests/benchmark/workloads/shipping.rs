//! What a bundle adds to W1's time from launch to result, against JSON per launch.
//!
//! Each round writes a bundle that no store or cache has seen, and launches it twice: cold, then
//! warm. It also times plain W1, and ships the same files as JSON. Figures are medians of rounds.

use anyhow::Result;

use crate::bucket::Bucket;
use crate::bundles::{Bundle, S_SMALL, Size};
use crate::report::{Row, Samples};
use crate::stage::Stage;
use crate::{baseline, bots};

pub async fn measure(size: &Size, rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let (cluster, w1) = (&stage.cluster, stage.warm(bots::w1()).await?);
    let bucket = Bucket::of(cluster);
    // The baseline gets its connection open too.
    baseline::time(&cluster.catalog, &bucket, &cluster.directory).await?;

    let [mut plain, mut cold, mut warm, mut json] = <[Samples; 4]>::default();
    for seed in 0..rounds {
        let bundle = Bundle::write(size, seed, &cluster.catalog).await?;
        plain.push(stage.time_settled(&w1).await?);
        cold.push(stage.time_settled(&bundle.bot).await?);
        warm.push(stage.time_settled(&bundle.bot).await?);
        stage.time(&bundle.audit).await?;
        stage.settle().await?;
        json.push(baseline::time(&bundle.directory, &bucket, &cluster.directory).await?);
    }

    let (name, plain, json) = (size.name, plain.median(), json.median());
    let mut rows = vec![
        Row::amount(format!("W1 beside {name}"), plain, "ms"),
        Row::amount(format!("{name} as JSON per launch, shipping alone"), json, "ms"),
    ];
    for (state, time, target) in [("cold", cold.median(), 2.0), ("warm", warm.median(), 5.0)] {
        let speed = Row::ratio(format!("{name} {state}, faster than JSON by"), json, time - plain);
        rows.extend([
            Row::amount(format!("{name} {state}, launch to result"), time, "ms"),
            Row::amount(format!("{name} {state}, beyond W1"), time - plain, "ms"),
            if name == S_SMALL.name { speed } else { speed.at_least(target) },
        ]);
    }
    Ok(rows)
}
