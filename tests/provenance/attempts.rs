//! What each attempt executed, and getting it back: workflows, plans, `pull` and `diff`.

use std::fs;

use botferry_tests::{Bucket, Printed, Site, assert_mentions, column, id, on_both, one_tool};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

on_both!(
    attempts_outlive_their_bot,
    a_pulled_copy_freezes_to_the_same_snapshot,
    a_child_has_the_workflow_of_each_attempt,
    spend_and_events_belong_to_one_attempt,
);

/// It prints its version before, between and after two questions.
fn asking_twice(version: &str) -> String {
    let tool = |name| format!("tool {name}:\n  command: \"echo {name} {version}\"\n");
    let tools = ["first", "second", "third"].map(tool).concat();
    format!(
        "dsl: 2\n{tools}human one:\n  instructions: \"Go?\"\nhuman two:\n  instructions: \"Go?\"\n\
         workflow w:\n  entry: first\n  budget:\n    max_iterations: 50\n  \
         first -> one -> second -> two -> third -> done\n"
    )
}

pub fn resume(run: &Value, flags: &str) -> String {
    format!("runs resume {} --answer ok=yes {flags}", id(run))
}

/// A completed run of `bot`, with another version and budget in each attempt.
pub async fn three_attempts(site: &Site) -> Value {
    site.write("bot/main.bot", asking_twice("v1"));
    site.write("bot/gone.txt", "soon gone\n");
    let run = site.json(3, "run bot").await;
    site.write("bot/main.bot", asking_twice("v2"));
    site.json(3, &resume(&run, "--force --budget max_iterations=70")).await;
    site.write("bot/main.bot", asking_twice("v3"));
    site.write("bot/tool.sh", "#!/bin/sh\n");
    site.write("bot/image.png", [0xff, 0, 1]);
    fs::remove_file(site.in_catalog("bot/gone.txt")).unwrap();
    site.json(0, &resume(&run, "--force --budget max_iterations=0")).await
}

async fn workflow(site: &Site, run: &Value, flags: &str) -> Value {
    site.json(0, &format!("runs workflow {} {flags}", id(run))).await
}

fn source<'a>(workflow: &'a Value, path: &str) -> &'a Value {
    let mut sources = workflow["sources"].as_array().unwrap().iter();
    &sources.find(|file| file["path"] == path).unwrap()["text"]
}

/// As the manual says to compute it.
fn id_of(run: &Value, record: &Value) -> String {
    let mut covered = record.as_object().unwrap().clone();
    covered.retain(|name, _| name != "id" && name != "usage");
    covered.insert("run_id".into(), id(run).into());
    let mut covered = Value::from(covered);
    covered.sort_all_objects();
    format!("sha256:{}", hex::encode(Sha256::digest(covered.to_string())))
}

