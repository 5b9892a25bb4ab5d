//! Keeps short runs, long runs and one endless run going, and afterwards accounts for them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use botferry_harness::{Api, Reply, Server, Signal, Witness, until};
use botferry_tests::column;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{release::*, stage::*};

const LONG_STEPS: [&str; 5] = ["a", "b", "c", "d", "e"];
const LONG_STEP: &str = "tell long; echo x >> trail; sleep 0.2; wc -l < trail";

/// Goes round until the witness says no, and leaves a line for each lap.
const MARATHON: &str = r#"
schema lap:
  again: bool

tool lap:
  output: lap
  command: |
    . "$BUNDLE_DIR/witness.sh"
    echo x >> trail
    if ask lap; then again=true; else again=false; fi
    echo "{\"again\": $again}"

tool total:
  command: `. "$BUNDLE_DIR/witness.sh"; tell total; wc -l < trail`

workflow w:
  entry: lap
  worktree: none
  lap -> total when not again
  lap -> lap as laps(100000)
  total -> done
"#;
const LAP_TIME: Duration = Duration::from_millis(200);

struct Launch {
    run_id: String,
    sent_at: Timestamp,
    publisher_epoch: u64,
}

/// Stands for a load balancer, and for clients that try again with the same idempotency key.
#[derive(Default)]
struct Traffic {
    publishers: Mutex<BTreeMap<String, (u64, Api)>>,
    requests: AtomicUsize,
    launches: Mutex<Vec<Launch>>,
    settled: AtomicUsize,
    laps: AtomicUsize,
    is_ending: AtomicBool,
}

impl Traffic {
    fn add(&self, release: Release, publisher: &Server) {
        let entry = (release.epoch, publisher.api().clone());
        self.publishers.lock().unwrap().insert(publisher.url().into(), entry);
    }

    /// Sends the endless run round, until the load ends.
    async fn pace(self: Arc<Self>, witness: Arc<Witness>) {
        loop {
            let lap = witness.held("lap").await.unwrap();
            self.laps.fetch_add(1, SeqCst);
            tokio::time::sleep(LAP_TIME).await;
            if self.is_ending.load(SeqCst) {
                return lap.fail().await;
            }
            lap.release().await;
        }
    }

    fn next_publisher(&self) -> (u64, Api) {
        let publishers = self.publishers.lock().unwrap();
        let turn = self.requests.fetch_add(1, SeqCst) % publishers.len();
        publishers.values().nth(turn).unwrap().clone()
    }

    async fn launch(&self, bot: &str) -> String {
        let key = format!("key-{}", self.requests.fetch_add(1, SeqCst));
        let attempt = || async {
            let ((publisher_epoch, api), sent_at) = (self.next_publisher(), Timestamp::now());
            let request = api.request(Method::POST, "/api/runs").header("Idempotency-Key", &key);
            let reply = Reply::to(request.json(&json!({"bot": bot}))).await.ok()?;
            if reply.body["error_code"] == "process_retired" {
                return None;
            }
            let run_id = id_of(&reply.success().unwrap());
            let launch = Launch { run_id: run_id.clone(), sent_at, publisher_epoch };
            self.launches.lock().unwrap().push(launch);
            Some(run_id)
        };
        until("a publisher to accept a launch", attempt).await.unwrap()
    }

