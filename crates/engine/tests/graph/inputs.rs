//! Launch values, presets and defaults.

use botferry_engine::graph::{Inputs, bind_inputs};
use botferry_types::Coded;
use serde_json::{Value, json};

use crate::driver::{bot, fields};

const VARS: &str = r#"
vars:
  text: string = "$WHO/${WHO}/${NOBODY}/${NOBODY:-d}/$5x/$"
  flag: bool
  count: int = 1
  ratio: float
  data: json = `{"who": "${WHO}"}`
  list: string[] = "a, b"
  level: string [enum: "low", "high"] = "low"
  tag: string [matching: "^v[0-9]+$"]

presets:
  loud:
    text: "${WHO}!"
    count: 2

compute c:
  expr:
    all: "vars"

workflow w:
  entry: c
  c -> done
"#;

fn bind(vars: Value, preset: Option<&str>, budget: Value) -> Result<Inputs, String> {
    let bound = bind_inputs(
        &bot(VARS).plan(),
        Inputs {
            vars: fields(vars),
            preset: preset.map(Into::into),
            budget: fields(budget),
            rehearsal: None,
        },
    );
    bound.map_err(|error| format!("{}: {error}", error.code()))
}

#[test]
fn text_and_typed_values_bind_alike_and_again() {
    let text =
        json!({"flag": "YES", "count": " 3 ", "ratio": "0.5", "data": "[1]", "list": "x , y"});
    let typed = json!({"flag": true, "count": 3, "ratio": 0.5, "data": [1], "list": ["x", "y"]});
    assert_eq!(bind(text, None, json!({})).unwrap().vars, fields(typed.clone()));
    for vars in [typed, json!({"data": "\"5\""}), json!({"data": "{oops"}), json!({"text": "7"})] {
        let once = bind(vars, Some("loud"), json!({"max_duration": "1h30m"})).unwrap();
        let again = bind(once.vars.clone().into(), Some("loud"), once.budget.clone().into());
        assert_eq!(again, Ok(once));
    }
}

#[test]
fn a_wrong_choice_is_refused_by_name() {
    for (vars, refusal) in [
        (json!({"cuont": "1"}), "unknown_var: the bot has no var \"cuont\""),
        (json!({"count": "1.5"}), "invalid_var: var `count` must be of type int, not \"1.5\""),
        (json!({"count": true}), "var `count`"),
        (json!({"count": "99999999999999999999"}), "var `count`"),
        (json!({"flag": "maybe"}), "var `flag`"),
        (json!({"ratio": "NaN"}), "var `ratio`"),
        (json!({"text": 7}), "var `text`"),
        (json!({"list": [1]}), "var `list`"),
        (json!({"level": "medium"}), "one of"),
        (json!({"tag": "v1; x"}), "a match of"),
    ] {
        let error = bind(vars, None, json!({})).unwrap_err();
        assert!(error.contains(refusal), "{error}");
    }
    assert!(bind(json!({}), Some("quiet"), json!({})).unwrap_err().contains("preset \"quiet\""));
    for (key, value) in [
        ("max_speed", json!(1)),
        ("max_duration", json!("soon")),
        ("max_duration", json!(30)),
        ("max_iterations", json!(-1)),
        ("max_cost_usd", json!("inf")),
    ] {
        let error = bind(json!({}), None, json!({key: value})).unwrap_err();
        assert!(error.starts_with("invalid_budget") && error.contains(key), "{error}");
    }
}

#[test]
fn defaults_and_presets_expand_and_launch_values_do_not() {
    let mut launch = bot(VARS).env("WHO", "a\"da");
    let defaults = json!({
        "text": "a\"da/a\"da///x/$", "count": 1, "data": {"who": "a\"da"}, "list": ["a", "b"], "level": "low",
    });
    assert_eq!(launch.run().outputs()["c"]["all"], defaults);
    launch.inputs.preset = Some("loud".into());
    let preset = &launch.run().outputs()["c"]["all"];
    assert_eq!((&preset["text"], &preset["count"]), (&json!("a\"da!"), &json!(2)));
    let given = &launch.var("text", "${WHO} costs $5").run().outputs()["c"]["all"];
    assert_eq!((&given["text"], &given["count"]), (&json!("${WHO} costs $5"), &json!(2)));
}

#[test]
fn a_required_attachment_needs_a_file_in_the_bundle() {
    let source = format!("attachments:\n  notes: file\n    required: true\n{VARS}");
    let error = bind_inputs(&bot(&source).plan(), Inputs::default());
    assert!(error.unwrap_err().to_string().contains("attachment `notes` is required"));
}

#[test]
fn the_order_of_keys_reaches_neither_a_plan_nor_a_checkpoint() {
    let source = r#"
vars:
  written: json = `OBJECT`
  given: json
  set: json
tool print:
  command: `echo '{"b": {"d": 1, "c": 2}, "a": 3}'`
compute all:
  expr:
    text: "join(keys(outputs.print.b), '')"
    all: "vars"
workflow w:
  entry: print
  print -> all -> done
"#;
    let saved =
        [r#"{"z": {"y": 1, "x": 2}, "w": 3}"#, r#"{"w": 3, "z": {"x": 2, "y": 1}}"#].map(|text| {
            let object: Value = serde_json::from_str(text).unwrap();
            let mut launch = bot(&source.replace("OBJECT", text))
                .file("presets/p.md", &format!("---\nvars: {{set: {text}}}\n---\n"))
                .var("given", object.clone());
            launch.inputs.preset = Some("p".into());
            for key in object.as_object().unwrap().keys() {
                launch = launch.budget(if key == "z" { "max_tokens" } else { "max_iterations" }, 9);
            }
            let (plan, inputs) = (launch.plan(), launch.inputs.clone());
            let inputs = bind_inputs(&plan, inputs).unwrap();
            let (workflow, run) = (plan.entry_workflow(), launch.run_once());
            assert_eq!(run.outputs()["all"]["text"], "cd");
            json!([workflow.vars, workflow.presets, inputs, run.entries]).to_string()
        });
    assert_eq!(saved[0], saved[1]);
}
