//! Kubernetes accepts each main configuration at the restricted Pod Security level.

use std::collections::{BTreeMap, BTreeSet};

use botferry_tests::assert_mentions;
use serde_json::{Value, json};

use crate::apiserver::ApiServer;
use crate::manifests::{Manifests, example, text};

/// The options that the examples leave out, under the longest names that are allowed.
fn other_options() -> Manifests {
    let values = json!({
        "image": {"pullSecrets": [{"name": "registry"}]},
        "user": {"runAsUser": null, "runAsGroup": null},
        "privateCa": {"secret": "ca", "key": "tls.crt"},
        "catalog": {"volume": {"configMap": {"name": "bots"}}},
        "log": {"filter": "botferry=debug"},
        "serviceAccount": {"annotations": {"example.com/role": "bots"}},
        "publisher": {"maxUnavailable": "50%", "podLabels": {"team": "7"}},
        "runner": {
            "autoscaling": {"enabled": true},
            "env": [{"name": "REGION", "value": "north"}],
            "toolsEnv": ["REGION"],
            "volumes": [{"name": "keys", "secret": {"secretName": "keys"}}],
            "volumeMounts": [{"name": "keys", "mountPath": "/run/secrets/keys"}],
            "tolerations": [{"key": "spot", "operator": "Exists"}],
            "podAnnotations": {"example.com/note": "a: b"},
        },
        "pools": {"p".repeat(16): {}},
        "ingress": {"enabled": true, "host": "bots.example.com", "className": "web"},
        "networkPolicy": {"from": [{"podSelector": {}}], "egress": []},
        "monitoring": {"monitor": "PodMonitor", "labels": {"release": "prometheus"}},
        "keda": {"prometheusUrl": "http://prometheus", "authentication": "a", "authModes": "bearer"},
    });
    Manifests::release(&"r".repeat(30), &[values])
}

fn as_pod(template: &Value) -> Value {
    let mut pod = template.clone();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    pod["metadata"]["name"] = "pod".into();
    pod
}

#[tokio::test]
async fn a_restricted_namespace_admits_every_configuration() {
    let server = ApiServer::start().await;
    server.add_restricted_namespace().await;
    let kinds: BTreeMap<String, BTreeMap<String, Value>> =
        serde_saphyr::from_str(include_str!("custom-kinds.yaml")).unwrap();
    for (api_version, kinds) in &kinds {
        for (kind, spec) in kinds {
            server.define(api_version, kind, spec).await;
        }
    }

    let production = example("production.values.yaml");
    let configurations = [
        Manifests::of(json!({})),
        Manifests::of(production.clone()),
        Manifests::release("canary", &[production, example("canary.values.yaml")]),
        other_options(),
        Manifests(vec![example("cronjob.yaml")]),
    ];
    let mut admitted = BTreeSet::new();
    for object in configurations.iter().flat_map(|manifests| &manifests.0) {
        // The level is enforced on pods alone.
        let pods = ["/spec/template", "/spec/jobTemplate/spec/template"];
        let pod = pods.iter().find_map(|path| object.pointer(path)).map(as_pod);
        for object in pod.iter().chain([object]) {
            server.admit(object).await.unwrap_or_else(|refusal| panic!("{refusal}\n{object:#}"));
            admitted.insert(text(&object["kind"]).to_owned());
        }
    }
    assert_eq!(
        Vec::from_iter(admitted).join(" "),
        "ConfigMap CronJob Deployment Ingress NetworkPolicy Pod PodDisruptionBudget PodMonitor \
         PrometheusRule ScaledObject Service ServiceAccount ServiceMonitor"
    );

    // The server does refuse what it should.
    for (field, cause) in [("hostNetwork", "PodSecurity"), ("misspelt", "unknown field")] {
        let mut deployment = configurations[0].all("Deployment")[0].clone();
        deployment["spec"]["template"]["spec"][field] = true.into();
        for object in [as_pod(&deployment["spec"]["template"]), deployment] {
            assert_mentions(server.admit(&object).await.unwrap_err(), &[cause]);
        }
    }
}
