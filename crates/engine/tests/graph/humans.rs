//! Questions and answers.

use botferry_engine::graph::check_answer;
use botferry_types::Coded;
use serde_json::json;

use crate::driver::{bot, fields};

pub const GATE: &str = r#"
vars:
  facts: json

schema reply:
  ok: bool
  count: int
  tags: string[]
  level: string [enum: "low", "high"]
  extra: json

prompt ask:
  {{input.facts.n}} {{input.facts.absent}}|
  {{input.facts.flat}}
  {{input.facts.deep}}

human gate:
  output: reply
  instructions: ask

workflow w:
  entry: gate
  gate -> done when ok
  gate -> gate when not ok as again(2)
"#;

#[test]
fn instructions_are_written_for_a_person() {
    let facts = json!({"n": 3, "flat": ["a", 1], "deep": {"k": "v"}});
    let run = bot(GATE).var("facts", facts.clone()).run();
    let question = &run.questions()[0];
    assert_eq!(question.instructions, "3 |\n- a\n- 1\n```json\n{\n  \"k\": \"v\"\n}\n```");
    assert_eq!(question.input, json!({"facts": facts}));
    assert_eq!(
        (question.fields[2].type_name.as_str(), question.fields[3].choices.len()),
        ("string[]", 2)
    );
}

#[test]
fn answers_are_converted_and_a_wrong_one_is_refused_by_name() {
    let mut run = bot(GATE).run();
    let question = run.questions()[0].clone();
    let good = json!({"ok": "true", "count": 2, "tags": "a, b", "level": "low", "extra": "\"5\""});
    for (name, value) in [
        ("ok", Some(json!("maybe"))),
        ("count", Some(json!("2.5"))),
        ("tags", Some(json!([1]))),
        ("level", Some(json!("medium"))),
        ("surprise", Some(json!(1))),
        ("count", None),
    ] {
        let mut values = fields(good.clone());
        values.remove(name);
        values.extend(value.map(|value| (name.to_owned(), value)));
        let error = check_answer(&question, values).unwrap_err();
        assert!(error.code() == "invalid_answer" && error.to_string().contains(name), "{error}");
    }
    let checked = check_answer(&question, fields(good)).unwrap();
    assert_eq!(check_answer(&question, checked.clone()).unwrap(), checked);
    let output = json!({"ok": true, "count": 2, "tags": ["a", "b"], "level": "low", "extra": "5"});
    assert_eq!(run.answer(checked.into()).expect("completed").outputs()["gate"], output);
}

#[test]
fn an_answer_serves_one_visit_and_survives_a_crash() {
    let mut run = bot(GATE).run();
    let first = run.questions()[0].operation_key.clone();
    let no = fields(json!({"ok": false, "count": 0, "tags": [], "level": "low", "extra": null}));
    for _ in 0..2 {
        let mut machine = run.machine().unwrap();
        machine.answer(&first, no.clone());
        run.commit(machine.take_changes());
        assert_ne!(run.attempt().questions()[0].operation_key, first);
        assert_eq!(run.path(), "gate gate");
    }
}

#[test]
fn a_running_interpreter_takes_an_answer_too() {
    let mut run =
        bot("human h:\n  description: \"x\"\n\nworkflow w:\n  entry: h\n  h -> done\n").launch();
    let mut machine = run.machine().unwrap();
    run.advance(&mut machine, &mut Vec::new());
    let question = run.questions()[0].clone();
    assert!(check_answer(&question, fields(json!({}))).is_err());
    machine.answer(&question.operation_key, fields(json!({"any": "7"})));
    run.advance(&mut machine, &mut Vec::new());
    assert_eq!(run.expect("completed").outputs()["h"], json!({"any": "7"}));
}

#[test]
fn branches_ask_together_once_their_siblings_have_finished() {
    let mut run = bot(r#"
router split:
  mode: fan_out_all

human first:
  description: "one"

human second:
  description: "two"

emit agreed:
  event: "go"

wait listen:
  event: "go"
  timeout: "1s"

tool build:
  command: `echo x >> built`

compute collect:
  await: wait_all
  expr:
    both: "outputs.first.word + outputs.second.word"

workflow w:
  entry: split
  split -> first
  split -> second
  split -> listen
  split -> build
  first -> collect
  second -> agreed
  agreed -> collect
  listen -> collect
  build -> collect
  collect -> done
"#)
    .run();
    let nodes: Vec<_> = run.questions().iter().map(|question| question.node.as_str()).collect();
    assert_eq!((nodes, run.read("built").as_str()), (vec!["first", "second"], "x\n"));
    assert_eq!(run.answer(json!({"word": "a"})).questions().len(), 1);
    run.answer(json!({"word": "b"})).expect("completed");
    assert_eq!(
        (&run.outputs()["collect"]["both"], run.read("built").as_str()),
        (&json!("ab"), "x\n")
    );
}

#[test]
fn all_missing_and_mistyped_answers_are_reported_at_once() {
    let run = bot(GATE).run();
    let values = fields(json!({"ok": "maybe", "tags": ["a", 1], "extra": 1}));
    let error = check_answer(&run.questions()[0], values).unwrap_err();
    for part in ["`ok` must be", "a list with 1 at index 1", "for `count`", "for `level`"] {
        assert!(error.to_string().contains(part), "{error}");
    }
    assert_eq!(error.hint().unwrap(), "add `--answer count=VALUE --answer level=VALUE`");
}
