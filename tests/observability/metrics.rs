//! Metrics of real processes.

use std::{collections::BTreeSet, fs};

use botferry_harness::{Cluster, Proxy, Server};
use botferry_tests::{Gate, Queues, one_tool};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    alerts, chart,
    scrape::{comes_to, scrape},
    stop,
};

const QUEUED: &str = r#"botferry_runs{pool="default",state="queued"}"#;
const RUNNING: &str = r#"botferry_runs{pool="default",state="running"}"#;

fn in_pool(pool: &str) -> Value {
    json!({"source": one_tool("true"), "pool": pool})
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("botferry_")).collect()
}

async fn operate(publisher: &Server, verb: &str, request: Value) {
    let reply = publisher.api().post(&format!("/api/rollout/{verb}"), &request).await;
    reply.unwrap().success().unwrap();
}

#[tokio::test]
async fn every_metric_that_the_chart_or_the_manual_names_is_in_a_real_scrape() {
    let cluster = Cluster::shared().await.unwrap();
    let (publisher, runner) =
        tokio::try_join!(cluster.start_publisher(), cluster.start_runner()).unwrap();
    publisher.api().launch(&in_pool("nobodys")).await.unwrap();
    let run = publisher.api().run(&in_pool("default")).await.unwrap();
    let mut series = comes_to(&publisher, &[(QUEUED, 0)]).await;
    let ended = r#"botferry_run_duration_seconds_count{status="completed"}"#;
    series.extend(comes_to(&runner, &[(ended, 1)]).await);
    let series = Vec::from_iter(series.into_keys()).join("\n");
    assert!(!series.contains(run["run_id"].as_str().unwrap()));
    let exported = metric_names(&series);

    let read = |path| fs::read_to_string(chart(path)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("files/dashboard.json")).unwrap();
    let rules = Value::from(alerts::rules());
    for text in [rules.to_string(), dashboard.to_string(), read("templates/_runner.tpl")] {
        let named = metric_names(&text);
        assert!(!named.is_empty());
        assert_eq!(Vec::from_iter(named.difference(&exported)), [] as [&&str; 0]);
    }
    let manual = read("../../../docs/observability.md");
    let is_part = |name: &&str| name.ends_with("_bucket") || name.ends_with("_sum");
    let whole = exported.into_iter().filter(|name| !is_part(name));
    let whole = BTreeSet::from_iter(whole.map(|name| name.trim_end_matches("_count")));
    assert_eq!(metric_names(&manual), whole);
}

