//! What `tests/chaos` runs.

#[path = "mod.rs"]
mod chaos;

use clap::Parser;

/// Launches runs while runners, publishers, RabbitMQ, MongoDB and S3 are killed, frozen and cut
/// off, and checks that none is lost and no committed operation repeats.
#[derive(Parser)]
#[command(name = "tests/chaos", bin_name = "tests/chaos")]
struct Arguments {
    /// How many runs to launch
    #[arg(long, default_value = "2000")]
    runs: std::num::NonZeroUsize,
    /// Chooses the faults, their order and their length [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { runs, seed } = Arguments::parse();
    let plan =
        chaos::Plan { runs: runs.get(), seed: seed.unwrap_or_else(|| fastrand::u64(..1 << 32)) };
    tokio::select! {
        figures = chaos::run(plan) => println!("{}", figures?),
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
    Ok(())
}
