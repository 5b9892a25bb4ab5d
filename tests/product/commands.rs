//! The commands that launch and inspect runs: what they print, and how they exit.

use std::{collections::BTreeSet, process::Stdio};

use botferry_harness::{Api, Process, Signal, until};
use botferry_tests::{
    Gate, Printed, Site, assert_mentions, column, id, on_both, one_tool, operations, result,
};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::resume::gated;

on_both!(
    the_exit_status_says_how_the_run_ended,
    a_run_can_be_inspected_as_text_and_as_json,
    an_operator_pauses_and_a_policy_retries,
);

async fn the_exit_status_says_how_the_run_ended(site: Site) {
    site.write("good/main.bot", one_tool("echo hello"));
    site.write("bad/main.bot", one_tool("echo out of ink >&2; exit 7"));
    site.write("asks/main.bot", gated("echo ran", "echo ran"));
    for (bot, exit, status, said) in [
        ("good", 0, "completed", "step: hello"),
        ("bad", 1, "failed", "out of ink"),
        ("asks", 3, "paused", "--answer ok=<bool>"),
    ] {
        assert_mentions(site.text(exit, &format!("run {bot}")).await.stdout, &[status, said]);
        let run = site.json(exit, &format!("run {bot}")).await;
        assert_eq!(run["status"], status);
        assert_eq!(site.json(exit, &format!("runs wait {}", id(&run))).await, run);
        assert_eq!(site.json(0, &format!("runs show {}", id(&run))).await, run);
    }

    let paused = site.json(3, "run asks").await;
    let cancel = format!("runs cancel {}", id(&paused));
    assert_eq!(site.json(0, &cancel).await["status"], "cancelled");
    site.json(1, &format!("runs wait {}", id(&paused))).await;
    let completed = site.json(0, "run good").await;
    let cancel = format!("runs cancel {}", id(&completed));
    assert_mentions(&site.json(2, &cancel).await["error"], &["completed"]);

    let refused = site.text(2, "run nowhere").await;
    assert_eq!(refused.stdout, "");
    assert_mentions(refused.stderr, &["error: ", "nowhere"]);
    site.refused("invalid_usage", "run").await;
    for verb in ["show", "wait", "logs", "events", "files", "cancel", "pause", "resume"] {
        let absent = format!("runs {verb} 0190a000-0000-7000-8000-000000000000");
        site.refused("run_not_found", &absent).await;
    }
}

async fn a_run_can_be_inspected_as_text_and_as_json(site: Site) {
    let command = r"mkdir out; echo saved > out/a.txt; printf 'red \033[31m\n'; echo careful >&2";
    site.write("kit/main.bot", one_tool(command));
    let launch = "launch kit --idempotency-key été --label team=docs";
    let run_id = site.text(0, launch).await.stdout.trim().to_owned();
    assert_eq!(id(&site.json(0, launch).await), run_id);
    site.refused("idempotency_conflict", "launch kit --idempotency-key été").await;
    assert_eq!(
        site.json(0, &format!("runs wait {run_id}")).await["labels"],
        json!({"team": "docs"})
    );

    let texts: [(&str, &[&str]); 4] = [
        ("show", &[&run_id, "kit", "completed", "step"]),
        ("logs", &["step | careful"]),
        ("events", &["run_queued", "run_completed"]),
        ("files", &["out/a.txt"]),
    ];
    for (verb, parts) in texts {
        let text = site.text(0, &format!("runs {verb} {run_id}")).await.stdout;
        assert_mentions(&text, parts);
        assert!(!text.contains('\x1b'), "a tool steers the terminal: {text:?}");
    }
    assert_mentions(site.text(0, "runs list").await.stdout, &[&run_id, "completed", "kit"]);
    let logs = site.json(0, &format!("runs logs {run_id} --follow")).await;
    assert_eq!(
        BTreeSet::from_iter(column(&logs["logs"], "text")),
        ["careful\n", "red \x1b[31m\n"].into()
    );
    let files = site.json(0, &format!("runs files {run_id}")).await;
    assert_eq!(column(&files["files"], "path"), ["out", "out/a.txt"]);
    site.json(0, &format!("runs files {run_id} ./out/a.txt --output copy")).await;
    site.refused("invalid_usage", &format!("runs files {run_id} ../out/a.txt --output copy")).await;
    assert_eq!(std::fs::read(site.directory.join("copy")).unwrap(), b"saved\n");
    assert_mentions(
        site.text(2, &format!("runs files {run_id} out/b.txt")).await.stderr,
        &["b.txt"],
    );
}

