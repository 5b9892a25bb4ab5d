//! Starting, probing and stopping the publisher and the runner.

use botferry_harness::{Api, Cluster, Signal};
use botferry_tests::{Printed, assert_mentions, one_tool, result};
use futures::future::try_join_all;
use serde_json::json;

#[tokio::test]
async fn an_invalid_setting_stops_a_server_with_its_name() {
    let cluster = Cluster::shared().await.unwrap();
    let file = cluster.directory.join("file");
    std::fs::write(&file, "").unwrap();
    let file = file.to_str().unwrap();
    let common = [
        ("BOTFERRY_AMQP_URL", "http://user:hunter2@127.0.0.1:1"),
        ("BOTFERRY_MONGO_URL", "mongo://user:hunter2@127.0.0.1:1/db"),
        ("BOTFERRY_MONGO_URL", "mongodb://127.0.0.1:1"),
        ("BOTFERRY_S3_BUCKET", ""),
        ("BOTFERRY_S3_ENDPOINT", "127.0.0.1:1"),
        ("BOTFERRY_LISTEN", "no port"),
        ("BOTFERRY_EPOCH", "-1"),
    ];
    let publishers = [("BOTFERRY_ADMIN_TOKEN", ""), ("BOTFERRY_CATALOG", file)];
    let runners = [
        ("BOTFERRY_SLOTS", "0"),
        ("BOTFERRY_POOL", "a b"),
        ("BOTFERRY_LEASE", "soon"),
        ("BOTFERRY_LEASE", "0s"),
        ("BOTFERRY_SCRATCH", file),
    ];
    let publishers = common.iter().chain(&publishers).map(|setting| (cluster.publisher(), setting));
    let runners = common.iter().chain(&runners).map(|setting| (cluster.runner(), setting));
    for (server, (name, value)) in publishers.chain(runners) {
        let mut server = server.unwrap().env(name, value);
        let command = std::mem::replace(server.command(), std::process::Command::new(""));
        let printed = Printed::by(tokio::process::Command::from(command).kill_on_drop(true)).await;
        assert!(matches!(printed.status, Some(1 | 2)), "{name}: {printed:?}");
        assert_mentions(&printed.stderr, &[name]);
        assert!(!printed.stderr.contains("hunter2"), "{printed:?}");
    }
}

#[tokio::test]
async fn servers_may_start_at_once_answer_probes_and_stop_cleanly() {
    let cluster = Cluster::shared().await.unwrap();
    let builders = [cluster.publisher(), cluster.publisher(), cluster.runner(), cluster.runner()];
    let mut servers = try_join_all(builders.map(|server| server.unwrap().start())).await.unwrap();
    let run_id = servers[0].api().launch(&json!({"source": one_tool("echo ran")})).await.unwrap();
    assert_eq!(result(&servers[1].api().wait(&run_id).await.unwrap(), "step"), "ran");

    let mut metrics = String::new();
    for server in &mut servers {
        let stranger = Api::new(server.url(), "no token");
        for probe in ["/healthz", "/readyz"] {
            assert_eq!(stranger.get(probe).await.unwrap().status, 200);
        }
        metrics += stranger.get("/metrics").await.unwrap().body.as_str().unwrap();
        server.signal(Signal::TERM);
        assert!(server.exited().await.unwrap().success());
        assert!(!server.log().contains(&cluster.admin_token));
    }
    assert_mentions(metrics, &["botferry_launches_total 1", "botferry_attempts_total 1"]);
}
