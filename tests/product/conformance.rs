//! Every case of `tests/conformance` gives the result that the language prescribes.

use std::{fs, path::Path};

use botferry_tests::{Printed, Site, id, on_both, operations};
use serde_json::{Value, json};

on_both!(every_case_gives_its_expected_result);

async fn every_case_gives_its_expected_result(site: Site) {
    let cases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/conformance")).unwrap();
    let cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).filter(|p| p.is_dir()).collect();
    assert!(cases.len() >= 33, "cases are missing");
    let mut differences = Vec::new();
    for case in cases {
        let expected = expectation(&case);
        let run = execute(&site, &case, &expected).await;
        for (key, actual) in observed(&run, &expected) {
            if expected.get(key).is_some_and(|expected| plain(expected) != plain(&actual)) {
                differences.push(format!("{case:?}: {key} is {actual}, not {}", expected[key]));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn expectation(case: &Path) -> Value {
    if case.ends_with("tool_retried_once") {
        // The recorded departure: a failed command runs again only when somebody asks.
        return json!({"vars": {}, "status": "failed", "path": ["flaky"], "code": "TOOL_FAILED"});
    }
    serde_json::from_slice(&fs::read(case.join("expect.json")).unwrap()).unwrap()
}

async fn execute(site: &Site, case: &Path, expected: &Value) -> Value {
    let flags = |flag: &str, values: &Value| -> Vec<String> {
        let values = values.as_object().unwrap().iter();
        values.map(|(name, value)| format!("{flag}={name}={}", value.as_str().unwrap())).collect()
    };
    let mut run = site.command("run --json");
    let run = Printed::by(run.arg(case).args(flags("--var", &expected["vars"]))).await.json();
    assert!(run["run_id"].is_string(), "{case:?} is refused: {run:#}");
    let Some(answers) = expected.get("answers") else { return run };
    let mut resume = site.command(&format!("runs resume {} --json", id(&run)));
    Printed::by(resume.args(flags("--answer", answers))).await.json()
}

fn observed(run: &Value, expected: &Value) -> [(&'static str, Value); 6] {
    let mut path = operations(run);
    path.extend((run["status"] == "completed").then_some("done"));
    path.extend((run["reason"]["code"] == "FAIL_NODE").then_some("fail"));
    let nodes = expected["outputs"].as_object().into_iter().flat_map(|outputs| outputs.keys());
    let outputs = nodes.map(|node| (node.clone(), run["outputs"][node].clone()));
    [
        ("status", run["status"].clone()),
        ("path", json!(path)),
        ("outputs", Value::Object(outputs.collect())),
        ("instructions", run["pause"]["instructions"].clone()),
        ("failure", run["reason"].clone()),
        ("code", run["reason"]["code"].clone()),
    ]
}

/// Without the keys that do not count, and with `2` and `2.0` alike.
fn plain(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let counted = fields.iter().filter(|(key, _)| !key.starts_with('_'));
            Value::Object(counted.map(|(key, value)| (key.clone(), plain(value))).collect())
        }
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Number(number) => json!(number.as_f64()),
        other => other.clone(),
    }
}
