//! The CLI backends, against stand-ins that replay what the real programs printed.
//!
//! `tests/models` checks what only the real programs can show: that they heed what they are told.

use std::fs;

use botferry_harness::{Answer, Provider, Witness, until};
use botferry_tests::{Site, assert_mentions, id};
use serde_json::{Value, json};

use crate::support::Stage;

agents_on_both!(
    a_call_is_logged_as_it_works_and_gives_an_answer_files_and_usage,
    a_conversation_moves_to_another_runner_without_its_secret,
    readonly_holds_whatever_the_program_does,
);

/// A backend, and what its program printed.
type Cli = (&'static str, &'static str);
const CLAUDE: Cli = ("claude_code", include_str!("claude.sh"));
const CODEX: Cli = ("codex", include_str!("codex.sh"));

/// The transcript holds all that the program has heard and said.
const PRELUDE: &str = r#"#!/bin/bash
hear() { read -r line && echo "$line" | tee -a "$transcript" >>"$record"; }
say() {
  local line=${1//@ID/$id}
  echo "${line//@SECRET/$TOKEN}" | tee -a "$transcript"
}
echo "$*" >>"$record"
"#;

/// Makes the stand-in, which does `work` between its tool call and the result.
fn install(site: &Site, (_, replay): Cli, work: &str) {
    let record = site.directory.join("record");
    let start = PRELUDE.replacen('\n', &format!("\nrecord={}\n", record.display()), 1);
    site.write_local("record", "");
    site.write_local("stand-in", format!("{start}work() {{\n{work}\n}}\n{replay}"));
}

/// The stand-in's arguments, and the lines that it was sent.
fn record(site: &Site) -> String {
    fs::read_to_string(site.directory.join("record")).unwrap()
}

fn agent(site: &Site, name: &str, (backend, _): Cli, properties: &str) -> String {
    let (program, properties) = (site.directory.join("stand-in"), properties.replace('\n', "\n  "));
    format!(
        "agent {name}:\n  backend: \"{backend}\"\n  command: {program:?}\n  user: \"Do {name}.\"\n  \
         output: verdict\n  {properties}\n"
    )
}

const HEAD: &str = "dsl: 2\nsecrets:\n  token:\n    optional: true\nschema verdict:\n  ok: bool\n";
const SECRET: &str = "the-tenants-token";

/// Writes `bot`, whose only node is the agent `work`.
fn prepare(site: &Site, cli: Cli, work: &str, properties: &str) {
    install(site, cli, work);
    let agent = agent(site, "work", cli, properties);
    site.write(
        "bot/main.bot",
        format!("{HEAD}{agent}workflow w:\n  entry: work\n  work -> done\n"),
    );
}

async fn logs(site: &Site, run_id: &str) -> String {
    site.text(0, &format!("runs logs {run_id}")).await.stdout
}

async fn failure(site: &Site, cli: Cli, work: &str) -> Value {
    prepare(site, cli, work, "");
    site.json(1, "run bot").await["reason"].take()
}

async fn a_call_is_logged_as_it_works_and_gives_an_answer_files_and_usage(stage: Stage) {
    stage.set_secret("token", SECRET).await;
    let witness = Witness::start().await.unwrap();
    let work = format!("{}\necho hello > file; ask \"$BOTFERRY_RUN_ID\"", witness.script());
    for (cli, served, cost) in
        [(CLAUDE, "claude-haiku-4-5-20251001", 0.003), (CODEX, "gpt-5", 0.003_525)]
    {
        prepare(&stage, cli, &work, "");
        let watch = async {
            let held = witness.held("").await.unwrap();
            let has_call = async || {
                logs(&stage, &held.call.note).await.contains("echo hello > file").then_some(())
            };
            until("the tool call to be logged", has_call).await.unwrap();
            held.release().await;
        };
        let (run, ()) = tokio::join!(stage.json(0, "run bot"), watch);
        let usage = &run["usage"];
        let counts = json!([
            usage["input_tokens"],
            usage["output_tokens"],
            usage["cache_read_tokens"],
            usage["cost_usd"]
        ]);
        assert_eq!(counts, json!([2000, 100, 200, cost]), "{}", cli.0);
        assert_eq!(
            (&run["outputs"]["work"]["ok"], &run["operations"][0]["served_model"]),
            (&json!(true), &json!(served))
        );
        assert_mentions(logs(&stage, id(&run)).await, &["it printed ***", "All is well."]);
        assert_eq!(stage.text(0, &format!("runs files {} file", id(&run))).await.stdout, "hello\n");
    }
}

async fn a_conversation_moves_to_another_runner_without_its_secret(mut stage: Stage) {
    stage.set_secret("token", SECRET).await;
    for cli in [CLAUDE, CODEX] {
        install(&stage, cli, r#"cp "$transcript" "$BOTFERRY_NODE""#);
        let nodes = [("plan", ""), ("aside", "session: fork"), ("build", "session: inherit")];
        let nodes = nodes.map(|(name, session)| agent(&stage, name, cli, session)).concat();
        let given = r#"with { _session_id: "{{outputs.plan._session_id}}" }"#;
        let edges = format!(
            "plan -> gate\n  gate -> aside {given}\n  aside -> build {given}\n  build -> done"
        );
        stage.write("bot/main.bot", format!("{HEAD}{nodes}human gate:\n  output: verdict\nworkflow w:\n  entry: plan\n  {edges}\n"));
        let paused = stage.json(3, "run bot").await;
        stage.new_runner().await;
        stage.json(0, &format!("runs resume {} --answer ok=true", id(&paused))).await;
        for (node, unheard) in [("aside", "Do build."), ("build", "Do aside.")] {
            let known = stage.text(0, &format!("runs files {} {node}", id(&paused))).await.stdout;
            assert_mentions(&known, &["Do plan.", "it printed ***", &format!("Do {node}.")]);
            assert!(!known.contains(unheard) && !known.contains(SECRET), "{known}");
        }
    }
}

async fn readonly_holds_whatever_the_program_does(stage: Stage) {
    for cli in [CLAUDE, CODEX] {
        prepare(
            &stage,
            cli,
            r#"touch "$TMPDIR/own" || exit; touch file 2>>"$record""#,
            "readonly: true",
        );
        let run = stage.json(0, "run bot").await;
        assert_mentions(record(&stage), &["touch: cannot touch"]);
        assert_eq!(stage.json(0, &format!("runs files {}", id(&run))).await["files"], json!([]));
    }
}

/// What the stand-in is answered when it asks its model.
async fn replies(stage: &Stage) -> Value {
    stage.write("bot/ask_model.py", include_str!("ask_model.py"));
    failure(stage, CLAUDE, r#"python3 "$BUNDLE_DIR/ask_model.py"; exit 1"#).await["message"].take()
}

#[tokio::test]
async fn a_program_has_a_pass_for_its_models_routes_and_never_the_key() {
    let stage = Stage::embedded().await;
    stage.provider.respond(|_| Answer::text("hi"));
    let expected = [
        "its key is pass-",
        "/v1/messages 401",
        "/v1/responses 404",
        "beta=true 200",
        "message_stop",
    ];
    assert_mentions(replies(&stage).await, &expected);
    let [prompt] = &stage.provider.prompts()[..] else { panic!("one request is passed on") };
    assert_eq!(prompt.key(), Some(Provider::KEY));
    assert_eq!(prompt.headers["anthropic-beta"], "kept");
}

#[tokio::test]
async fn a_tenants_address_follows_the_rule_under_any_name() {
    let (mut stage, own) = (Stage::cluster().await, Provider::start().await.unwrap());
    own.respond(|_| Answer::text("hi"));
    for url in [own.url().to_owned(), own.url().replace("127.0.0.1", "localhost") + "/v1"] {
        stage.set_secret("ANTHROPIC_BASE_URL", &url).await;
        assert_mentions(
            replies(&stage).await,
            &["not a public address", "BOTFERRY_ALLOW_ADDRESSES"],
        );
    }
    assert!(own.prompts().is_empty());

    stage.site = stage.site.with_env([("BOTFERRY_ALLOW_ADDRESSES", "127.0.0.1".into())]);
    stage.new_runner().await;
    assert_mentions(replies(&stage).await, &["beta=true 200"]);
    assert_eq!((own.prompts()[0].key(), stage.provider.prompts().len()), (None, 0));
}

#[tokio::test]
async fn claude_code_is_told_its_tools_and_asks_before_each_call() {
    let stage = Stage::embedded().await;
    prepare(&stage, CLAUDE, ":", "tools: [bash, grep, write_file]\nreadonly: true");
    stage.json(0, "run bot").await;
    assert_mentions(
        record(&stage),
        &["--tools=Bash,Grep ", "--setting-sources= ", r#""79632f38","response":{}"#],
    );
    for properties in ["tools: [grep]", "deny: [\"Bash(echo:*)\"]", "permission: deny"] {
        prepare(&stage, CLAUDE, ":", properties);
        stage.json(0, "run bot").await;
        assert_mentions(record(&stage), &[r#""permissionDecision":"deny""#]);
    }
}

#[tokio::test]
async fn a_missing_program_or_key_is_named_with_the_fix() {
    let (stage, keyless) = (Stage::embedded().await, Site::embedded());
    let vendors = [
        (CLAUDE, "@anthropic-ai/claude-code", "set ANTHROPIC_API_KEY"),
        (CODEX, "@openai/codex", "set OPENAI_API_KEY"),
    ];
    for (cli, package, fix) in vendors {
        prepare(&stage, cli, ":", "");
        fs::remove_file(stage.directory.join("stand-in")).unwrap();
        let reason = &stage.json(1, "run bot").await["reason"];
        assert_mentions(reason, &["AGENT_PROGRAM_MISSING", "stand-in", "npm install -g", package]);
        prepare(&keyless, cli, ":", "");
        assert_mentions(keyless.json(2, "run bot").await, &["provider_key_missing", fix]);
        let failed = keyless.json(1, "run bot --without provider-keys").await;
        assert_mentions(&failed["reason"], &["MODEL_KEY_MISSING", fix]);
    }
}

#[tokio::test]
async fn a_program_that_dies_or_never_ends_fails_its_node_with_the_reason() {
    let stage = Stage::embedded().await;
    stage.set_secret("token", SECRET).await;
    let cases = [
        ("echo '{\"cut'; echo \"no $TOKEN\" >&2; exit 3", ["status 3", "no ***"]),
        ("exit 0", ["AGENT_PROGRAM_FAILED", "before it answered"]),
        ("cat /dev/zero", ["MODEL_REPLY_TOO_LONG", "32 MiB a line"]),
        ("cat /dev/zero >&2", ["MODEL_REPLY_TOO_LONG", "512 MiB"]),
    ];
    for (work, expected) in cases {
        assert_mentions(failure(&stage, CLAUDE, work).await, &expected);
    }
    let site = stage.site.with_env([("BOTFERRY_MODEL_SILENCE", "100ms".into())]);
    assert_mentions(failure(&site, CODEX, "sleep 1000").await, &["sent nothing for 300ms"]);
}

#[tokio::test]
async fn a_line_and_a_transcript_may_be_as_long_as_their_limits() {
    let stage = Stage::embedded().await;
    let line = |bytes: usize| format!("printf '%{}s{{}}\\n' ''", bytes - 3);
    prepare(&stage, CODEX, &line(32 << 20), "");
    stage.json(0, "run bot").await;
    assert_mentions(failure(&stage, CODEX, &line((32 << 20) + 1)).await, &["32 MiB a line"]);
    for (bytes, is_kept) in [(64 << 20, true), ((64 << 20) + 1, false)] {
        prepare(&stage, CODEX, &format!("trap 'truncate -s {bytes} \"$transcript\"' EXIT"), "");
        let run = stage.json(0, "run bot").await;
        assert_eq!(!logs(&stage, id(&run)).await.contains("conversation is not kept"), is_kept);
    }
}

#[tokio::test]
async fn a_providers_refusal_keeps_its_meaning() {
    let stage = Stage::embedded().await;
    for (status, code) in [
        (401, "MODEL_KEY_REFUSED"),
        (404, "MODEL_UNKNOWN"),
        (429, "MODEL_RATE_LIMITED"),
        (500, "MODEL_UNREACHABLE"),
    ] {
        let claude = json!({"type": "result", "subtype": "success", "is_error": true, "api_error_status": status, "result": "no"});
        let error = json!({"message": "no", "codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": status}}});
        let codex = json!({"method": "turn/completed", "params": {"turn": {"status": "failed", "error": error}}});
        for (cli, event) in [(CLAUDE, claude), (CODEX, codex)] {
            assert_eq!(failure(&stage, cli, &format!("say '{event}'")).await["code"], code);
        }
    }
}

#[tokio::test]
async fn a_spent_budget_or_a_deadline_stops_the_program() {
    let stage = Stage::embedded().await;
    for cli in [CLAUDE, CODEX] {
        prepare(&stage, cli, "sleep 1000", "");
        let run = stage.json(1, "run bot --budget max_tokens=1020").await;
        assert_eq!(
            (&run["reason"]["code"], &run["usage"]["tokens"]),
            (&json!("BUDGET_EXCEEDED"), &json!(1050))
        );
        // The answer is kept, although it is what passes the cap.
        prepare(&stage, cli, ":", "");
        let run = stage.json(1, "run bot --budget max_tokens=2000").await;
        assert_eq!(run["outputs"]["work"]["ok"], true, "{run:#}");
        prepare(&stage, cli, "sleep 1000", "timeout: \"500ms\"");
        assert_mentions(&stage.json(1, "run bot").await["reason"], &["TIME"]);
    }
}
