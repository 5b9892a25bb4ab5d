//! Parallel branches, their collectors, resources and events.

use botferry_engine::graph::{Outcome, Standing};
use serde_json::{Value, json};

use crate::driver::{Bot, bot, exited};

/// Runs `work` for each of `items`. The item `bad` fails until the file `fixed` exists.
pub fn each(router: &str, mode: &str, items: Value) -> Bot {
    let source = r#"
vars:
  items: json

router spread:
  mode: fan_out_each
  over: "{{vars.items}}"
  as: job
  ROUTER

tool work:
  parallel_safe: true
  publish: worked
  command: `test {{input.id}} != bad -o -e fixed && echo {{input.id}} {{input.at}} | tee -a log`

compute collect:
  await: MODE
  expr:
    failed: "outputs['collect']._failed_branches"
    last: "artifacts.worked.result"
    item: "outputs.spread.item"

workflow w:
  entry: spread
  spread -> work with { id: "{{outputs.spread.job.id}}", at: "{{input.index}}/{{outputs.spread.count}}" }
  work -> collect
  collect -> done
"#;
    bot(&source.replace("ROUTER", router).replace("MODE", mode)).var("items", items)
}

pub fn ids(ids: &[&str]) -> Value {
    ids.iter().map(|id| json!({"id": id})).collect()
}

const KEYED: &str = "key: id\n  depends_on: after";

#[test]
fn items_run_at_once_and_the_last_listed_one_wins() {
    let spread = each("", "wait_all", ids(&["a", "b", "c", "d"]));
    for seed in 0..5 {
        let run = spread.run_crashing(seed);
        assert_eq!(run.log.in_flight_peak, 4);
        assert_eq!(
            run.outputs()["collect"],
            json!({"failed": null, "last": "d 3/4", "item": null})
        );
    }
    assert_eq!(spread.budget("max_parallel_branches", 2).run().log.in_flight_peak, 2);
}

#[test]
fn one_failure_under_wait_all_stops_the_other_branches() {
    let run = each("", "wait_all", ids(&["a", "bad", "c", "d"])).run_once();
    run.expect_failure("TOOL_FAILED", "tool `work`");
    assert_eq!((run.read("log").as_str(), run.log.stopped.len()), ("a 0/4\n", 2));
    let mut endings: Vec<_> = run.log.ended.values().copied().collect();
    endings.sort();
    assert_eq!(endings, ["cancelled", "cancelled", "completed", "completed", "failed"]);
}

#[test]
fn a_failure_is_reported_only_once_the_stopped_tools_have_ended() {
    let mut run = each("", "wait_all", ids(&["a", "bad", "c"])).launch();
    let (mut machine, mut calls) = (run.machine().unwrap(), Vec::new());
    run.advance(&mut machine, &mut calls);
    // `a` ends after `bad` but before the next advance, so it counts as done.
    machine.tool_ended(calls[1].ticket, exited(1, ""));
    machine.tool_ended(calls[0].ticket, exited(0, "a"));
    let (_, stopped) = run.advance(&mut machine, &mut calls);
    assert_eq!((stopped.len(), &run.standing), (1, &Standing::Waiting { wake_at: None }));
    assert_eq!(run.outputs()["work"], json!({"result": "a"}));

    let (effects, after_a_crash) = run.machine().unwrap().advance(run.clock);
    assert!(effects.is_empty() && matches!(after_a_crash, Standing::Ended(Outcome::Failed(_))));
    machine.tool_ended(stopped[0], exited(143, ""));
    assert_eq!(machine.advance(run.clock).1, after_a_crash);
}

