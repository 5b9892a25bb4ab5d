//! Each bot of `examples/` does what its comment says.

use std::{fs, os::unix::fs::symlink};

use botferry_tests::{Site, assert_mentions, id, on_both, result};
use serde_json::json;

on_both!(every_example_works);

async fn every_example_works(site: Site) {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    symlink(examples, site.directory.join("examples")).unwrap();
    let mut untried: Vec<_> = fs::read_dir(examples).unwrap().map(|e| e.unwrap().path()).collect();
    untried.retain(|path| path.is_dir());
    for example in &untried {
        let name = example.file_name().unwrap().to_str().unwrap();
        let report = site.json(0, &format!("validate examples/{name}")).await;
        assert_eq!((&report["diagnostics"], &report["unsupported"]), (&json!([]), &json!([])));
    }
    // They need a model, so the tests of agents and of repositories run them.
    untried.retain(|path| !["feature", "ask", "bump-review"].iter().any(|it| path.ends_with(it)));
    let mut run = async |status, name: &str, flags: &str| {
        untried.retain(|path| !path.ends_with(name));
        site.json(status, &format!("run examples/{name} {flags}")).await
    };

    let report = run(0, "report", "").await;
    assert_mentions(result(&report, "report"), &["77 words, 50 of them", "ferry      █████ 5"]);
    site.write_local("poem.txt", "Waves, waves and \"more\" WAVES");
    let report = run(0, "report", "--var-file text=poem.txt --var title=Poem").await;
    assert_eq!(result(&report, "report"), "Poem\n5 words, 3 of them distinct\n\nwaves      ███ 3");

    let stats = run(0, "word-stats", "--var top=2").await;
    assert_eq!(stats["outputs"]["count"]["chart"].as_str().unwrap().lines().count(), 2);

    for (approved, status) in [(true, 0), (false, 1)] {
        let paused = run(3, "release", "--preset beta").await;
        let asked = ["# Release 0.9.0 (beta)", "- Clearer errors", "confidential"];
        assert_mentions(&paused["pause"]["instructions"], &asked);
        let answers = format!("--answer approved={approved} --answer approver=Ada");
        let ended = site.json(status, &format!("runs resume {} {answers}", id(&paused))).await;
        match approved {
            true => assert_mentions(result(&ended, "announce"), &["0.9.0", "Approved by Ada."]),
            false => assert_eq!(ended["reason"]["message"], "Ada rejected release 0.9.0"),
        }
    }

    let sums = run(0, "checksums", "").await;
    assert_eq!(result(&sums, "collect").lines().count(), 3);
    assert_mentions(result(&sums, "collect"), &["/bash", "/cat", "/sort"]);

    run(0, "wait-for", "").await;
    let missed = run(1, "wait-for", "--var path=absent --var tries=3 --var pause_seconds=0").await;
    assert_eq!(missed["reason"]["message"], "absent is still missing after 3 tries");

    let expenses = run(0, "expenses", "").await;
    let verdict = &expenses["outputs"]["judge_totals"];
    assert_eq!((&verdict["total"], &verdict["over_limit"]), (&json!(171.75), &json!(["travel"])));

    let project = run(0, "new-project", "").await;
    let layout = ["demo/README.md", "demo/docs/", "demo/src/", "demo/tests/"];
    assert_mentions(result(&project, "archive"), &layout);

    run(0, "preflight", "").await;
    let small = run(1, "preflight", "--preset large --var cores_min=100000").await;
    assert_eq!(small["reason"]["code"], "RUNNER_TOO_SMALL");

    assert!(untried.is_empty(), "no test runs {untried:?}");
}
