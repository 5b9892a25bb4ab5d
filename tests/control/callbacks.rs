//! Callbacks are signed, retried and never lost. Every receiver here is on loopback.

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
};
use botferry_harness::{Api, Cluster, PATIENCE, Proxy, Server, until};
use botferry_tests::{Letter, Queues, Site, assert_mentions, column, id, one_tool, write_file};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::{callers::admin_of_new, webhooks::standard_signature};

pub const ASKS: &str = "dsl: 2\nhuman ask:\n  instructions: \"Well?\"\n\
    workflow w:\n  entry: ask\n  ask -> done\n";
const ALLOW: &str = "BOTFERRY_ALLOW_ADDRESSES";

struct Receiver {
    url: String,
    calls: mpsc::UnboundedReceiver<Call>,
    _server: JoinSet<std::io::Result<()>>,
}

/// A request that waits for its answer.
struct Call {
    headers: HeaderMap,
    body: String,
    answer: Option<oneshot::Sender<u16>>,
}

impl Receiver {
    async fn start() -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let take = move |headers: HeaderMap, body: String| async move {
            let (answer, status) = oneshot::channel();
            let _ = sender.send(Call { headers, body, answer: Some(answer) });
            let status = StatusCode::from_u16(status.await.unwrap_or(500)).unwrap();
            (status, [("location", "/elsewhere")])
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/in?token=hidden", listener.local_addr().unwrap());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, Router::new().fallback(take)).into_future());
        Self { url, calls, _server: server }
    }

    async fn call(&mut self) -> Call {
        tokio::time::timeout(PATIENCE, self.calls.recv()).await.expect("no callback came").unwrap()
    }

    async fn answer(&mut self, status: u16) -> Call {
        let mut call = self.call().await;
        call.answer.take().unwrap().send(status).unwrap();
        call
    }
}

impl Call {
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    fn is_signed_with(&self, secret: &Value) -> bool {
        let (id, timestamp) = (self.header("webhook-id"), self.header("webhook-timestamp"));
        let right =
            standard_signature(secret["secret"].as_str().unwrap(), id, timestamp, &self.body);
        self.header("webhook-signature").split(' ').any(|given| given == right)
    }
}

async fn publisher(cluster: &Cluster) -> Server {
    cluster.publisher().unwrap().env(ALLOW, "127.0.0.1").start().await.unwrap()
}

async fn site() -> Site {
    let cluster = Cluster::shared().await.unwrap();
    write_file(&cluster.catalog.join("job/main.bot"), one_tool("true"));
    let publisher = publisher(&cluster).await;
    Site::of(cluster, publisher)
}

async fn steer(api: &Api, run_id: &str, action: &str) {
    api.post(&format!("/api/runs/{run_id}/{action}"), &json!({})).await.unwrap().success().unwrap();
}

pub async fn cancelled_run(api: &Api, bot: &str, callback: &str) -> String {
    let run_id = api.launch(&json!({"bot": bot, "callback": callback})).await.unwrap();
    steer(api, &run_id, "cancel").await;
    run_id
}

/// The run's latest callback, once it has this status.
pub async fn callback(api: &Api, run_id: &str, status: &str) -> Value {
    let probe = || async {
        let page = api.get(&format!("/api/callbacks?run={run_id}")).await.ok()?.body;
        Some(page["callbacks"][0].clone()).filter(|callback| callback["status"] == status)
    };
    until(&format!("a callback to be {status}"), probe).await.unwrap()
}

