//! The in-process backend.

mod journeys;
mod mcp;
mod tools;
mod wires;

use botferry_harness::{Answer, Prompt};
use serde_json::Value;

use crate::support::Stage;

const MODEL: &str = "anthropic/claude-haiku-4-5";

/// A bot whose only node is the agent `work`. What is appended, indented, joins the workflow.
fn one_agent(model: &str, properties: &str) -> String {
    let properties = properties.replace('\n', "\n  ");
    format!(
        "dsl: 2\nschema verdict:\n  ok: bool\nprompt role:\n  Be brief.\nprompt task:\n  Do the task.\n\
         agent work:\n  model: \"{model}\"\n  system: role\n  user: task\n  {properties}\n\
         workflow w:\n  entry: work\n  work -> done\n"
    )
}

impl Stage {
    fn last_prompt(&self) -> Prompt {
        self.provider.prompts().pop().expect("the model was asked")
    }

    /// Runs `bot`, whose agent makes these calls in one turn, and gives what it is told of each.
    async fn results_of(&self, calls: &[(&str, Value)]) -> Vec<String> {
        let add = |turn: Answer, (tool, arguments): &(&str, Value)| {
            turn.and_call(tool, arguments.clone())
        };
        self.provider.script([calls.iter().fold(Answer::default(), add), Answer::text("done")]);
        self.json(0, "run bot").await;
        self.last_prompt().tool_results()
    }

    /// Sets a variable for the runs from now on.
    async fn with(self, name: &'static str, value: &str) -> Self {
        let mut site = self.site.with_env([(name, value.to_owned())]);
        site.new_runner().await;
        Self { site, provider: self.provider }
    }
}
