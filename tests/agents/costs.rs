//! Totals of cost, and what holds it down: a launch's budget, its retries, and a tenant's daily cap.

use botferry_harness::Answer;
use botferry_tests::{assert_mentions, id, one_tool};
use serde_json::{Value, json};

use crate::support::Stage;

agents_on_both!(
    automatic_retries_share_the_budget_that_the_launch_lowered,
    a_daily_cap_stops_runs_that_were_admitted_below_it,
    totals_count_each_root_once_and_keep_unknown_cost_apart,
);

/// Each turn of [`busy`] costs a dollar.
const BOT: &str = "agent work:\n  model: \"claude-haiku-4-5\"\n  user: \"Work.\"\n  tools: [bash]\n  \
    tool_max_steps: 50\nworkflow w:\n  entry: work\n  budget:\n    max_cost_usd: 100\n  work -> done\n";

fn busy() -> Answer {
    Answer::call("bash", json!({"command": "true"})).usage(0, 200_000)
}

async fn automatic_retries_share_the_budget_that_the_launch_lowered(stage: Stage) {
    stage.write("b/main.bot", BOT);
    // Each run pays for one turn, and then fails.
    stage.provider.script((0..6).flat_map(|_| [busy(), Answer::error(400, "no")]));
    let last = stage.json(1, "run b --budget max_cost_usd=3 --retries 5 --backoff 1ms").await;
    assert_eq!(last["reason"]["code"], "BUDGET_EXCEEDED");
    let listed = stage.json(0, "runs list").await;
    let costs = listed["runs"].as_array().unwrap().iter().map(|run| &run["usage"]["cost_usd"]);
    assert_eq!(json!(Vec::from_iter(costs.rev())), json!([1.0, 1.0, 1.0, 0.0, 0.0, 0.0]));
}

async fn a_daily_cap_stops_runs_that_were_admitted_below_it(stage: Stage) {
    stage.write("b/main.bot", BOT);
    let asks_first = BOT.replace("entry: work", "entry: ask\n  ask -> work");
    stage.write("later/main.bot", asks_first + "human ask:\n  instructions: \"Go?\"\n");
    stage.write("free/main.bot", one_tool("true"));
    stage.write_local("script.yaml", "work: {output: done, usage: {cost_usd: 50}}");
    stage.refused("invalid_request", "limits set --daily-cost-usd=-1").await;
    stage.text(0, "limits set --daily-cost-usd 2.5").await;
    stage.json(0, "run b --rehearse script.yaml").await;
    let admitted = stage.json(3, "run later").await;

    stage.provider.respond(|_| busy());
    let stopped = stage.json(1, "run b").await;
    assert_eq!(stopped["reason"]["code"], "DAILY_CAP_REACHED");
    assert_mentions(stage.refused("daily_cap_reached", "run b").await, &["$3 ", "$2.5 "]);
    let resumed = stage.json(1, &format!("runs resume {} --answer go=yes", id(&admitted))).await;
    assert_eq!(resumed["reason"]["code"], "DAILY_CAP_REACHED");
    assert_eq!(stage.provider.prompts().len(), 3);
    stage.json(0, "run free").await;
    stage.json(0, "run b --rehearse script.yaml").await;

    stage.text(0, "limits set --daily-cost-usd unlimited").await;
    stage.provider.script([Answer::text("done")]);
    stage.json(0, &format!("runs retry {}", id(&stopped))).await;
}

async fn totals_count_each_root_once_and_keep_unknown_cost_apart(stage: Stage) {
    let parent = "subbot child:\n  source: \"../b/main.bot\"\nworkflow w:\n  entry: child\n  child -> done\n";
    stage.write("b/main.bot", BOT);
    stage.write("parent/main.bot", parent);
    stage.write("local/main.bot", BOT.replace("claude-haiku-4-5", "openai/home-made"));
    stage.write_local("script.yaml", "work: {output: done, usage: {cost_usd: 50}}");
    stage.provider.respond(|_| Answer::text("done").usage(0, 200_000));
    for words in ["b", "b", "parent", "local", "b --rehearse script.yaml"] {
        stage.json(0, &format!("run {words}")).await;
    }
    let usage = stage.json(0, "usage --by bot").await;
    let row = |it: &Value| json!([it["bot"], it["runs"], it["cost_usd"], it["known_cost_usd"]]);
    let rows = usage["groups"].as_array().unwrap().iter().chain([&usage["total"]]).map(row);
    let expected = json!([
        ["b", 2, 2.0, 2.0],
        ["local", 1, null, 0.0],
        ["parent", 1, 1.0, 1.0],
        [null, 4, null, 3.0]
    ]);
    assert_eq!(json!(Vec::from_iter(rows)), expected);
    assert_mentions(stage.text(0, "usage").await.stdout, &["DAY", "800000", "$3.0000 + unknown"]);
    assert_eq!(stage.json(0, "usage --to 2020-01-01").await["groups"], json!([]));
    stage.text(0, "tenants create red").await;
    assert_eq!(stage.json(0, "--tenant red usage").await["total"]["runs"], 0);
}
