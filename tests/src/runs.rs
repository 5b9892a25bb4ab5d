//! Writes small bots, and reads their runs.

use std::fmt::Display;

use serde_json::Value;

/// A bot whose only node is the tool `step`. Declarations may be appended.
pub fn one_tool(command: &str) -> String {
    let command = command.replace('\n', "\n    ");
    format!(
        "dsl: 2\ntool step:\n  command: |\n    {command}\nworkflow w:\n  entry: step\n  step -> done\n"
    )
}

/// Bytes that do not compress, and are the same each time.
pub fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut noise);
    noise
}

#[track_caller]
pub fn id(run: &Value) -> &str {
    run["run_id"].as_str().unwrap_or_else(|| panic!("this is no run: {run:#}"))
}

/// What a tool printed, where that was not a JSON object.
#[track_caller]
pub fn result<'a>(run: &'a Value, node: &str) -> &'a str {
    let result = run["outputs"][node]["result"].as_str();
    result.unwrap_or_else(|| panic!("`{node}` has no result: {run:#}"))
}

/// One text field of each item of a list.
#[track_caller]
pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap_or_else(|| panic!("this is no list: {list:#}"));
    items.iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// The nodes that a run executed, in order.
#[track_caller]
pub fn operations(run: &Value) -> Vec<&str> {
    column(&run["operations"], "node")
}

#[track_caller]
pub fn assert_mentions(text: impl Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text:.4000}");
    }
}
