//! Sizes and depths at their boundaries, and what a step costs in a large run.

use botferry_engine::graph::*;
use serde_json::{Value, json};

use crate::{
    budgets::chain,
    driver::{Bot, bot, exited, fields},
    expressions::computing,
    fan_outs::{NESTED, each, ids},
    humans::GATE,
    tools::tool,
};

#[test]
fn a_step_of_a_long_chain_writes_a_few_small_entries() {
    let run = chain("tool", 3000).run_once();
    run.expect("completed");
    assert!(run.log.commits.iter().all(|&(entries, bytes)| entries <= 4 && bytes < 400));
}

#[test]
fn pure_work_yields_and_can_be_restored_in_between() {
    let run = chain("compute", 1700).run();
    assert_eq!(run.expect("completed").log.commits.len(), 4);
}

#[test]
fn one_advance_takes_every_result_however_large() {
    let mut run = each("", "wait_all", ids(&["a"; 4])).launch();
    let (mut machine, mut calls) = (run.machine().unwrap(), Vec::new());
    run.advance(&mut machine, &mut calls);
    calls
        .drain(..)
        .for_each(|call| machine.tool_ended(call.ticket, exited(0, "x".repeat(2 << 20))));
    run.advance(&mut machine, &mut calls);
    assert_eq!((&run.standing, run.log.ended.len()), (&Standing::Busy, 5));
}

#[test]
fn a_wide_fan_out_keeps_few_branches_and_writes_little_for_each() {
    let run = each("", "wait_all", ids(&["a"; 1000])).fake(|_| exited(0, "x")).run_once();
    assert_eq!(run.expect("completed").log.in_flight_peak, TOOLS_IN_FLIGHT_MAX);
    let commits = &run.log.commits;
    assert!(commits[1..].iter().take(999).all(|&(entries, bytes)| entries <= 16 && bytes < 1200));
    assert!(run.log.entries_peak < 200 && run.entries.len() < 10, "{:?}", run.entries.keys());
}

#[test]
fn nested_fan_outs_share_the_limits() {
    let rows = vec![vec![0; 70]; 70];
    let run = bot(NESTED).var("rows", json!(rows)).fake(|_| exited(0, "x")).run_once();
    assert_eq!(run.expect("completed").log.executed.len(), 4900);
    assert!(run.log.entries_peak < 1500, "{}", run.log.entries_peak);
}

#[test]
fn a_collector_hears_of_the_first_thousand_failures() {
    let run = each("", "best_effort", ids(&["a"; 1100])).fake(|_| exited(1, "")).run_once();
    let failed = run.outputs()["collect"]["failed"].take();
    assert_eq!(
        (&failed[999]["branch_id"], &failed[1000]),
        (&json!("branch_spread_999"), &Value::Null)
    );
}

#[test]
fn a_fan_out_takes_a_limited_number_of_items() {
    let start = |count: usize| {
        let mut run = each("", "wait_all", json!(vec![0; count])).launch();
        run.advance(&mut run.machine().unwrap(), &mut Vec::new());
        run
    };
    assert_eq!(start(FAN_OUT_ITEMS_MAX).log.in_flight_peak, TOOLS_IN_FLIGHT_MAX);
    start(FAN_OUT_ITEMS_MAX + 1).expect_failure("INVALID_COLLECTION", "100001 items");
}

#[test]
fn fan_outs_nest_to_a_limit() {
    let nested = |depth: usize| {
        let nodes: String =
            (0..depth).map(|n| format!("router r{n}:\n  mode: fan_out_all\n\n")).collect();
        let edges: String = (1..depth).map(|n| format!("  r{} -> r{n}\n", n - 1)).collect();
        bot(&format!("{nodes}workflow w:\n  entry: r0\n{edges}  r{} -> done\n", depth - 1)).run()
    };
    nested(FAN_OUT_DEPTH_MAX).expect("completed");
    nested(FAN_OUT_DEPTH_MAX + 1).expect("NESTING_TOO_DEEP");
}

fn growing(seed: &str, next: &str) -> Bot {
    bot(&format!(
        "vars:\n  one: json = \"[1]\"\n\ncompute c:\n  expr:\n    v: `if(outputs.c, {next}, {seed})`\n\n\
         workflow w:\n  entry: c\n  c -> c as l(500)\n  c -> done\n"
    ))
}

#[test]
fn a_value_that_keeps_growing_fails_its_run() {
    growing("'x'", "outputs.c.v + outputs.c.v")
        .run_once()
        .expect_failure("VALUE_TOO_LARGE", "16 MiB");
    let run = growing("1", "map(vars.one, x => outputs.c.v)").run();
    run.expect_failure("VALUE_TOO_LARGE", "100 levels");
    assert_eq!(run.log.started.len(), VALUE_DEPTH_MAX + 1);
}