async fn an_operator_pauses_and_a_policy_retries(site: Site) {
    let gate = Gate::open().await;
    site.write("kit/main.bot", one_tool(&gate.visit("here")));
    let queued = site.json(0, "launch kit --pool idle").await;
    assert_eq!(site.json(0, &format!("runs pause {}", id(&queued))).await["status"], "paused");
    site.json(0, &format!("runs resume {} --detach", id(&queued))).await;
    assert_eq!(site.json(0, &format!("runs show {}", id(&queued))).await["status"], "queued");

    let fail_once = async {
        gate.visitor().await.release(1).await;
        gate.visitor().await.release(0).await;
    };
    let (run, ()) = tokio::join!(site.json(0, "run kit --retries 2 --backoff 10ms"), fail_once);
    let first = run["lineage"]["parent_run_id"].as_str().unwrap();
    let first = site.json(0, &format!("runs show {first}")).await;
    assert_eq!((&first["status"], &first["retried_as"]), (&json!("failed"), &run["run_id"]));
}

#[tokio::test]
async fn an_embedded_launch_waits_until_a_command_asks_for_it() {
    let site = Site::embedded();
    site.write("kit/main.bot", one_tool("echo ran"));
    let launched = site.text(0, "launch kit").await;
    let run_id = launched.stdout.trim();
    assert_mentions(&launched.stderr, &["waiting", &format!("botferry runs wait {run_id}")]);
    site.json(0, "run kit").await;
    assert_eq!(site.json(0, &format!("runs show {run_id}")).await["status"], "queued");
    assert_eq!(result(&site.json(0, &format!("runs wait {run_id}")).await, "step"), "ran");
}

#[tokio::test]
async fn embedded_commands_share_one_store() {
    let site = Site::embedded();
    site.write("kit/main.bot", one_tool("echo {{vars.n}} | tee n") + "vars:\n  n: int = 0\n");
    let run = async |number: usize| {
        let run = site.json(0, &format!("run kit --var n={number}")).await;
        assert_eq!(result(&run, "step"), number.to_string());
    };
    join_all((0..12).map(run)).await;
    assert_eq!(site.run_count().await, 12);

    let wait = format!("runs wait {}", id(&site.json(0, "launch kit").await));
    for run in join_all((0..4).map(|_| site.json(0, &wait))).await {
        assert_eq!((operations(&run).len(), run["attempts"].as_array().unwrap().len()), (1, 1));
    }
}

#[tokio::test]
async fn ctrl_c_cancels_an_embedded_run() {
    let (site, gate) = (Site::embedded(), Gate::open().await);
    site.write("kit/main.bot", one_tool(&gate.visit("here")));
    let mut command = site.command("run kit").into_std();
    let mut command = Process::spawn_logged(&mut command, &site.directory.join("log")).unwrap();
    let _tool = gate.visitor().await;
    command.signal(Signal::INT);
    assert_eq!(command.exited().await.unwrap().code(), Some(1));
    assert_eq!(column(&site.json(0, "runs list").await["runs"], "status"), ["cancelled"]);
    assert!(site.attempts_in_scratch().is_empty());
}

#[tokio::test]
async fn dev_serves_the_api_and_executes_every_run_of_the_store() {
    let site = Site::embedded();
    site.write("kit/main.bot", one_tool("echo ran"));
    let earlier = site.json(0, "launch kit").await;
    let stdout = site.directory.join("stdout");
    let mut dev = site.command("dev --json --listen 127.0.0.1:0").into_std();
    dev.stdout(std::fs::File::create(&stdout).unwrap()).stderr(Stdio::null());
    let mut dev = Process::spawn(&mut dev).unwrap();
    let announced = || async { serde_json::from_slice(&std::fs::read(&stdout).unwrap()).ok() };
    let address: Value = until("the address of `dev`", announced).await.unwrap();
    let [url, token] = ["url", "token"].map(|field| address[field].as_str().unwrap());

    let api = Api::new(url, token);
    assert_eq!(result(&api.wait(id(&earlier)).await.unwrap(), "step"), "ran");
    assert_eq!(result(&api.run(&json!({"bot": "kit"})).await.unwrap(), "step"), "ran");
    let beside = site.json(0, "launch kit").await;
    assert_eq!(result(&api.wait(id(&beside)).await.unwrap(), "step"), "ran");
    site.json(0, &format!("run catalog/kit --url {url} --token {token}")).await;
    site.refused("unauthorized", &format!("runs list --url {url} --token wrong")).await;

    dev.signal(Signal::TERM);
    assert!(dev.exited().await.unwrap().success());
    assert_eq!(site.run_count().await, 4);
}

#[tokio::test]
async fn a_bad_setting_of_the_command_is_named() {
    let site = Site::embedded();
    site.write_local("file", "");
    for (name, value, mention) in [
        ("BOTFERRY_URL", "127.0.0.1:1", "BOTFERRY_URL"),
        ("BOTFERRY_URL", "http://127.0.0.1:1", "BOTFERRY_TOKEN"),
        ("BOTFERRY_HOME", "file", "BOTFERRY_HOME"),
        ("BOTFERRY_CATALOG", "absent", "BOTFERRY_CATALOG"),
        ("BOTFERRY_LEASE", "soon", "BOTFERRY_LEASE"),
    ] {
        let printed = Printed::by(site.command("runs list --json").env(name, value)).await;
        assert_mentions(&printed.exited(2).json()["error"], &[mention]);
    }
}
