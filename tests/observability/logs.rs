//! The log as JSON.

use botferry_harness::{Cluster, Server};
use botferry_tests::{Printed, assert_mentions, id, one_tool};
use serde_json::{Value, json};

use crate::stop;

fn lines(log: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    log.lines().map(parse).collect()
}

#[tokio::test]
async fn every_line_is_json_and_one_about_a_run_names_it_and_its_tenant() {
    let cluster = Cluster::shared().await.unwrap();
    let publisher = cluster.publisher().unwrap().env("BOTFERRY_LOG_FORMAT", "json");
    let mut runner = cluster.runner().unwrap();
    runner.command().arg("--log-format=json");
    let mut servers: [Server; 2] =
        tokio::try_join!(publisher.start(), runner.start()).unwrap().into();
    let run = servers[0].api().run(&json!({"source": one_tool("exit 3")})).await.unwrap();
    let mut about_run = Vec::new();
    for server in &mut servers {
        stop(server).await;
        let lines = lines(&server.log()).into_iter();
        about_run.extend(lines.filter(|line| line.to_string().contains(id(&run))));
    }
    for line in &about_run {
        assert_eq!((&line["run_id"], &line["tenant"]), (&run["run_id"], &json!("default")));
    }
    about_run.retain(|line| line["message"] == "the attempt has ended");
    let [ended] = &about_run[..] else { panic!("{about_run:#?}") };
    assert_eq!((&ended["level"], &ended["attempt"]), (&json!("INFO"), &json!(1)));
    assert_eq!((&ended["status"], &ended["reason"]), (&run["status"], &run["reason"]["code"]));
}

#[tokio::test]
async fn an_invalid_setting_stops_the_program_and_is_named() {
    let cluster = Cluster::shared().await.unwrap();
    let refusal = async |name, value| {
        let mut server =
            cluster.publisher().unwrap().env("BOTFERRY_LOG_FORMAT", "json").env(name, value);
        let command = std::mem::replace(server.command(), std::process::Command::new(""));
        Printed::by(tokio::process::Command::from(command).kill_on_drop(true))
            .await
            .exited(2)
            .stderr
    };
    assert_mentions(refusal("BOTFERRY_LOG_FORMAT", "xml").await, &["BOTFERRY_LOG_FORMAT", "json"]);
    let log = lines(&refusal("OTEL_EXPORTER_OTLP_ENDPOINT", "127.0.0.1:4318").await);
    assert_mentions(&log[0]["message"], &["OTEL_EXPORTER_OTLP_ENDPOINT", "http://"]);
}
