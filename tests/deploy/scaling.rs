//! The query that KEDA scales on, answered by a real Prometheus from real publishers.

use std::fs;

use botferry_harness::{Api, Directory, Process, Server, until};
use botferry_tests::one_tool;
use reqwest::Method;
use serde_json::{Value, json};

use crate::kubelet::Kubelet;
use crate::manifests::{Manifests, NAMESPACE, container, items, text};
use crate::tools::{free_address, tool};

struct Prometheus {
    api: Api,
    _process: Process,
    _directory: Directory,
}

impl Prometheus {
    /// With the labels that the operator and the chart's monitor give a target.
    fn scraping(publishers: &[Server], chart: &Manifests) -> Self {
        let name = &container(chart.pod("botferry-publisher"))["name"];
        let targets = publishers.iter().map(|server| server.url().trim_start_matches("http://"));
        let mut labels = json!({"namespace": NAMESPACE, "container": name});
        let endpoint = &chart.spec("PodMonitor", "botferry")["podMetricsEndpoints"][0];
        for rule in items(&endpoint["relabelings"]) {
            labels[text(&rule["targetLabel"])] = rule["replacement"].clone();
        }
        let config = json!({"scrape_configs": [{
            "job_name": "botferry",
            "scrape_interval": "1s",
            "static_configs": [{"targets": Vec::from_iter(targets), "labels": labels}],
        }]});
        let (directory, address) = (Directory::new().unwrap(), free_address());
        fs::write(directory.join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = tool("prometheus", &directory);
        command.arg(format!("--web.listen-address={address}"));
        let process = Process::spawn_logged(&mut command, &directory.join("log")).unwrap();
        let api = Api::new(&format!("http://{address}"), "none");
        Self { api, _process: process, _directory: directory }
    }

    async fn comes_to(&self, query: &str, expected: &[&str]) {
        let what = format!("{query} to give {expected:?}");
        let answered = until(&what, || async {
            let request = self.api.request(Method::GET, "/api/v1/query").query(&[("query", query)]);
            let reply: Value = request.send().await.ok()?.json().await.ok()?;
            assert_eq!(reply["status"], "success", "{reply}");
            let values = items(&reply["data"]["result"]).iter().map(|row| text(&row["value"][1]));
            values.eq(expected.iter().copied()).then_some(())
        });
        answered.await.unwrap();
    }
}

#[tokio::test]
async fn a_pool_scales_on_its_queued_and_running_runs_and_down_to_zero() {
    let mut kubelet = Kubelet::shared().await;
    let chart = kubelet.render(json!({
        "runner": {"slots": 1, "autoscaling": {"enabled": true}},
        "pools": {"idle": {}},
        "monitoring": {"monitor": "PodMonitor"},
        "keda": {"prometheusUrl": "http://prometheus"},
    }));
    let [busy, idle] = ["botferry-runner-default", "botferry-runner-idle"].map(|name| {
        let scaler = chart.spec("ScaledObject", name);
        assert_eq!(scaler["scaleTargetRef"]["name"], name);
        assert_eq!(scaler["minReplicaCount"], 0);
        assert_eq!(scaler["triggers"][0]["metadata"]["threshold"], "1");
        // An upgrade would otherwise undo what KEDA decided.
        assert_eq!(chart.spec("Deployment", name).get("replicas"), None);
        text(&scaler["triggers"][0]["metadata"]["query"])
    });

    let pod = chart.pod("botferry-publisher");
    let publishers = [kubelet.start(pod).await, kubelet.start(pod).await];
    let prometheus = Prometheus::scraping(&publishers, &chart);
    let _runner = kubelet.start(chart.pod("botferry-runner-default")).await;
    for _ in 0..3 {
        publishers[0].api().launch(&json!({"source": one_tool("sleep 600")})).await.unwrap();
    }
    prometheus.comes_to(r#"botferry_runs{state="running"}"#, &["1", "1"]).await;
    prometheus.comes_to(r#"botferry_runs{state="queued"}"#, &["2", "2"]).await;
    prometheus.comes_to(busy, &["3"]).await;
    prometheus.comes_to(idle, &["0"]).await;

    // The running run, and one for the held queue.
    let hold = json!({"pool": "default"});
    publishers[0].api().post("/api/rollout/hold", &hold).await.unwrap().success().unwrap();
    prometheus.comes_to(busy, &["2"]).await;

    drop(publishers);
    prometheus.comes_to(busy, &[]).await;
}
