//! The web console, in headless Chromium. Each test sets a stage, and then runs one file of
//! `publisher/console/tests` against it.

use std::process::Stdio;

use botferry_harness::{Answer, Process, Prompt, Provider, program, until};
use botferry_tests::{Letter, Queues, Site, browser_script};
use serde_json::{Value, json};
use tokio::process::Command;

async fn passes(script: &mut Command) {
    let output = script.output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("# fail 0"), "{printed}");
    println!("{printed}");
}

async fn passes_on(site: &Site, file: &str) {
    let mut script = browser_script(file, &site.directory);
    script.env("BOTFERRY_URL", site.publisher().url());
    script.env("BOTFERRY_TOKEN", &site.settings().admin_token);
    script.env("BOTFERRY_CATALOG", &site.settings().catalog);
    passes(script.env("BOTFERRY_PROGRAM", program("botferry").unwrap())).await;
}

/// The models of the bot `release-notes`.
fn respond(prompt: &Prompt) -> Answer {
    let draft = json!({"path": "draft.md", "content": "# 2.4.0\n\n- Scheduled exports\n"});
    let answer = match (prompt.tools().contains(&"write_file"), prompt.tool_results().len()) {
        (true, 0) => Answer::text("I will read the changes first.")
            .and_call("read_file", json!({"path": "changes.txt"})),
        (true, 1) => Answer::text("Exports lead.").and_call("write_file", draft),
        (true, _) => Answer::text("The notes are in draft.md."),
        (false, _) => return Answer::text("It does.").usage(1500, 250),
    };
    answer.usage(6000, 600)
}

#[tokio::test]
async fn runs_are_launched_watched_and_steered() {
    let provider = Provider::start().await.unwrap();
    provider.respond(respond);
    let mut site = Site::without_runner().await.with_env(provider.env());
    site.text(0, "secrets grant anthropic").await;
    site.new_runner().await;
    passes_on(&site, "runs.test.ts").await;
}

#[tokio::test]
async fn a_browser_gets_only_what_its_token_allows() {
    passes_on(&Site::cluster().await, "access.test.ts").await;
}

#[tokio::test]
async fn the_fleet_bots_schedules_and_dead_letters_are_operated() {
    let site = Site::cluster().await;
    let cluster = site.settings();
    let canaries = [cluster.publisher().unwrap(), cluster.runner().unwrap()];
    let [publisher, runner] = canaries.map(|server| server.env("BOTFERRY_EPOCH", "1").start());
    let _canaries = tokio::try_join!(publisher, runner).unwrap();
    let garbage = Letter { id: None, body: b"<b>garbage</b>".into(), reason: None };
    Queues::of(cluster).await.send(&garbage).await;
    let is_dead = || async { site.json(0, "dlq list").await["letters"].get(0).map(drop) };
    until("a dead letter", is_dead).await.unwrap();
    passes_on(&site, "operations.test.ts").await;
}

#[tokio::test]
async fn dev_prints_a_link_that_signs_in_once() {
    let site = Site::embedded();
    let stdout = site.directory.join("stdout");
    let mut dev = site.command("dev --json --listen 127.0.0.1:0").into_std();
    dev.stdout(std::fs::File::create(&stdout).unwrap()).stderr(Stdio::null());
    let _dev = Process::spawn(&mut dev).unwrap();
    let announced = || async { serde_json::from_slice(&std::fs::read(&stdout).unwrap()).ok() };
    let address: Value = until("the address of `dev`", announced).await.unwrap();
    let [link, token] = ["console", "token"].map(|field| address[field].as_str().unwrap());
    assert!(!link.contains(token));
    passes(browser_script("dev.test.ts", &site.directory).env("CONSOLE_LINK", link)).await;
}
