//! The statuses, the listing and the evidence, also of large runs.

use botferry_harness::{Answer, GitServer, Provider};
use botferry_tests::{Site, assert_mentions, id, on_both};
use serde_json::{Value, json};

use crate::support::*;

on_both!(each_status_has_its_case, an_answer_is_recorded_with_the_files_as_they_stood);

async fn each_status_has_its_case(site: Site) {
    let steps =
        [("make", "printf a > f.txt; printf a > gone"), ("edit", "printf b > f.txt; rm gone")];
    let run = run_chain(&site, &steps).await;

    let answer = ask(&site, &run, "./f.txt", "b", "exact").await;
    let record = &answer["chain"][0]["record"];
    assert_eq!([&record["media_type"], &record["source"]], ["text/plain", "tool-created"]);
    assert_eq!(ask(&site, &run, "f.txt", "b", "exact").await["evidence"], answer["evidence"]);
    let stale = ask(&site, &run, "f.txt", "a", "stale").await;
    assert_eq!(stale["evidence"]["record_digest"], answer["chain"][0]["digest"]);
    assert_ne!(stale["evidence"]["digest"], answer["evidence"]["digest"]);
    let deleted = ask(&site, &run, "gone", "a", "stale").await;
    assert_eq!(story(&deleted["chain"]), ["delete gone by edit", "create gone by make"]);
    ask(&site, &run, "never", "a", "unknown").await;
    let short = ask(&site, &run, "f.txt --chain 1", "b", "exact").await;
    assert_eq!((story(&short["chain"]).len(), &short["has_more"]), (1, &true.into()));

    let about = |words| format!("provenance {} --sha256 {} {words}", id(&run), sha256("a"));
    assert_mentions(site.text(1, &about("gone")).await.stdout, &["stale", "deleted", "make"]);
    site.json(1, &about("f.txt --chain 100")).await;
    for words in ["/etc/passwd", "../f", "f --chain 101", "f --root home"] {
        site.refused("invalid_request", &about(words)).await;
    }
    site.refused("attempt_not_found", &about("f --attempt 2")).await;
    let message =
        site.refused("invalid_request", &format!("provenance {} f --sha256 ab", id(&run))).await;
    assert_mentions(message, &["64 hex digits"]);
}

