//! Launches runs while everything around them fails, and then audits each from outside.
//!
//! One lane of faults harms the services, and another the runners and publishers at the same time.
//! The seed fixes each lane's faults. How they fall against the runs is up to the scheduler.

mod audit;
mod fleet;
mod load;
mod services;

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use botferry_harness::{Cluster, Witness};
use fastrand::Rng;
use tokio::{task::JoinSet, time::sleep};

use self::{fleet::Fleet, services::Backbone};

/// Each round does every harm to every service once.
const RUNS_PER_ROUND_MAX: usize = 700;
/// On either side of a lease, and of an election.
const FAULT_MILLIS: std::ops::Range<u64> = 500..6000;
/// Lets runs get under way between two faults of a service.
const REST: Duration = Duration::from_millis(1500);

pub struct Plan {
    pub runs: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Killed,
    Frozen,
    CutOff,
    /// Killed, and restarted without its data.
    Wiped,
}

#[derive(Clone, Copy, Debug)]
struct Fault<Victim> {
    victim: Victim,
    harm: Harm,
    lasts: Duration,
}

/// Every harm for every victim, and `more`, in random order.
fn deal<V: Copy>(random: &mut Rng, victims: &[V], more: Option<(V, Harm)>) -> Vec<Fault<V>> {
    let harms = |victim: &V| [Harm::Killed, Harm::Frozen, Harm::CutOff].map(|harm| (*victim, harm));
    let mut pairs: Vec<_> = victims.iter().flat_map(harms).chain(more).collect();
    random.shuffle(&mut pairs);
    let lasts = std::iter::repeat_with(|| Duration::from_millis(random.u64(FAULT_MILLIS)));
    pairs
        .into_iter()
        .zip(lasts)
        .map(|((victim, harm), lasts)| Fault { victim, harm, lasts })
        .collect()
}

/// How often each victim met each harm.
#[derive(Default)]
struct Tally(BTreeMap<String, BTreeMap<Harm, usize>>);

impl Tally {
    fn count(&mut self, fault: &Fault<impl fmt::Debug>, began: Instant) {
        let Fault { victim, harm, lasts } = fault;
        eprintln!("{:6.1} s  {victim:?}: {harm:?} for {lasts:.1?}", began.elapsed().as_secs_f32());
        *self.0.entry(format!("{victim:?}")).or_default().entry(*harm).or_default() += 1;
    }
}

pub struct Figures {
    seed: u64,
    took: Duration,
    faults: Tally,
    launches_repeated: usize,
    audit: audit::Totals,
}

pub async fn run(Plan { runs, seed }: Plan) -> Result<Figures> {
    eprintln!("Chaos with seed {seed}: {runs} runs");
    let mut random = Rng::with_seed(seed);
    let mut backbone = Backbone::start().await?;
    let (cluster, witness) = (Cluster::new(&backbone.services()).await?, Witness::start().await?);
    load::write_bot(&cluster.catalog, &witness)?;
    let mut fleet = Fleet::start(&cluster).await?;
    let (publishers, links) = (fleet.publishers(), fleet.links());
    sleep(services::QUEUE_SETTLING_TIME).await;

    let began = Instant::now();
    let rounds = 0..runs.div_ceil(RUNS_PER_ROUND_MAX);
    let service_faults: Vec<_> = rounds.flat_map(|_| services::deal(&mut random)).collect();
    let (mut launches, mut faults, mut fleet_faults) =
        (JoinSet::new(), Tally::default(), Tally::default());
    let is_over = std::cell::Cell::new(false);
    let mut fleet_random = random.fork();
    let harm_services = async {
        for (index, fault) in service_faults.iter().enumerate() {
            for number in (index..runs).step_by(service_faults.len()) {
                let delay = (REST + fault.lasts).mul_f32(random.f32());
                launches.spawn(load::launch(publishers.clone(), number, delay));
            }
            sleep(REST).await;
            faults.count(fault, began);
            backbone.suffer(fault, &links).await?;
        }
        is_over.set(true);
        anyhow::Ok(())
    };
    let harm_fleet = async {
        while !is_over.get() {
            for fault in fleet::deal(&mut fleet_random).iter().take_while(|_| !is_over.get()) {
                fleet_faults.count(fault, began);
                fleet.suffer(fault, &mut fleet_random).await?;
            }
        }
        anyhow::Ok(())
    };
    tokio::try_join!(harm_services, harm_fleet)?;
    faults.0.extend(fleet_faults.0);

    eprintln!("The faults are over. Waiting for the backlog, and auditing every run");
    let verdict = async {
        let api = fleet.recovered().await?;
        let accepted = launches.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let audit = audit::audit(&api, &witness, &accepted).await?;
        fleet.scratch_is_cleared().await?;
        anyhow::Ok((accepted.iter().filter(|launch| launch.tries > 1).count(), audit))
    };
    let (launches_repeated, audit) = verdict
        .await
        .with_context(|| format!("{}chaos with seed {seed} failed", fleet.log_tails()))?;
    Ok(Figures { seed, took: began.elapsed(), faults, launches_repeated, audit })
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let audit::Totals { runs, recovered, operations, interrupted } = self.audit;
        writeln!(f, "Seed {}, {} s", self.seed, self.took.as_secs())?;
        for (victim, harms) in &self.faults.0 {
            writeln!(f, "  {victim}: {harms:?}")?;
        }
        writeln!(
            f,
            "{runs} launches accepted, {} after more than one try",
            self.launches_repeated
        )?;
        writeln!(f, "{runs} runs completed with the right files, {recovered} after a recovery")?;
        writeln!(f, "{operations} operations committed, and none of them executed again")?;
        write!(f, "{interrupted} executions were lost before their commit, and repeated")
    }
}
