//! `botferry run PATH`, embedded and remote, as the median time of the whole process.

use anyhow::Result;

use crate::bots::{self, Bot};
use crate::bundles::{Bundle, S_MEDIUM};
use crate::command::time_run;
use crate::report::{Row, Samples};
use crate::stage::Stage;

pub async fn measure(rounds: usize) -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let (cluster, w1) = (&stage.cluster, stage.warm(bots::w1()).await?);
    let mut bundles = Vec::new();
    for seed in 0..rounds {
        bundles.push(Bundle::write(&S_MEDIUM, seed, &cluster.catalog).await?);
    }

    let mut rows = Vec::new();
    for (mode, publisher) in [("embedded", None), ("remote", Some(&stage.publisher))] {
        let time = async |bot: &Bot| {
            let cli =
                publisher.map_or_else(|| cluster.embedded_cli(), |to| cluster.remote_cli(to))?;
            stage.settle().await?;
            time_run(cli, &cluster.catalog, bot).await
        };
        // The first embedded command creates the store.
        time(&w1).await?;
        let [mut plain, mut cold, mut warm] = <[Samples; 3]>::default();
        for bundle in &bundles {
            plain.push(time(&w1).await?);
            cold.push(time(&bundle.bot).await?);
            warm.push(time(&bundle.bot).await?);
            time(&bundle.audit).await?;
        }
        for (name, samples) in [("W1", plain), ("S-medium cold", cold), ("S-medium warm", warm)] {
            rows.push(Row::amount(format!("{name}, {mode}"), samples.median(), "ms"));
        }
    }
    Ok(rows)
}
