//! Random workflows, run once without a break and then with a crash after every advance.
//!
//! The driver checks on the way that nothing starts after its end. A tool's result follows from
//! its position alone, so every schedule must give the same outputs and the same keys.

use botferry_engine::graph::{ToolCall, ToolResult};
use botferry_types::Digest;
use fastrand::Rng;
use serde_json::json;

use crate::driver::{Bot, Run, bot, exited};

/// Writes nested blocks, each with one way in and one way out.
struct Generator {
    random: Rng,
    nodes: String,
    edges: String,
    count: usize,
    may_call: bool,
}

impl Generator {
    fn workflow(seed: u64, may_call: bool) -> String {
        let random = Rng::with_seed(seed);
        let mut generator =
            Self { random, nodes: String::new(), edges: String::new(), count: 0, may_call };
        let (first, last) = generator.block(if may_call { 4 } else { 2 }, true);
        let Self { nodes, edges, .. } = generator;
        format!(
            "vars:\n  v: json\n\n{nodes}workflow w:\n  entry: {first}\n  resources:\n    slot: 2\n\
             {edges}  {last} -> done\n"
        )
    }

    fn node(&mut self, kind: &str, body: &str) -> String {
        self.count += 1;
        let name = format!("n{}", self.count);
        self.nodes += &format!("{kind} {name}:\n  {body}\n\n");
        name
    }

    fn compute(&mut self, more: &str) -> String {
        self.node(
            "compute",
            &format!("expr:\n    v: \"input.v\"\n    all: \"keys(outputs)\"\n  {more}"),
        )
    }

    fn edge(&mut self, from: &str, to: &str, clause: &str) {
        self.edges += &format!("  {from} -> {to} {clause} with {{ v: \"{{{{input.v}}}}\" }}\n");
    }

    /// Only one branch of a `fan_out_all` may hold tools.
    fn block(&mut self, depth: usize, tools: bool) -> (String, String) {
        let shape = if depth == 0 { 0 } else { self.random.usize(0..7) };
        if shape == 0 {
            let node = self.leaf(tools);
            return (node.clone(), node);
        }
        let (first, last) = self.block(depth - 1, tools);
        let awaits = ["await: wait_all", "await: best_effort"][self.random.usize(0..2)];
        let (start, end) = match shape {
            1 | 2 => {
                let (next, end) = self.block(depth - 1, tools);
                self.edge(&last, &next, "");
                return (first, end);
            }
            3 => {
                let (start, end) = (self.compute(""), self.compute(""));
                self.edge(&end, &start, &format!("as l{end}(2)"));
                (start, end)
            }
            4 => {
                let (start, end) = (self.node("router", "mode: fan_out_all"), self.compute(awaits));
                let (other_first, other_last) = self.block(depth - 1, false);
                self.edge(&start, &other_first, "");
                self.edge(&other_last, &end, "");
                (start, end)
            }
            _ => {
                let over = r#"[{"id":1,"on":[3]},{"id":2},{"id":3}]"#;
                let body =
                    format!("mode: fan_out_each\n  over: `{over}`\n  key: id\n  depends_on: on");
                (self.node("router", &body), self.compute(awaits))
            }
        };
        self.edge(&start, &first, "");
        self.edge(&last, &end, "");
        (start, end)
    }

    fn leaf(&mut self, tools: bool) -> String {
        let tool = "parallel_safe: true\n  command: `echo {{input.v}}`";
        match self.random.usize(0..8) {
            0 => self.node("human", "description: \"x\""),
            1 | 2 if self.may_call => {
                let body = "source: \"child.bot\"\n  isolated: true\n  needs: [slot]\n  \
                            with { v: \"{{input.v}}\" }";
                self.node("subbot", body)
            }
            3 if tools => self.node("tool", &format!("{tool}\n  needs: [slot]")),
            4 if tools => self
                .node("tool", &format!("{tool}\n  postcondition: `exit 1`\n  policy: best_effort")),
            5.. if tools => self.node("tool", tool),
            _ => self.compute(""),
        }
    }
}

fn digest_of(call: &ToolCall) -> String {
    Digest::of(format!("{} {:?}", call.operation.key, call.program)).hex()
}

fn succeeding(call: &ToolCall) -> ToolResult {
    let unmet = format!("{:?}", call.program).contains("exit 1");
    exited(unmet.into(), json!({"v": format!("x{}", &digest_of(call)[..8])}).to_string())
}

/// Fails about one in sixteen, but only in the first run.
fn failing(call: &ToolCall) -> ToolResult {
    let unlucky = digest_of(call).starts_with('0') && !call.operation.key.contains("next");
    if unlucky { exited(1, "") } else { succeeding(call) }
}

fn generated(seed: u64) -> Bot {
    bot(&Generator::workflow(seed, true)).file("child.bot", &Generator::workflow(!seed, false))
}

fn answer_all(run: &mut Run) {
    while run.status() == "asking" {
        let key = format!("x{}", run.questions()[0].operation_key);
        run.answer(json!({"v": key}));
    }
}

#[test]
fn crashes_and_the_order_of_tools_change_nothing() {
    let mut operations = 0;
    for seed in 0..60 {
        println!("seed {seed}");
        let bot = generated(seed).fake(succeeding);
        let [steady, crashing] = [bot.run_once(), bot.run_crashing(seed)].map(|mut run| {
            answer_all(&mut run);
            assert!(matches!(run.status(), "completed" | "degraded"), "{:?}", run.standing);
            run.log.executed.sort();
            run
        });
        assert_eq!(steady.standing, crashing.standing);
        assert_eq!(steady.entries, crashing.entries);
        assert_eq!(steady.log.ended, crashing.log.ended);
        assert_eq!(steady.log.executed, crashing.log.executed);
        operations += steady.log.ended.len();
    }
    assert!(operations > 1000, "{operations}");
}

#[test]
fn failures_end_alike_and_a_resume_repeats_no_finished_operation() {
    let mut resumed = 0;
    for seed in 100..180 {
        println!("seed {seed}");
        let bot = generated(seed).fake(failing);
        let [steady, mut crashing] = [bot.run_once(), bot.run_crashing(seed)].map(|mut run| {
            answer_all(&mut run);
            run
        });
        if matches!(steady.status(), "completed" | "degraded") {
            assert_eq!(steady.standing, crashing.standing);
            assert_eq!(steady.outputs(), crashing.outputs());
            continue;
        }
        let position = |key: &String| key.rsplit('-').next().unwrap().to_owned();
        let finished = crashing.log.ended.iter().filter(|(_, ending)| **ending == "completed");
        let finished: Vec<_> = finished.map(|(key, _)| position(key)).collect();
        assert!(crashing.reason().code.ends_with("_FAILED"));
        answer_all(crashing.resume());
        assert!(matches!(crashing.status(), "completed" | "degraded"), "{:?}", crashing.standing);
        assert!(!crashing.log.ended.keys().any(|key| finished.contains(&position(key))));
        resumed += 1;
    }
    assert!(resumed >= 5, "{resumed}");
}
