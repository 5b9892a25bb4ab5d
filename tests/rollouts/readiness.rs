//! Processes that are up and cannot work do not pass for ready.

use std::fs;

use botferry_harness::{Proxy, until};
use botferry_tests::assert_mentions;
use serde_json::Value;

use crate::{release::*, stage::*};

#[tokio::test]
async fn promote_needs_a_publisher_and_a_held_runner_to_have_reached_the_broker() {
    let stage = Stage::new().await;
    stage.order("hold --pool default").await;
    let network = Proxy::to(&stage.cluster.amqp_url).await.unwrap();
    network.cut();
    let _publisher = SECOND.publisher_with(&stage, &[("BOTFERRY_AMQP_URL", network.url())]).await;
    let runner = SECOND.configure(stage.cluster.runner().unwrap());
    let _runner = runner.env("BOTFERRY_AMQP_URL", network.url()).start_unready().await.unwrap();
    stage.status_when("the runner", |status| status["processes"][2].is_object()).await;

    assert_mentions(
        stage.refused("rollout promote 1", "rollout_refused").await,
        &["publisher that has reached the broker", "pool default that has reached the broker"],
    );

    network.restore();
    let is_safe = |status: &Value| text(&status["next_step"]).starts_with("`botferry rollout");
    stage.status_when("both to reach the broker", is_safe).await;
    assert_eq!(stage.order("rollout promote 1").await["mark"], 1);
}

#[tokio::test]
async fn a_runner_takes_no_runs_while_its_scratch_is_unusable() {
    let stage = Stage::new().await;
    let (_publisher, mut broken) = tokio::join!(SECOND.publisher(&stage), SECOND.runner(&stage));
    let runs = broken.scratch().join("runs");
    fs::remove_dir(&runs).unwrap();
    fs::write(&runs, "").unwrap();

    let run_id = stage.launch_chain(&[("only", "true")]).await;

    broken.logged("BOTFERRY_SCRATCH is unusable").await.unwrap();
    turns_unready(&broken).await;
    stage
        .status_when("the runner to be unready", |status| status["processes"][2]["ready"] == 0)
        .await;
    stage.refused("rollout promote 1", "rollout_refused").await;
    let healthy = FIRST.runner(&stage).await;
    assert_eq!(epochs(&stage.settles(&run_id, "completed").await), [0]);
    stop(healthy).await;

    fs::remove_file(&runs).unwrap();
    let is_ready = || async { (probe(&broken, "/readyz").await == 200).then_some(()) };
    until("the runner to be ready again", is_ready).await.unwrap();
    assert_eq!(epochs(&stage.settles(&stage.launch("only").await, "completed").await), [1]);
}