#[test]
fn best_effort_lists_the_failures_and_skips_their_dependents() {
    let items =
        json!([{"id": "top", "after": ["bad", "ok"]}, {"id": "ok"}, {"id": "bad", "after": "ok"}]);
    let run = each(KEYED, "best_effort", items).run();
    assert_eq!(run.expect("degraded").read("log"), "ok 1/3\n");
    let failed = json!([
        {"branch_id": "branch_spread_0", "error": "skipped: a dependency failed"},
        {"branch_id": "branch_spread_2", "error": "tool `work`: it exited with status 1"},
    ]);
    assert_eq!(run.outputs()["collect"], json!({"failed": failed, "last": "ok 1/3", "item": null}));
}

#[test]
fn best_effort_goes_on_even_if_every_branch_fails() {
    let run = each("", "best_effort", ids(&["bad", "bad"])).run();
    assert_eq!(run.expect("degraded").outputs().get("work"), None);
}

#[test]
fn dependencies_order_a_diamond_and_leave_its_sides_parallel() {
    let items = json!([
        {"id": 4, "after": [2, "3"]}, {"id": 2, "after": [1]}, {"id": 3, "after": [1, 1]}, {"id": 1},
    ]);
    for seed in 0..4 {
        let run = each(KEYED, "wait_all", items.clone()).run_crashing(seed);
        let log = run.expect("completed").read("log");
        assert!(log.starts_with("1 ") && log.ends_with("4 0/4\n"), "{log}");
        assert_eq!((log.lines().count(), run.log.in_flight_peak), (4, 2));
    }
}

#[test]
fn a_bad_collection_fails_the_router_before_any_branch() {
    for (items, cause) in [
        (json!(null), "null"),
        (json!({"id": 1}), "not an object"),
        (json!([{"id": "a"}, {"id": "a"}]), "two items have the id \"a\""),
        (json!([{"id": "a"}, 7]), "item 1 has no `id`"),
        (json!([{"id": "a", "after": ["z"]}]), "unknown id \"z\""),
        (json!([{"id": "a", "after": ["a"]}]), "cycle"),
        (json!([{"id": "x"}, {"id": "a", "after": ["b"]}, {"id": "b", "after": ["a"]}]), "cycle"),
    ] {
        let run = each(KEYED, "wait_all", items).run();
        assert_eq!(run.expect_failure("INVALID_COLLECTION", cause).path(), "spread");
    }
}

