//! Whole rollouts, while runs keep coming. Nothing is lost or repeated, and nobody resumes anything.

use crate::{load::Load, release::*, stage::*};

/// Reads version 2 as well.
const BUMP: Release = Release { epoch: 1, window: "1..2" };

#[tokio::test(flavor = "multi_thread")]
async fn runners_roll_first_and_then_publishers_roll_first() {
    let mut stage = Stage::new().await;
    let first_runner = FIRST.runner(&stage).await;
    let mut load = Load::start(&stage).await;

    let second_runner = load.add_runner(&stage, SECOND).await;
    load.remove(first_runner).await;
    let second_publisher = load.add_publisher(&stage, SECOND).await;
    load.remove(stage.switch_to(second_publisher)).await;
    load.promote(&stage, SECOND).await;

    let third = Release { epoch: 2, ..SECOND };
    let third_publisher = load.add_publisher(&stage, third).await;
    load.remove(stage.switch_to(third_publisher)).await;
    let _third_runner = load.add_runner(&stage, third).await;
    load.remove(second_runner).await;
    load.promote(&stage, third).await;

    assert_eq!(load.account(&stage).await, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_canary_is_abandoned() {
    let stage = Stage::new().await;
    let runner = FIRST.runner(&stage).await;
    let load = Load::start(&stage).await;

    let canary_publisher = load.add_publisher(&stage, BUMP).await;
    let canary_runner = load.add_runner(&stage, BUMP).await;
    // Restarting the old runner leaves the canary with the endless run.
    load.remove(runner).await;
    let _runner = load.add_runner(&stage, FIRST).await;
    load.remove(canary_runner).await;
    load.remove(canary_publisher).await;

    assert_eq!(load.account(&stage).await, [0, 1, 0]);
    let status = stage.order("rollout status").await;
    assert_eq!((&status["mark"], &status["write_version"]), (&0.into(), &1.into()));
    assert!(text(&status["next_step"]).starts_with("none"), "{status:#}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_bump_is_promoted_rolled_back_promoted_again_and_finalized() {
    let mut stage = Stage::new().await;
    let mut runner = FIRST.runner(&stage).await;
    let mut load = Load::start(&stage).await;
    stage.bot("modern", &chain(&[("modern", "tell modern")]));

    for release in [BUMP, Release { epoch: 2, ..FIRST }, Release { epoch: 3, ..BUMP }] {
        let (next_publisher, next_runner) =
            tokio::join!(load.add_publisher(&stage, release), load.add_runner(&stage, release));
        load.promote(&stage, release).await;
        let retired =
            [stage.switch_to(next_publisher), std::mem::replace(&mut runner, next_runner)];
        for server in retired {
            assert_eq!(
                (probe(&server, "/readyz").await, probe(&server, "/healthz").await),
                (503, 200)
            );
            load.remove(server).await;
        }
    }
    let early = stage.api().post("/api/runs", &needing_next_version("modern")).await.unwrap();
    assert_eq!(early.body["error_code"], "version_not_finalized");

    assert_eq!(stage.order("rollout finalize").await["write_version"], 2);
    let modern = stage.launch_with(needing_next_version("modern")).await;
    assert_eq!(stage.settles(&modern, "completed").await["schema_version"], 2);
    load.flows().await;

    assert_eq!(load.account(&stage).await, [0, 1, 2, 3]);
    assert_eq!(stage.witness.notes(), ["modern"]);
}
