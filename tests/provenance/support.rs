//! Bots that write files, and questions about them.

use botferry_tests::{Printed, Site, id};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

pub fn sha256(content: &str) -> String {
    hex::encode(Sha256::digest(content))
}

/// `report OPERATION FROM PATH` is at hand in its command.
pub fn tool(name: &str, command: &str) -> String {
    let report = r#"report() { printf '{"operation":"%s","from":"%s","path":"%s"}\n' "$@" >> "$TMPDIR/$BOTFERRY_OPERATION_KEY.origins"; }"#;
    format!("tool {name}:\n  command: |\n    set -e; {report}\n    {command}\n")
}

/// Tools that run one after the other. A step without a command is declared by the caller.
pub fn chain(steps: &[(&str, &str)]) -> String {
    let tools = steps.iter().filter(|(_, command)| !command.is_empty());
    let tools: String = tools.map(|(name, command)| tool(name, command)).collect();
    let names: Vec<_> = steps.iter().map(|(name, _)| *name).chain(["done"]).collect();
    let edges: String = names.windows(2).map(|it| format!("  {} -> {}\n", it[0], it[1])).collect();
    format!("dsl: 2\n{tools}workflow w:\n  entry: {}\n{edges}", names[0])
}

/// The run must complete, and its records must verify.
pub async fn run_chain(site: &Site, steps: &[(&str, &str)]) -> Value {
    site.write("bot/main.bot", chain(steps));
    let run = site.json(0, "run bot").await;
    site.json(0, &format!("runs verify {}", id(&run))).await;
    run
}

/// Asks whether a path, which options may follow, holds this content. The answer must be `status`.
pub async fn ask(site: &Site, run: &Value, path: &str, content: &str, status: &str) -> Value {
    let words = format!("provenance {} {path} --sha256 {} --json", id(run), sha256(content));
    let printed = Printed::by(&mut site.command(&words)).await;
    assert_eq!(printed.json()["status"], status, "{path}: {}", printed.stdout);
    printed.exited(i32::from(status != "exact")).json()
}

/// Each record as `OPERATION PATH by NODE`.
pub fn story(records: &Value) -> Vec<String> {
    let line = |found: &Value| {
        let parts = ["/record/operation", "/record/path", "/cause/operations/0/node"];
        let [operation, path, node] = parts.map(|it| found.pointer(it).unwrap().as_str().unwrap());
        format!("{operation} {path} by {node}")
    };
    records.as_array().unwrap().iter().map(line).collect()
}

/// The story of a path that must hold this content.
pub async fn exact(site: &Site, run: &Value, path: &str, content: &str) -> Vec<String> {
    story(&ask(site, run, path, content, "exact").await["chain"])
}

pub async fn records(site: &Site, run: &Value, words: &str) -> Value {
    site.json(0, &format!("provenance {} {words}", id(run))).await
}
