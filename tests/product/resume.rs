//! Pauses, answers, and the ways to continue a run.

use std::fs;

use botferry_tests::{
    Bucket, Gate, Site, assert_mentions, column, id, noise, on_both, one_tool, operations, result,
};
use serde_json::{Value, json};

use crate::{shipping::BULKY, snapshots::parent_of};

on_both!(
    answers_are_checked_and_a_bad_one_changes_nothing,
    the_workspace_comes_back_exactly_on_another_runner,
    branches_and_children_can_ask,
    an_answer_lands_only_on_the_question_that_it_is_for,
    an_answer_outlives_a_run_that_never_used_it,
    a_resume_freezes_afresh_and_checks_the_workflow,
    a_path_launch_keeps_its_bytes_unless_given_a_source,
    an_ended_run_continues_as_a_new_one,
    an_automatic_resume_freezes_afresh_unless_the_workflow_changed,
);

/// A bot that runs `before`, asks at `gate`, and runs `after`. Declarations may be appended.
pub fn gated(before: &str, after: &str) -> String {
    let [before, after] = [before, after].map(|command| command.replace('\n', "\n    "));
    format!(
        "dsl: 2\nschema reply:\n  ok: bool\n\
         tool before:\n  command: |\n    {before}\n\
         human gate:\n  instructions: \"Go on?\"\n  output: reply\n\
         tool after:\n  command: |\n    {after}\n\
         workflow w:\n  entry: before\n  before -> gate -> after -> done\n"
    )
}

fn approve(run: &Value, flags: &str) -> String {
    format!("runs resume {} --answer ok=true {flags}", id(run))
}

const SHOW_DATA: &str = r#"cat "$BUNDLE_DIR/data""#;

async fn answers_are_checked_and_a_bad_one_changes_nothing(site: Site) {
    let source = gated("echo once >> log", "echo $(cat log) {{vars.who}} {{outputs.gate.size}}");
    let source = source.replace("ok: bool", "ok: bool\n  size: string [enum: \"s\", \"l\"]");
    site.write("ask/main.bot", source + "vars:\n  who: string = \"nobody\"\n");
    let paused = site.json(3, "run ask --var who=Ada").await;
    assert_eq!(
        (&paused["pause"]["node"], &paused["pause"]["instructions"]),
        (&json!("gate"), &json!("Go on?"))
    );
    assert!(site.attempts_in_scratch().is_empty(), "a paused run holds no runner");

    for (answers, name) in [
        ("", "ok"),
        ("--answer ok=true", "size"),
        ("--answer ok=perhaps --answer size=s", "ok"),
        ("--answer ok=true --answer size=m", "size"),
        ("--answer ok=true --answer size=s --answer colour=red", "colour"),
    ] {
        let resume = format!("runs resume {} {answers}", id(&paused));
        assert_mentions(site.refused("invalid_answer", &resume).await, &[name]);
    }
    assert_eq!(site.json(0, &format!("runs show {}", id(&paused))).await, paused);

    let run = site.json(0, &approve(&paused, "--answer size=l")).await;
    assert_eq!((id(&run), result(&run, "after")), (id(&paused), "once Ada l"));
    assert_eq!(run["outputs"]["gate"], json!({"ok": true, "size": "l"}));
    assert_eq!(operations(&run), ["before", "gate", "after"]);
    assert_eq!(run["attempts"].as_array().unwrap().len(), 2);
    assert_eq!(run["attempts"][0], paused["attempts"][0]);
    site.json(2, &approve(&paused, "--answer size=s")).await;
}

