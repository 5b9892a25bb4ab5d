//! Runners share the work, and hand it over when they leave.

use botferry_harness::Signal;

use crate::stage::*;

#[tokio::test]
async fn a_full_runner_keeps_no_message_from_an_idle_one() {
    let mut stage = Stage::new().await;
    let _full = stage.runner_with(&[("BOTFERRY_SLOTS", "1")]).await;
    stage.launch_chain(&[("long", "ask long")]).await;
    let long = stage.held("long").await;
    // Its message can only go to the full runner, whose ack has just made room for one.
    stage.launch_chain(&[("short", "ask short")]).await;

    let _idle = stage.runner_with(&[("BOTFERRY_SLOTS", "1")]).await;
    let _short = stage.held("short").await;
    assert!(!long.is_gone());

    // The relay would cover for a message that is kept, so the next one must do without it.
    stage.launch_chain(&[("last", "ask last")]).await;
    stage.publisher.signal(Signal::TERM);
    stage.publisher.exited().await.unwrap();
    let _third = stage.runner().await;
    stage.held("last").await;
}

#[tokio::test]
async fn sigterm_lets_a_tool_finish_and_hands_the_rest_over() {
    let stage = Stage::new().await;
    // Nothing here may wait for a lease or a drain to run out.
    let mut leaving =
        stage.runner_with(&[("BOTFERRY_LEASE", "1h"), ("BOTFERRY_DRAIN", "1h")]).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let second = stage.held("second").await;

    leaving.signal(Signal::TERM);
    turns_unready(&leaving).await;
    let _heir = stage.runner().await;

    let run = stage.finishes_three_steps(&run_id, second).await;
    assert!(leaving.exited().await.unwrap().success());
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
    assert_eq!(attempts(&run), 2);
    assert!(attempt_directories(leaving.scratch()).is_empty());
}

#[tokio::test]
async fn a_tool_that_outlasts_the_drain_is_stopped_and_runs_elsewhere() {
    let stage = Stage::new().await;
    let mut leaving =
        stage.runner_with(&[("BOTFERRY_LEASE", "1h"), ("BOTFERRY_DRAIN", "0s")]).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let interrupted = stage.held("second").await;
    let _heir = stage.runner().await;

    leaving.signal(Signal::TERM);
    let repeated = stage.held("second").await;

    assert!(interrupted.is_gone());
    assert!(leaving.exited().await.unwrap().success());
    assert_eq!(repeated.call.operation_key, interrupted.call.operation_key);
    stage.finishes_three_steps(&run_id, repeated).await;
    assert_eq!(stage.witness.notes(), ["first", "second", "second", "third"]);
}