#[test]
fn an_output_may_have_exactly_the_limit() {
    const FITS: usize = VALUE_BYTES_MAX - r#"{"result":"\n"}"#.len();
    let printing = tool("command: `echo x`");
    let run =
        printing.clone().fake(|_| exited(0, format!("a\n{}", "b".repeat(FITS - 1)))).run_once();
    assert_eq!(run.entries.values().map(String::len).max(), Some(VALUE_BYTES_MAX));
    printing
        .fake(|_| exited(0, format!("a\n{}", "b".repeat(FITS))))
        .run_once()
        .expect("VALUE_TOO_LARGE");
}

#[test]
fn all_values_of_a_run_together_are_limited() {
    const BYTES: usize = STATE_BYTES_MAX / 20;
    let run = chain("tool", 21).launch();
    let mut machine = run.machine().unwrap();
    let reason = loop {
        match machine.advance(run.clock) {
            (_, Standing::Ended(outcome)) => break format!("{outcome:?}"),
            (effects, _) => effects.iter().for_each(|effect| {
                if let Effect::StartTool(call) = effect {
                    machine.tool_ended(call.ticket, exited(0, "x".repeat(BYTES)));
                }
            }),
        }
    };
    assert!(reason.contains("`n19`: the run's values exceed 256 MiB"), "{reason}");
}

#[test]
fn a_pause_shows_as_many_questions_as_fit() {
    let source = "vars:\n  text: string\n\nrouter spread:\n  mode: fan_out_each\n  \
                  over: \"[1, 2, 3, 4, 5, 6, 7]\"\n\nhuman h:\n  description: \"x\"\n\n\
                  workflow w:\n  entry: spread\n  spread -> h with { text: \"{{vars.text}}\" }\n  h -> done\n";
    let mut run = bot(source).var("text", "x".repeat(200_000)).run_once();
    for shown in [5, 5, 5, 4, 3, 2, 1] {
        assert_eq!(run.questions().len(), shown);
        run.answer(json!({"ok": true}));
    }
    run.expect("completed");
}

#[test]
fn a_launch_value_has_the_same_limits() {
    let plan = tool("command: `echo x`").plan();
    let bind = |depth: usize| {
        let text = "[".repeat(depth) + &"]".repeat(depth);
        bind_inputs(&plan, Inputs { vars: fields(json!({"data": text})), ..Inputs::default() })
    };
    assert!(bind(VALUE_DEPTH_MAX - 1).is_ok());
    assert!(matches!(bind(VALUE_DEPTH_MAX), Err(InputError::TooLarge { .. })));
}

#[test]
fn a_question_is_limited() {
    let asking = |bytes: usize| bot(GATE).var("facts", "x".repeat(bytes)).run_once();
    let around = " |\n\n".len() + r#"{"facts":""}"#.len();
    asking(QUESTION_BYTES_MAX - around).expect("asking");
    asking(QUESTION_BYTES_MAX - around + 1).expect_failure("VALUE_TOO_LARGE", "256 KiB");
}

#[test]
fn an_evaluation_is_limited_in_visits_and_in_work() {
    let visiting =
        |count: usize| computing("length(filter(d, x => x))").var("d", json!(vec![0; count]));
    visiting(100_000).run_once().expect("completed");
    visiting(100_001).run_once().expect_failure("EXPRESSION_FAILED", "100000 elements");
    let data = json!({"list": vec![0; 10_000], "text": "x".repeat(1 << 20)});
    let copying = computing("map(d.list, x => length(d.text + x))").var("d", data);
    copying.run_once().expect_failure("EXPRESSION_FAILED", "too much work");
}

#[test]
fn the_deepest_expression_fits_the_stack_even_if_it_reads_itself() {
    let deep = |inner: &str| "min(".repeat(250) + inner + &")".repeat(250);
    assert_eq!(computing(&deep("1")).run_once().outputs()["c"]["v"], 1);
    let mapped = "map(d.rows[0].none, x => ".repeat(250) + "1" + &")".repeat(250);
    let run = computing(&mapped.replace("d.rows[0].none", "d")).var("d", json!([1])).run_once();
    run.expect_failure("VALUE_TOO_LARGE", "100 levels");
    for edge in [format!("l(`{}`)", deep("loop.l.max")), "foreach e(x in `{{each.e.item}}`)".into()]
    {
        let source = format!(
            "compute c:\n  expr:\n    n: `1`\n\nworkflow w:\n  entry: c\n  c -> c as {edge}\n  c -> done\n"
        );
        assert!(bot(&source).run_once().reason().message.contains("depends on itself"));
    }
}

#[test]
fn every_reason_code_is_documented() {
    let page = include_str!("../../../../docs/failures.md");
    for code in REASON_CODES {
        assert!(page.contains(&format!("| `{code}` |")), "{code}");
    }
}
