//! A plan's encoding and its drawings.

use botferry_lang::{Plan, PlanError, compile};
use serde_json::{Value, json};

use crate::{cases::cases, graph::bot, support::*, text::computing};

#[test]
fn the_same_source_gives_the_same_bytes() {
    for (_, mut files) in cases("ok") {
        let first = valid(compile(&mut files, ENTRY)).to_bytes();
        assert!(first == valid(compile(&mut files, ENTRY)).to_bytes());
    }
}

fn decode_edited(text: &str, pointer: &str, value: Value) -> Result<Plan, PlanError> {
    let mut plan: Value = serde_json::from_slice(&valid(compile_text(text)).to_bytes()).unwrap();
    *plan.pointer_mut(pointer).unwrap() = value;
    Plan::from_bytes(&serde_json::to_vec(&plan).unwrap())
}

#[test]
fn another_format_or_an_unknown_field_is_refused() {
    let newer = Plan::from_bytes(br#"{"novelty": 1, "format": 2}"#);
    assert!(matches!(newer, Err(PlanError::Format(2))));
    let fail = json!({"novelty": 1});
    let unknown = decode_edited(EMPTY_WORKFLOW, "/workflows/0/nodes/1/kind/fail", fail);
    assert!(matches!(unknown, Err(PlanError::Decode(_))));
}

#[test]
fn a_plan_that_would_mislead_an_interpreter_is_refused() {
    let text = computing("map(l, x => -x)");
    let terms = "/workflows/0/nodes/2/kind/compute/0/1/terms";
    let deep: Vec<_> = (0..256).map(|id| json!({"not": id})).collect();
    for (pointer, value) in [
        ("/entry", json!(1)),
        ("/workflows/0/entry", json!(3)),
        ("/workflows/0/edges/0/to", json!(3)),
        ("/workflows/0/nodes/2/outgoing/0", json!(1)),
        (terms, json!([])),
        (terms, json!([vec![json!({"bool": true})], deep].concat())),
        (&format!("{terms}/0/path/root"), json!({"output": 9})),
        (&format!("{terms}/0/path/root"), json!({"loop": 0})),
        (&format!("{terms}/0/path/root"), json!({"local": 0})),
        (&format!("{terms}/1/path/root"), json!({"local": 1})),
        (&format!("{terms}/2/negate"), json!(2)),
        (&format!("{terms}/3/call/0"), json!("reduce")),
    ] {
        let decoded = decode_edited(&text, pointer, value);
        assert!(matches!(decoded, Err(PlanError::Inconsistent(_))), "{pointer}");
    }
}

#[test]
fn drawings_keep_a_guards_text_inside_its_label() {
    let plan =
        valid(compile_text(&bot("", "end -> done; end -> end when `x == '\"]<b>\\\\'` as l(2)")));
    let mermaid = r#"flowchart TD
  n0(["done"])
  n2{"router end"}
  start(( )) --> n2
  n2 --> n0
  n2 -.->|"x == '#34;#93;#60;b#62;#92;#92;', l(2)"| n2
"#;
    assert_eq!(plan.to_mermaid(), mermaid);
    let edge = r#"  n2 -> n2 [label="x == '\"]<b>\\\\', l(2)", style=dashed];"#;
    assert!(plan.to_dot().lines().any(|line| line == edge), "{}", plan.to_dot());
}
