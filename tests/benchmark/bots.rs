//! The bots that are measured, each with the result that it must give.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub const CHAIN_STEPS: usize = 20;

pub struct Bot {
    /// Also its directory's name.
    pub name: String,
    pub source: String,
    /// Every node with its last output.
    outputs: Vec<(String, Value)>,
}

pub fn w1() -> Bot {
    Bot::tools(1).named("W1")
}

pub fn w2() -> Bot {
    Bot::tools(CHAIN_STEPS).named("W2")
}

pub fn w3() -> Bot {
    Bot::computes(CHAIN_STEPS).named("W3")
}

const COUNTER: &str = "schema counter:\n  count: int\n\n";

fn node(step: usize) -> String {
    format!("step{step}")
}

fn compute(step: usize, count: &str) -> String {
    format!("compute step{step}:\n  output: counter\n  expr:\n    count: \"{count}\"\n\n")
}

/// Goes through the steps in order, unless one of `first_edges` leads elsewhere.
fn workflow(steps: usize, first_edges: &str) -> String {
    let edges = (1..steps).map(|step| format!("  step{step} -> step{}\n", step + 1));
    let edges: String = edges.collect();
    format!(
        "workflow main:\n  entry: step1\n  worktree: none\n{first_edges}{edges}  step{steps} -> done\n"
    )
}

impl Bot {
    /// A chain of tools, from each one's command and what it prints.
    pub fn commands(name: &str, steps: &[(&str, &str)]) -> Self {
        let (mut source, mut outputs) = (String::new(), Vec::new());
        for ((command, printed), step) in steps.iter().zip(1..) {
            source += &format!("tool step{step}:\n  command: `{command}`\n\n");
            outputs.push((node(step), json!({"result": printed})));
        }
        Self { name: name.into(), source: source + &workflow(steps.len(), ""), outputs }
    }

    pub fn tools(steps: usize) -> Self {
        Self::commands(&format!("tools-{steps}"), &vec![("/bin/true", ""); steps])
    }

    /// Each node adds one to the count of the node before it.
    pub fn computes(steps: usize) -> Self {
        let later =
            (2..=steps).map(|step| compute(step, &format!("outputs.step{}.count + 1", step - 1)));
        let later: String = later.collect();
        Self {
            name: format!("computes-{steps}"),
            source: [COUNTER, &compute(1, "1"), &later, &workflow(steps, "")].concat(),
            outputs: (1..=steps).map(|step| (node(step), json!({"count": step}))).collect(),
        }
    }

    /// One compute node that is executed `passes` times, at least twice.
    pub fn looping(passes: usize) -> Self {
        let back = format!("  step1 -> step1 as again({})\n", passes - 1);
        Self {
            name: format!("loop-{passes}"),
            source: [COUNTER, &compute(1, "loop.again.iteration + 1"), &workflow(1, &back)]
                .concat(),
            outputs: vec![(node(1), json!({"count": passes}))],
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Returns the bundle's directory.
    pub fn write(&self, catalog: &Path) -> Result<PathBuf> {
        let directory = catalog.join(&self.name);
        fs::create_dir(&directory)?;
        fs::write(directory.join("main.bot"), &self.source)?;
        Ok(directory)
    }

    pub fn steps(&self) -> usize {
        self.outputs.len()
    }

    pub fn launch(&self) -> Value {
        json!({"bot": self.name})
    }

    pub fn check(&self, run: &Value) -> Result<()> {
        let (name, status) = (&self.name, &run["status"]);
        ensure!(status == "completed", "a run of {name} is {status}: {}", run["reason"]);
        for (node, expected) in &self.outputs {
            let output = &run["outputs"][node];
            ensure!(output == expected, "{node} of {name} gave {output}, not {expected}");
        }
        Ok(())
    }
}
