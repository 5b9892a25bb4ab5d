//! An example bot through `claw`, against llama.cpp and SmolLM2.

use std::process::Command;

use botferry_harness::Process;
use botferry_tests::{Site, assert_mentions, result};

#[tokio::test]
async fn a_small_open_model_runs_an_example() {
    let (prefix, site) = (crate::installed(), Site::embedded());
    let mut command = Command::new(prefix.join("llama-server"));
    command.arg("--model").arg(prefix.join("model.gguf"));
    // The port is free, since the network is this suite's own, and the harness takes higher ones.
    command.args("--port 8080 --alias smollm2 --threads 1 --ctx-size 2048 --temp 0".split(' '));
    let mut server = Process::spawn_logged(&mut command, &site.directory.join("log")).unwrap();
    server.logged("server is listening").await.unwrap();

    let variables = [("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1"), ("MODEL", "openai/local")];
    let site = site.with_env(variables.map(|(name, value)| (name, value.into())));
    site.write("ask/main.bot", include_str!("../../examples/ask/main.bot"));
    let run = site.json(0, "run ask --tools-env MODEL").await;
    let topic = run["outputs"]["classify"]["topic"].as_str().unwrap();
    assert!(["geography", "science", "history", "other"].contains(&topic));
    assert_mentions(result(&run, "show"), &[topic, "Paris"]);
    assert!(run["usage"]["tokens"].as_u64().unwrap() > 40 && run["usage"]["cost_usd"].is_null());
    assert_eq!(run["operations"][0]["served_model"], "smollm2");
}
