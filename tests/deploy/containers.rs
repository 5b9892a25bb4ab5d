//! The real programs work with the rendered containers' arguments and environment.

use botferry_harness::{Server, Signal};
use botferry_tests::{id, one_tool, result};
use serde_json::{Value, json};

use crate::kubelet::Kubelet;
use crate::manifests::{Manifests, container, example, items, text};
use crate::tools::outcome;

/// A chart whose catalog is a ConfigMap with the bot `report`.
fn with_report(kubelet: &mut Kubelet, mut values: Value) -> Manifests {
    kubelet.objects["bots"] = json!({
        "main": one_tool(r#"echo "$(cat "$BUNDLE_DIR/data/word") ${REGION:-} ${HIDDEN:-}.""#),
        "word": "hello",
    });
    let files = [("main", "report/main.bot"), ("word", "report/data/word")];
    let files = files.map(|(key, path)| json!({"key": key, "path": path}));
    values["catalog"] = json!({"volume": {"configMap": {"name": "bots", "items": files}}});
    kubelet.render(values)
}

async fn passes_its_probes_and_stops(pod: &Value, mut server: Server) {
    for probe in ["livenessProbe", "readinessProbe"] {
        let path = text(&container(pod)[probe]["httpGet"]["path"]);
        assert_eq!(server.api().get(path).await.unwrap().status, 200);
    }
    server.signal(Signal::TERM);
    assert!(server.exited().await.unwrap().success());
}

#[tokio::test]
async fn the_containers_run_a_bot_from_a_config_map() {
    let mut kubelet = Kubelet::shared().await;
    let env = json!([{"name": "REGION", "value": "north"}, {"name": "HIDDEN", "value": "no"}]);
    let pools = json!({"builds": {"env": env, "toolsEnv": ["REGION"]}});
    let chart = with_report(&mut kubelet, json!({"epoch": 7_000_000, "pools": pools}));
    let pods = [chart.pod("botferry-publisher"), chart.pod("botferry-runner-builds")];
    let (publisher, runner) = (kubelet.start(pods[0]).await, kubelet.start(pods[1]).await);

    let run = publisher.api().run(&json!({"bot": "report", "pool": "builds"})).await.unwrap();
    assert_eq!(result(&run, "step"), "hello north .");
    assert_eq!(run["attempts"][0]["epoch"], 7_000_000);

    passes_its_probes_and_stops(pods[1], runner).await;
    passes_its_probes_and_stops(pods[0], publisher).await;
}

#[tokio::test]
async fn each_job_of_the_cron_job_makes_one_run_however_often_its_pod_starts() {
    let mut kubelet = Kubelet::shared().await;
    let chart = with_report(&mut kubelet, json!({}));
    let publisher = kubelet.start(chart.pod("botferry-publisher")).await;
    let _runner = kubelet.start(chart.pod("botferry-runner-default")).await;
    let port = &chart.spec("Service", "botferry")["ports"][0]["port"];
    kubelet.addresses.insert(format!("http://botferry:{port}"), publisher.url().into());

    let mut pod = example("cronjob.yaml")["spec"]["jobTemplate"]["spec"]["template"].take();
    let [first, again, next] = ["nightly-1", "nightly-1", "nightly-2"].map(|job| {
        pod["metadata"] = json!({"labels": {"batch.kubernetes.io/job-name": job}});
        let mut command = kubelet.command(&pod);
        assert!(command.get_envs().any(|(_, value)| value.unwrap() == publisher.url()));
        outcome(&mut command).unwrap()
    });
    assert_eq!(first, again);

    let listed = publisher.api().get("/api/runs").await.unwrap().body;
    assert_eq!(Vec::from_iter(items(&listed["runs"]).iter().map(id)), [next.trim(), first.trim()]);
    assert_eq!(publisher.api().wait(first.trim()).await.unwrap()["status"], "completed");
}
