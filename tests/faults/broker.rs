//! The queue is only a doorbell: whatever happens to RabbitMQ delays runs, and loses none.

use std::time::Duration;

use botferry_harness::{Data, Proxy, Service, until};
use lapin::{Channel, Connection, options::*};
use serde_json::json;

use crate::stage::*;

const QUEUE: &str = "botferry.runs.default.v1";
/// RabbitMQ can lose a quorum queue if it is killed sooner than this after declaring it.
const QUEUE_SETTLING_TIME: Duration = Duration::from_secs(3);

async fn channel(url: &str) -> (Connection, Channel) {
    let connection = Connection::connect(url, Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    (connection, channel)
}

/// Waits until this many messages are ready in the queue, and nobody is taking any.
async fn backlog(stage: &Stage, messages: u32) {
    let (_connection, channel) = channel(&stage.cluster.amqp_url).await;
    let probe = || async {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = channel.queue_declare(QUEUE.into(), passive, Default::default()).await.unwrap();
        (queue.message_count() >= messages && queue.consumer_count() == 0).then_some(())
    };
    until("a backlog that nobody takes from", probe).await.unwrap();
}

async fn launch_many(stage: &Stage, count: usize) -> Vec<String> {
    stage.bot("once", &chain(&[("once", "tell once")]));
    futures::future::join_all((0..count).map(|_| stage.launch("once"))).await
}

async fn assert_each_runs_once(stage: &Stage, run_ids: &[String]) {
    for run_id in run_ids {
        assert_eq!(attempts(&stage.settles(run_id, "completed").await), 1);
        assert_eq!(stage.witness.calls().iter().filter(|call| call.run_id == *run_id).count(), 1);
    }
}

#[tokio::test]
async fn a_full_runner_keeps_no_message_from_an_idle_one() {
    let mut stage = Stage::new().await;
    let _full = stage.runner_with(&[("BOTFERRY_SLOTS", "1")]).await;
    stage.launch_chain(&[("long", "ask long")]).await;
    let long = stage.held("long").await;
    // The ack of the first message has made room for this one.
    stage.launch_chain(&[("short", "ask short")]).await;
    backlog(&stage, 1).await;
    // Or its relay would cover for a message that is kept.
    stage.publisher.kill();

    let _idle = stage.runner().await;

    stage.held("short").await;
    assert!(!long.is_gone());
}

#[tokio::test]
async fn a_broker_restart_refuses_no_launch_and_starts_no_second_attempt() {
    let mut rabbit = Service::rabbit().await.unwrap();
    let stage = Stage::on(&shared().with_rabbit(rabbit.url())).await;
    let mut runners = [stage.runner().await, stage.runner().await];
    let (lasting_id, lasting) =
        (stage.launch_chain(&THREE_STEPS).await, stage.held("second").await);
    let (ending_id, ending) = (stage.launch("first").await, stage.held("second").await);
    tokio::time::sleep(QUEUE_SETTLING_TIME).await;

    rabbit.kill();
    turns_unready(&runners[0]).await;
    assert_eq!(probe(&stage.publisher, "/readyz").await, 200, "it still accepts launches");
    let waiting = launch_many(&stage, 20).await;
    stage.finishes_three_steps(&ending_id, ending).await;
    assert_eq!(stage.show(&waiting[0]).await["status"], "queued");
    rabbit.restart(Data::Keep).await.unwrap();

    for runner in &mut runners {
        runner.ready().await.unwrap();
    }
    assert_each_runs_once(&stage, &waiting).await;
    assert_eq!(attempts(&stage.finishes_three_steps(&lasting_id, lasting).await), 1);
    assert_eq!(stage.witness.notes().iter().filter(|note| *note == "second").count(), 2);
}

#[tokio::test]
async fn a_broker_that_lost_its_data_is_filled_again() {
    let mut rabbit = Service::rabbit().await.unwrap();
    let stage = Stage::on(&shared().with_rabbit(rabbit.url())).await;
    // It makes the queue, and then takes no more from it.
    let _runner = stage.runner_with(&[("BOTFERRY_SLOTS", "1")]).await;
    stage.launch_chain(&[("long", "ask long")]).await;
    let long = stage.held("long").await;
    let waiting = launch_many(&stage, 20).await;
    backlog(&stage, 20).await;
    tokio::time::sleep(QUEUE_SETTLING_TIME).await;

    rabbit.restart(Data::Wipe).await.unwrap();
    long.release().await;

    assert_each_runs_once(&stage, &waiting).await;
}

#[tokio::test]
async fn a_deleted_queue_loses_neither_its_messages_nor_the_next_ones() {
    let stage = Stage::new().await;
    drop(stage.runner().await);
    let before = launch_many(&stage, 5).await;
    backlog(&stage, 5).await;

    let (_connection, channel) = channel(&stage.cluster.amqp_url).await;
    channel.queue_delete(QUEUE.into(), QueueDeleteOptions::default()).await.unwrap();
    let unroutable = launch_many(&stage, 5).await;
    let _runner = stage.runner().await;

    assert_each_runs_once(&stage, &[before, unroutable].concat()).await;
}

#[tokio::test]
async fn another_publisher_sends_what_a_dead_one_never_got_confirmed() {
    let mut stage = Stage::new().await;
    let _runner = stage.runner().await;
    let link = Proxy::to(&stage.cluster.amqp_url).await.unwrap();
    let settings = [("BOTFERRY_AMQP_URL", link.url())];
    stage.publisher = start(stage.cluster.publisher().unwrap(), &settings).await;
    stage.settles(&launch_many(&stage, 1).await[0], "completed").await;

    link.swallow_replies();
    let unconfirmed = launch_many(&stage, 10).await;
    link.cut();
    let unsent = launch_many(&stage, 10).await;
    stage.publisher.kill();
    stage.publisher = stage.cluster.start_publisher().await.unwrap();

    assert_each_runs_once(&stage, &[unconfirmed, unsent].concat()).await;
}

#[tokio::test]
async fn a_runner_redials_for_as_long_as_it_takes() {
    /// More than lapin's own recovery would make.
    const TRIES: u64 = 18;
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.amqp_url).await.unwrap();
    let mut runner = stage.runner_with(&[("BOTFERRY_AMQP_URL", link.url())]).await;

    let enough = link.connections_accepted() + TRIES;
    link.cut();
    turns_unready(&runner).await;
    let waiting = launch_many(&stage, 1).await;
    let has_tried = || async { (link.connections_accepted() >= enough).then_some(()) };
    until("the runner to keep trying", has_tried).await.unwrap();
    link.restore();

    runner.ready().await.unwrap();
    assert_each_runs_once(&stage, &waiting).await;
}

