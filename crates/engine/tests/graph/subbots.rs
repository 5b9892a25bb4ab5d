//! Child runs.

use botferry_engine::graph::{Outcome, SUBBOT_DEPTH_MAX};
use serde_json::json;

use crate::driver::{Bot, bot};

/// Runs `child.bot` as the node `kid`, then echoes its output.
pub fn parent(with: &str, child: &str) -> Bot {
    let source = r#"
vars:
  given: string

subbot kid:
  source: "child.bot"
  with { WITH }

tool after:
  command: `echo {{outputs.kid}}`

workflow w:
  entry: kid
  kid -> after
  after -> done
"#;
    bot(&source.replace("WITH", with)).file("child.bot", child)
}

const ECHO: &str = r#"
vars:
  n: int = 1
  text: string = "${WHO}"

compute c:
  expr:
    got: "input"
    id: "run.id"

workflow child:
  entry: c
  c -> done
"#;

#[test]
fn a_child_converts_its_vars_and_expands_only_its_defaults() {
    let with = r#"n: "7", text: "{{vars.given}}", undeclared: "x""#;
    let launch = parent(with, ECHO).env("WHO", "ada");
    let run = launch.clone().var("given", "$WHO").run();
    let child = run.id.child(&run.log.started[0].key);
    let output = json!({"got": {"n": 7, "text": "$WHO"}, "id": child});
    assert_eq!(run.outputs()["kid"], output);
    let outcome = Outcome::Completed { degraded: false };
    assert_eq!(run.log.children, [(child, outcome, crate::driver::fields(json!({"c": output})))]);
    assert_eq!(launch.run().outputs()["kid"]["got"]["text"], "ada");
    parent(r#"n: "seven""#, ECHO).run().expect_failure("INVALID_INPUT", "subbot `kid`: var `n`");
}

#[test]
fn a_child_asks_under_its_own_id_and_leaves_nothing_behind() {
    let child = "tool t:\n  command: `echo x | tee -a ran`\n\nhuman h:\n  description: \"x\"\n\n\
                 workflow child:\n  entry: t\n  t -> h\n  h -> done\n";
    let mut run = parent("", child).run();
    let asking = run.questions()[0].run_id.clone();
    assert_eq!(asking, run.id.child(&run.log.started[0].key));
    assert_eq!(
        (run.outputs_of(&asking), run.outputs()),
        (json!({"t": {"result": "x"}}), json!({}))
    );
    run.answer(json!({"word": "yes"})).expect("completed");
    assert_eq!(
        (&run.outputs()["after"], run.read("ran").as_str()),
        (&json!({"word": "yes"}), "x\n")
    );
    assert_eq!(run.entries.len(), parent("", ECHO).run().entries.len());
    assert_eq!(run.outputs_of(&asking), json!({}));
}

#[test]
fn a_childs_failure_and_degradation_reach_its_parent() {
    let child =
        "tool t:\n  command: `exit 2`\n  POLICY\n\nworkflow child:\n  entry: t\n  t -> done\n";
    let run = parent("", &child.replace("POLICY", "")).run();
    run.expect_failure("SUBBOT_FAILED", "subbot `kid` failed with TOOL_FAILED: tool `t`");
    assert!(
        matches!(&run.log.children[0].1, Outcome::Failed(reason) if reason.code == "TOOL_FAILED")
    );
    let lenient = child.replace("POLICY", "postcondition: `exit 1`\n  policy: best_effort");
    parent("", &lenient).run().expect("degraded");
}

#[test]
fn a_child_has_its_own_budget_within_its_parents_time() {
    let child = "tool t:\n  command: `echo x`\n\nworkflow child:\n  entry: t\n  BUDGET\n  \
                 t -> t as l(4)\n  t -> done\n";
    let free = parent("", &child.replace("BUDGET", "")).tool_seconds(2);
    free.clone().budget("max_iterations", 3).run().expect("completed");
    let run = free.budget("max_duration", "5s").run();
    assert_eq!(run.expect("BUDGET_EXCEEDED").log.children[0].1, Outcome::Cancelled);
    let capped = child.replace("BUDGET", "budget:\n    max_duration: \"1s\"");
    parent("", &capped).tool_seconds(2).run().expect_failure("SUBBOT_FAILED", "BUDGET_EXCEEDED");
}

#[test]
fn children_nest_eight_deep() {
    let recursive = bot(r#"
vars:
  left: int

compute count:
  expr:
    more: "vars.left > 0"
    left: "vars.left - 1"

subbot deeper:
  source: "main.bot"
  with { left: "{{outputs.count.left}}" }

workflow w:
  entry: count
  count -> deeper when more
  count -> done when not more
  deeper -> done
"#);
    let run = recursive.clone().var("left", SUBBOT_DEPTH_MAX).run();
    assert_eq!(run.expect("completed").outputs()["deeper"], json!({"more": false, "left": -1}));
    let run = recursive.var("left", SUBBOT_DEPTH_MAX + 1).run();
    run.expect_failure("SUBBOT_FAILED", "`deeper` > `deeper` failed with NESTING_TOO_DEEP");
    assert!(!run.reason().message.contains("SUBBOT_FAILED"));
}

#[test]
fn a_child_gets_the_member_that_its_parent_leased() {
    let child = "vars:\n  _lease_port: string\n\ntool t:\n  \
                 command: `echo {{vars._lease_port}} $BOTFERRY_RUN_ID`\n\n\
                 workflow child:\n  entry: t\n  t -> done\n";
    let source = "subbot kid:\n  source: \"child.bot\"\n  needs: [port]\n\n\
                  workflow w:\n  entry: kid\n  resources:\n    port: [\"p1\"]\n  kid -> done\n";
    let run = bot(source).file("child.bot", child).run();
    assert_eq!(run.result("kid"), format!("p1 {}", run.log.children[0].0));
}

#[test]
fn a_scalar_is_printed_for_a_childs_string_var() {
    let source = "vars:\n  v: json\n\nsubbot kid:\n  source: \"child.bot\"\n  \
                  with { text: \"{{vars.v}}\" }\n\nworkflow w:\n  entry: kid\n  kid -> done\n";
    let launch = bot(source).file("child.bot", ECHO);
    for text in ["42", "0.5", "true"] {
        assert_eq!(launch.clone().var("v", text).run().outputs()["kid"]["got"]["text"], text);
    }
    launch.var("v", "[1]").run().expect("INVALID_INPUT");
}

#[test]
fn an_empty_router_or_emit_is_not_a_childs_output() {
    let last = |node: &str, with: &str| {
        let child = format!(
            "compute c:\n  expr:\n    ok: \"true\"\n\n{node}\n\n\
             workflow child:\n  entry: c\n  c -> z {with}\n  z -> done\n"
        );
        parent("", &child).run().outputs()["kid"].clone()
    };
    let router = "router z:\n  mode: condition";
    assert_eq!(last(router, ""), json!({"ok": true}));
    assert_eq!(last("emit z:\n  event: e", ""), json!({"ok": true}));
    assert_eq!(last(router, r#"with { a: "b" }"#), json!({"a": "b"}));
    assert_eq!(last("tool z:\n  command: `echo {}`", ""), json!({}));
}
