//! Where the origin is not known, the answer says so, and why.

use botferry_harness::{Answer, Provider};
use botferry_tests::{Gate, Printed, Site, id};
use serde_json::{Value, json};

use crate::support::*;

async fn gap(
    site: &Site,
    run: &Value,
    path: &str,
    content: &str,
    code: &str,
    reason: &str,
) -> Value {
    let answer = ask(site, run, path, content, "gap").await;
    assert_eq!(answer["gaps"][0], json!({"code": code, "reason": reason}), "{path}");
    answer
}

/// Runs a tool that writes `f` beside a subbot, and holds it until that has come to the gate too.
async fn run_beside(site: &Site, gate: &Gate, part: String) -> Value {
    let source = format!(
        "dsl: 2\n{}subbot two:\n  source: \"part.bot\"\n  isolated: true\n\
         router split:\n  mode: fan_out_all\n\
         tool join:\n  await: wait_all\n  command: `printf z > after`\n\
         workflow w:\n  entry: split\n  split -> one\n  split -> two\n  one -> join\n  \
         two -> join\n  join -> done\n",
        tool("one", &format!("printf x > f; {}", gate.visit("wrote")))
    );
    site.write("bot/main.bot", source);
    site.write("bot/part.bot", part);
    let meet = async {
        for visitor in [gate.visitor().await, gate.visitor().await] {
            visitor.release(0).await;
        }
    };
    tokio::join!(site.json(0, "run bot"), meet).0
}

#[tokio::test]
async fn links_and_names_that_collide_are_gaps_and_beat_an_older_match() {
    let site = Site::embedded();
    let make = "printf x > file; printf x > Readme; printf x > caf\u{e9}; printf x > mended";
    // A source is read in composed form, so the decomposed name is spelt in bytes.
    let spoil = "mv file real; ln -s real file; printf x > hard; ln hard other; printf y > README; \
         printf y > $'cafe\\xcc\\x81'; printf x > $'\\xff'; ln -sf real mended";
    let mend = "rm mended other; printf x > mended; mv hard moved";
    let run = run_chain(&site, &[("make", make), ("spoil", spoil), ("mend", mend)]).await;

    let linked = gap(&site, &run, "file", "x", "link-identity-uncertified", "symlink").await;
    assert_eq!(linked["chain"][1]["record"]["sha256"], sha256("x"));
    let moved = gap(&site, &run, "moved", "x", "link-identity-uncertified", "from_gap").await;
    assert_eq!(moved["chain"][0]["record"]["source"], "unknown");
    for path in ["Readme", "README", "caf\u{e9}", "cafe\u{301}"] {
        gap(&site, &run, path, "x", "path-collision", "same_folded_name").await;
    }
    gap(&site, &run, "\u{fffd}", "x", "record-invalid", "name_not_utf8").await;
    let mended = ask(&site, &run, "mended", "x", "exact").await;
    assert_eq!(mended["gaps"][0]["reason"], "symlink");
    let deleted = ask(&site, &run, "other", "x", "stale").await;
    assert_eq!(deleted["gaps"][0]["reason"], "hard_link");
}

#[tokio::test]
async fn a_report_that_cannot_be_true_or_be_read_is_a_gap() {
    let site = Site::embedded();
    let wrong = "printf y | tee differs outside > absent; report copy real differs; \
         report copy $HOME/f outside; report extract nowhere absent; printf y > plain";
    let garbled = "printf y > garbled; echo copied > $TMPDIR/$BOTFERRY_OPERATION_KEY.origins";
    let steps = [("make", "printf x > real"), ("wrong", wrong), ("garbled", garbled)];
    let run = run_chain(&site, &steps).await;
    for (path, reason) in [
        ("differs", "reported_copy_differs"),
        ("outside", "reported_source_unknown"),
        ("absent", "reported_source_unknown"),
        ("garbled", "report_unreadable"),
    ] {
        gap(&site, &run, path, "y", "record-invalid", reason).await;
    }
    ask(&site, &run, "plain", "y", "exact").await;
}

#[tokio::test]
async fn what_parallel_tools_write_is_put_down_to_neither() {
    let (site, gate) = (Site::embedded(), Gate::open().await);
    let run = run_beside(&site, &gate, chain(&[("other", &gate.visit("came"))])).await;

    let answer = gap(&site, &run, "f", "x", "unsupported-tool-path", "parallel").await;
    assert_eq!(answer["chain"][0]["cause"]["operations"].as_array().unwrap().len(), 2);
    assert_eq!(exact(&site, &run, "after", "z").await, ["create after by join"]);
}

#[tokio::test]
async fn an_agent_beside_a_tool_makes_a_gap_unless_it_is_readonly() {
    for (readonly, status) in [(false, "gap"), (true, "exact")] {
        let (provider, gate) = (Provider::start().await.unwrap(), Gate::open().await);
        let site = Site::embedded().with_env(provider.env());
        let agent = format!(
            "prompt task:\n  Look.\nagent look:\n  model: \"anthropic/claude-haiku-4-5\"\n  \
             user: task\n  tools: [bash]\n  readonly: {readonly}\n"
        );
        let waits = Answer::call("bash", json!({"command": gate.visit("looked")}));
        provider.script([waits, Answer::text("ok")]);
        let run = run_beside(&site, &gate, chain(&[("look", "")]) + &agent).await;

        let answer = ask(&site, &run, "f", "x", status).await;
        assert_eq!(answer["gaps"][0]["code"] == "unsupported-provider-path", !readonly);
    }
}

#[tokio::test]
async fn what_a_stopped_tool_left_is_a_gap_and_what_a_failed_one_wrote_is_not() {
    let site = Site::embedded();
    let slow = tool("slow", "printf half > f; sleep 600") + "  timeout: \"3s\"\n";
    site.write("bot/main.bot", chain(&[("slow", "")]) + &slow);
    let run = site.json(1, "run bot").await;
    gap(&site, &run, "f", "half", "causal-event-missing", "interrupted").await;

    site.write("bot/main.bot", chain(&[("fails", "printf whole > f; exit 3")]));
    let run = site.json(1, "run bot").await;
    assert_eq!(exact(&site, &run, "f", "whole").await, ["create f by fails"]);
}

#[tokio::test]
async fn records_outlive_garbage_collection_and_go_with_their_run() {
    let site = Site::embedded();
    let steps = [
        ("make", "printf x > old; test {{vars.go}} = no"),
        ("check", "test {{vars.go}} = yes; printf x > new; seq 500 | xargs touch"),
        ("wait", ""),
    ];
    let declared = "vars:\n  go: string = \"no\"\nhuman wait:\n  description: \"Go on?\"\n";
    site.write("bot/main.bot", chain(&steps) + declared);
    let failed = site.json(1, "run bot").await;
    let heir = site.json(3, &format!("runs fork {} --var go=yes", id(&failed))).await;

    let settings = [("BOTFERRY_TEST_GRACE", "0s"), ("BOTFERRY_RETENTION", "1ms")];
    Printed::by(site.command("gc").envs(settings)).await.exited(0);

    gap(&site, &heir, "old", "x", "causal-event-missing", "run_removed").await;
    assert_eq!(exact(&site, &heir, "new", "x").await, ["create new by check"]);
}
