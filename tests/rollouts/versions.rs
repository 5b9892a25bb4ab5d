//! The write version, `finalize`, and runs that wait for a version.

use botferry_harness::Process;
use botferry_tests::{Queues, assert_mentions};
use serde_json::json;

use crate::{release::*, stage::*};

const BOTH: Release = Release { epoch: 1, window: "1..2" };
const ONLY_NEW: Release = Release { epoch: 2, window: "2..2" };

/// Gives what a publisher and a runner of this release say as they exit.
async fn refusals_to_start(stage: &Stage, release: Release) -> Vec<String> {
    let mut logs = Vec::new();
    for server in [stage.cluster.publisher(), stage.cluster.runner()] {
        let log = stage.cluster.directory.join(format!("refusal-{}-{}", release.epoch, logs.len()));
        let mut server = release.configure(server.unwrap());
        let mut process = Process::spawn_logged(server.command(), &log).unwrap();
        assert_eq!(process.exited().await.unwrap().code(), Some(2));
        logs.push(process.log());
    }
    logs
}

#[tokio::test]
async fn the_next_version_is_written_only_once_every_process_reads_it() {
    let mut stage = Stage::new().await;
    stage.bot("any", &chain(&[("any", "tell any")]));
    assert_eq!(stage.order("rollout finalize").await["write_version"], 1);
    for log in refusals_to_start(&stage, ONLY_NEW).await {
        assert_mentions(log, &["writes version 1", "reads versions 2..2"]);
    }
    let (old_runner, publisher, _runner) =
        tokio::join!(FIRST.runner(&stage), BOTH.publisher(&stage), BOTH.runner(&stage));
    let old_publisher = stage.switch_to(publisher);
    stage.order("rollout promote 1").await;

    let early = stage.api().post("/api/runs", &needing_next_version("any")).await.unwrap();
    assert_eq!((early.status, text(&early.body["error_code"])), (409, "version_not_finalized"));
    assert_mentions(&early.body["hint"], &["botferry rollout finalize"]);
    assert_eq!(stage.order("runs list").await["runs"], json!([]));
    let refusal = stage.refused("rollout finalize", "rollout_refused").await;
    assert_mentions(refusal, &["a publisher of epoch 0", "a runner of pool default of epoch 0"]);
    tokio::join!(stop(old_publisher), stop(old_runner));
    let next_step = stage.order("rollout status").await["next_step"].take();
    assert_mentions(next_step, &["`botferry rollout finalize`"]);

    assert_eq!(stage.order("rollout finalize").await["write_version"], 2);

    for (launch, version) in [(needing_next_version("any"), 2), (json!({"bot": "any"}), 1)] {
        let run = stage.settles(&stage.launch_with(launch).await, "completed").await;
        assert_eq!(run["schema_version"], version);
    }
    for log in refusals_to_start(&stage, Release { epoch: 9, ..FIRST }).await {
        assert_mentions(log, &["writes version 2", "reads versions 1..1"]);
    }
}

#[tokio::test]
async fn a_run_waits_for_a_version_at_no_cost_and_blocks_nothing() {
    let mut stage = Stage::new().await;
    stage.bot("any", &chain(&[("any", "tell any")]));
    let publisher = Release { epoch: 2, ..BOTH }.publisher(&stage).await;
    stop(stage.switch_to(publisher)).await;
    stage.order("rollout finalize").await;
    let _too_new = ONLY_NEW.runner_with(&stage, &[("BOTFERRY_SLOTS", "1")]).await;

    let waiting = stage.launch_with(json!({"bot": "any", "retry": {"retries": 1}})).await;

    let reason = stage.waits_for(&waiting, "version").await;
    assert_eq!(reason, "it waits for a runner of pool default that reads version 1");
    for _ in 0..3 {
        stage.settles(&stage.launch_with(needing_next_version("any")).await, "completed").await;
    }
    let queued = &stage.order("rollout status").await["queued"];
    assert_eq!(*queued, json!([{"pool": "default", "version": 1, "runs": 1, "kept_back": 0}]));
    let listed = stage.order("runs list --status queued").await;
    assert_eq!(listed["runs"][0]["reason"]["message"], reason);
    let refusal = stage.refused("rollout promote 2", "rollout_refused").await;
    assert_mentions(refusal, &["runner of pool default that reads version 1"]);
    assert_eq!(stage.list(&waiting, "events").await.len(), 1);

    let _able = BOTH.runner(&stage).await;

    let run = stage.settles(&waiting, "completed").await;
    assert_eq!((epochs(&run), &run["retried_as"]), (vec![1], &json!(null)));
    assert_eq!(stage.witness.calls().len(), 4);
    assert!(Queues::of(&stage.cluster).await.take_now(Queues::DEAD).await.is_none());
}

#[tokio::test]
async fn promote_needs_a_reader_for_a_running_run() {
    let mut stage = Stage::new().await;
    let publisher = Release { epoch: 2, ..BOTH }.publisher(&stage).await;
    stop(stage.switch_to(publisher)).await;
    stage.order("rollout finalize").await;
    let _owner = BOTH.runner(&stage).await;
    let run_id = stage.launch_chain(&[("busy", "ask busy")]).await;
    let busy = stage.held("busy").await;
    let _too_new = ONLY_NEW.runner(&stage).await;

    let refusal = stage.refused("rollout promote 2", "rollout_refused").await;

    assert_mentions(refusal, &["runner of pool default that reads version 1"]);
    busy.release().await;
    stage.settles(&run_id, "completed").await;
    assert_eq!(stage.order("rollout promote 2").await["mark"], 2);
}
