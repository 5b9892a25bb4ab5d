//! Tells whether a bot was written to work in a repository. The language has no word for that, so
//! the bot's own text decides.

use std::sync::LazyLock;

use botferry_lang::{Plan, plan::NodeKind};
use regex::Regex;
use serde_json::{Value, json};

use crate::ApiError;

const WAIVER: &str = "repository";

/// As in a shell or a prompt, or as a list of words in a script.
static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    let gap = r#"[ '",]+"#;
    let verbs = "init|clone|add|commit|diff|log|ls-files|merge-base|rev-parse|status";
    Regex::new(&format!(r#"(?-u:\b)git{gap}(?:-[Cc]{gap}[^ ,]+{gap})*({verbs})(?-u:\b)"#))
        .expect("a valid pattern")
});

fn add_verbs(value: &Value, verbs: &mut Vec<String>) {
    match value {
        Value::String(text) if text.contains("git") => {
            verbs.extend(COMMAND.captures_iter(text).map(|found| found[1].to_owned()));
        }
        Value::Array(items) => items.iter().for_each(|item| add_verbs(item, verbs)),
        Value::Object(fields) => fields.values().for_each(|field| add_verbs(field, verbs)),
        _ => {}
    }
}

/// What shows that the bot expects a repository, if anything does.
pub fn expectation(plan: &Plan) -> Option<String> {
    match plan.entry_workflow().settings.get("worktree").and_then(Value::as_str) {
        Some("none") => return None,
        Some(_) => return Some("it declares `worktree: auto`".into()),
        None => {}
    }
    let mut verbs = Vec::new();
    for workflow in &plan.workflows {
        workflow.prompts.iter().for_each(|prompt| add_verbs(&json!(prompt), &mut verbs));
        for node in &workflow.nodes {
            if let NodeKind::Tool(tool) = &node.kind {
                add_verbs(&json!(tool.action), &mut verbs);
            }
        }
    }
    if verbs.iter().any(|verb| verb == "init" || verb == "clone") {
        return None;
    }
    verbs.first().map(|verb| format!("it uses `git {verb}`")).or_else(|| project_var(plan))
}

/// A bot that only reads a project needs no git, and would pay a model to audit an empty directory.
fn project_var(plan: &Plan) -> Option<String> {
    let mut vars = plan.entry_workflow().vars.iter();
    let (name, _) =
        vars.find(|(_, var)| var.default.as_ref().is_some_and(|it| it == "${PROJECT_DIR}"))?;
    plan.calls_models().then(|| format!("its var `{name}` names the project's directory"))
}

pub fn check_none_expected(expectation: Option<&str>, without: &[String]) -> Result<(), ApiError> {
    let Some(sign) = expectation.filter(|_| !without.iter().any(|name| name == WAIVER)) else {
        return Ok(());
    };
    let message = format!("the bot expects a repository, since {sign}, and the launch names none");
    Err(ApiError::new("repo_required", message).hint(format!(
        "add --repo . or --repo URL; to run it in an empty directory, add --without {WAIVER}"
    )))
}
