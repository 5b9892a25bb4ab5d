//! Graphs with edges drawn at random, which no author would write. Whatever compiles must keep the
//! protocol without a panic, even when it is restored on another such graph.

use botferry_engine::graph::{Machine, Standing};
use fastrand::Rng;
use serde_json::json;

use crate::driver::{Bot, Run, bot, exited, fields};

const NODES: [(&str, &str); 12] = [
    ("router", "mode: fan_out_all"),
    ("router", "mode: fan_out_each\n  over: \"[1, 2]\""),
    ("router", "mode: round_robin"),
    ("router", "mode: condition\n  needs: [slot]"),
    ("compute", "await: best_effort\n  expr:\n    ok: \"true\""),
    ("compute", "await: wait_all\n  expr:\n    ok: \"false\""),
    ("tool", "parallel_safe: true\n  needs: [slot]\n  command: `echo`"),
    ("tool", "parallel_safe: true\n  command: `echo`\n  postcondition: `exit 1`"),
    ("subbot", "source: \"main.bot\"\n  isolated: true\n  needs: [slot]"),
    ("human", "description: \"x\""),
    ("emit", "event: \"e\""),
    ("wait", "event: \"e\"\n  timeout: \"5s\""),
];

/// Nodes `n0` to `n5` in a row, with shortcuts and back-edges.
fn tangle(random: &mut Rng) -> Bot {
    let (mut nodes, mut edges) = (String::new(), String::new());
    let after = |random: &mut Rng, n: usize| match random.usize(n + 1..9) {
        6 | 7 => "done".into(),
        8 => "fail".into(),
        later => format!("n{later}"),
    };
    for n in 0..6 {
        let (kind, body) = NODES[random.usize(..NODES.len() + 3) % NODES.len()];
        nodes += &format!("{kind} n{n}:\n  {body}\n\n");
        let next = if n == 5 { "halt".into() } else { format!("n{}", n + 1) };
        edges += &format!("  n{n} -> {next}\n");
        if body.contains("fan_out_each") {
            continue;
        }
        if body.contains("fan_out_all") || body.contains("round_robin") {
            edges += &format!("  n{n} -> {}\n", after(random, n));
        } else if n == 5 || random.bool() {
            edges += &format!("  n{n} -> {} when \"ok\"\n", after(random, n));
        }
        if random.usize(..5) == 0 {
            edges += &format!("  n{n} -> n{} as l{n}(1)\n", random.usize(..=n));
        }
    }
    bot(&format!(
        "{nodes}fail halt:\n  resumable: true\n\nworkflow w:\n  entry: n0\n  resources:\n    slot: 1\n{edges}"
    ))
}

/// Drives for a while, with random results. Returns whether the run ended.
fn stumble(run: &mut Run, mut machine: Machine, random: &mut Rng) -> bool {
    let mut calls = Vec::new();
    for _ in 0..random.usize(1..20) {
        let (_, stopped) = run.advance(&mut machine, &mut calls);
        stopped.into_iter().for_each(|ticket| machine.tool_ended(ticket, exited(143, "")));
        match &run.standing {
            Standing::Ended(outcome) => {
                assert!(!format!("{outcome:?}").contains("DEADLOCK"));
                assert!(run.log.open.is_empty() && run.log.live_children.is_empty());
                return true;
            }
            Standing::Halted { .. } => machine = run.machine().unwrap(),
            Standing::Asking(questions) => {
                machine.answer(&questions[0].operation_key, fields(json!({"ok": random.bool()})));
            }
            Standing::Waiting { wake_at: Some(at) } if calls.is_empty() => run.clock = *at,
            _ if calls.is_empty() => {}
            _ => {
                let call = calls.swap_remove(random.usize(..calls.len()));
                machine
                    .tool_ended(call.ticket, exited((random.u8(..5) == 0).into(), "{\"ok\":true}"));
            }
        }
    }
    false
}

#[test]
fn any_graph_runs_and_restores_on_any_other() {
    let (mut ended, mut carried_over) = (0, 0);
    for seed in 0..400 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        let mut run = tangle(random).launch();
        for _ in 0..3 {
            let machine = run.machine().unwrap();
            if stumble(&mut run, machine, random) {
                ended += 1;
                break;
            }
        }
        (run.plan, run.log) = (tangle(random).plan(), Default::default());
        run.id = "run-2".parse().unwrap();
        match run.machine() {
            Ok(machine) => carried_over += usize::from(stumble(&mut run, machine, random)),
            Err(reason) => assert_eq!(reason.code, "CHECKPOINT_MISMATCH"),
        }
    }
    assert!(ended > 100 && carried_over > 50, "{ended} {carried_over}");
}
