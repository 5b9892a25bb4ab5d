//! The Compose file, as its own tool reads it. No container is built or started.

use botferry_harness::Directory;
use botferry_tests::assert_mentions;
use serde_json::Value;

use crate::manifests::items;
use crate::tools::{outcome, shipped, tool};

const SECRETS: [&str; 4] = [
    "BOTFERRY_ADMIN_TOKEN",
    "BOTFERRY_AMQP_PASSWORD",
    "BOTFERRY_MONGO_PASSWORD",
    "BOTFERRY_S3_PASSWORD",
];

fn config<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Result<String, String> {
    let directory = Directory::new().unwrap();
    let mut compose = tool("docker-compose", &directory);
    compose.envs(secrets.into_iter().map(|name| (name, "chosen")));
    compose.arg("--file").arg(shipped("compose.yaml"));
    outcome(compose.args(["--env-file", "/dev/null", "config", "--format", "json"]))
}

#[test]
fn the_stack_is_valid_and_publishes_only_the_api_on_loopback() {
    let config: Value = serde_json::from_str(&config(SECRETS).unwrap()).unwrap();
    let services = config["services"].as_object().unwrap();
    assert!(services.keys().eq(["mongo", "publisher", "rabbitmq", "runner", "seaweedfs"]));
    let ports: Vec<_> = services.values().flat_map(|service| items(&service["ports"])).collect();
    let [port] = ports[..] else { panic!("{ports:?}") };
    assert_eq!(port["host_ip"], "127.0.0.1");
    assert_eq!(services["runner"]["environment"].get("BOTFERRY_ADMIN_TOKEN"), None);
}

#[test]
fn no_secret_has_a_default() {
    for missing in SECRETS {
        let others = SECRETS.into_iter().filter(|name| *name != missing);
        assert_mentions(config(others).unwrap_err(), &[missing]);
    }
}