#[tokio::test]
async fn a_callback_is_signed_and_retried_under_one_id_by_one_of_two_publishers() {
    let (mut site, mut receiver) = (site().await, Receiver::start().await);
    let _second = publisher(site.settings()).await;
    site.new_runner().await;
    let run = site.json(0, &format!("run job --label team=a --callback {}", receiver.url)).await;
    let secret = site.json(0, "callbacks secret").await;
    let calls =
        [receiver.answer(500).await, receiver.answer(307).await, receiver.answer(204).await];
    let delivered = callback(site.api(), id(&run), "delivered").await;
    assert_eq!(delivered["attempts"], 3);
    assert!(receiver.calls.is_empty() && !delivered.to_string().contains("hidden"));
    for call in &calls {
        assert!(call.is_signed_with(&secret));
        assert_eq!(
            (call.header("webhook-id"), &call.body),
            (delivered["id"].as_str().unwrap(), &calls[0].body)
        );
    }
    let payload = calls[0].json();
    assert_eq!(
        (&payload["type"], &payload["timestamp"]),
        (&json!("run.completed"), &run["ended_at"])
    );
    assert_eq!((id(&payload["data"]), &payload["data"]["labels"]["team"]), (id(&run), &json!("a")));

    let rotated = site.json(0, "callbacks rotate").await;
    let resend = format!("callbacks resend {}", calls[0].header("webhook-id"));
    let (gone, again) = tokio::join!(site.json(1, &resend), receiver.answer(410));
    assert!(rotated != secret && again.is_signed_with(&secret) && again.is_signed_with(&rotated));
    assert_eq!((&gone["status"], &again.body), (&json!("failed"), &calls[0].body));
    assert_eq!(site.api().show(id(&run)).await.unwrap(), run);
}

#[tokio::test]
async fn pauses_that_are_resumed_before_any_publisher_looks_are_all_told() {
    let (site, mut receiver) = (site().await, Receiver::start().await);
    let run_id = site.api().launch(&json!({"bot": "job", "callback": receiver.url})).await.unwrap();
    for action in ["pause", "resume"].repeat(10) {
        steer(site.api(), &run_id, action).await;
    }
    let mut sequence = Vec::new();
    while sequence.len() < 10 {
        sequence.extend(receiver.answer(200).await.json()["data"]["sequence"].as_u64());
    }
    sequence.sort();
    assert_eq!(sequence, Vec::from_iter(1..=10));
}

#[tokio::test]
async fn an_embedded_command_that_waits_for_its_run_delivers() {
    let mut receiver = Receiver::start().await;
    let site = Site::embedded().with_env([(ALLOW, "127.0.0.1".to_owned())]);
    site.write("job/main.bot", one_tool("exit 1"));
    let run = site.json(0, &format!("launch job --callback {}", receiver.url)).await;
    for command in ["pause", "resume --detach", "pause", "resume --detach"] {
        site.json(0, &format!("runs {command} {}", id(&run))).await;
    }

    let wait = format!("runs wait {}", id(&run));
    let answers = async {
        [receiver.answer(200).await, receiver.answer(200).await, receiver.answer(503).await]
    };
    let (printed, calls) = tokio::join!(site.text(1, &wait), answers);
    let payloads = Value::from_iter(calls.iter().map(Call::json));
    assert_eq!(column(&payloads, "type"), ["run.paused", "run.paused", "run.failed"]);
    assert_mentions(printed.stderr, &["503", "botferry dev"]);
    let (_, last) = tokio::join!(site.text(1, &wait), receiver.answer(200));
    assert_eq!(last.header("webhook-id"), calls[2].header("webhook-id"));
    let listed = site.json(0, "callbacks list").await;
    assert_eq!(column(&listed["callbacks"], "status"), ["delivered"; 3]);
}

#[tokio::test]
async fn a_pause_and_an_end_are_told_although_their_publishers_are_killed() {
    let (cluster, mut receiver) = (Cluster::shared().await.unwrap(), Receiver::start().await);
    write_file(&cluster.catalog.join("asks/main.bot"), ASKS);
    let link = Proxy::to(&cluster.mongo_url).await.unwrap();
    let doomed = cluster.publisher().unwrap().env(ALLOW, "127.0.0.1");
    let doomed = doomed.env("BOTFERRY_MONGO_URL", link.url()).start();
    let (mut doomed, _runner) = tokio::try_join!(doomed, cluster.start_runner()).unwrap();
    let launch = json!({"bot": "asks", "callback": receiver.url});
    let run_id = doomed.api().launch(&launch).await.unwrap();
    let paused = receiver.answer(200).await.json();
    assert_eq!(paused["data"]["pause"]["instructions"], "Well?");
    callback(doomed.api(), &run_id, "delivered").await;

    // It dies with the cancellation stored, before it can do anything about it.
    link.swallow_replies_from("run_cancelled");
    let (api, path) = (doomed.api().clone(), format!("/api/runs/{run_id}/cancel"));
    let kill = async {
        link.swallowing().await.unwrap();
        doomed.kill();
    };
    let nothing = json!({});
    assert!(tokio::join!(api.post(&path, &nothing), kill).0.is_err());

    let mut next = publisher(&cluster).await;
    let refused = receiver.answer(500).await;
    assert_eq!(refused.json()["type"], "run.cancelled");
    callback(next.api(), &run_id, "pending").await;
    next.kill();
    let last = publisher(&cluster).await;
    assert_eq!(receiver.answer(200).await.body, refused.body);
    callback(last.api(), &run_id, "delivered").await;
}