    async fn repeat(self: Arc<Self>, bot: &str) {
        while !self.is_ending.load(SeqCst) {
            let path = format!("/api/runs/{}?wait=1s", self.launch(bot).await);
            let settled = || async {
                let run = self.next_publisher().1.get(&path).await.ok()?.success().unwrap();
                (run["status"] != "queued" && run["status"] != "running").then_some(run)
            };
            let run = until("a run to settle", settled).await.unwrap();
            assert_eq!(run["status"], "completed", "{run:#}");
            self.settled.fetch_add(1, SeqCst);
            // Leaves a small host some time for the rollout itself.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

pub struct Load {
    traffic: Arc<Traffic>,
    witness: Arc<Witness>,
    clients: JoinSet<()>,
    marathon: String,
    /// Each mark, and when its `promote` returned.
    promotions: Vec<(u64, Timestamp)>,
}

impl Load {
    pub async fn start(stage: &Stage) -> Self {
        let (traffic, witness) =
            (Arc::new(Traffic::default()), Arc::new(Witness::start().await.unwrap()));
        let (short, long) =
            (chain(&[("only", "tell short")]), chain(&LONG_STEPS.map(|node| (node, LONG_STEP))));
        for (bot, source) in [("short", &*short), ("long", &long), ("marathon", MARATHON)] {
            write_bot(&stage.cluster.catalog.join(bot), &witness, source);
        }
        traffic.add(FIRST, &stage.publisher);
        let marathon = traffic.launch("marathon").await;
        let clients = ["short", "short", "long", "long"].map(|bot| traffic.clone().repeat(bot));
        let mut clients = JoinSet::from_iter(clients);
        clients.spawn(traffic.clone().pace(witness.clone()));
        let load = Self { traffic, witness, clients, marathon, promotions: Vec::new() };
        load.flows().await;
        load
    }

    /// Waits until more runs have completed, and the endless one has gone on.
    pub async fn flows(&self) {
        let counts = || [&self.traffic.settled, &self.traffic.laps].map(|count| count.load(SeqCst));
        let [settled, laps] = counts();
        let has_moved = || async {
            matches!(counts(), [s, l] if s >= settled + 4 && l >= laps + 2).then_some(())
        };
        until("the load to flow", has_moved).await.unwrap();
    }

    /// Starts a publisher that takes its share of the requests.
    pub async fn add_publisher(&self, stage: &Stage, release: Release) -> Server {
        let publisher = release.publisher(stage).await;
        self.traffic.add(release, &publisher);
        self.flows().await;
        publisher
    }

    pub async fn add_runner(&self, stage: &Stage, release: Release) -> Server {
        let runner = release.runner(stage).await;
        self.flows().await;
        runner
    }

    /// Stops a publisher or a runner with SIGTERM.
    pub async fn remove(&self, mut server: Server) {
        server.signal(Signal::TERM);
        self.traffic.publishers.lock().unwrap().remove(server.url());
        stop(server).await;
        self.flows().await;
    }

    pub async fn promote(&mut self, stage: &Stage, release: Release) {
        let status = stage.order(&format!("rollout promote {}", release.epoch)).await;
        self.promotions.push((release.epoch, Timestamp::now()));
        assert_eq!(status["mark"], release.epoch);
        self.flows().await;
    }

    /// Ends the load, and checks every run. Gives the epochs that the endless run went through.
    pub async fn account(self, stage: &Stage) -> Vec<u64> {
        let Self { traffic, witness, clients, marathon, promotions } = self;
        traffic.is_ending.store(true, SeqCst);
        clients.join_all().await;
        let marathon = stage.settles(&marathon, "completed").await;
        assert_eq!(result(&marathon, "total"), traffic.laps.load(SeqCst).to_string());

        let mut executed = BTreeMap::<_, Vec<_>>::new();
        for call in witness.calls() {
            executed.entry(call.run_id).or_default().push(call.operation_key);
        }
        let launches = std::mem::take(&mut *traffic.launches.lock().unwrap());
        let launched = BTreeSet::from_iter(launches.iter().map(|launch| &launch.run_id));
        assert_eq!(launched, executed.keys().collect());
        let mark_at = |time| promotions.iter().rfind(|(_, at)| *at <= time).map_or(0, |(m, _)| *m);
        for Launch { run_id, sent_at, publisher_epoch } in &launches {
            let run = stage.settles(run_id, "completed").await;
            assert_eq!(executed[run_id], column(&run["operations"], "key"), "{run:#}");
            if run["bot"] == "long" {
                assert_eq!(result(&run, "e"), LONG_STEPS.len().to_string());
            }
            assert!(*publisher_epoch >= mark_at(*sent_at), "accepted below the mark: {run:#}");
            for (epoch, started_at) in
                epochs(&run).iter().zip(column(&run["attempts"], "started_at"))
            {
                assert!(*epoch >= mark_at(started_at.parse().unwrap()), "below the mark: {run:#}");
            }
        }
        let status = stage.order("rollout status").await;
        let builds = status["builds"].as_array().unwrap();
        assert!(builds.iter().all(|b| b["failed"] == 0 && b["lost_leases"] == 0), "{status:#}");
        epochs(&marathon)
    }
}