async fn the_workspace_comes_back_exactly_on_another_runner(mut site: Site) {
    let describe = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort\n\
                    find . -type f -exec sha256sum {} + | sort";
    let build = "mkdir -p .git/refs/tags empty/inner old/sub swap; echo ref > .git/HEAD\n\
                 head -c 300000 /dev/urandom > 'bin ary'; echo a > old/sub/a; echo b > gone\n\
                 echo run > tool; chmod 750 tool; echo key > é; chmod 400 é; echo 1 > edited\n\
                 ln -s tool link; ln -s nowhere dangling; ln -s empty to-directory";
    let change = "rm -r old gone swap link; echo file > swap; ln -s é link; chmod 711 empty\n\
                  chmod 644 tool; echo 2 > edited; mv 'bin ary' moved; : > hollow";
    let source = gated(&format!("{change}\n{describe}"), describe)
        .replace("entry: before", "entry: build\n  build -> first -> before");
    let build = build.replace('\n', "\n    ");
    site.write(
        "files/main.bot",
        format!("{source}tool build:\n  command: |\n    {build}\nhuman first:\n  output: reply\n"),
    );
    let paused = site.json(3, "run files").await;
    site.new_runner().await;
    site.json(3, &approve(&paused, "")).await;
    site.new_runner().await;
    let run = site.json(0, &approve(&paused, "")).await;

    assert_eq!(result(&run, "after"), result(&run, "before"));
    let kept = ["./.git/refs/tags d", "./empty d 711", "./é f 400", "./dangling l 777 nowhere"];
    assert_mentions(result(&run, "after"), &kept);
    let runners = std::collections::BTreeSet::from_iter(column(&run["attempts"], "runner"));
    assert_eq!(runners.len(), 3);
    assert_eq!(site.text(0, &format!("runs files {} edited", id(&run))).await.stdout, "2\n");
}

async fn an_answer_lands_only_on_the_question_that_it_is_for(site: Site) {
    site.write("asker/main.bot", gated("true", "true"));
    site.write("middle/main.bot", "subbot down:\n  source: \"../asker/main.bot\"\nworkflow w:\n  entry: down\n  down -> done\n");
    site.write(
        "top/main.bot",
        "router split:\n  mode: fan_out_all\nhuman own:\n  instructions: \"Mine?\"\n\
         subbot nested:\n  source: \"../middle/main.bot\"\n\
         workflow w:\n  entry: split\n  split -> own -> done\n  split -> nested -> done\n",
    );
    let top = site.json(3, "run top").await;
    let middle = site.child_of(&top).await;
    assert_eq!((&top["pause"]["node"], &middle["pause"]["node"]), (&json!("own"), &json!("gate")));

    let seen = format!("--question {}", middle["pause"]["question"].as_str().unwrap());
    assert_eq!(site.json(3, &approve(&middle, &seen)).await["pause"], top["pause"]);
    assert_eq!(site.child_of(&top).await["status"], "completed");
    site.refused("run_changed", &approve(&top, &seen)).await;
    site.json(0, &approve(&top, "")).await;
}

async fn an_answer_outlives_a_run_that_never_used_it(mut site: Site) {
    site.write("ask/main.bot", gated("true", "echo {{outputs.gate.ok}}"));
    let paused = site.json(3, "run ask").await;
    site.stop_runner();
    site.json(0, &approve(&paused, "--detach")).await;
    assert_eq!(site.json(0, &format!("runs cancel {}", id(&paused))).await["status"], "cancelled");
    site.new_runner().await;
    assert_eq!(
        result(&site.json(0, &format!("runs retry {}", id(&paused))).await, "after"),
        "true"
    );
}

async fn branches_and_children_can_ask(mut site: Site) {
    site.write("asker/main.bot", gated("echo kept > note", "cat note"));
    site.write(
        "wide/main.bot",
        "router split:\n  mode: fan_out_all\n\
         subbot left:\n  source: \"../asker/main.bot\"\n\
         human right:\n  instructions: \"Your name?\"\n\
         tool join:\n  await: wait_all\n  command: `echo {{outputs.left.result}} {{outputs.right.name}}`\n\
         workflow w:\n  entry: split\n  split -> left -> join\n  split -> right -> join\n  join -> done\n",
    );
    let paused = site.json(3, "run wide").await;
    let child = &site.child_of(&paused).await;
    assert_eq!((&child["status"], &child["pause"]["node"]), (&json!("paused"), &json!("gate")));

    site.new_runner().await;
    let still = site.json(3, &approve(child, "")).await;
    assert_eq!((id(&still), &still["pause"]["node"]), (id(&paused), &json!("right")));
    let run = site.json(0, &format!("runs resume {} --answer name=Ada", id(&paused))).await;
    assert_eq!(result(&run, "join"), "kept Ada");
    let child = site.json(0, &format!("runs show {}", id(child))).await;
    assert_eq!(
        (&child["status"], operations(&child)),
        (&json!("completed"), vec!["before", "gate", "after"])
    );
}