#[tokio::test]
async fn a_slow_receiver_holds_up_no_other() {
    let (site, mut slow, mut quick) =
        (site().await, Receiver::start().await, Receiver::start().await);
    futures::future::join_all((0..40).map(|_| cancelled_run(site.api(), "job", &slow.url))).await;
    let mut held = Vec::new();
    while held.len() < 16 {
        held.push(slow.call().await);
    }
    let run_id = cancelled_run(site.api(), "job", &quick.url).await;
    assert_eq!(id(&quick.answer(200).await.json()["data"]), run_id);
    // Their senders still wait, so the quick one did not have to wait for them to give up.
    assert!(held.iter().all(|call| !call.answer.as_ref().unwrap().is_closed()));
    assert!(slow.calls.is_empty());
}

#[tokio::test]
async fn a_tenant_with_many_slow_receivers_keeps_to_its_share() {
    let site = site().await;
    let (red, mut quick) = (admin_of_new(&site, "red").await, Receiver::start().await);
    let mut slow = futures::future::join_all((0..9).map(|_| Receiver::start())).await;
    let mut last = slow.pop().unwrap();
    let urls = slow.iter().flat_map(|receiver| [&receiver.url; 16]);
    futures::future::join_all(urls.map(|url| cancelled_run(&red, "job", url))).await;
    let mut held = Vec::new();
    for receiver in &mut slow {
        for _ in 0..16 {
            held.push(receiver.call().await);
        }
    }
    callback(&red, &cancelled_run(&red, "job", &last.url).await, "pending").await;
    let other = cancelled_run(site.api(), "job", &quick.url).await;
    quick.answer(200).await;
    callback(site.api(), &other, "delivered").await;
    let has_freed_a_turn = |call: &Call| call.answer.as_ref().unwrap().is_closed();
    assert!(last.calls.is_empty() || held.iter().any(has_freed_a_turn));
    drop(held);
    last.answer(200).await;
}

#[tokio::test]
async fn a_parked_run_is_told_as_parked() {
    let (site, mut receiver) = (site().await, Receiver::start().await);
    let queues = Queues::of(site.settings()).await;
    let run_id = site.api().launch(&json!({"bot": "job", "callback": receiver.url})).await.unwrap();
    // Three damaged messages in a row park it. A runner of another pool gets none that is sound.
    let other = site.settings().runner().unwrap().env("BOTFERRY_POOL", "other").start();
    let _other = other.await.unwrap();
    for dispatch in 1..=3 {
        let id = Some(format!("default/{run_id}/{dispatch}"));
        while queues.take(Queues::RUNS).await.id != id {}
        let letter = Letter { id, body: b"garbage".into(), reason: None };
        queues.send_to("botferry.runs.other.v1", &letter).await;
    }
    let told = receiver.answer(200).await.json();
    assert_eq!((&told["type"], &told["data"]["status"]), (&json!("run.parked"), &json!("paused")));
}

#[tokio::test]
async fn a_private_address_is_refused_at_launch_and_behind_a_name_at_delivery() {
    let (site, receiver) = (Site::without_runner().await, Receiver::start().await);
    site.write("job/main.bot", one_tool("true"));
    site.refused("address_refused", &format!("launch job --callback {}", receiver.url)).await;
    let schedule = format!("schedules create s job --cron @daily --callback {}", receiver.url);
    site.refused("address_refused", &schedule).await;
    site.refused("invalid_url", "launch job --callback somewhere").await;
    assert_eq!(site.run_count().await, 0);

    let run_id =
        cancelled_run(site.api(), "job", &receiver.url.replace("127.0.0.1", "localhost")).await;
    let failed = callback(site.api(), &run_id, "failed").await;
    assert_eq!(
        (&failed["reason"]["code"], &failed["attempts"]),
        (&json!("address_refused"), &json!(1))
    );
    assert!(receiver.calls.is_empty());
}
