//! The runners and publishers of a chaos run, and what is done to them.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, RwLock},
};

use anyhow::{Result, ensure};
use botferry_harness::{Api, Cluster, Proxy, Server, until};
use fastrand::Rng;
use tokio::time::sleep;

use super::{Fault, Harm, services::cut_off};

const MEMBERS: [Role; 5] =
    [Role::Publisher, Role::Publisher, Role::Runner, Role::Runner, Role::Runner];
/// Shorter than many faults, so that leases lapse.
const LEASE: &str = "4s";
const LOG_TAIL_LINES: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Publisher,
    Runner,
}

pub fn deal(random: &mut Rng) -> Vec<Fault<Role>> {
    super::deal(random, &[Role::Publisher, Role::Runner, Role::Runner], None)
}

/// One member's own ways to the services. A replica set's addresses are the same for all.
#[derive(Clone)]
pub struct Links {
    pub rabbit: Arc<Proxy>,
    pub s3: Arc<Proxy>,
}

/// Where the publishers listen now.
pub type Publishers = Arc<RwLock<Vec<Api>>>;

/// What a member keeps across restarts.
struct Seat {
    role: Role,
    links: Links,
    scratch: PathBuf,
}

pub struct Fleet<'a> {
    cluster: &'a Cluster,
    members: Vec<(Seat, Server)>,
    publishers: Publishers,
}

impl Seat {
    async fn fill(&self, cluster: &Cluster) -> Result<Server> {
        let server = match self.role {
            Role::Publisher => cluster.publisher()?,
            Role::Runner => cluster
                .runner()?
                .env("BOTFERRY_SCRATCH", &self.scratch)
                .env("BOTFERRY_LEASE", LEASE),
        };
        let server = server.env("BOTFERRY_AMQP_URL", self.links.rabbit.url());
        server.env("BOTFERRY_S3_ENDPOINT", self.links.s3.url()).start_unready().await
    }
}

impl<'a> Fleet<'a> {
    pub async fn start(cluster: &'a Cluster) -> Result<Self> {
        let mut fleet = Self { cluster, members: Vec::new(), publishers: Publishers::default() };
        for (index, role) in MEMBERS.into_iter().enumerate() {
            let rabbit = Proxy::to(&cluster.amqp_url).await?.into();
            let s3 = Proxy::to(&cluster.s3_endpoint).await?.into();
            let scratch = cluster.directory.join(format!("scratch-{index}"));
            let seat = Seat { role, links: Links { rabbit, s3 }, scratch };
            let server = seat.fill(cluster).await?;
            fleet.members.push((seat, server));
        }
        fleet.announce_publishers();
        fleet.recovered().await?;
        Ok(fleet)
    }

    pub fn publishers(&self) -> Publishers {
        self.publishers.clone()
    }

    pub fn links(&self) -> Vec<Links> {
        self.members.iter().map(|(seat, _)| seat.links.clone()).collect()
    }

    fn with_role(&self, role: Role) -> impl Iterator<Item = &Server> {
        self.members.iter().filter(move |(seat, _)| seat.role == role).map(|(_, server)| server)
    }

    fn announce_publishers(&self) {
        let apis = self.with_role(Role::Publisher).map(|server| server.api().clone());
        *self.publishers.write().expect("no holder panics") = apis.collect();
    }

    /// Returns once the member is back, ready or not.
    pub async fn suffer(&mut self, fault: &Fault<Role>, random: &mut Rng) -> Result<()> {
        let candidates = self.members.iter_mut().filter(|(seat, _)| seat.role == fault.victim);
        let (seat, server) =
            random.choice(Vec::from_iter(candidates)).expect("each role is filled");
        ensure!(server.is_running(), "a {:?} ended by itself:\n{}", seat.role, server.log());
        match fault.harm {
            Harm::CutOff => cut_off(&[&seat.links.rabbit, &seat.links.s3], fault.lasts).await,
            Harm::Frozen => {
                server.freeze();
                sleep(fault.lasts).await;
                server.thaw();
            }
            Harm::Killed | Harm::Wiped => {
                server.kill();
                ensure_no_panic(server)?;
                sleep(fault.lasts).await;
                *server = seat.fill(self.cluster).await?;
                self.announce_publishers();
            }
        }
        Ok(())
    }

    /// Waits until every member is ready, and gives a publisher.
    pub async fn recovered(&mut self) -> Result<Api> {
        for (_, server) in &mut self.members {
            server.ready().await?;
            ensure_no_panic(server)?;
        }
        Ok(self.publishers.read().expect("no holder panics")[0].clone())
    }

    pub async fn scratch_is_cleared(&self) -> Result<()> {
        let is_clear = |runner: &Server| {
            fs::read_dir(runner.scratch().join("runs")).is_ok_and(|mut left| left.next().is_none())
        };
        let probe = || async { self.with_role(Role::Runner).all(is_clear).then_some(()) };
        until("the runners to clear their scratch", probe).await
    }

    pub fn log_tails(&self) -> String {
        let tail = |(seat, server): &(Seat, Server)| {
            let log = server.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
            format!("---- {:?} ----\n{tail}\n", seat.role)
        };
        self.members.iter().map(tail).collect()
    }
}

fn ensure_no_panic(server: &Server) -> Result<()> {
    let log = server.log();
    ensure!(!log.contains("panicked at"), "a server panicked:\n{log}");
    Ok(())
}