async fn a_resume_freezes_afresh_and_checks_the_workflow(site: Site) {
    site.write("parent/main.bot", parent_of("kit"));
    site.write("kit/main.bot", gated(SHOW_DATA, SHOW_DATA));
    site.write("kit/data", "old");
    let parent = site.json(3, "run parent").await;
    let mut paused = Vec::new();
    for _ in 0..3 {
        paused.push(site.json(3, "run kit").await);
    }

    site.write("kit/data", "new");
    let run = site.json(0, &approve(&paused[0], "")).await;
    assert_eq!((result(&run, "before"), result(&run, "after")), ("old", "new"));
    let snapshots = [&paused[0]["snapshot"], &run["snapshot"]].map(|s| s.as_str().unwrap());
    assert_eq!(column(&run["attempts"], "snapshot"), snapshots);
    assert_ne!(snapshots[0], snapshots[1]);

    site.write("kit/main.bot", gated(SHOW_DATA, "echo edited"));
    assert_eq!(result(&site.json(0, &approve(&parent, "")).await, "child"), "edited");
    site.refused("workflow_changed", &approve(&paused[1], "")).await;
    assert_eq!(site.json(0, &format!("runs show {}", id(&paused[1]))).await, paused[1]);
    assert_eq!(result(&site.json(0, &approve(&paused[1], "--force")).await, "after"), "edited");

    site.write("kit/main.bot", one_tool("echo no gate"));
    site.refused("checkpoint_mismatch", &approve(&paused[2], "--force")).await;
    fs::remove_dir_all(site.in_catalog("kit")).unwrap();
    site.refused("bot_not_found", &approve(&paused[2], "")).await;
    let run = site.json(0, &approve(&paused[2], "--frozen")).await;
    assert_eq!((result(&run, "after"), &run["snapshot"]), ("old", &paused[2]["snapshot"]));
}

async fn a_path_launch_keeps_its_bytes_unless_given_a_source(site: Site) {
    site.write_local("kit/main.bot", gated("echo ran", SHOW_DATA));
    site.write_local("kit/data", "old");
    let (first, second) = (site.json(3, "run kit").await, site.json(3, "run kit").await);
    site.write("kit/main.bot", gated("echo ran", "echo the catalog has one of this name"));
    site.write_local("kit/data", "new");
    assert_eq!(result(&site.json(0, &approve(&first, "")).await, "after"), "old");

    site.write_local("other/main.bot", gated("echo ran", "echo other"));
    site.refused("workflow_changed", &approve(&second, "--source other")).await;
    assert_eq!(result(&site.json(0, &approve(&second, "--source kit")).await, "after"), "new");
}

async fn an_ended_run_continues_as_a_new_one(site: Site) {
    let source = "vars:\n  word: string = \"a\"\n\
                  tool one:\n  command: `echo one >> log`\n\
                  tool two:\n  command: `echo two >> log`\n\
                  tool three:\n  command: `echo $(cat log) {{vars.word}}`\n\
                  workflow w:\n  entry: one\n  budget:\n    max_iterations: 2\n  one -> two -> three -> done\n";
    site.write("costly/main.bot", source);
    let failed = site.json(1, "run costly --var word=b").await;
    assert_eq!(failed["reason"]["code"], "BUDGET_EXCEEDED");
    let continued = async |exit, relation: &str, flags: &str| {
        let run = site.json(exit, &format!("runs {relation} {} {flags}", id(&failed))).await;
        assert_eq!(run["lineage"], json!({"parent_run_id": id(&failed), "relation": relation}));
        run
    };

    let resumed = continued(0, "resume", "--budget max_iterations=10").await;
    assert_eq!(result(&resumed, "three"), "one two b");
    let forked = continued(0, "fork", "--var word=c --budget max_iterations=0").await;
    assert_eq!(result(&forked, "three"), "one two c");
    assert_eq!(continued(1, "retry", "").await["reason"]["code"], "BUDGET_EXCEEDED");
    assert_eq!(operations(&continued(1, "replay", "").await), operations(&failed));
    assert_eq!(site.json(0, &format!("runs show {}", id(&failed))).await, failed);
}

