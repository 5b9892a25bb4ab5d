//! What is recorded of a file, and how its records link up.

use botferry_harness::{Answer, GitServer, Provider};
use botferry_tests::{Gate, Site, id, on_both};
use serde_json::{Value, json};

use crate::support::*;

on_both!(a_chain_goes_on_in_the_run_that_continues_another);

fn source(answer: &Value) -> &Value {
    &answer["chain"][0]["record"]["source"]
}

#[tokio::test]
async fn a_file_has_one_chain_across_a_runner_crash() {
    let mut site = Site::without_runner().await.with_env([("BOTFERRY_LEASE", "4s".into())]);
    site.new_runner().await;
    let gate = Gate::open().await;
    let rename = format!("mv draft final; {}", gate.visit("moved"));
    let steps = [("make", "printf a > draft"), ("edit", "printf b >> draft"), ("move", &*rename)];
    site.write("bot/main.bot", chain(&steps));
    let run = site.json(0, "launch bot").await;
    let _doomed = gate.visitor().await;

    site.new_runner().await;
    gate.visitor().await.release(0).await;

    let run = site.json(0, &format!("runs wait {}", id(&run))).await;
    let answer = ask(&site, &run, "final", "ab", "exact").await;
    let whole = ["rename final by move", "modify draft by edit", "create draft by make"];
    assert_eq!(story(&answer["chain"]), whole);
    let attempts = [0, 1, 2].map(|at| &answer["chain"][at]["cause"]["attempt"]);
    assert_eq!(attempts, [1, 0, 0].map(|at| &run["attempts"][at]["id"]));
    let all = story(&records(&site, &run, "").await["records"]);
    assert_eq!(all, [whole[2], whole[1], "delete draft by move", whole[0]]);
    ask(&site, &run, "draft", "ab", "stale").await;
    site.json(0, &format!("runs verify {}", id(&run))).await;

    let journal = site.json(0, &format!("runs events {}", id(&run))).await;
    let renamed = &answer["current"];
    assert_eq!(*renamed, answer["chain"][0]);
    let cause = &journal["events"][renamed["cause_seq"].as_u64().unwrap() as usize - 1];
    assert_eq!(cause["type"], "operation_ended");
    assert_eq!(cause["data"]["key"], renamed["cause"]["operations"][0]["key"]);
}

async fn a_chain_goes_on_in_the_run_that_continues_another(site: Site) {
    let steps = [("make", "printf a > f"), ("check", "test {{vars.go}} = yes; printf b >> f")];
    site.write("bot/main.bot", chain(&steps) + "vars:\n  go: string = \"no\"\n");
    let failed = site.json(1, "run bot").await;
    let heir = site.json(0, &format!("runs fork {} --var go=yes", id(&failed))).await;

    let answer = ask(&site, &heir, "f", "ab", "exact").await;
    assert_eq!(story(&answer["chain"]), ["modify f by check", "create f by make"]);
    assert_eq!(answer["chain"][1]["cause"]["root_run_id"], id(&failed));
    assert_eq!(exact(&site, &failed, "f", "a").await, ["create f by make"]);
    site.json(0, &format!("runs verify {}", id(&heir))).await;
    let retried = site.json(1, &format!("runs resume {}", id(&failed))).await;
    assert_eq!(exact(&site, &retried, "f", "a").await, ["create f by make"]);
}

#[tokio::test]
async fn a_rename_needs_the_same_file_and_equal_bytes_alone_are_a_create() {
    let site = Site::embedded();
    let make = "mkdir dir; for f in a b gone kept same dir/f; do printf $f > $f; done";
    // A new file gets the inode number that has just been freed, on most file systems.
    let change = "cp -p gone $TMPDIR; rm gone; cp -p $TMPDIR/gone twin; cp kept copy; \
         mv a t; mv b a; mv t b; mv dir moved; touch same; chmod +x same; \
         printf new > t; mv t kept";
    let run = run_chain(&site, &[("make", make), ("change", change)]).await;
    for (path, content, expected) in [
        ("twin", "gone", &["create twin by change"][..]),
        ("copy", "kept", &["create copy by change"]),
        ("a", "b", &["rename a by change", "create b by make"]),
        ("b", "a", &["rename b by change", "create a by make"]),
        ("moved/f", "dir/f", &["rename moved/f by change", "create dir/f by make"]),
        ("same", "same", &["create same by make"]),
        ("kept", "new", &["replace kept by change", "create kept by make"]),
    ] {
        assert_eq!(exact(&site, &run, path, content).await, expected);
    }
}