#[tokio::test]
async fn the_metrics_follow_runs_from_the_queue_to_their_end() {
    let (cluster, gate) = (Cluster::shared().await.unwrap(), Gate::open().await);
    let publishers = try_join_all([0, 1].map(|_| cluster.start_publisher())).await.unwrap();
    let launch = json!({"source": one_tool(&gate.visit("here"))});
    for _ in 0..3 {
        publishers[0].api().launch(&launch).await.unwrap();
    }
    let unserved = r#"botferry_runs_blocked{pool="default",reason="no_runner"}"#;
    comes_to(&publishers[0], &[("botferry_launches_total", 3), (QUEUED, 3), (unserved, 3)]).await;

    let runner = cluster.runner().unwrap().env("BOTFERRY_SLOTS", "1").start().await.unwrap();
    let first = gate.visitor().await;
    let fleet = comes_to(&publishers[1], &[(QUEUED, 2), (RUNNING, 1)]).await;
    assert_eq!(fleet.get(unserved), None);
    let active = r#"botferry_runs_active{pool="default"}"#;
    comes_to(&runner, &[(active, 1), (r#"botferry_slots{pool="default"}"#, 1)]).await;

    first.release(1).await;
    for _ in 0..2 {
        gate.visitor().await.release(0).await;
    }
    let expected = [
        (active, 0),
        ("botferry_attempts_total", 3),
        (r#"botferry_ready{role="runner"}"#, 1),
        (r#"botferry_queue_wait_seconds_count{pool="default"}"#, 3),
        // No runner existed when they were queued.
        (r#"botferry_queue_wait_seconds_bucket{pool="default",le="0.005"}"#, 0),
        (r#"botferry_run_duration_seconds_count{status="completed"}"#, 2),
        (r#"botferry_run_duration_seconds_count{status="failed"}"#, 1),
        (r#"botferry_operation_duration_seconds_count{kind="tool",status="completed"}"#, 2),
        (r#"botferry_operation_duration_seconds_count{kind="tool",status="failed"}"#, 1),
        (r#"botferry_cache_lookups_total{cache="code",result="miss"}"#, 1),
        (r#"botferry_cache_lookups_total{cache="code",result="hit"}"#, 2),
        (r#"botferry_cache_lookups_total{cache="layer",result="miss"}"#, 1),
        (r#"botferry_cache_lookups_total{cache="layer",result="hit"}"#, 2),
    ];
    comes_to(&runner, &expected).await;
    comes_to(&publishers[1], &[(QUEUED, 0), (RUNNING, 0)]).await;
}

#[tokio::test]
async fn a_recovery_counts_once_however_many_publishers_see_it() {
    let (cluster, gate) = (Cluster::shared().await.unwrap(), Gate::open().await);
    let publishers = try_join_all([0, 1].map(|_| cluster.start_publisher())).await.unwrap();
    let mut lost = cluster.runner().unwrap().env("BOTFERRY_LEASE", "3s").start().await.unwrap();
    publishers[0].api().launch(&json!({"source": one_tool(&gate.visit("here"))})).await.unwrap();
    let _first = gate.visitor().await;
    lost.kill();
    let _runner = cluster.start_runner().await.unwrap();
    let _second = gate.visitor().await;
    let mut recoveries = 0.0;
    for publisher in &publishers {
        recoveries += scrape(publisher).await["botferry_recoveries_total"];
    }
    assert_eq!(recoveries, 1.0);
}

#[tokio::test]
async fn dead_letters_and_the_run_that_they_park_are_counted() {
    let cluster = Cluster::shared().await.unwrap();
    let (publisher, runner) =
        tokio::try_join!(cluster.start_publisher(), cluster.start_runner()).unwrap();
    let queues = Queues::of(&cluster).await;
    publisher.api().launch(&in_pool("other")).await.unwrap();
    let mut sent = BTreeSet::new();
    while sent.len() < 3 {
        // A message in another pool's queue is a damaged one. The relay may send one twice.
        let letter = queues.take("botferry.runs.other.v1").await;
        if sent.insert(letter.id.clone()) {
            queues.send(&letter).await;
        }
    }
    let expected = [("botferry_dead_letters_total", 3), ("botferry_runs_parked_total", 1)];
    comes_to(&runner, &expected).await;
}

#[tokio::test]
async fn queued_runs_say_that_they_wait_for_a_version_or_a_release() {
    let cluster = Cluster::shared().await.unwrap();
    let reads = |window| cluster.runner().unwrap().env("BOTFERRY_TEST_WINDOW", window);
    let publisher = cluster.publisher().unwrap().env("BOTFERRY_TEST_WINDOW", "1..2");
    let publisher = publisher.start().await.unwrap();
    let _newer = reads("2..2").start().await.unwrap();
    let _held = reads("1..2").env("BOTFERRY_POOL", "gpu").start().await.unwrap();
    operate(&publisher, "hold", json!({"pool": "gpu"})).await;
    for pool in ["default", "gpu"] {
        publisher.api().launch(&in_pool(pool)).await.unwrap();
    }
    let expected = [
        (r#"botferry_runs_blocked{pool="default",reason="version"}"#, 1),
        (r#"botferry_runs_blocked{pool="gpu",reason="held"}"#, 1),
        ("botferry_holds", 1),
        ("botferry_fleet_write_version", 2),
    ];
    comes_to(&publisher, &expected).await;
}

#[tokio::test]
async fn a_retired_publisher_still_reports_the_fleet() {
    let cluster = Cluster::shared().await.unwrap();
    let newer = cluster.publisher().unwrap().env("BOTFERRY_EPOCH", "7").start();
    let (retired, mut newer) = tokio::try_join!(cluster.start_publisher(), newer).unwrap();
    operate(&newer, "promote", json!({"epoch": 7})).await;
    newer.api().launch(&in_pool("default")).await.unwrap();
    let own =
        comes_to(&newer, &[("botferry_fleet_mark", 7), ("botferry_fleet_below_mark", 0)]).await;
    let is_info = |series: &String| series.starts_with(r#"botferry_build_info{role="publisher""#);
    assert!(own.into_keys().find(is_info).unwrap().contains(r#"epoch="7""#));
    stop(&mut newer).await;
    let ready = r#"botferry_ready{role="publisher"}"#;
    comes_to(&retired, &[("botferry_fleet_below_mark", 1), (ready, 0), (QUEUED, 1)]).await;
    comes_to(&retired, &[("botferry_fleet_retired_processes", 1)]).await;
}

#[tokio::test]
async fn fleet_wide_gauges_are_left_out_while_the_run_store_is_down() {
    let cluster = Cluster::shared().await.unwrap();
    let mongo = Proxy::to(&cluster.mongo_url).await.unwrap();
    let publisher = cluster.publisher().unwrap().env("BOTFERRY_MONGO_URL", mongo.url());
    let publisher = publisher.start().await.unwrap();
    publisher.api().launch(&in_pool("default")).await.unwrap();
    comes_to(&publisher, &[(QUEUED, 1)]).await;
    mongo.cut();
    let expected = [
        (r#"botferry_dependency_ready{dependency="run store"}"#, 0),
        (r#"botferry_dependency_ready{dependency="broker"}"#, 1),
        ("botferry_launches_total", 1),
    ];
    let blind = comes_to(&publisher, &expected).await;
    assert_eq!((blind.get(QUEUED), blind.get("botferry_fleet_mark")), (None, None));
    mongo.restore();
    comes_to(&publisher, &[(QUEUED, 1)]).await;
}

#[tokio::test]
async fn a_hundred_pools_get_series_and_those_with_a_runner_come_first() {
    let cluster = Cluster::shared().await.unwrap();
    // Without a broker, so that it is not made to declare a hundred queues.
    let broker = Proxy::to(&cluster.amqp_url).await.unwrap();
    broker.cut();
    let publisher = cluster.publisher().unwrap().env("BOTFERRY_AMQP_URL", broker.url()).start();
    let runner = cluster.runner().unwrap().env("BOTFERRY_POOL", "with-runner").start();
    let (publisher, _runner) = tokio::try_join!(publisher, runner).unwrap();
    let launches = Vec::from_iter((0..101).map(|pool| in_pool(&format!("p{pool}"))));
    try_join_all(launches.iter().map(|launch| publisher.api().launch(launch))).await.unwrap();
    let expected = [
        (r#"botferry_runs{pool="(other)",state="queued"}"#, 2),
        (r#"botferry_runs_blocked{pool="(other)",reason="no_runner"}"#, 2),
        (r#"botferry_runs{pool="with-runner",state="queued"}"#, 0),
    ];
    let series = comes_to(&publisher, &expected).await.into_keys();
    assert_eq!(series.filter(|series| series.starts_with("botferry_runs{")).count(), 2 * 101);
}
