//! Rehearsals, sessions and usage, as commands and replies show them.

use botferry_harness::Answer;
use botferry_tests::{assert_mentions, column, id, one_tool, operations};
use serde_json::{Value, json};

use crate::support::Stage;

agents_on_both!(
    a_rehearsal_survives_a_pause_and_counts_usage_for_each_attempt,
    one_successor_keeps_a_session_and_another_forks_it,
    a_launch_says_what_it_cannot_hold,
    a_cap_stops_an_agent_and_its_turns_show_what_they_used,
);

const BOT: &str = r#"dsl: 2
agent plan:
  user: "Plan."
human approve:
  instructions: "Go?"
agent build:
  session: inherit
subbot check:
  source: "check.bot"
workflow w:
  entry: plan
  plan -> approve
  approve -> build with { _session_id: "{{outputs.plan._session_id}}" }
  build -> check -> done
"#;

const SCRIPT: &str = "\u{feff}plan:\r
  command: echo draft > plan.txt\r
  usage: {input_tokens: 100, output_tokens: 20, cost_usd: 0.25}\r
build:\r
  command: cat plan.txt\r
  usage: {input_tokens: 30, cost_usd: 0.5}\r
review:\r
  output: fine\r
  usage: {output_tokens: 5}\r
";

fn prepare(stage: &Stage) {
    stage.write("b/main.bot", BOT);
    stage.write(
        "b/check.bot",
        "judge review:\n  user: \"Review.\"\nworkflow w:\n  entry: review\n  review -> done\n",
    );
    stage.write_local("script.yaml", SCRIPT);
}

fn spent(of: &Value) -> Value {
    json!([of["usage"]["tokens"], of["usage"]["cost_usd"]])
}

async fn sessions(stage: &Stage, run: &Value) -> Value {
    stage.json(0, &format!("runs sessions {}", id(run))).await["sessions"].take()
}

async fn a_rehearsal_survives_a_pause_and_counts_usage_for_each_attempt(mut stage: Stage) {
    prepare(&stage);
    let paused = stage.json(3, "run b --rehearse script.yaml").await;
    assert_eq!((spent(&paused), &paused["rehearsal"]), (json!([120, 0.25]), &json!(true)));
    stage.new_runner().await;
    let run = stage.json(0, &format!("runs resume {} --answer ok=yes", id(&paused))).await;
    assert_eq!(run["outputs"]["build"]["text"], "draft");
    assert!(stage.provider.prompts().is_empty());

    assert_eq!((spent(&run), &run["usage"]["known_cost_usd"]), (json!([155, null]), &json!(0.75)));
    let attempts = [0, 1].map(|index| spent(&run["attempts"][index]));
    assert_eq!(attempts, [json!([120, 0.25]), json!([35, null])]);
    assert_eq!(spent(&run["operations"][2]), json!([30, 0.5]));
    let child = stage.child_of(&run).await;
    assert_eq!(spent(&child), json!([5, null]));
    let listed = stage.json(0, "runs list --bot b").await;
    assert_eq!(listed["runs"][0]["usage"], run["usage"]);
    let shown = stage.text(0, &format!("runs show {}", id(&run))).await.stdout;
    assert_mentions(
        shown,
        &["as a rehearsal, 155 tokens, over $0.7500", "build  (30 tokens, $0.5000)"],
    );

    let own = sessions(&stage, &run).await;
    assert_eq!((column(&own, "role"), &own[0]["revision"]), (vec!["primary"], &json!(2)));
    assert_eq!(column(&sessions(&stage, &child).await, "node"), ["review"]);
}