/// Pulls, and freezes the copy under the arguments that the command names.
async fn pulled(site: &Site, run: &Value, words: &str) -> Value {
    let report = site.json(0, &format!("runs pull {} {words}", id(run))).await;
    let arguments = report["arguments"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let frozen = Printed::by(site.command("freeze --json").args(arguments)).await;
    frozen.exited(0).json()["digest"].take()
}

async fn attempts_outlive_their_bot(site: Site) {
    let run = three_attempts(&site).await;
    let run_id = id(&run);
    let all = async || {
        let mut workflows = Vec::new();
        for attempt in column(&run["attempts"], "id") {
            workflows.push(workflow(&site, &run, &format!("--attempt {attempt}")).await);
        }
        workflows
    };
    let before = all().await;
    site.write("bot/main.bot", one_tool("echo edited"));
    assert_eq!(all().await, before);
    fs::remove_dir_all(site.in_catalog("bot")).unwrap();
    assert_eq!(all().await, before);
    assert_eq!(workflow(&site, &run, "").await, before[2]);

    let budgets = [json!({"max_iterations": 50}), json!({"max_iterations": 70}), json!({})];
    for (index, shown) in before.iter().enumerate() {
        let (number, attempt) = (index + 1, &run["attempts"][index]);
        assert_eq!(*source(shown, "bot/main.bot"), asking_twice(&format!("v{number}")));
        assert_eq!((&shown["attempt"], &shown["budget"]), (attempt, &budgets[index]));
        assert_eq!(shown["workflow_hash"], attempt["workflow_hash"]);
        assert_eq!(attempt["id"], id_of(&run, attempt));
        let digest = pulled(&site, &run, &format!("copy{number} --attempt {number}")).await;
        assert_eq!(digest, attempt["snapshot"]);
    }
    assert_eq!(*source(&before[2], "bot/image.png"), Value::Null);
    let edge = json!({"from": "first", "to": "one", "label": "", "repeats": false});
    assert_eq!(
        (&before[0]["graph"]["edges"][0], &before[0]["graph"]["entry"]),
        (&edge, &edge["from"])
    );
    assert_eq!(site.json(3, "run copy1/bot").await["outputs"]["first"]["result"], "first v1");
    site.refused("path_exists", &format!("runs pull {run_id} copy1")).await;
    site.refused("attempt_not_found", &format!("runs pull {run_id} copy4 --attempt 4")).await;
    assert!(!site.directory.join("copy4").exists());

    let deltas = &before[2]["plan_deltas"];
    assert_eq!(before[1]["plan_deltas"], json!([deltas[0]]));
    let active = [&run["attempts"][0]["plan"], &deltas[0]["id"], &deltas[1]["id"]];
    assert_eq!([&deltas[0]["previous"], &deltas[1]["previous"]], active[..2]);
    assert_eq!(deltas[1]["id"], id_of(&run, &deltas[1]));
    let recorded = [0, 1, 1, 2, 2].map(|index| active[index].as_str().unwrap());
    assert_eq!(column(&run["operations"], "active_plan"), recorded);

    let diff = site.json(0, &format!("runs diff {run_id}")).await;
    let paths = ["bot/gone.txt", "bot/image.png", "bot/main.bot", "bot/tool.sh"];
    assert_eq!(column(&diff["files"], "path"), paths);
    assert_eq!(column(&diff["files"], "change"), ["removed", "added", "modified", "added"]);
    let printed = site.text(0, &format!("runs diff {run_id} --to 2")).await;
    let lines = ["-  command: \"echo first v1\"", "+  command: \"echo first v2\""];
    assert_mentions(printed.stdout, &lines);
    assert_mentions(printed.stderr, &["max_iterations=50 -> max_iterations=70"]);
    fs::rename(site.directory.join("copy3/bot"), site.directory.join("renamed")).unwrap();
    let other = site.json(3, "run ./renamed").await;
    assert_eq!(
        site.json(0, &format!("runs diff {run_id} {}", id(&other))).await["files"],
        json!([])
    );
}

async fn a_pulled_copy_freezes_to_the_same_snapshot(site: Site) {
    let parent =
        "subbot down:\n  source: \"../kid/main.bot\"\nworkflow w:\n  entry: down\n  down -> done\n";
    site.write("kid/main.bot", one_tool("\"$BUNDLE_DIR/bin/é x.sh\""));
    site.write("kid/bin/é x.sh", "#!/bin/sh\necho kid\n");
    site.write("top/main.bot", parent);
    site.write("top/other.bot", one_tool("true"));
    site.write("loose/entry.bot", parent);
    site.write("loose/unrelated.txt", "stays");
    let bots = ["top", "top/other.bot", "catalog/top/main.bot", "catalog/loose/entry.bot"];
    for (number, bot) in bots.iter().enumerate() {
        let run = site.json(0, &format!("run {bot}")).await;
        assert_eq!(pulled(&site, &run, &format!("copy{number}")).await, run["snapshot"], "{bot}");
    }
    assert!(!site.directory.join("copy3/loose/unrelated.txt").exists());
    let run = site.json(0, "run copy0/top").await;
    assert_eq!(pulled(&site, &site.child_of(&run).await, "of-child").await, run["snapshot"]);
}

async fn a_child_has_the_workflow_of_each_attempt(site: Site) {
    site.write("kid/main.bot", asking_twice("v1"));
    site.write(
        "top/main.bot",
        "human start:\n  instructions: \"Go?\"\nsubbot down:\n  source: \"../kid/main.bot\"\n\
         workflow top:\n  entry: start\n  start -> down -> done\n",
    );
    let run = site.json(3, "run top").await;
    site.json(3, &resume(&run, "")).await;
    site.write("kid/main.bot", asking_twice("v2"));
    let run = site.json(3, &resume(&run, "--force")).await;
    let child = site.child_of(&run).await;
    assert_eq!(column(&child["attempts"], "id"), column(&run["attempts"], "id")[1..]);
    for number in [1, 2] {
        let shown = workflow(&site, &child, &format!("--attempt {number}")).await;
        assert_eq!((&shown["path"], &shown["name"]), (&json!("kid/main.bot"), &json!("w")));
        assert_eq!(*source(&shown, "kid/main.bot"), asking_twice(&format!("v{number}")));
    }
    let before_it = run["attempts"][0]["id"].as_str().unwrap();
    let asking = format!("runs workflow {} --attempt {before_it}", id(&child));
    site.refused("attempt_not_found", &asking).await;

    for (number, expected) in [(2, "child_started"), (3, "subbot_attached")] {
        let journal = site.json(0, &format!("runs events {} --attempt {number}", id(&run))).await;
        let events = journal["events"].as_array().unwrap().iter();
        let naming = events.filter(|event| event["data"]["child_run_id"] == id(&child));
        assert_eq!(naming.map(|event| &event["type"]).collect::<Vec<_>>(), [expected]);
    }
    let deltas = workflow(&site, &run, "").await["plan_deltas"].take();
    assert_eq!(deltas.as_array().unwrap().len(), 1, "the first resume changed nothing");
    site.text(0, &format!("runs verify {}", id(&run))).await;
    site.refused("run_is_child", &format!("runs verify {}", id(&child))).await;
}

async fn spend_and_events_belong_to_one_attempt(site: Site) {
    site.write(
        "bot/main.bot",
        "agent a:\n  user: \"A\"\nhuman gate:\n  instructions: \"Go?\"\nagent b:\n  user: \"B\"\n\
         workflow w:\n  entry: a\n  a -> gate -> b -> done\n",
    );
    let script =
        "a: {output: x, usage: {input_tokens: 7}}\nb: {output: y, usage: {input_tokens: 9}}";
    site.write_local("script.yaml", script);
    let run = site.json(3, "run bot --rehearse script.yaml").await;
    site.json(0, &resume(&run, "")).await;
    let listed = site.text(0, &format!("runs attempts {}", id(&run))).await.stdout;
    let [first, second] = listed.lines().collect::<Vec<_>>()[..] else { panic!("{listed}") };
    assert!(first.contains(" 7 tokens") && second.contains(" 9 tokens"), "{listed}");

    let events = async |flags: &str| {
        let journal = site.json(0, &format!("runs events {} {flags}", id(&run))).await;
        journal["events"].as_array().unwrap().clone()
    };
    let (first, second) = (events("--attempt 1").await, events("--attempt 2").await);
    assert_eq!([&first[0]["type"], &second[0]["type"]], ["run_started", "run_resumed"]);
    assert_eq!([first, second].concat(), events("").await[1..]);
}

#[tokio::test]
async fn a_lost_or_damaged_snapshot_is_an_error_and_no_other_stands_in() {
    let site = Site::cluster().await;
    let run = three_attempts(&site).await;
    let get =
        async |rest: &str| site.api().get(&format!("/api/runs/{}/{rest}", id(&run))).await.unwrap();
    let refusal = async |rest: &str| {
        let reply = get(rest).await;
        assert!(reply.body["error"].is_string(), "{reply:?}");
        json!([reply.status, reply.body["error_code"], reply.body["source"]])
    };
    let unknown = format!("sha256:{}", "0".repeat(64));
    for rest in [&*format!("workflow?attempt={unknown}"), "workflow?attempt=0", "logs?attempt=4"] {
        assert_eq!(refusal(rest).await, json!([404, "attempt_not_found", "attempt_index"]));
    }
    assert_eq!(refusal("workflow?attempt=last").await[0], 400);
    assert_eq!(refusal("layer?name=other").await[1], "layer_not_found");
    let operations = get("operations?attempt=2").await.body;
    assert_eq!(column(&operations["operations"], "node"), ["one", "second"]);

    let (bucket, first) = (Bucket::of(site.settings()), get("workflow?attempt=1").await.body);
    for digest in [&first["snapshot"], &first["plan"], &first["collection"]["layers"][0]["digest"]]
    {
        let key = format!("v1/default/{}", digest.as_str().unwrap().replace(':', "/"));
        let stored = bucket.get(&key).await;
        bucket.put(&key, crate::exports::flipped(&stored, stored.len() / 2)).await;
        assert_eq!(refusal("workflow?attempt=1").await, json!([500, "blob_corrupt", null]));
        bucket.delete(&key).await;
        let missing = json!([404, "attempt_snapshot_missing", "attempt_snapshot"]);
        assert_eq!(refusal("workflow?attempt=1").await, missing);
        assert_eq!(get("workflow").await.status, 200);
        bucket.put(&key, stored).await;
    }
}

#[tokio::test]
async fn the_same_source_has_one_plan_hash_everywhere() {
    let (laptop, cluster) = (Site::embedded(), Site::cluster().await);
    let source = asking_twice("é");
    let saved_on_windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    let mut plans = Vec::new();
    for site in [&laptop, &cluster] {
        site.write("bot/main.bot", &source);
        site.write_local("far/away/bot/main.bot", &saved_on_windows);
        site.write_local("far/away/bot/notes.txt", "no part of the plan");
        site.text(0, "pack far/away/bot").await;
        for bot in ["bot", "far/away/bot", "bot.botz", "bot --budget max_tokens=5"] {
            plans.push(site.json(3, &format!("run {bot}")).await["attempts"][0]["plan"].take());
        }
    }
    cluster.text(0, "bots push far/away/bot").await;
    let stored = cluster.api().run(&json!({"bot": "bot"})).await.unwrap();
    assert_eq!(stored["bundles"]["bot"]["tier"], "team");
    assert_eq!(plans, vec![stored["attempts"][0]["plan"].clone(); 8]);
    laptop.write("bot/main.bot", asking_twice("e"));
    assert_ne!(laptop.json(3, "run bot").await["attempts"][0]["plan"], plans[0]);
}
