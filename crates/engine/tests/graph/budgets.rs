//! Caps on iterations and time.

use crate::{
    driver::{Bot, bot, exited},
    fan_outs::{each, ids},
};

pub fn chain(kind: &str, length: usize) -> Bot {
    let body = if kind == "tool" { "command: `echo x`" } else { "expr:\n    n: \"1\"" };
    let nodes: String = (0..length).map(|n| format!("{kind} n{n}:\n  {body}\n\n")).collect();
    let edges: String = (1..length).map(|n| format!("  n{} -> n{n}\n", n - 1)).collect();
    bot(&format!("{nodes}workflow w:\n  entry: n0\n{edges}  n{} -> done\n", length - 1))
        .fake(|_| exited(0, "x"))
}

fn polling(settings: &str) -> Bot {
    let source = "tool poll:\n  command: `echo x`\n\nworkflow w:\n  entry: poll\n  SETTINGS\n  \
                  poll -> poll as again(99)\n  poll -> done\n";
    bot(&source.replace("SETTINGS", settings)).fake(|_| exited(0, "x"))
}

#[test]
fn a_refused_node_is_a_failed_operation_and_a_higher_cap_continues_there() {
    let mut run = chain("tool", 12).budget("max_iterations", 10).run();
    run.expect_failure("BUDGET_EXCEEDED", "tool `n9`: no node starts at 90% of a cap: 9 of");
    assert_eq!(run.log.ended[&run.log.started[9].key], "failed");
    assert!(run.resume().expect("BUDGET_EXCEEDED").log.executed.is_empty());
    run.bot = run.bot.clone().budget("max_iterations", "0");
    assert_eq!(run.resume().expect("completed").path(), "n9 n10 n11");
}

#[test]
fn the_node_that_reaches_a_cap_fails_the_run_but_keeps_its_result() {
    let mut run = chain("tool", 1).budget("max_iterations", 1).run();
    assert_eq!(run.expect("BUDGET_EXCEEDED").outputs()["n0"]["result"], "x");
    run.bot = run.bot.clone().budget("max_iterations", 5);
    assert_eq!(run.resume().expect("completed").path(), "");
}

#[test]
fn computes_are_free() {
    chain("compute", 5).budget("max_iterations", 1).run().expect("completed");
}

#[test]
fn a_loop_leaves_before_another_pass_would_reach_the_limit() {
    let by_count = polling("").budget("max_iterations", 10).run();
    assert_eq!(by_count.expect("completed").log.executed.len(), 8);
    let by_time = polling("").budget("max_duration", "100s").tool_seconds(20).run();
    assert_eq!(by_time.expect("completed").log.executed.len(), 4);
    let unguarded = polling("loop_budget_guard: off").budget("max_iterations", 10).run();
    assert_eq!(unguarded.expect("BUDGET_EXCEEDED").log.executed.len(), 9);
}

#[test]
fn the_remaining_time_is_a_tools_deadline_and_stays_spent_in_a_resume() {
    let mut run = chain("tool", 3).budget("max_duration", "10s").tool_seconds(4).run();
    run.expect_failure("BUDGET_EXCEEDED", "max_duration 10s");
    assert_eq!((run.clock.as_secs(), &run.log.stopped), (10, &vec!["n2".to_owned()]));
    run.resume().expect("BUDGET_EXCEEDED");
    run.bot = run.bot.clone().budget("max_duration", "15s");
    assert_eq!(run.resume().expect("completed").path(), "n2");
}

#[test]
fn max_duration_may_come_from_the_environment() {
    let limited = polling("loop_budget_guard: off\n  budget:\n    max_duration: \"${LIMIT:-5s}\"");
    let limited = limited.tool_seconds(2);
    assert_eq!(limited.clone().env("LIMIT", "").run().clock.as_secs(), 5);
    assert_eq!(limited.clone().env("LIMIT", "7s").run().clock.as_secs(), 7);
    let reason = limited.env("LIMIT", "soon").launch().machine().err().unwrap();
    assert_eq!(reason.code, "INVALID_DURATION");
    assert!(reason.message.contains("max_duration: \"soon\""), "{reason:?}");
}

#[test]
fn branches_share_the_budget_and_best_effort_does_not_excuse_it() {
    let run = each("", "best_effort", ids(&["a"; 12])).budget("max_iterations", 10).run();
    assert!(run.expect("BUDGET_EXCEEDED").log.executed.len() <= 9);
}