#[tokio::test]
async fn a_tool_reports_its_copies_extractions_and_downloads() {
    let site = Site::embedded();
    site.set_secret("token", "hunter2hunter2").await;
    site.write("bot/manifest.yaml", "attachments:\n  logo: logo.txt\n");
    site.write("bot/attachments/logo.txt", "logo");
    let fetch = "printf packed > $TMPDIR/f; tar -cf a.tar -C $TMPDIR f; mkdir out; tar -xf a.tar -C out; \
         report download 'https://me:pass@files.example/a.tar?key=value#part' a.tar; \
         report extract $PWD/a.tar out";
    let copy = "cp -r out again; report copy out again; printf x > key-{{secrets.token}}; \
         cp {{attachments.logo}} logo; report copy {{attachments.logo}} logo";
    let declared = "attachments:\n  logo: file\nsecrets:\n  token:\n";
    site.write("bot/main.bot", chain(&[("fetch", fetch), ("copy", copy)]) + declared);
    let run = site.json(0, "run bot").await;

    let answer = ask(&site, &run, "again/f", "packed", "exact").await;
    let whole = ["copy again/f by copy", "extract out/f by fetch", "download a.tar by fetch"];
    assert_eq!(story(&answer["chain"]), whole);
    assert_eq!(source(&answer), "downloaded-external");
    assert_eq!(answer["chain"][2]["record"]["from"], json!({"url": "https://files.example/a.tar"}));
    for path in ["logo", "attachments/logo.txt --root run-artifact"] {
        let baseline = &ask(&site, &run, path, "logo", "exact").await["baseline"];
        assert_eq!(baseline["source"], "attachment-derived");
        assert_eq!(baseline["snapshot"], run["attempts"][0]["snapshot"]);
    }
    assert_eq!(exact(&site, &run, "key-***", "x").await, ["create key-*** by copy"]);
    let all = records(&site, &run, "").await.to_string();
    for kept_out in ["hunter2", "pass", "key=value", site.directory.to_str().unwrap()] {
        assert!(!all.contains(kept_out), "{kept_out} is in {all}");
    }
}

#[tokio::test]
async fn a_repositorys_files_resolve_to_their_baseline() {
    let (site, server) = (Site::embedded(), GitServer::start().await.unwrap());
    site.write_local("token", server.token());
    site.text(0, &format!("credentials set {} --file token", server.host())).await;
    let repo = server.create("team/app").unwrap();
    let files = ["kept", "touched", "edited", "old", "docs/gone", "Case"].map(|name| (name, name));
    let commit = repo.commit("main", &files).unwrap();
    let work = "touch touched; printf + >> edited; git mv old new; rm -r docs; printf x > case";
    site.write("bot/main.bot", chain(&[("work", work)]));
    let run = site.json(0, &format!("run bot --repo {}", repo.url())).await;

    for (path, content, was, expected) in [
        ("kept", "kept", "kept", &[][..]),
        ("touched", "touched", "touched", &[]),
        ("edited", "edited+", "edited", &["modify edited by work"]),
        ("new", "old", "old", &["rename new by work"]),
    ] {
        let answer = ask(&site, &run, path, content, "exact").await;
        assert_eq!(story(&answer["chain"]), expected);
        let baseline = &answer["baseline"];
        assert_eq!([&baseline["commit"], &baseline["sha256"]], [&*commit, &*sha256(was)]);
    }
    ask(&site, &run, "kept", "other", "stale").await;
    ask(&site, &run, "docs/gone", "docs/gone", "stale").await;
    ask(&site, &run, "Case", "Case", "gap").await;
    assert!(!records(&site, &run, "").await.to_string().contains(".git"));
}

#[tokio::test]
async fn each_tool_call_of_an_agent_is_a_cause_of_its_own() {
    let provider = Provider::start().await.unwrap();
    let site = Site::embedded().with_env(provider.env());
    let agent = "prompt task:\n  Write.\nagent work:\n  model: \"anthropic/claude-haiku-4-5\"\n  \
         user: task\n  tools: [bash, write_file]\n";
    site.write("bot/main.bot", chain(&[("work", "")]) + agent);
    let write = Answer::call("write_file", json!({"path": "f", "content": "a"}));
    provider
        .script([write.and_call("bash", json!({"command": "printf b >> f"})), Answer::text("ok")]);
    let run = site.json(0, "run bot").await;

    let answer = ask(&site, &run, "f", "ab", "exact").await;
    assert_eq!(story(&answer["chain"]), ["modify f by work/bash", "create f by work/write_file"]);
    assert_eq!(source(&answer), "command-created");
    assert_eq!(answer["chain"][1]["record"]["source"], "agent-created");
    assert!(answer["chain"][1]["cause_seq"].is_u64());
}

#[tokio::test]
async fn a_child_shares_its_roots_files_and_has_artifacts_of_its_own() {
    let site = Site::embedded();
    let publishing =
        |json| tool("say", &format!("printf x >> f; echo '{json}'")) + "  publish: out\n";
    site.write("bot/part.bot", chain(&[("say", "")]) + &publishing(r#"{"n": 2}"#));
    let own = publishing(r#"{"n": 1, "a": 0}"#) + "subbot part:\n  source: \"part.bot\"\n";
    site.write("bot/main.bot", chain(&[("say", ""), ("part", "")]) + &own);
    let run = site.json(0, "run bot").await;
    let child = site.child_of(&run).await;

    let artifact = "out --root run-artifact";
    assert_eq!(exact(&site, &run, artifact, r#"{"a":0,"n":1}"#).await, ["create out by say"]);
    ask(&site, &child, artifact, r#"{"n":2}"#, "exact").await;
    ask(&site, &run, "out", r#"{"a":0,"n":1}"#, "unknown").await;
    let answer = ask(&site, &run, "f", "xx", "exact").await;
    assert_eq!(answer["chain"][0]["cause"]["operations"][0]["run_id"], id(&child));
    assert_eq!(records(&site, &child, "").await["records"].as_array().unwrap().len(), 2);
}
