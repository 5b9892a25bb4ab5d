//! What the chart decides, which an API server would accept either way.

use std::fs;

use botferry_tests::assert_mentions;
use serde_json::{Value, json};

use crate::manifests::{Manifests, container, example, helm, items, named, selects, text};
use crate::tools::shipped;

fn setting<'a>(pod: &'a Value, name: &str) -> Option<&'a Value> {
    named(&container(pod)["env"], name).map(|variable| &variable["value"])
}

#[test]
fn the_chart_passes_strict_lint() {
    for values in [json!({}), example("production.values.yaml")] {
        helm(&["lint", "--strict"], &[values]).unwrap();
    }
}

#[test]
fn the_chart_and_the_example_name_this_version() {
    let image = format!("botferry:{}", env!("CARGO_PKG_VERSION"));
    assert_eq!(container(Manifests::of(json!({})).pod("botferry-publisher"))["image"], image);
    let job = &example("cronjob.yaml")["spec"]["jobTemplate"];
    assert_eq!(container(&job["spec"]["template"])["image"], image);
}

#[test]
fn a_pool_overrides_the_defaults_and_its_grace_period_follows_its_drain() {
    let chart = Manifests::of(json!({
        "epoch": 20_270_102_001_u64,
        "runner": {"slots": 4, "allowWeakIsolation": true},
        "pools": {
            "default": null,
            "7": {},
            "slow": {"drainSeconds": 600, "replicas": 0, "allowWeakIsolation": false},
        },
    }));
    assert_eq!(chart.all("Deployment").len(), 3);
    for (pool, replicas, drain, grace, weak) in
        [("7", 2, "20s", 30, "true"), ("slow", 0, "600s", 610, "false")]
    {
        let name = format!("botferry-runner-{pool}");
        let pod = chart.pod(&name);
        assert_eq!(chart.spec("Deployment", &name)["replicas"], replicas);
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], grace);
        for (variable, value) in [
            ("BOTFERRY_POOL", pool),
            ("BOTFERRY_DRAIN", drain),
            ("BOTFERRY_SLOTS", "4"),
            ("BOTFERRY_ALLOW_WEAK_ISOLATION", weak),
            ("BOTFERRY_EPOCH", "20270102001"),
        ] {
            assert_eq!(setting(pod, variable).unwrap(), value);
        }
    }
}

#[test]
fn a_pod_below_the_mark_is_not_restarted_and_can_be_evicted() {
    let chart = Manifests::of(json!({}));
    for name in ["botferry-publisher", "botferry-runner-default"] {
        let (pod, budget) = (chart.pod(name), chart.spec("PodDisruptionBudget", name));
        assert_eq!(container(pod)["livenessProbe"]["httpGet"]["path"], "/healthz");
        assert_eq!(container(pod)["readinessProbe"]["httpGet"]["path"], "/readyz");
        assert_eq!(container(pod).get("startupProbe"), None);
        assert!(selects(&budget["selector"]["matchLabels"], pod));
        assert_eq!(budget["unhealthyPodEvictionPolicy"], "AlwaysAllow");
    }
}

#[test]
fn a_canary_shares_the_service_of_its_fleet_and_nothing_else() {
    let main = Manifests::of(json!({}));
    let canary = Manifests::release("canary", &[example("canary.values.yaml")]);
    let stranger = Manifests::release("stranger", &[]);
    let service = &main.spec("Service", "botferry")["selector"];
    assert!(selects(service, main.pod("botferry-publisher")));
    assert!(selects(service, canary.pod("canary-publisher")));
    assert!(!selects(service, canary.pod("canary-runner-default")));
    assert!(!selects(service, stranger.pod("stranger-publisher")));
    let deployment = main.spec("Deployment", "botferry-publisher");
    assert!(!selects(&deployment["selector"]["matchLabels"], canary.pod("canary-publisher")));
}

