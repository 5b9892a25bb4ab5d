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
use crate::systems::{CeleryPool, Peers, TemporalStart};
use crate::workloads::{drain, growth, history, latency, memory, shipping};

const SYSTEMS: [Column; 3] = [Column::Botferry, Column::Celery, Column::Temporal];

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
    /// How many Celery workers drain a backlog
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    celery_workers: u8,
    /// The options of each
    #[arg(long, allow_hyphen_values = true)]
    #[arg(default_value = "--pool=threads --concurrency=16 --prefetch-multiplier=16")]
    celery_options: String,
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
            let mut order = SYSTEMS;
            order.rotate_left(usize::from(round - 1) % SYSTEMS.len());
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
        order: [Column; 3],
        sheet: &mut Sheet,
    ) -> Result<()> {
        match workload {
            Workload::DrainW1 => {
                self.drain(bots::w1(), [5000, 3000, 400], order, sheet).await?;
                sheet.compare("W1 launch rate", Column::Celery, |row| row.at_least(2.0))
            }
            Workload::DrainW2 => self.drain(bots::w2(), [300, 128, 32], order, sheet).await,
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
                sheet.add_own(growth::queued(self.choose(1000, 20)).await?);
                sheet.add_own(growth::steps(self.choose(1000, 100), 1).await?);
                sheet.add_own(growth::files(self.choose(3, 1)).await?);
                Ok(())
            }
        }
    }

    /// The backlogs are in the order of [`SYSTEMS`], and last each system some seconds.
    async fn drain(
        &self,
        bot: Bot,
        backlogs: [usize; 3],
        order: [Column; 3],
        sheet: &mut Sheet,
    ) -> Result<()> {
        for column in order {
            let runs = self.choose(backlogs[column as usize], 32);
            let rows = match column {
                Column::Botferry => drain::of_botferry(&bot, runs).await?,
                Column::Celery => {
                    let workers = self.celery_workers.into();
                    let pool = CeleryPool { workers, options: self.celery_options.clone() };
                    drain::measure(self.peers.celery(&pool).await?, &bot, runs).await?
                }
                Column::Temporal => {
                    let temporal = self.peers.temporal(TemporalStart::Queued).await?;
                    drain::measure(temporal, &bot, runs).await?
                }
            };
            sheet.add(column, rows);
        }
        let measure = format!("{} drain", bot.name);
        sheet.compare(&measure, Column::Celery, |row| row.at_least(2.0))?;
        sheet.compare(&measure, Column::Temporal, |row| row.at_least(10.0))
    }

    async fn latency(&self, order: [Column; 3], sheet: &mut Sheet) -> Result<()> {
        let (bots, turns) = ([bots::w1(), bots::w2()], self.choose(100, 3));
        for column in order {
            let rows = match column {
                Column::Botferry => latency::of_botferry(turns).await?,
                Column::Celery => {
                    // One run at a time is fastest with no pool between the queue and the task.
                    let pool = CeleryPool { workers: 1, options: "--pool=solo".into() };
                    latency::measure(self.peers.celery(&pool).await?, &bots, turns).await?
                }
                Column::Temporal => {
                    let temporal = self.peers.temporal(TemporalStart::Eager).await?;
                    latency::measure(temporal, &bots, turns).await?
                }
            };
            sheet.add(column, rows);
        }
        for measure in ["W1 latency p50", "W2 latency p50"] {
            sheet.compare(measure, Column::Temporal, |row| row.at_most(1.0 / 3.0))?;
        }

        let plain = self.peers.temporal(TemporalStart::Plain).await?;
        let plain = latency::measure(plain, &bots[..1], turns).await?;
        let time = report::number(&plain, "W1 latency p50")?;
        let measure = "W1 latency p50, with a separate worker and an ordinary activity";
        sheet.add(Column::Temporal, vec![Row::amount(measure, time, "ms")]);
        Ok(())
    }

    async fn memory(&self, sheet: &mut Sheet) -> Result<()> {
        sheet.add(Column::Botferry, memory::measure().await?);
        let pool = CeleryPool { workers: 1, options: "--pool=prefork --concurrency=1".into() };
        sheet.add(Column::Celery, vec![memory::idle(self.peers.celery(&pool).await?).await?]);
        let temporal = self.peers.temporal(TemporalStart::Queued).await?;
        sheet.add(Column::Temporal, vec![memory::idle(temporal).await?]);
        sheet.compare(memory::IDLE, Column::Celery, |row| row.at_most(1.0 / 3.0))
    }
}
