//! Scripts that answer in place of models, tools and people.

use botferry_engine::graph::Rehearsal;
use serde_json::json;

use crate::{backend::agent, driver::bot};

const REVIEW: &str = r#"
schema verdict:
  ok: bool
agent write:
  user: "pass {{loop.again.iteration}}"
judge review:
  output: verdict
human approve:
  interaction: llm_or_human
  output: verdict
tool push:
  command: `exit 1`
workflow w:
  entry: write
  write -> review
  review -> approve when ok
  review -> write as again(9)
  approve -> push -> done
"#;

#[test]
fn answers_come_in_turn_and_the_last_repeats() {
    let script = json!({
        "write": {"command": "echo \"$BOTFERRY_PROMPT\" >> notes; echo wrote"},
        "review": [{"output": {"ok": false}}, {"output": "{\"ok\": false}"}, {"output": {"ok": true}}],
        "approve": {"output": {"ok": true}},
        "push": {"output": "pushed"},
    });
    let run = bot(REVIEW).rehearse(script).run();
    assert_eq!(run.read("notes"), "pass 0\npass 1\npass 2\n");
    assert_eq!(
        (run.result("push").as_str(), &run.outputs()["write"]["text"]),
        ("pushed", &json!("wrote"))
    );
    assert!(run.log.usage.is_empty());
}

#[test]
fn a_rehearsal_never_calls_a_model() {
    let run = bot(REVIEW).rehearse(json!({"write": {"output": "x"}})).run();
    run.expect_failure("REHEARSAL_UNSCRIPTED", "judge `review`");
    let run = agent("output: verdict").rehearse(json!({"a": {"output": {"ok": 1}}})).run();
    run.expect_failure("SCHEMA_MISMATCH", "the scripted answer");
}

#[test]
fn a_script_can_ask_and_spend() {
    let script =
        json!({"a": [{"question": "Sure?"}, {"output": "yes", "usage": {"output_tokens": 7}}]});
    let mut run = agent("").rehearse(script).run();
    assert_eq!(run.questions()[0].instructions, "Sure?");
    assert_eq!(run.answer(json!({"answer": "go"})).outputs()["a"]["_tokens"], 7);
}

#[test]
fn a_bad_script_is_refused_by_name() {
    let plan = bot(REVIEW).plan();
    for (script, wording) in [
        (json!([]), "must be an object"),
        (json!({"wrote": {"output": "x"}}), "\"wrote\": no agent"),
        (json!({"review": {"ok": true}}), "unknown field `ok`"),
        (json!({"review": []}), "is empty"),
        (json!({"review": {}}), "needs `output`"),
        (json!({"review": {"output": 1}}), "an object or text"),
        (json!({"push": {"question": "?"}}), "only an agent"),
    ] {
        let error = Rehearsal::read(script).and_then(|it| it.check(&plan)).unwrap_err().to_string();
        assert!(error.contains(wording), "{error}");
    }
}
