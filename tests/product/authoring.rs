//! The commands that work on a bot's files.

use std::fs;

use botferry_tests::{Site, assert_mentions, column, on_both, one_tool, result};
use serde_json::json;

on_both!(a_packed_bundle_runs_as_its_directory_does);

#[tokio::test]
async fn a_new_bot_runs_at_once_and_is_never_overwritten() {
    let site = Site::embedded();
    let advice = site.text(0, "new hello").await.stdout;
    let (_, suggested) = advice.split_once("botferry ").unwrap();
    assert_eq!(result(&site.json(0, suggested).await, "greet"), "Hello, Ada!");
    let report =
        json!({"valid": true, "nodes": 3, "edges": 1, "diagnostics": [], "unsupported": []});
    assert_eq!(site.json(0, "validate hello").await, report);

    assert_mentions(site.text(0, "new it;works").await.stdout, &["run 'it;works' --var"]);
    assert_mentions(site.refused("invalid_usage", "pack hello/main.bot").await, &["directory"]);

    site.write_local("hello/main.bot", "mine");
    assert_mentions(&site.json(2, "new hello").await["error"], &["hello/main.bot", "exists"]);
    assert_eq!(fs::read(site.directory.join("hello/main.bot")).unwrap(), b"mine");
}

async fn a_packed_bundle_runs_as_its_directory_does(site: Site) {
    site.write_local("source/kit/main.bot", one_tool(r#""$BUNDLE_DIR/bin/hello""#));
    site.write_local("source/kit/bin/hello", "#!/bin/sh\necho packed");
    site.write_local("source/kit/.git/HEAD", "left");
    let packed = site.json(0, "pack source/kit").await;
    assert_eq!(packed["path"], "kit.botz");
    site.json(0, "pack source/kit --output again.botz").await;
    let read = |name| fs::read(site.directory.join(name)).unwrap();
    assert_eq!(read("kit.botz"), read("again.botz"));

    let frozen = site.json(0, "freeze source/kit").await;
    assert_eq!(
        frozen["files"][0],
        json!({"path": "kit/bin/hello", "bytes": 21, "executable": true})
    );
    fs::remove_dir_all(site.directory.join("source")).unwrap();
    let run = site.json(0, "run kit.botz").await;
    assert_eq!((result(&run, "step"), &run["snapshot"]), ("packed", &frozen["digest"]));

    site.write_local("cut.botz", &read("kit.botz")[..100]);
    assert_mentions(site.refused("archive_invalid", "run cut.botz").await, &["cut.botz"]);
}

#[tokio::test]
async fn validate_reports_every_problem_with_its_place() {
    let site = Site::embedded();
    site.write_local("bad.bot", one_tool("echo {{vars.absent}}").replace("-> done", "-> dome"));
    let report = site.json(2, "validate bad.bot").await;
    assert_eq!(report["valid"], false);
    let diagnostics = report["diagnostics"].as_array().unwrap();
    assert_eq!(Vec::from_iter(diagnostics.iter().map(|problem| &problem["line"])), [4, 7]);
    for field in ["file", "code", "message", "hint", "excerpt"] {
        assert!(!column(&report["diagnostics"], field).contains(&""), "{field} is empty");
    }
    let shown = ["bad.bot:4:", "{{vars.absent}}", "bad.bot:7:11", "step -> dome"];
    assert_mentions(site.text(2, "validate bad.bot").await.stdout, &shown);
    assert_mentions(site.text(2, "run bad.bot").await.stderr, &shown);
    assert_eq!(site.json(2, "validate ./absent.bot").await["valid"], false);

    site.write_local("raw.bot", one_tool("{{!vars.code}}") + "vars:\n  code: string = \"ls\"\n");
    assert_mentions(&site.json(0, "validate raw.bot").await["diagnostics"], &["{{!vars.code}}"]);
}

#[tokio::test]
async fn a_bundle_saved_on_windows_gives_the_same_result() {
    let site = Site::embedded();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let source = one_tool("echo {{vars.who}}\necho été") + "vars:\n  who: string = \"nobody\"\n";
    site.write_local("mes bots/café/main.bot", windows(&source));
    site.write_local("mes bots/café/manifest.yaml", windows("name: café\nversion: \"1\"\n"));
    site.write_local("mes bots/café/presets/zoe.md", windows("---\nvars:\n  who: Zoë\n---\n"));
    let mut run = site.command("run --json --preset zoe");
    let run = botferry_tests::Printed::by(run.arg("mes bots/café/")).await.exited(0).json();
    assert_eq!((result(&run, "step"), &run["bot"]), ("Zoë\nété", &json!("café")));
}

#[tokio::test]
async fn graph_draws_mermaid_and_dot() {
    let site = Site::embedded();
    let source =
        one_tool("echo ran").replace("step -> done", "step -> done when ok\n  step -> fail else");
    site.write_local("kit/main.bot", source);
    let mermaid = site.text(0, "graph kit").await.stdout;
    assert!(mermaid.starts_with("flowchart"), "{mermaid}");
    assert_mentions(&mermaid, &["step", "done", "-->", "\"ok\"", "else"]);
    let dot = site.json(0, "graph kit --format dot").await;
    assert_mentions(&dot["graph"], &["digraph", "step", "->", "else"]);
}