async fn an_answer_is_recorded_with_the_files_as_they_stood(site: Site) {
    let steps = [("draft", "printf a > f"), ("gate", ""), ("edit", "printf b > f; printf b > g")];
    let gate = "schema reply:\n  ok: bool\nhuman gate:\n  output: reply\n  publish: verdict\n";
    site.write("bot/main.bot", chain(&steps) + gate);
    let run = site.json(3, "run bot").await;
    let asked = ask(&site, &run, "f --attempt 1", "a", "exact").await;
    site.json(0, &format!("runs resume {} --answer ok=true", id(&run))).await;

    let journal = site.json(0, &format!("runs events {}", id(&run))).await;
    let events = journal["events"].as_array().unwrap();
    let first = |kind: &str| &events.iter().find(|event| event["type"] == kind).unwrap()["data"];
    let answered = first("question_answered");
    assert!(answered["actor"].is_string() && answered["evidence"]["workspace"].is_string());
    assert_eq!(answered["evidence"]["head"], first("file_provenance")["digest"]);
    let then = format!("--attempt {}", answered["evidence"]["attempt"].as_str().unwrap());
    assert_eq!(ask(&site, &run, &format!("f {then}"), "a", "exact").await, asked);
    ask(&site, &run, &format!("g {then}"), "b", "unknown").await;
    ask(&site, &run, "f", "a", "stale").await;
    assert_eq!(story(&records(&site, &run, &then).await["records"]), ["create f by draft"]);
    let verdict = ask(&site, &run, "verdict --root run-artifact", r#"{"ok":true}"#, "exact").await;
    assert_eq!(verdict["chain"][0]["record"]["source"], "operator-provided");
}

#[tokio::test]
async fn an_agents_report_speaks_for_its_own_step_and_no_later_one() {
    let provider = Provider::start().await.unwrap();
    let site = Site::embedded().with_env(provider.env());
    let agent = "prompt task:\n  Write.\nagent work:\n  model: \"anthropic/claude-haiku-4-5\"\n  \
         user: task\n  tools: [bash, write_file]\n";
    site.write("bot/main.bot", chain(&[("work", "")]) + agent);
    let report = |path: &str, key: &str| {
        let line = json!({"operation": "download", "from": "https://a.example/", "path": path});
        format!("echo '{line}' >> $TMPDIR/{key}.origins")
    };
    // An MCP server would report under the second.
    let (of_step, of_node) = ("$BOTFERRY_OPERATION_KEY", "${BOTFERRY_OPERATION_KEY%-*}");
    provider.script([
        Answer::call(
            "bash",
            json!({"command": report("fetched", of_step) + "; printf a > fetched"}),
        ),
        Answer::call("bash", json!({"command": report("f", of_node)})),
        Answer::call("write_file", json!({"path": "f", "content": "a"})),
        Answer::text("ok"),
    ]);
    let run = site.json(0, "run bot").await;
    assert_eq!(exact(&site, &run, "fetched", "a").await, ["download fetched by work/bash"]);
    assert_eq!(exact(&site, &run, "f", "a").await, ["create f by work/write_file"]);
}

#[tokio::test]
async fn a_repositorys_file_that_no_scan_sees_is_not_exact() {
    let (site, server) = (Site::embedded(), GitServer::start().await.unwrap());
    site.write_local("token", server.token());
    site.text(0, &format!("credentials set {} --file token", server.host())).await;
    let repo = server.create("team/app").unwrap();
    repo.commit("main", &[("app/vendor/lib/f", "old"), ("vendor", "old")]).unwrap();
    site.write("bot/main.bot", chain(&[("work", "printf new > app/vendor/lib/f")]));
    let run = site.json(0, &format!("run bot --rebuildable vendor --repo {}", repo.url())).await;
    ask(&site, &run, "app/vendor/lib/f", "old", "unknown").await;
    ask(&site, &run, "vendor", "old", "exact").await;
}

#[tokio::test]
async fn the_listing_pages_through_every_record_once() {
    let site = Site::embedded();
    let steps = [("few", "touch a b c"), ("many", "seq 1200 | xargs touch"), ("last", "rm a")];
    let run = run_chain(&site, &steps).await;
    let (mut all, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(words) = cursor {
        let page = records(&site, &run, &format!("--limit 301 {words}")).await;
        all.extend(story(&page["records"]));
        cursor = page["next_cursor"].as_str().map(|cursor| format!("--cursor {cursor}"));
    }
    assert_eq!((all.len(), &*all[0], &*all[1203]), (1204, "create a by few", "delete a by last"));
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&all).len(), all.len());
}

#[tokio::test]
async fn an_operation_may_write_100_000_files() {
    let site = Site::cluster().await;
    let scatter = "for n in $(seq 1 997 100000); do printf x > $n; done";
    let steps = [("many", "seq 100000 | xargs touch"), ("some", scatter), ("one", "mv 998 moved")];
    site.write("bot/main.bot", chain(&steps));
    let run = site.json(0, "launch bot").await;
    let wait = site.command(&format!("runs wait {}", id(&run))).output().await.unwrap();
    assert!(wait.status.success(), "{wait:?}");

    for path in ["2", "54321", "100000", "99999"] {
        assert_eq!(exact(&site, &run, path, "").await, [format!("create {path} by many")]);
    }
    let whole = ["rename moved by one", "modify 998 by some", "create 998 by many"];
    assert_eq!(exact(&site, &run, "moved", "x").await, whole);
    ask(&site, &run, "0", "", "unknown").await;
}

#[tokio::test]
async fn a_journal_of_200_000_events_resolves() {
    let site = Site::embedded();
    let steps = [("early", "printf a | tee first > f"), ("pass", ""), ("late", "printf b >> f")];
    let pass =
        "schema counter:\n  n: int\ncompute pass:\n  output: counter\n  expr:\n    n: \"1\"\n";
    let looping = "  pass -> pass as again(100000)\n  pass -> late";
    site.write("bot/main.bot", chain(&steps).replace("  pass -> late", looping) + pass);
    let printed = site.command("run bot --json").output().await.unwrap();
    let run: Value = serde_json::from_slice(&printed.stdout).unwrap();

    let answer = ask(&site, &run, "f", "ab", "exact").await;
    assert_eq!(story(&answer["chain"]), ["modify f by late", "create f by early"]);
    assert!(answer["chain"][0]["seq"].as_u64() > Some(200_000));
    assert_eq!(exact(&site, &run, "first", "a").await, ["create first by early"]);
    ask(&site, &run, "f", "a", "stale").await;
    ask(&site, &run, "never", "a", "unknown").await;
}