async fn one_successor_keeps_a_session_and_another_forks_it(stage: Stage) {
    prepare(&stage);
    let paused = stage.json(3, "run b --rehearse script.yaml --budget max_tokens=130").await;
    let failed = stage.json(1, &format!("runs resume {} --answer ok=yes", id(&paused))).await;
    assert_mentions(&failed["reason"], &["BUDGET_EXCEEDED", "120 of max_tokens 130"]);
    let session = failed["outputs"]["plan"]["_session_id"].as_str().unwrap();

    let resume = format!("runs resume {} --budget max_tokens=0", id(&failed));
    let heir = stage.json(0, &resume).await;
    assert_eq!((spent(&heir), &heir["rehearsal"]), (json!([35, null]), &json!(true)));
    let kept = sessions(&stage, &heir).await;
    assert_eq!(column(&kept, "session_id"), [session]);
    assert_eq!(kept[0]["runs"], json!([id(&failed), id(&heir)]));

    let other = stage.json(0, &resume).await;
    let forked = sessions(&stage, &other).await;
    assert_eq!(column(&forked, "access"), ["exclusive_writer", "read_only"]);
    assert_eq!([&forked[0]["forked_from"], &forked[1]["session_id"]], [session, session]);
    let page = stage.json(0, &format!("runs sessions {} --limit 1", id(&other))).await;
    assert_eq!(page["next_cursor"], "1");
    let rest = stage.text(0, &format!("runs sessions {} --cursor 1", id(&other))).await.stdout;
    assert!(rest.contains("context") && !rest.contains("primary"), "{rest}");
}

async fn a_launch_says_what_it_cannot_hold(stage: Stage) {
    prepare(&stage);
    stage.write_local("typo.yaml", "plna: {output: x}");
    assert_mentions(
        stage.refused("invalid_rehearsal", "run b --rehearse typo.yaml").await,
        &["plna"],
    );
    stage
        .write("c/main.bot", BOT.replace("session: inherit", "backend: codex\n  permission: deny"));
    stage.write("c/check.bot", one_tool("true"));
    let refusal = stage.refused("unsupported_feature", "run c").await;
    assert_mentions(refusal, &["node `build`", "`codex` cannot enforce `permission: deny`"]);
    assert_eq!(stage.run_count().await, 0);

    stage.write_local("empty.yaml", "");
    let run = stage.json(1, "run b --rehearse empty.yaml").await;
    assert_eq!(run["reason"]["code"], "REHEARSAL_UNSCRIPTED");
    let launched = stage.text(0, "launch b --budget max_cost_usd=5").await;
    assert_mentions(
        launched.stderr,
        &["warning: `max_cost_usd` cannot be enforced for `plan` and 2 more"],
    );
}

async fn a_cap_stops_an_agent_and_its_turns_show_what_they_used(stage: Stage) {
    let agent =
        "agent a:\n  model: \"anthropic/claude-haiku-4-5\"\n  user: \"Go.\"\n  tools: [bash]\n";
    stage.write("b/main.bot", format!("{agent}workflow w:\n  entry: a\n  a -> done\n"));
    stage.provider.script([
        Answer::call("bash", json!({"command": "echo hi"}))
            .usage(100_000, 0)
            .model("claude-haiku-4-5-20251001"),
        Answer::text("done").usage(7, 3).model("unlisted"),
    ]);
    let failed = stage.json(1, "run b --budget max_cost_usd=0.1").await;
    assert_mentions(&failed["reason"], &["BUDGET_EXCEEDED", "0.1 of max_cost_usd 0.1"]);
    assert_eq!(operations(&failed), ["a/turn", "a"]);
    assert_eq!(failed.get("warnings"), None);
    for operation in failed["operations"].as_array().unwrap() {
        assert_eq!(spent(operation), json!([100_000, 0.1]));
        assert_eq!(operation["requested_model"], "anthropic/claude-haiku-4-5");
        assert_eq!(operation["served_model"], "claude-haiku-4-5-20251001");
    }

    let run = stage.json(0, &format!("runs resume {} --budget max_cost_usd=5", id(&failed))).await;
    assert_eq!(operations(&run), ["a/bash", "a/turn", "a"]);
    assert_eq!(spent(&run), json!([10, null]));
    assert_eq!(run["outputs"]["a"]["_tokens"], 100_010);
    assert_mentions(stage.json(0, &format!("runs events {}", id(&run))).await, &["COST_UNKNOWN"]);
}
