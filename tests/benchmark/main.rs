//! What `tests/bench` and `tests/compare` run: black-box measurements of Botferry's programs.
//!
//! Every workload has a cluster of its own with default settings, so its figures do not depend on
//! which others ran. No figure is printed unless every run behind it gave the right result.

mod baseline;
mod bots;
mod bucket;
mod bundles;
mod command;
mod comparison;
mod load;
mod places;
mod processes;
mod report;
mod stage;
mod systems;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::bundles::{S_MAX, S_MEDIUM, S_SMALL};
use crate::comparison::Comparison;
use crate::report::Row;
use crate::workloads::{
    backlog, checkout, checkpoint, cli, console, cost, drain, fan_out, fleet, growth, history,
    latency, live, memory, provenance, reading, shipping, validate, watchers,
};

const INTERRUPTED: u8 = 130;

#[derive(Parser)]
enum Task {
    #[command(bin_name = "tests/bench")]
    Bench(Settings),
    #[command(bin_name = "tests/compare")]
    Compare(Comparison),
}

/// Measures Botferry with its default settings, and prints a Markdown table.
#[derive(clap::Args)]
struct Settings {
    /// [default: all]
    workloads: Vec<Workload>,
    /// Take few samples of small backlogs, only to see that everything works
    #[arg(long)]
    quick: bool,
    /// The directory whose largest .bot file `validate` times. Left out if it is missing
    #[arg(long, default_value = "../shared/corpus")]
    corpus: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// W1, W2 and W3, from launch to result on an idle system
    Latency,
    /// Launch rate, drain and CPU per run of W1: one tool
    DrainW1,
    /// The same of W2: a chain of 20 tools
    DrainW2,
    /// An idle runner, and each further live run
    Memory,
    /// W1 in a bundle of 30 files and 200 KiB, against JSON per launch
    ShipSmall,
    /// The same with 500 files and 4 MiB
    ShipMedium,
    /// The same with 4,000 files and 30 MiB
    ShipMax,
    /// W1 and S-medium through `botferry run`, embedded and remote
    Cli,
    /// `botferry validate` of the corpus's largest file
    Validate,
    /// The cost per node or loop pass when there are ten times as many
    Growth,
    /// What an operation uploads from a workspace of 10,000 files
    Checkpoint,
    /// A warm checkout of 10,000 files and an unchanged checkpoint, against git
    Checkout,
    /// Launching and listing with 100,000 stored runs, against 10,000
    History,
    /// Asking about a file in a journal of 200,000 events, against 20,000
    Resolve,
    /// What provenance adds to W2, and to a W2 whose steps each write a file
    Recording,
    /// The web console on a run of 50,000 events, and on a graph of 200 nodes
    Console,
    /// The cost per item in fan-outs of 1,000 tools or subbots, against 100
    FanOut,
    /// The commands that read a run of 50,000 events, or of large logs or outputs
    Reading,
    /// 1,000 event streams, and 1,000 held replies
    Watchers,
    /// 1,000 live runs on one runner
    Live,
    /// 100,000 queued runs, against 10,000
    Backlog,
    /// Four publishers and sixteen runners, idle and at work
    Fleet,
    /// The writes, messages and bytes of one run
    Cost,
}

impl Settings {
    fn choose(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    async fn measure(&self, workload: Workload) -> Result<Vec<Row>> {
        let window = |seconds| Duration::from_secs(self.choose(seconds, 1) as u64);
        match workload {
            Workload::Latency => latency::of_botferry(self.choose(500, 3)).await,
            Workload::DrainW1 => drain::of_botferry(&bots::w1(), self.choose(5000, 100)).await,
            Workload::DrainW2 => drain::of_botferry(&bots::w2(), self.choose(400, 16)).await,
            Workload::Memory => memory::measure().await,
            Workload::ShipSmall => shipping::measure(&S_SMALL, self.choose(15, 1)).await,
            Workload::ShipMedium => shipping::measure(&S_MEDIUM, self.choose(11, 1)).await,
            Workload::ShipMax => shipping::measure(&S_MAX, self.choose(5, 1)).await,
            Workload::Cli => cli::measure(self.choose(9, 1)).await,
            Workload::Validate => validate::measure(&self.corpus, self.choose(51, 3)).await,
            Workload::Growth => growth::steps(self.choose(1000, 100), self.choose(3, 1)).await,
            Workload::History => {
                history::measure(self.choose(10_000, 60), self.choose(201, 3)).await
            }
            Workload::Checkout => {
                checkout::measure(self.choose(10_000, 200), self.choose(9, 1)).await
            }
            Workload::Resolve => {
                provenance::resolve(self.choose(20_000, 200), self.choose(201, 3)).await
            }
            Workload::Recording => provenance::recording(self.choose(61, 2)).await,
            Workload::Console => {
                console::measure(self.choose(50_000, 2000), self.choose(5, 1)).await
            }
            Workload::FanOut => fan_out::measure(self.choose(100, 10), self.choose(3, 1)).await,
            Workload::Reading => {
                reading::measure(self.choose(5000, 100), self.choose(6, 1), self.choose(3, 1)).await
            }
            Workload::Watchers => watchers::measure(self.choose(1000, 20), window(5)).await,
            Workload::Live => live::measure(self.choose(1000, 20), window(20)).await,
            Workload::Backlog => backlog::measure(self.choose(10_000, 100), window(20)).await,
            Workload::Fleet => fleet::measure(self.choose(1000, 200), window(10)).await,
            Workload::Cost => cost::measure(self.choose(50, 3)).await,
            Workload::Checkpoint => checkpoint::measure().await,
        }
    }

    /// A workload that fails does not keep the others from running.
    async fn measure_all(&self) -> ExitCode {
        let chosen =
            if self.workloads.is_empty() { Workload::value_variants() } else { &self.workloads };
        let (began, mut exit) = (Instant::now(), ExitCode::SUCCESS);
        report::print_head(self.quick);
        for &workload in chosen {
            let name = workload.to_possible_value().expect("every workload has a name");
            let rows = self.measure(workload).await.unwrap_or_else(|error| {
                eprintln!("{} failed: {error:#}", name.get_name());
                exit = ExitCode::FAILURE;
                vec![Row::new("every figure", "**failed**")]
            });
            report::print_rows(name.get_name(), &rows);
        }
        println!("\nMeasured in {} s.", began.elapsed().as_secs());
        exit
    }
}

// One thread, because the load shares its cores with all that it measures.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let work = async {
        match Task::parse() {
            Task::Bench(settings) => Ok(settings.measure_all().await),
            Task::Compare(comparison) => comparison.print().await.map(|()| ExitCode::SUCCESS),
        }
    };
    tokio::select! {
        exit = work => exit,
        _ = tokio::signal::ctrl_c() => Ok(INTERRUPTED.into()),
    }
}
