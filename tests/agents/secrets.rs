//! Secrets and provider keys reach agents, and are kept nowhere.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use botferry_harness::{Answer, Provider, Reply};
use botferry_tests::{Queues, Site, assert_mentions, id, result};
use reqwest::Method;
use serde_json::json;

use crate::support::Stage;

/// Both ends, since what is split between two writes would be stored in two pieces.
const HALVES: [&str; 2] = ["Zq7kP2vXw9Lm", "Tr4bN8cYh3Ds"];
const OWN_KEY: &str = "sk-the-tenants-own-key";

fn agent(model: &str) -> String {
    format!(
        "dsl: 2\nagent ask:\n  backend: \"claw\"\n  model: \"{model}\"\n  user: \"Go.\"\n\
         workflow w:\n  entry: ask\n  ask -> done\n"
    )
}

const PRINTER: &str = r#"dsl: 2
secrets:
  token:
  key_file:
    as: file
tool whole:
  command: `echo whole {{secrets.token}}; echo "$TOKEN" >&2; cat "$KEY_FILE"; tail -1 "$KEY_FILE"; echo "$TOKEN" | base64`
tool split:
  command: `printf "split %s" ${TOKEN:0:12}; echo between >&2; sleep 0.4; echo "${TOKEN:12}"`
tool structured:
  language: python
  script: |
    import json, urllib.parse
    token = {{secrets.token}}
    print(json.dumps({"url": urllib.parse.quote(token), token: token, "large": (token + " ") * 9000}))
agent work:
  backend: "claw"
  model: "anthropic/claude-test"
  tools: [bash]
  user: "Log in with {{secrets.token}} and /run/iterion/secrets/key_file."
tool failing:
  command: `set -x; : {{secrets.token}}; cat "$0" >&2; exit 3`
workflow w:
  entry: whole
  whole -> split -> structured -> work -> failing -> done
"#;

#[tokio::test]
async fn a_printed_secret_is_kept_nowhere() {
    let provider = Provider::start().await.unwrap();
    let site = Site::without_runner().await;
    let (secret, line) = (HALVES.join("'\"é/"), "a-line-of-the-key-file");
    site.set_secret("token", &secret).await;
    site.set_secret("key_file", &format!("-----BEGIN-----\n{line}\n")).await;
    site.text(0, "secrets grant anthropic").await;
    site.write("bot/main.bot", PRINTER);
    let print = r#"echo "agent $TOKEN"; cat "$KEY_FILE" >&2; printf %s "$TOKEN" | wc -c"#;
    let knowing = format!("It is {secret}, and my key is {}.", Provider::KEY);
    provider.script([Answer::call("bash", json!({"command": print})), Answer::text(knowing)]);

    let run = site.json(0, "launch bot").await;
    let queues = Queues::of(site.settings()).await;
    let letter = queues.take(Queues::RUNS).await;
    queues.send(&letter).await;
    let mut runner = site.settings().runner().unwrap().env("BOTFERRY_LOG", "botferry=trace");
    runner.command().envs(provider.env());
    let runner = runner.start().await.unwrap();
    let run = site.api().wait(id(&run)).await.unwrap();

    let mut places = site.stored_texts().await;
    places.push(("the queue".into(), letter.text()));
    places.push(("the runner's log".into(), runner.log()));
    places.push(("the publisher's log".into(), site.publisher().log()));
    let prompts = provider.prompts();
    places.extend(prompts.iter().map(|prompt| ("a prompt".into(), prompt.body.to_string())));
    let of_run = ["", "/events?limit=1000", "/operations", "/logs", "/files"];
    let of_run = of_run.map(|part| format!("runs/{}{part}", id(&run)));
    for path in of_run.iter().map(String::as_str).chain(["runs", "secrets", "audit"]) {
        let reply = site.api().request(Method::GET, &format!("/api/{path}")).send().await.unwrap();
        places
            .push((format!("API {path}"), reply.error_for_status().unwrap().text().await.unwrap()));
    }
    let encoded = BASE64_STANDARD.encode(HALVES[0]);
    let traces = [HALVES[0], HALVES[1], line, &encoded, Provider::KEY];
    let leaks = places.iter().filter(|(_, text)| traces.iter().any(|trace| text.contains(trace)));
    assert_eq!(leaks.map(|(place, _)| place).collect::<Vec<_>>(), [""; 0]);

    // The search saw what was printed around the secret.
    let saw = |place: &str, part: &str| {
        places.iter().any(|(own, text)| own.starts_with(place) && text.contains(part))
    };
    assert!(saw("MongoDB", "whole ***") && saw("API", "whole ***") && saw("the queue", "failing"));
    assert!(saw("S3", "*** *** ***") && saw("S3", "agent ***"));
    assert_eq!(result(&run, "split"), "split ***");
    assert_eq!(run["outputs"]["structured"]["url"], "***");
    assert_mentions(&run["reason"], &["TOOL_FAILED", "***"]);
    assert!(prompts[0].mentions("Log in with ${TOKEN} and ") && !prompts[0].mentions("and /run/"));
    assert_mentions(prompts[0].system(), &["$KEY_FILE"]);
    assert_mentions(&prompts[1].tool_results()[0], &["agent ***", &secret.len().to_string()]);
}

