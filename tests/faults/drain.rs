//! A runner that is told to leave hands its runs over.

use botferry_harness::Signal;

use crate::stage::*;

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