#[test]
fn a_body_that_writes_needs_one_branch_at_a_time() {
    let writer = bot(r#"
router spread:
  mode: fan_out_each
  over: "[1, 2]"

tool work:
  command: `echo {{outputs.spread.item}} >> log`

workflow w:
  entry: spread
  spread -> work
  work -> done
"#);
    writer.run().expect_failure("WORKSPACE_SAFETY", "parallel_safe");
    assert_eq!(
        writer.budget("max_parallel_branches", 1).run().expect("completed").read("log"),
        "1\n2\n"
    );
}

#[test]
fn branches_see_earlier_outputs_and_their_own_loops_but_not_each_other() {
    let run = bot(r#"
compute before:
  expr:
    n: "10"

router split:
  mode: fan_out_all

compute left:
  expr:
    n: "outputs.before.n + loop.more.iteration"

router slow:
  mode: condition

router slower:
  mode: condition

compute right:
  expr:
    known: "keys(outputs)"

compute collect:
  expr:
    got: "input"

workflow w:
  entry: before
  before -> split
  split -> left when "false"
  split -> slow
  left -> left as more(1)
  left -> collect with { n: "{{input.n}}", from: "left" }
  slow -> slower
  slower -> right
  right -> collect with { known: "{{input.known}}", from: "right" }
  collect -> done
"#)
    .run();
    let known = ["before", "slow", "slower", "split"];
    assert_eq!(run.outputs()["collect"]["got"], json!({"n": 11, "known": known, "from": "right"}));
}

#[test]
fn a_failed_branch_never_replaces_the_output_of_one_that_succeeded() {
    let run = bot(r#"
router spread:
  mode: fan_out_each
  over: "[1, 2, 3, 4]"

compute check:
  expr:
    n: "outputs.spread.item"

compute collect:
  await: best_effort
  expr:
    n: "outputs.check.n"

workflow w:
  entry: spread
  spread -> check
  check -> collect when "n == 2"
  check -> fail else
  collect -> done
"#)
    .run();
    assert_eq!(run.expect("degraded").outputs()["collect"], json!({"n": 2}));
}

#[test]
fn a_repeated_fan_out_clears_what_its_branches_did_not_produce_again() {
    let run = bot(r#"
router split:
  mode: fan_out_all

compute flaky:
  expr:
    ok: "loop.again.iteration == 0"

compute steady:
  expr:
    pass: "loop.again.iteration"

compute collect:
  await: best_effort
  expr:
    flaky: "outputs.flaky"
    got: "input"
    failed: "outputs.collect._failed_branches[0].branch_id"

workflow w:
  entry: split
  split -> flaky
  split -> steady
  flaky -> collect when ok with { a: "came" }
  flaky -> fail when not ok
  steady -> collect with { b: "{{input.pass}}" }
  collect -> split as again(1)
  collect -> done
"#)
    .run();
    let collected = json!({"flaky": null, "got": {"b": 1}, "failed": "branch_split_flaky"});
    assert_eq!(run.expect("degraded").outputs()["collect"], collected);
    assert_eq!(run.outputs()["flaky"], json!({"ok": false}), "the record keeps it");
}

pub const NESTED: &str = r#"
vars:
  rows: json

router rows:
  mode: fan_out_each
  over: "{{vars.rows}}"

router cells:
  mode: fan_out_each
  over: "{{outputs.rows.item}}"

tool cell:
  parallel_safe: true
  command: `echo {{outputs.rows.index}}:{{outputs.cells.item}} | tee -a log`

compute row_done:
  await: wait_all
  expr:
    text: "outputs.cell.result"

compute all_done:
  await: wait_all
  expr:
    text: "outputs.row_done.text"

workflow w:
  entry: rows
  rows -> cells
  cells -> cell
  cell -> row_done
  row_done -> all_done
  all_done -> done
"#;

#[test]
fn fan_outs_nest() {
    let run = bot(NESTED).var("rows", json!([["a", "b"], [], ["c", "d"]])).run();
    let log = run.read("log");
    let mut cells: Vec<_> = log.lines().collect();
    cells.sort();
    assert_eq!((cells, run.log.in_flight_peak), (vec!["0:a", "0:b", "2:c", "2:d"], 4));
    assert_eq!(run.outputs()["all_done"], json!({"text": "2:d"}));
    assert_eq!(run.path().matches("row_done").count(), 3);
}

#[test]
fn nested_fan_outs_may_share_their_collector() {
    let run = bot(r#"
router outer:
  mode: fan_out_all

router inner:
  mode: fan_out_all

router x:
  mode: condition

router y:
  mode: condition

router z:
  mode: condition

compute collect:
  expr:
    got: "input"

workflow w:
  entry: outer
  outer -> inner
  outer -> z
  inner -> x
  inner -> y
  x -> collect with { x: "1" }
  y -> collect with { y: "2" }
  z -> collect with { z: "3" }
  collect -> done
"#)
    .run();
    assert_eq!(run.outputs()["collect"]["got"], json!({"x": "1", "y": "2", "z": "3"}));
    assert_eq!(run.path().matches("collect").count(), 1);
}

#[test]
fn nothing_starts_while_a_failed_branchs_tools_are_being_stopped() {
    let source = NESTED.replace(
        "compute all_done:\n  await: wait_all\n  expr:\n    text: \"outputs.row_done.text\"",
        "tool all_done:\n  await: best_effort\n  command: `echo x`",
    );
    let mut run = bot(&source).var("rows", json!([["a", "b"]])).launch();
    let (mut machine, mut calls) = (run.machine().unwrap(), Vec::new());
    run.advance(&mut machine, &mut calls);
    machine.tool_ended(calls.remove(0).ticket, exited(1, ""));
    let (_, stopped) = run.advance(&mut machine, &mut calls);
    assert_eq!((stopped.len(), calls.len()), (1, 0));
    machine.tool_ended(stopped[0], exited(143, ""));
    run.advance(&mut machine, &mut calls);
    assert_eq!(calls[0].operation.node, "all_done");
}

#[test]
fn a_resource_limits_its_holders_and_leases_each_member_to_one() {
    let source = r#"
router spread:
  mode: fan_out_each
  over: "[1, 2, 3, 4, 5, 6]"

tool work:
  parallel_safe: true
  needs: [gpu, port]
  command: `echo {{input._lease_port}}`

workflow w:
  entry: spread
  resources:
    gpu: GPUS
    port: ["p1", "p2", "p3"]
  spread -> work
  work -> done
"#;
    let scarce = bot(&source.replace("GPUS", "2"));
    for run in [scarce.run_once(), scarce.run_crashing(3)] {
        assert_eq!((run.expect("completed").log.in_flight_peak, run.log.executed.len()), (2, 6));
    }

    let mut run = bot(&source.replace("GPUS", "9")).launch();
    let (mut machine, mut calls) = (run.machine().unwrap(), Vec::new());
    run.advance(&mut machine, &mut calls);
    machine.tool_ended(calls.remove(1).ticket, exited(0, ""));
    run.advance(&mut machine, &mut calls);
    let mut restored = Vec::new();
    run.advance(&mut run.machine().unwrap(), &mut restored);
    for (call, port) in calls.iter().zip(["p1", "p3", "p2"]) {
        assert!(format!("{:?}", call.program).contains(port), "{call:?}");
        let again = restored.iter().find(|again| again.operation == call.operation).unwrap();
        assert_eq!(again.program, call.program);
    }
    assert_eq!((calls.len(), restored.len()), (3, 3));
}

const EVENTS: &str = r#"
router split:
  mode: fan_out_all

wait listen:
  event: "ready"
  timeout: "10s"

tool build:
  command: `echo built`

emit announce:
  event: "ready"
  with { what: "{{outputs.build.result}}" }

wait late:
  event: "ready"
  timeout: "1s"

workflow w:
  entry: split
  split -> listen
  split -> build
  build -> announce
  listen -> late
  announce -> late
  late -> done
"#;

#[test]
fn an_event_reaches_those_who_wait_and_those_who_come_later() {
    let outputs = bot(EVENTS).tool_seconds(9).run().expect("completed").outputs();
    assert_eq!([&outputs["listen"], &outputs["late"]], [&json!({"what": "built"}); 2]);
}

#[test]
fn a_wait_times_out_and_a_crash_does_not_extend_it() {
    let run = bot(EVENTS).tool_seconds(11).run();
    run.expect_failure("WAIT_TIMEOUT", "wait `listen`: event \"ready\"");
    assert_eq!((run.clock.as_secs(), run.log.stopped), (10, vec!["build".to_owned()]));
    // The waiting branch holds the only slot, so the emitter never starts.
    bot(EVENTS).budget("max_parallel_branches", 1).run().expect("WAIT_TIMEOUT");
}

#[test]
fn a_collector_reads_its_own_failed_branches() {
    let run = bot(r#"
router r:
  mode: fan_out_all

tool bad:
  command: `exit 1`

compute good:
  expr:
    n: "1"

compute j:
  await: best_effort
  expr:
    direct: "length(outputs.j._failed_branches)"
    mapped: "length(input.failed)"

workflow w:
  entry: r
  r -> bad
  r -> good
  bad -> j
  good -> j with { failed: "{{outputs.j._failed_branches}}" }
  j -> done
"#)
    .run();
    assert_eq!(run.expect("degraded").outputs()["j"], json!({"direct": 1, "mapped": 1}));
}
