//! What `tests/compare` runs: Botferry, Celery and Temporal in turn, against every target.
//!
//! A ratio is always taken within one round, from systems that ran one right after the other. The
//! order of the systems moves on with each round.

mod sheet;

use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::sheet::{Column, Sheet};
use crate::bots::{self, Bot};
use crate::bundles::{S_MAX, S_MEDIUM};
use crate::report::{self, Row};
use crate::systems::{Peer, Peers, TemporalStart};
use crate::workloads::{drain, growth, history, latency, memory, shipping};

/// Measures Botferry, Celery and Temporal in turn, and prints Markdown tables.
#[derive(clap::Args)]
pub struct Comparison {
    /// [default: all]
    workloads: Vec<Workload>,
    /// How often everything is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Take few samples of small backlogs, only to see that everything works
    #[arg(long)]
    quick: bool,
    /// The processes of Celery's prefork pool
    #[arg(long, default_value_t = 8)]
    processes: usize,
    /// Celery's workers with a thread pool
    #[arg(long, default_value_t = 2)]
    thread_workers: usize,
    /// The threads of each
    #[arg(long, default_value_t = 16)]
    threads: usize,
    /// The messages that Celery prefetches for each process or thread
    #[arg(long, default_value_t = 64)]
    prefetch: usize,
    #[command(flatten)]
    peers: Peers,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// Launch rate, drain and CPU per run of W1: one tool
    DrainW1,
    /// Drain and CPU per run of W2: a chain of 20 tools
    DrainW2,
    /// W1, W2 and W3, from launch to result on an idle system
    Latency,
    /// S-medium and S-max, cold and warm, against JSON per launch
    Shipping,
    /// An idle worker, and each further live run
    Memory,
    /// Ten times the stored runs, queued runs, steps and files
    Growth,
}

impl Comparison {
    pub async fn print(&self) -> Result<()> {
        let chosen =
            if self.workloads.is_empty() { Workload::value_variants() } else { &self.workloads };
        let (began, mut sheet) = (Instant::now(), Sheet::default());
        for round in 1..=self.rounds {
            let mut order = Column::ALL;
            order.rotate_left(usize::from(round - 1) % Column::ALL.len());
            for &workload in chosen {
                let name = workload.to_possible_value().expect("every workload has a name");
                let name = name.get_name();
                eprintln!("{:>4} s: round {round}, {name}", began.elapsed().as_secs());
                let outcome = self.measure(workload, order, &mut sheet).await;
                outcome.with_context(|| format!("{name} failed"))?;
            }
        }
        report::print_conditions(self.quick);
        sheet.print();
        println!("\nRounds: {}. Measured in {} s.", self.rounds, began.elapsed().as_secs());
        Ok(())
    }

    fn choose(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    async fn measure(
        &self,
        workload: Workload,
        order: [Column; 5],
        sheet: &mut Sheet,
    ) -> Result<()> {
        match workload {
            Workload::DrainW1 => {
                self.drain(bots::w1(), [5000, 2500, 300], order, sheet).await?;
                sheet.compare("W1 launch rate", Column::CeleryPrefork, |row| row.at_least(2.0))
            }
            Workload::DrainW2 => self.drain(bots::w2(), [300, 96, 24], order, sheet).await,
            Workload::Latency => self.latency(order, sheet).await,
            Workload::Shipping => {
                for (size, samples) in [(&S_MEDIUM, 7), (&S_MAX, 3)] {
                    sheet.add_own(shipping::measure(size, self.choose(samples, 1)).await?);
                }
                Ok(())
            }
            Workload::Memory => self.memory(sheet).await,
            Workload::Growth => {
                sheet.add_own(history::measure(self.choose(500, 60), self.choose(101, 3)).await?);
                sheet.add_own(growth::queued(self.choose(500, 20)).await?);
                sheet.add_own(growth::steps(self.choose(1000, 100), 1).await?);
                sheet.add_own(growth::files(self.choose(3, 1)).await?);
                Ok(())
            }
        }
    }

    async fn prefork(&self, processes: usize) -> Result<Peer> {
        self.peers.celery(1, "prefork", processes, self.prefetch).await
    }

    async fn threads(&self) -> Result<Peer> {
        self.peers.celery(self.thread_workers, "threads", self.threads, self.prefetch).await
    }

    /// The backlogs last Botferry, Celery and Temporal some seconds each.
    async fn drain(
        &self,
        bot: Bot,
        backlogs: [usize; 3],
        order: [Column; 5],
        sheet: &mut Sheet,
    ) -> Result<()> {
        let [botferry, celery, temporal] = backlogs.map(|runs| self.choose(runs, runs.min(32)));
        for column in order {
            let (peer, runs) = match column {
                Column::Botferry => {
                    sheet.add(column, drain::of_botferry(&bot, botferry).await?);
                    continue;
                }
                Column::CeleryPrefork => (self.prefork(self.processes).await?, celery),
                Column::CeleryThreads => (self.threads().await?, celery),
                Column::Temporal => (self.peers.temporal(TemporalStart::Queued).await?, temporal),
                Column::TemporalPlain => continue,
            };
            sheet.add(column, drain::measure(peer, &bot, runs).await?);
        }
        let measure = format!("{} drain", bot.name);
        sheet.compare(&measure, Column::CeleryPrefork, |row| row.at_least(2.0))?;
        sheet.compare(&measure, Column::CeleryThreads, |row| row.at_least(2.0))?;
        sheet.compare(&measure, Column::Temporal, |row| row.at_least(10.0))
    }

    async fn latency(&self, order: [Column; 5], sheet: &mut Sheet) -> Result<()> {
        let (both, turns) = ([bots::w1(), bots::w2()], self.choose(100, 3));
        for column in order {
            let (peer, bots) = match column {
                Column::Botferry => {
                    sheet.add(column, latency::of_botferry(turns).await?);
                    continue;
                }
                // One run at a time needs one process.
                Column::CeleryPrefork => (self.prefork(1).await?, &both[..]),
                Column::CeleryThreads => (self.threads().await?, &both[..]),
                Column::Temporal => (self.peers.temporal(TemporalStart::Eager).await?, &both[..]),
                // Its W2 would differ in one step of 20.
                Column::TemporalPlain => {
                    (self.peers.temporal(TemporalStart::Plain).await?, &both[..1])
                }
            };
            sheet.add(column, latency::measure(peer, bots, turns).await?);
        }
        sheet.compare("W1 latency p50", Column::Temporal, a_third)?;
        sheet.compare("W1 latency p50", Column::TemporalPlain, a_third)?;
        sheet.compare("W2 latency p50", Column::Temporal, a_third)
    }

    async fn memory(&self, sheet: &mut Sheet) -> Result<()> {
        sheet.add(Column::Botferry, memory::measure().await?);
        sheet.add(Column::CeleryPrefork, memory::idle(self.prefork(1).await?).await?);
        let temporal = self.peers.temporal(TemporalStart::Queued).await?;
        sheet.add(Column::Temporal, memory::idle(temporal).await?);
        sheet.compare(memory::IDLE, Column::CeleryPrefork, a_third)?;
        sheet.compare(memory::ANONYMOUS, Column::CeleryPrefork, a_third)
    }
}

fn a_third(row: Row) -> Row {
    row.at_most(1.0 / 3.0)
}
