//! An agent that is interrupted through no fault of its own repeats no step.

use botferry_engine::graph::*;

use crate::backend::*;

#[test]
fn a_fallback_of_the_same_backend_and_its_resume_go_on_with_the_conversation() {
    let one_turn = |call: &ModelCall| [&works(call)[..3], &fails(Cause::UsageWindow)].concat();
    let mut run = agent("provider: \"p, q\"").model(one_turn).run_once();
    run.expect_failure("DOWN", "agent `a`");
    assert_eq!(heard(&run.log.calls[1]), ["go", "turn"]);
    run.bot = run.bot.clone().model(works);
    let call = &run.resume().expect("completed").log.calls[0];
    assert_eq!((call.route.provider.as_deref(), heard(call).len()), (Some("p"), 3));
}

#[test]
fn a_resume_after_a_timeout_goes_on_after_the_last_step() {
    let mut run = agent("timeout: \"25s\"").model(works).tool_seconds(10).run_once();
    run.expect_failure("MODEL_TIMEOUT", "agent `a`");
    assert_eq!(heard(&run.resume().log.calls[0]), ["go", "turn", "turn"]);
}

fn works_at_a_price(call: &ModelCall) -> Vec<ModelNews> {
    let priced = |news| match news {
        ModelNews::Used { .. } => used(10, Some(0.125)),
        other => other,
    };
    works(call).into_iter().map(priced).collect()
}

#[test]
fn a_call_that_needs_no_further_turn_leaves_the_cost_known() {
    let all_turns =
        |call: &ModelCall| [&works_at_a_price(call)[..12], &fails(Cause::Unavailable)].concat();
    let mut run = agent("").model(all_turns).run_once();
    run.bot = run.bot.clone().model(works_at_a_price);
    assert_eq!(run.resume().outputs()["a"]["_cost_usd"], 0.5);
}