#[test]
fn a_runner_has_no_token_no_writable_root_and_no_way_to_metadata() {
    let chart = Manifests::of(json!({}));
    let (pod, policy) =
        (chart.pod("botferry-runner-default"), chart.spec("NetworkPolicy", "botferry"));
    assert_eq!(setting(pod, "BOTFERRY_ADMIN_TOKEN"), None);
    assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
    assert_eq!(container(pod)["securityContext"]["readOnlyRootFilesystem"], true);

    assert!(selects(&policy["podSelector"]["matchLabels"], pod));
    assert_eq!(policy["policyTypes"], json!(["Ingress", "Egress"]));
    let [dns, rest] = items(&policy["egress"]) else { panic!("{policy}") };
    assert!(!items(&dns["ports"]).is_empty());
    assert!(items(&dns["ports"]).iter().all(|port| port["port"] == 53));
    let [_pods, ipv4, ipv6] = items(&rest["to"]) else { panic!("{policy}") };
    assert_mentions(&ipv4["ipBlock"]["except"], &["169.254.0.0/16"]);
    assert_mentions(&ipv6["ipBlock"]["except"], &["fd00:ec2::/32"]);
}

#[test]
fn monitoring_reaches_every_pod_and_carries_the_shipped_files() {
    let chart = Manifests::of(example("production.values.yaml"));
    let monitor = &chart.spec("ServiceMonitor", "botferry")["selector"]["matchLabels"];
    let mut services = chart.all("Service");
    services.retain(|service| selects(monitor, service));
    let [service] = services[..] else { panic!("{services:?}") };
    for deployment in chart.all("Deployment") {
        assert!(selects(&service["spec"]["selector"], &deployment["spec"]["template"]));
    }

    let file = |name| fs::read_to_string(shipped("helm/botferry/files").join(name)).unwrap();
    let alerts: Value = serde_saphyr::from_str(&file("alerts.yaml")).unwrap();
    assert_eq!(chart.spec("PrometheusRule", "botferry"), &alerts);
    assert_eq!(chart.all("ConfigMap")[0]["data"]["botferry.json"], file("dashboard.json"));
}

#[test]
fn wrong_values_are_refused_by_name() {
    let scaling = json!({"autoscaling": {"enabled": true}});
    let drain = json!({"name": "BOTFERRY_DRAIN", "value": "1h"});
    for (values, cause) in [
        (json!({"epoc": 1}), "epoc"),
        (json!({"epoch": -1}), "epoch"),
        (json!({"pools": {"Big_Pool": {}}}), "Big_Pool"),
        (json!({"pools": {"p".repeat(55 - "botferry-runner-".len()): {}}}), "over 54 characters"),
        (json!({"pools": {"big": {"slot": 2}}}), "slot"),
        (json!({"runner": {"env": [drain]}}), "BOTFERRY_DRAIN"),
        (json!({"privateCa": {"configMap": "a", "secret": "b"}}), "privateCa"),
        (json!({"ingress": {"enabled": true}}), "ingress.host"),
        (json!({"runner": scaling}), "monitoring.monitor"),
        (json!({"runner": scaling, "monitoring": {"monitor": "PodMonitor"}}), "keda.prometheusUrl"),
    ] {
        assert_mentions(helm(&["template", "botferry"], &[values]).unwrap_err(), &[cause]);
    }
}

#[test]
fn the_ingress_publishes_the_api_and_the_console_alone() {
    let chart = Manifests::of(example("production.values.yaml"));
    let paths = items(&chart.spec("Ingress", "botferry")["rules"][0]["http"]["paths"]);
    let paths = paths.iter().map(|path| (text(&path["path"]), text(&path["pathType"])));
    assert_eq!(Vec::from_iter(paths), [("/", "Exact"), ("/api", "Prefix"), ("/console", "Prefix")]);
}

#[test]
fn the_runbooks_upgrade_and_rollback_change_every_image() {
    let runbook = fs::read_to_string(shipped("../docs/runbook.md")).unwrap().replace("\\\n", "");
    let commands = Vec::from_iter(runbook.lines().filter(|line| line.starts_with("helm upgrade")));
    assert_eq!(commands.len(), 2);
    for command in commands {
        let command = command.replace("NAME", "builds").replace("NEW", "123").replace("OLD", "123");
        let settings = command.split_whitespace().skip_while(|word| !word.starts_with("--set"));
        let arguments = Vec::from_iter(["template", "botferry"].into_iter().chain(settings));
        let rendered = helm(&arguments, &[example("production.values.yaml")]).unwrap();
        let chart = Manifests(serde_saphyr::from_multiple(&rendered).unwrap());
        for deployment in chart.all("Deployment") {
            let image = text(&container(&deployment["spec"]["template"])["image"]);
            assert!(image.ends_with(":123"), "{image}");
        }
    }
}
