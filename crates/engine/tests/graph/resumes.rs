//! Continuing from the checkpoint of a failure or a pause, also on edited source.

use botferry_engine::graph::Standing;
use serde_json::json;

use crate::{
    driver::bot,
    fan_outs::{each, ids},
    subbots::parent,
};

const FRAGILE: &str = r#"
tool first:
  command: `echo x >> ran; echo one`

tool second:
  command: `test -e fixed && echo {{input.from}} {{loop.again.iteration}}`

workflow w:
  entry: first
  first -> first as again(1)
  first -> second with { from: "{{input.result}}" }
  second -> done
"#;

#[test]
fn a_failed_run_continues_at_its_node_under_a_new_key() {
    let mut run = bot(FRAGILE).run();
    run.expect("TOOL_FAILED").entries.iter().for_each(|(key, text)| {
        assert!(
            !key.contains("run-1") && !text.contains("run-1") && !text.contains("/tmp"),
            "{key}"
        );
    });
    run.touch("fixed").resume();
    assert_eq!((run.result("second"), run.path()), ("one 1".into(), "second".into()));
    assert!(run.log.started[0].key.starts_with("run-1-next"));
    assert_eq!(run.read("ran"), "x\nx\n");
}

#[test]
fn a_resume_keeps_finished_branches() {
    let mut run = each("", "wait_all", ids(&["a", "bad", "c"])).run_once();
    run.touch("fixed").resume().expect("completed");
    assert_eq!(run.path(), "work work collect");
    let log = run.read("log");
    let mut lines: Vec<_> = log.lines().collect();
    lines.sort();
    assert_eq!(lines, ["a 0/3", "bad 1/3", "c 2/3"]);
}

#[test]
fn a_resume_keeps_a_childs_finished_nodes_in_a_new_child() {
    let mut run = parent("", FRAGILE).run();
    let failed_child = run.expect("SUBBOT_FAILED").log.children[0].0.clone();
    run.touch("fixed").resume().expect("completed");
    assert_eq!(run.log.executed, ["second", "after"]);
    let (child, _, outputs) = &run.log.children[0];
    assert!(*child != failed_child && child.root() == run.id);
    assert_eq!(outputs["first"], json!({"result": "one"}));
}

#[test]
fn a_cancelled_run_continues_with_the_tools_that_were_in_flight() {
    let mut run = each("", "wait_all", ids(&["a", "b"])).launch();
    run.advance(&mut run.machine().unwrap(), &mut Vec::new());
    assert_eq!(run.resume().expect("completed").path(), "work work collect");
}

#[test]
fn an_edited_plan_is_matched_by_name() {
    let mut run = bot(FRAGILE).run();
    let edited = FRAGILE
        .replace("tool first:", "tool added:\n  command: `echo new`\n\ntool first:")
        .replace("test -e fixed && ", "")
        .replace(
            "  first -> first",
            "  added -> added as other(1)\n  added -> done\n  first -> first",
        )
        .replace("second -> done", "second -> added");
    run.edit(&edited).resume();
    assert_eq!((run.result("second"), run.path()), ("one 1".into(), "second added added".into()));
}

#[test]
fn a_node_that_is_gone_or_changed_is_named() {
    let reason =
        bot(FRAGILE).run().edit(&FRAGILE.replace("second", "renamed")).machine().err().unwrap();
    assert_eq!(reason.code, "CHECKPOINT_MISMATCH");
    assert!(reason.message.contains("`second`, which is gone"), "{reason:?}");

    let plain = |node| {
        format!(
            "tool {node}:\n  command: `echo x`\n\nworkflow w:\n  entry: {node}\n  {node} -> done\n"
        )
    };
    for (mut run, node) in
        [(parent("", FRAGILE).run(), "kid"), (each("", "wait_all", ids(&["bad"])).run(), "spread")]
    {
        run.bot.inputs.vars.clear();
        let reason = run.edit(&plain(node)).machine().err().unwrap();
        assert!(
            reason.code == "CHECKPOINT_MISMATCH" && reason.message.contains(node),
            "{reason:?}"
        );
    }
}

#[test]
fn a_checkpoint_of_another_format_or_a_damaged_one_is_refused() {
    let mut run = each("", "wait_all", ids(&["bad"])).run();
    let intact = run.entries.clone();
    for (old, new) in
        [("\"format\":1", "\"format\":2"), ("\"step\"", "\"more\":1,\"step\""), ("{", "[")]
    {
        run.entries =
            intact.iter().map(|(key, text)| (key.clone(), text.replace(old, new))).collect();
        assert_eq!(run.machine().err().unwrap().code, "CHECKPOINT_INVALID", "{new}");
    }
}

const QUOTA: &str = r#"
tool check:
  command: `echo {{input.note}} >> checked; test -e fixed && echo '{"ok":true}' || echo '{"ok":false}'`

compute start:
  expr:
    n: "1"

fail over:
  code: OVER_QUOTA
  message: "ok is {{outputs.check.ok}}"
  resumable: true

workflow w:
  entry: start
  start -> check with { note: "n{{input.n}}" }
  check -> done when ok
  check -> over when not ok
"#;

#[test]
fn a_resumable_fail_halts_and_a_restore_runs_the_node_before_it() {
    for launch in [bot(QUOTA), parent("", QUOTA)] {
        let mut run = launch.run();
        assert!(matches!(&run.standing, Standing::Halted { node, .. } if node == "over"));
        assert_eq!((&*run.reason().code, &*run.reason().message), ("OVER_QUOTA", "ok is false"));
        run.attempt().expect("halted");
        run.touch("fixed").attempt().expect("completed");
        assert_eq!(run.read("checked"), "n1\nn1\nn1\n");
        assert_eq!(run.log.ended.values().filter(|ending| **ending == "failed").count(), 2);
    }
}

#[test]
fn a_fail_that_is_not_resumable_fails_again() {
    let mut run = bot(&QUOTA.replace("resumable: true", "")).run();
    run.expect("OVER_QUOTA");
    assert_eq!(run.touch("fixed").resume().expect("OVER_QUOTA").path(), "over");
}

#[test]
fn a_child_that_ended_at_a_fail_node_starts_anew_and_its_ancestors_continue() {
    let named = QUOTA.replace("resumable: true", "");
    let plain =
        QUOTA.replace("check -> over when not ok", "check -> fail when not ok\n  check -> over");
    let middle = "tool t:\n  command: `echo x >> ran`\n\nsubbot s:\n  source: \"leaf.bot\"\n\n\
                  workflow w:\n  entry: t\n  t -> s\n  s -> done\n";
    for leaf in [named, plain] {
        let mut run = parent("", middle).file("leaf.bot", &leaf).run();
        run.expect("SUBBOT_FAILED");
        run.touch("fixed").resume().expect("completed");
        assert_eq!((run.read("checked"), run.read("ran")), ("n1\nn1\n".into(), "x\n".into()));
    }
}

#[test]
fn a_node_that_no_edge_left_runs_again_under_a_new_key() {
    let mut run = bot(&QUOTA.replace(r#"'{"ok":false}'"#, "'{}'")).run();
    let failed = run.expect("NO_OUTGOING_EDGE").log.started[1].key.replace("run-1", "");
    assert_eq!(run.touch("fixed").resume().expect("completed").path(), "check");
    assert!(!run.log.started[0].key.ends_with(&failed));
    assert_eq!(run.read("checked"), "n1\nn1\n");
}
