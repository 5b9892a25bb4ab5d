//! Tokens and cost, and the caps on them.

use botferry_engine::graph::{Effect, ModelNews, cost_cap_warning};
use serde_json::{Value, json};

use crate::{backend::*, driver::bot};

#[test]
fn a_cap_stops_an_agent_between_steps_and_a_resume_pays_only_for_the_rest() {
    let launch = agent("").model(works).budget("max_tokens", 20).budget("warn_tokens", 5);
    let mut run = launch.run();
    run.expect_failure("BUDGET_EXCEEDED", "20 of max_tokens 20");
    assert_eq!(
        (run.log.usage.tokens(), &run.log.notices[..]),
        (20, &["TOKENS_WARNING".into()][..])
    );
    assert_eq!(run.resume().expect("BUDGET_EXCEEDED").log.usage.tokens(), 0);
    run.bot = run.bot.clone().budget("max_tokens", 100);
    assert_eq!(run.resume().expect("completed").log.usage.tokens(), 20);
    assert_eq!(run.outputs()["a"]["_tokens"], 40);
}

#[test]
fn children_in_branches_spend_their_roots_budget_and_no_collector_excuses_it() {
    let child = "agent a:\n  user: \"go\"\nworkflow w:\n  entry: a\n  a -> done\n";
    let root = "router r:\n  mode: fan_out_all\n\
        subbot x:\n  source: \"child.bot\"\n  isolated: true\n\
        subbot y:\n  source: \"child.bot\"\n  isolated: true\n\
        compute sum:\n  await: best_effort\n  expr:\n    tokens: \"run.tokens\"\n\
        workflow w:\n  entry: r\n  r -> x -> sum\n  r -> y -> sum\n  sum -> done\n";
    let launch = bot(root).file("child.bot", child).model(works);
    assert_eq!(launch.run().outputs()["sum"]["tokens"], 80);
    let run = launch.budget("max_tokens", 50).run();
    assert_eq!(run.expect_failure("BUDGET_EXCEEDED", "max_tokens 50").log.usage.tokens(), 50);
}

#[test]
fn a_loop_is_left_before_it_would_pass_the_cost_cap() {
    let source =
        "agent a:\n  user: \"go\"\nworkflow w:\n  entry: a\n  a -> a as l(50)\n  a -> done\n";
    let run = bot(source).model(|call| says(call, "hi")).budget("max_cost_usd", 0.05).run();
    assert_eq!(run.expect("completed").log.usage.cost_usd(), Some(0.04));
}

#[test]
fn what_the_engine_adds_is_no_progress_of_an_unbounded_loop() {
    let source = "agent a:\n  user: \"go\"\nworkflow w:\n  entry: a\n  a -> a as l(unbounded 50)\n  a -> done\n";
    assert_eq!(bot(source).model(|call| says(call, "same")).run().log.calls.len(), 4);
}

#[test]
fn a_cost_is_null_until_a_report_covers_it() {
    let cost = |model| {
        let run = agent("").model(model).budget("max_cost_usd", 9).run();
        assert_eq!(json!(run.log.usage.cost_usd()), run.outputs()["a"]["_cost_usd"]);
        (run.outputs()["a"]["_cost_usd"].clone(), run.log.notices.concat())
    };
    let unknown = (Value::Null, "COST_UNKNOWN".to_owned());
    assert_eq!(cost(|call| vec![ended(call, "")]), unknown);
    assert_eq!(cost(|call| vec![used(1, Some(0.5)), used(1, None), ended(call, "")]), unknown);
    let last_step_priced = cost(|call| {
        let mut news = works(call);
        if let Some(last) = news.iter_mut().rfind(|news| matches!(news, ModelNews::Used { .. })) {
            *last = used(1, Some(0.5));
        }
        news
    });
    assert_eq!(last_step_priced, unknown);
    let covered =
        cost(|call| vec![used(1, None), used(1, None), used(0, Some(0.5)), ended(call, "")]);
    assert_eq!(covered, (json!(0.5), String::new()));
}

#[test]
fn a_launch_says_which_cost_cap_may_not_hold() {
    let warning = |launch: crate::driver::Bot| cost_cap_warning(&launch.plan(), &launch.inputs);
    assert!(warning(agent("").budget("max_cost_usd", 1)).unwrap().contains("for `a` unless"));
    assert_eq!(warning(agent("")), None);
    let listed = "model: \"${M:-openai/gpt-5-2025-08-07}\"";
    assert_eq!(warning(agent(listed).budget("max_cost_usd", 1)), None);
    let fallback = format!("{listed}\n  fallbacks:\n    b:\n      model: \"openai/local\"");
    assert!(warning(agent(&fallback).budget("max_cost_usd", 1)).is_some());
    assert_eq!(warning(agent("backend: claude_code").budget("max_cost_usd", 1)), None);
}

#[test]
fn a_cap_stops_a_cli_agent_that_goes_on_and_its_last_report_still_counts() {
    let mut run = agent("backend: codex").budget("max_cost_usd", 1).launch();
    let (mut machine, mut tools) = (run.machine().unwrap(), Vec::new());
    let (effects, _) = machine.advance(run.clock);
    let Some(Effect::StartModel(call)) = effects.last() else { panic!("{effects:?}") };
    let stops = [used(1, Some(1.0)), ModelNews::GoesOn].map(|news| {
        machine.model_news(call.ticket, news);
        machine.advance(run.clock).0.iter().any(|effect| matches!(effect, Effect::StopTool(_)))
    });
    assert_eq!(stops, [false, true]);

    machine.model_news(call.ticket, used(1, Some(0.25)));
    machine.model_news(call.ticket, ended(call, "late"));
    run.advance(&mut machine, &mut tools);
    assert_eq!(run.expect("BUDGET_EXCEEDED").log.usage.cost_usd(), Some(0.25));
}