#[tokio::test]
async fn a_run_longer_than_the_consumer_timeout_finishes_once() {
    let rabbit = Service::rabbit_with_consumer_timeout(Duration::from_secs(2)).await.unwrap();
    let stage = Stage::on(&shared().with_rabbit(rabbit.url())).await;
    let settings = [("BOTFERRY_SLOTS", "1")];
    let runners = [stage.runner_with(&settings).await, stage.runner_with(&settings).await];
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let second = stage.held("second").await;

    // A later delivery that is never acknowledged shows when the timeout has passed.
    let (_connection, channel) = channel(&stage.cluster.amqp_url).await;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare("clock".into(), durable, Default::default()).await.unwrap();
    let publish = channel.basic_publish(
        "".into(),
        "clock".into(),
        Default::default(),
        b"",
        Default::default(),
    );
    publish.await.unwrap();
    let consume =
        channel.basic_consume("clock".into(), "".into(), Default::default(), Default::default());
    let _consumer = consume.await.unwrap();
    let is_closed = || async { (!channel.status().connected()).then_some(()) };
    until("the consumer timeout to pass", is_closed).await.unwrap();

    assert_eq!(attempts(&stage.finishes_three_steps(&run_id, second).await), 1);
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
    for runner in runners {
        assert!(!runner.log().contains("the subscription has ended"), "{}", runner.log());
    }
}

#[tokio::test]
async fn an_oversized_launch_is_refused_once_with_its_size_and_the_limit() {
    let stage = Stage::new().await;
    let launch = json!({"source": "#".repeat(40_000_000)});

    let refusal = stage.api().post("/api/runs", &launch).await.unwrap();

    assert_eq!((refusal.status, text(&refusal.body["error_code"])), (413, "request_too_large"));
    let message = text(&refusal.body["error"]);
    assert!(message.contains(&launch.to_string().len().to_string()), "{message}");
    assert!(message.contains("limit"), "{message}");
    assert_eq!(stage.api().get("/api/runs").await.unwrap().body["runs"], json!([]));
}