#[tokio::test]
async fn the_operators_key_serves_only_a_tenant_that_was_granted_it() {
    let stage = Stage::cluster().await;
    stage.provider.respond(|_| Answer::text("done"));
    stage.write("bot/main.bot", agent("anthropic/claude-test"));
    stage.text(0, "tenants create team").await;
    let refusal = stage.json(2, "run bot --tenant team").await;
    assert_mentions(
        refusal,
        &["provider_key_missing", "ANTHROPIC_API_KEY", "secrets grant anthropic"],
    );
    let failed = stage.json(1, "run bot --tenant team --without provider-keys").await;
    assert_mentions(&failed["reason"], &["MODEL_KEY_MISSING", "secrets set ANTHROPIC_API_KEY"]);
    assert!(stage.provider.prompts().is_empty());

    let admin = stage.json(0, "tokens create boss --role admin --tenant team").await;
    let admin =
        botferry_harness::Api::new(stage.publisher().url(), admin["token"].as_str().unwrap());
    let own_grant = Reply::to(admin.request(Method::PUT, "/api/grants/anthropic")).await.unwrap();
    assert_eq!(own_grant.status, 403);
    stage.text(0, "secrets grant anthropic --tenant team").await;
    stage.json(0, "run bot --tenant team").await;
    assert_eq!(stage.provider.prompts()[0].key(), Some(Provider::KEY));

    assert_eq!(stage.json(0, "secrets revoke anthropic").await["providers"], json!(["openai"]));
    stage.refused("provider_key_missing", "run bot").await;
}

#[tokio::test]
async fn a_tenants_address_gets_only_the_tenants_key_and_follows_the_rule() {
    let (mut stage, own) = (Stage::cluster().await, Provider::start().await.unwrap());
    own.respond(|prompt| Answer::text(format!("key {}", prompt.key().unwrap_or("none"))));
    stage.write("bot/main.bot", agent("anthropic/claude-test"));
    stage.set_secret("ANTHROPIC_BASE_URL", own.url()).await;
    assert_mentions(&stage.json(1, "run bot").await["reason"], &["is not a public address"]);
    assert!(own.prompts().is_empty());

    stage.site = stage.site.with_env([("BOTFERRY_ALLOW_ADDRESSES", "127.0.0.1".into())]);
    stage.new_runner().await;
    assert_mentions(&stage.json(0, "run bot").await["outputs"], &["key none"]);
    stage.set_secret("ANTHROPIC_API_KEY", OWN_KEY).await;
    assert_mentions(&stage.json(0, "run bot").await["outputs"], &["key ***"]);
    assert_eq!(own.prompts()[1].key(), Some(OWN_KEY));

    stage.write("bot/main.bot", agent("local/tiny"));
    stage.set_secret("LOCAL_BASE_URL", &format!("{}/v1", own.url())).await;
    assert_mentions(&stage.json(0, "run bot").await["outputs"], &["key none"]);
    assert!(stage.provider.prompts().is_empty());
}

#[tokio::test]
async fn embedded_a_key_that_the_shell_lacks_is_named_at_launch() {
    let site = Site::embedded();
    site.write("bot/main.bot", agent("gpt-test"));
    assert_mentions(site.json(2, "run bot").await, &["`ask`", "export OPENAI_API_KEY"]);
}
