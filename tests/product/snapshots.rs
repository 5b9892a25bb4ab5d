//! What runs is exactly what was launched.

use std::fs::{self, File};

use botferry_tests::{Site, assert_mentions, column, id, on_both, one_tool, result};
use serde_json::json;

on_both!(
    a_queued_run_keeps_its_bytes_through_edits_and_deletions,
    a_loose_entry_travels_alone_and_is_the_main,
    a_second_entry_of_a_bundle_runs_with_the_whole_bundle,
    generated_files_and_drafts_stay_behind,
    no_run_can_change_the_bytes_of_the_next,
);

/// A bot whose only node, `child`, runs the bundle of this name.
pub fn parent_of(child: &str) -> String {
    format!(
        "subbot child:\n  source: \"../{child}/main.bot\"\nworkflow w:\n  entry: child\n  child -> done\n"
    )
}

const LIST_COLLECTION: &str = r#"cd "$BUNDLE_DIR/.." && find . -type f | LC_ALL=C sort | xargs"#;

async fn a_queued_run_keeps_its_bytes_through_edits_and_deletions(mut site: Site) {
    site.stop_runner();
    site.write("parent/main.bot", parent_of("middle"));
    site.write("parent/skills/review.md", "skill");
    site.write("parent/devbox.json", "{}");
    site.write("middle/main.bot", parent_of("leaf"));
    site.write("leaf/main.bot", one_tool(r#""$BUNDLE_DIR/bin/show me.sh""#));
    site.write("leaf/données.bin", [0, 0xff, 0xfe, b'\r', b'\n']);
    site.write(
        "leaf/bin/show me.sh",
        "#!/bin/sh\ncd \"$BUNDLE_DIR\"\ntest -x données.bin ||\n\
         echo $(cat ../parent/skills/review.md ../parent/devbox.json) $(od -An -tx1 données.bin)",
    );
    let queued = site.json(0, "launch parent --without devbox").await;
    assert_eq!(queued["status"], "queued");

    site.write("parent/main.bot", one_tool("echo edited"));
    site.write("parent/skills/review.md", "edited");
    site.write("leaf/données.bin", "edited");
    fs::remove_dir_all(site.in_catalog("middle")).unwrap();
    site.new_runner().await;

    let run = site.json(0, &format!("runs wait {}", id(&queued))).await;
    assert_eq!(result(&run, "child"), "skill{} 00 ff fe 0d 0a");
    assert_eq!(run["snapshot"], queued["snapshot"]);
    assert_eq!(run["attempts"][0]["snapshot"], queued["snapshot"]);
    assert_eq!(result(&site.json(0, "run parent --without devbox").await, "step"), "edited");
}

async fn a_loose_entry_travels_alone_and_is_the_main(site: Site) {
    let entry = one_tool(LIST_COLLECTION).replace("dsl: 2\n", "dsl: 2\nimport \"lib/used.bot\"\n");
    site.write("smoke/check.bot", entry);
    site.write("smoke/lib/used.bot", "vars:\n  x: int = 1\n");
    for stranger in [".env", "devbox.json", "skills/other.md", "lib/unused.bot", "other.bot"] {
        site.write(&format!("smoke/{stranger}"), "private");
    }
    let frozen = site.json(0, "freeze catalog/smoke/check.bot").await;
    assert_eq!(frozen["entry"], "smoke/check.bot");
    assert_eq!(column(&frozen["files"], "path"), ["smoke/check.bot", "smoke/lib/used.bot"]);
    for bot in ["smoke/check.bot", "catalog/smoke/check.bot"] {
        let run = site.json(0, &format!("run {bot}")).await;
        assert_eq!(result(&run, "step"), "./smoke/check.bot ./smoke/lib/used.bot");
        assert_eq!(run["snapshot"], frozen["digest"]);
    }
}

async fn a_second_entry_of_a_bundle_runs_with_the_whole_bundle(site: Site) {
    site.write("kit/main.bot", one_tool("echo main"));
    site.write("kit/nightly.bot", one_tool(r#"cat "$BUNDLE_DIR/data.txt""#));
    site.write("kit/data.txt", "shipped");
    site.write("kit/manifest.yaml", "name: another-name\n");
    assert_eq!(result(&site.json(0, "run kit/nightly.bot").await, "step"), "shipped");
    site.refused("bot_not_found", "run another-name").await;
}

async fn generated_files_and_drafts_stay_behind(site: Site) {
    site.write("kit/main.bot", one_tool(LIST_COLLECTION));
    site.write("kit/src/tool.go", "kept");
    site.write("unrelated/main.bot", one_tool("echo unrelated"));
    let generated = [".git/a", ".devbox/a", ".iterion/a", "src/node_modules/a", "__pycache__/a"];
    for path in generated.iter().chain(&["src/tool_test.go", "main.bot.yaml"]) {
        site.write(&format!("kit/{path}"), "left");
    }
    let run = site.json(0, "run kit").await;
    assert_eq!(result(&run, "step"), "./kit/main.bot ./kit/src/tool.go");
    let frozen = site.json(0, "freeze catalog/kit").await;
    assert_eq!(frozen["excluded"].as_array().unwrap().len(), 7);
    assert_mentions(&frozen["excluded"], &["generated_directory", "go_test", "author_document"]);
}

async fn no_run_can_change_the_bytes_of_the_next(site: Site) {
    let command =
        r#"cd "$BUNDLE_DIR"; cat data; chmod u+w . data; echo changed >data; rm -f data; :"#;
    site.write("kit/main.bot", one_tool(command));
    site.write("kit/data", "original");
    for _ in 0..2 {
        assert_eq!(result(&site.json(0, "run kit").await, "step"), "original");
    }
}

#[tokio::test]
async fn an_edit_that_keeps_size_and_time_is_noticed() {
    let site = Site::cluster().await;
    site.write("parent/main.bot", parent_of("child"));
    site.write("child/main.bot", one_tool(r#"cat "$BUNDLE_DIR/data""#));
    site.write("child/data", "round ..");
    let data = site.in_catalog("child/data");
    let modified = fs::metadata(&data).unwrap().modified().unwrap();
    for round in 10..30 {
        let text = format!("round {round}");
        site.write("child/data", &text);
        File::open(&data).unwrap().set_modified(modified).unwrap();
        let run = site.api().run(&json!({"bot": "parent"})).await.unwrap();
        assert_eq!(result(&run, "child"), text);
    }
}

#[tokio::test]
async fn a_runner_never_uses_a_catalog_of_its_own() {
    let site = Site::without_runner().await;
    site.write("parent/main.bot", parent_of("child"));
    site.write("child/main.bot", one_tool("echo launched"));
    site.write("orphan/main.bot", parent_of("spare"));
    site.write_local("image/child/main.bot", one_tool("echo image"));
    site.write_local("image/spare/main.bot", one_tool("echo image"));
    let image = site.directory.join("image");
    let mut runner = site.settings().runner().unwrap().env("BOTFERRY_CATALOG", &image);
    runner.command().current_dir(image.join("child"));
    let _runner = runner.start().await.unwrap();

    assert_eq!(result(&site.json(0, "run parent").await, "child"), "launched");
    assert_mentions(site.refused("bot_invalid", "run orphan").await, &["spare"]);
}

#[tokio::test]
async fn children_come_from_the_catalog_unless_the_launch_is_a_path() {
    let site = Site::cluster().await;
    site.write("child/main.bot", one_tool("echo catalog"));
    site.write_local("disk/parent/main.bot", parent_of("child"));
    assert_mentions(site.refused("bot_invalid", "run disk/parent").await, &["child/main.bot"]);
    site.write_local("disk/child/main.bot", one_tool("echo disk"));
    assert_eq!(result(&site.json(0, "run disk/parent").await, "child"), "disk");

    let inline = site.api().run(&json!({"source": parent_of("child")})).await.unwrap();
    assert_eq!(result(&inline, "child"), "catalog");
    site.write("child/main.bot", one_tool("echo edited"));
    let inline = site.api().run(&json!({"source": parent_of("child")})).await.unwrap();
    assert_eq!(result(&inline, "child"), "edited");
}

#[tokio::test]
async fn includes_are_resolved_at_launch_and_inline_source_has_none() {
    let mut site = Site::without_runner().await;
    let asks = "human ask:\n  instructions: question\nworkflow w:\n  entry: ask\n  ask -> done\n";
    site.write("asker/main.bot", asks);
    site.write("asker/prompts/question.md", r#"Is it {{include "part.txt"}}?"#);
    site.write("asker/prompts/part.txt", "frozen");
    let run_id = site.api().launch(&json!({"bot": "asker"})).await.unwrap();
    fs::remove_dir_all(site.in_catalog("asker")).unwrap();
    site.new_runner().await;
    assert_eq!(site.api().wait(&run_id).await.unwrap()["pause"]["instructions"], "Is it frozen?");

    let source = format!("prompt question:\n  {{{{include \"part.txt\"}}}}\n{asks}");
    let refusal = site.api().post("/api/runs", &json!({"source": source})).await.unwrap();
    assert_eq!((refusal.status, &refusal.body["error_code"]), (422, &json!("bot_invalid")));
    assert_mentions(&refusal.body["error"], &["include"]);
    assert_eq!(site.run_count().await, 1);
}