async fn an_automatic_resume_freezes_afresh_unless_the_workflow_changed(site: Site) {
    let gate = Gate::open().await;
    let source = one_tool(&gate.visit(&format!("$({SHOW_DATA})")));
    site.write("kit/main.bot", &source);
    site.write("kit/data", "first");
    let edit_and_fail = async {
        let first = gate.visitor().await;
        site.write("kit/data", "second");
        first.release(1).await;
        let second = gate.visitor().await;
        assert_eq!(second.said, "second");
        site.write("kit/data", "third");
        site.write("kit/main.bot", format!("{source}# edited\n"));
        second.release(1).await;
        let third = gate.visitor().await;
        assert_eq!(third.said, "second");
        third.release(0).await;
    };
    let (run, ()) = tokio::join!(site.text(0, "run kit --retries 2 --backoff 10ms"), edit_and_fail);
    assert_mentions(run.stderr, &["keeps the original bytes"]);
}

#[tokio::test]
async fn a_resume_leaves_the_earlier_attempts_blobs_untouched() {
    let site = Site::cluster().await;
    let bucket = Bucket::of(site.settings());
    let size = r#"wc -c < "$BUNDLE_DIR/data""#;
    site.write("kit/main.bot", gated(size, size));
    site.write("kit/data", noise(BULKY));
    let (first, second) = (site.json(3, "run kit").await, site.json(3, "run kit").await);
    let earlier = bucket.objects().await;

    site.write("kit/data", noise(BULKY + 1));
    let run = site.json(0, &approve(&first, "")).await;
    assert_eq!(result(&run, "after"), (BULKY + 1).to_string());
    let later = bucket.objects().await;
    assert!(earlier.iter().all(|(key, object)| later.get(key) == Some(object)));
    let run = site.json(0, &approve(&second, "--frozen")).await;
    assert_eq!(result(&run, "after"), BULKY.to_string());
}

#[tokio::test]
async fn inline_source_on_a_resume_decides_which_children_travel() {
    let site = Site::cluster().await;
    let asks_then_calls = |child: &str| {
        let source = parent_of(child).replace("entry: child", "entry: gate\n  gate -> child");
        source + "human gate:\n  instructions: \"Go on?\"\n"
    };
    for child in ["first", "second"] {
        site.write(&format!("{child}/main.bot"), one_tool(r#"ls "$BUNDLE_DIR/..""#));
    }
    let api = site.api();
    let paused = api.run(&json!({"source": asks_then_calls("first")})).await.unwrap();
    let route = format!("/api/runs/{}/resume", id(&paused));
    let mut resume = json!({"answers": {"ok": true}, "source": asks_then_calls("second")});
    assert_eq!(api.post(&route, &resume).await.unwrap().status, 409);
    resume["force"] = json!(true);
    assert_eq!(api.post(&route, &resume).await.unwrap().status, 202);
    assert_eq!(result(&api.wait(id(&paused)).await.unwrap(), "child"), "second");
}

#[tokio::test]
async fn of_racing_answers_exactly_one_counts() {
    let site = Site::cluster().await;
    let api = site.api();
    let source = gated("echo ran", "echo {{outputs.gate.ok}}").replace("ok: bool", "ok: int");
    let paused = api.run(&json!({"source": source})).await.unwrap();
    let route = format!("/api/runs/{}/resume", id(&paused));
    let answer = async |number: usize| {
        api.post(&route, &json!({"answers": {"ok": number}})).await.unwrap().status
    };
    let statuses = futures::future::join_all((0..10).map(answer)).await;
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 9, "{statuses:?}");
    let winner = statuses.iter().position(|status| *status == 202).unwrap();
    assert_eq!(result(&api.wait(id(&paused)).await.unwrap(), "after"), winner.to_string());
}

#[tokio::test]
async fn a_run_does_not_continue_on_part_of_its_workspace() {
    let site = Site::cluster().await;
    site.write("kit/main.bot", gated("head -c 500000 /dev/urandom > data", "echo continued"));
    let paused = site.json(3, "run kit").await;
    let bucket = Bucket::of(site.settings());
    bucket.delete(&bucket.largest_key().await).await;
    let run = site.json(1, &approve(&paused, "")).await;
    assert_mentions(&run["reason"]["message"], &["missing"]);
    assert!(!operations(&run).contains(&"after"));
}
