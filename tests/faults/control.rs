//! Cancel, pause and timeout reach every tool, and a run ends exactly once.

use std::time::Duration;

use botferry_harness::Held;
use serde_json::{Value, json};

use crate::stage::*;

/// Reports SIGTERM and carries on, so that only SIGKILL ends it.
fn stubborn(name: &str) -> String {
    format!(
        "trap 'tell term-{name}' TERM; (trap '' TERM; ask {name}) & wait; wait; echo {name} > {name}"
    )
}

/// A stubborn tool in a branch, and one in a child.
async fn launch_stubborn(stage: &Stage, timeout: Option<&str>) -> (String, [Held; 2]) {
    stage.parallel_bot(
        "stubborn",
        &[("b1", "tell b1"), ("b2", &stubborn("branch"))],
        &[("c1", "tell c1"), ("c2", &stubborn("child"))],
    );
    let run_id = stage.launch_with(json!({"bot": "stubborn", "timeout": timeout})).await;
    (run_id, [stage.held("branch").await, stage.held("child").await])
}

fn assert_warned_then_killed(stage: &Stage, tools: &[Held]) {
    assert!(tools.iter().all(Held::is_gone));
    let expected = ["b1", "branch", "c1", "child", "term-branch", "term-child"];
    assert_eq!(sorted(stage.witness.notes()), expected);
}

#[tokio::test]
async fn cancel_reaches_a_branch_and_a_child() {
    let stage = Stage::new().await;
    let runner = stage.runner().await;
    let (run_id, tools) = launch_stubborn(&stage, None).await;

    let run = document(&stage.cli(&["runs", "cancel", &run_id, "--json"]).await, 0);

    assert_eq!(run["status"], "cancelled");
    assert_warned_then_killed(&stage, &tools);
    stage.settles(&tools[1].call.run_id, "cancelled").await;
    assert!(attempt_directories(runner.scratch()).is_empty());
}

#[tokio::test]
async fn a_timeout_reaches_a_branch_and_a_child() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let (run_id, tools) = launch_stubborn(&stage, Some("6s")).await;

    let run = stage.settles(&run_id, "timed_out").await;

    assert_eq!(run["reason"]["code"], "TIMEOUT");
    assert_warned_then_killed(&stage, &tools);
    stage.settles(&tools[1].call.run_id, "cancelled").await;
}

#[tokio::test]
async fn pause_reaches_a_branch_and_a_child_and_resume_continues_both() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let (run_id, tools) = launch_stubborn(&stage, None).await;

    stage.steer(&run_id, "pause").await;

    assert_eq!(stage.settles(&run_id, "paused").await["reason"]["code"], "operator");
    assert_warned_then_killed(&stage, &tools);
    stage.settles(&tools[1].call.run_id, "paused").await;

    assert_eq!(stage.steer(&run_id, "resume").await, run_id);
    for before in &tools {
        let again = stage.held(&before.call.note).await;
        assert_eq!(again.call.operation_key, before.call.operation_key);
        again.release().await;
    }
    assert_eq!(result(&stage.settles(&run_id, "completed").await, "join"), "branch\nchild");
    assert_eq!(stage.witness.notes().iter().filter(|note| note.ends_with('1')).count(), 2);
}

#[tokio::test]
async fn a_run_without_a_live_owner_is_cancelled_and_never_executes_again() {
    let stage = Stage::new().await;
    let mut doomed = stage.short_lived_runner().await;
    let orphan = stage.launch_chain(&THREE_STEPS).await;
    let _second = stage.held("second").await;
    doomed.kill();
    let queued = stage.launch("first").await;

    for run_id in [&queued, &orphan] {
        stage.steer(run_id, "cancel").await;
    }
    let _runner = stage.runner_with(&[("BOTFERRY_SLOTS", "1")]).await;

    assert_eq!(attempts(&stage.settles(&orphan, "cancelled").await), 1);
    // One slot takes messages in order, so the cancelled run's has been seen by now.
    stage.settles(&stage.launch_chain(&[("later", "tell later")]).await, "completed").await;
    assert_eq!(attempts(&stage.settles(&queued, "cancelled").await), 0);
    assert_eq!(stage.witness.notes(), ["first", "second", "later"]);
}

#[tokio::test]
async fn completion_cancellation_timeout_and_recovery_race_to_one_outcome() {
    const RUNS: u64 = 48;
    const TIMEOUT_MILLIS: u64 = 1000;
    let stage = Stage::new().await;
    let replica = stage.cluster.start_publisher().await.unwrap();
    let settings = [("BOTFERRY_LEASE", SHORT_LEASE), ("BOTFERRY_SLOTS", "48")];
    let mut runners = [stage.runner_with(&settings).await, stage.runner_with(&settings).await];
    let source = chain(&[("race", "tell race; sleep {{vars.seconds}}")]);
    stage.bot("race", &format!("vars:\n  seconds: string\n\n{source}"));

    // The delays only aim each contender at about the same moment. Any order must be right.
    let mut random = fastrand::Rng::with_seed(4);
    let mut near_timeout = || Duration::from_millis(TIMEOUT_MILLIS - 300 + random.u64(..600));
    let contend = async |tool_time: Duration, cancel_after: Duration| {
        let vars = json!({"seconds": tool_time.as_secs_f64().to_string()});
        let launch = json!({"bot": "race", "vars": vars, "timeout": format!("{TIMEOUT_MILLIS}ms")});
        let run_id = stage.launch_with(launch).await;
        let cancel = async {
            tokio::time::sleep(cancel_after).await;
            replica.api().post(&format!("/api/runs/{run_id}/cancel"), &json!({})).await.unwrap()
        };
        let (first_seen, cancel) = tokio::join!(stage.api().wait(&run_id), cancel);
        assert!([200, 202, 409].contains(&cancel.status), "{cancel:?}");
        (first_seen.unwrap(), cancel.status)
    };
    let races = (0..RUNS).map(|_| contend(near_timeout(), near_timeout()));
    let freeze = async {
        tokio::time::sleep(Duration::from_millis(TIMEOUT_MILLIS)).await;
        runners[0].freeze();
    };
    let (outcomes, ()) = tokio::join!(futures::future::join_all(races), freeze);

    // Whatever the loser still had to say, it has said once it has exited.
    runners[0].thaw();
    runners[0].signal(botferry_harness::Signal::TERM);
    runners[0].exited().await.unwrap();
    for (first_seen, cancel_status) in outcomes {
        let (run_id, status) = (id_of(&first_seen), text(&first_seen["status"]));
        assert_eq!(stage.show(&run_id).await, first_seen);
        match cancel_status {
            200 => assert_eq!(status, "cancelled"),
            409 => assert_ne!(status, "cancelled"),
            _ => {}
        }
        let events = stage.list(&run_id, "events").await;
        let endings = ["run_completed", "run_failed", "run_cancelled", "run_timed_out"];
        let is_ending = |event: &Value| endings.contains(&text(&event["type"]));
        assert_eq!(events.iter().position(is_ending), Some(events.len() - 1), "{events:#?}");
        assert_eq!(events[events.len() - 1]["type"], format!("run_{status}"));
        assert_ne!(status, "failed", "{first_seen:#}");
    }
}
