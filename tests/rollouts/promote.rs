//! When the mark may rise, and what holds once `promote` has returned.

use std::{pin::pin, time::Duration};

use botferry_harness::{Signal, until};
use botferry_tests::{Queues, assert_mentions};
use serde_json::{Value, json};

use crate::{release::*, snag::Snag, stage::*};

/// Every process reads the fleet twice in this time.
const TIME_TO_ACKNOWLEDGE: Duration = Duration::from_millis(2500);

/// Gives a command that changes the fleet, and checks that it waits for the write in the snag.
pub async fn waits_for_the_write(stage: &Stage, words: &str, snag: &Snag) {
    snag.caught().await;
    let mut command = pin!(stage.order(words));
    let while_caught = async {
        stage.status_when("the change", |now| now["mark"] == 1 || now["holds"] != json!([])).await;
        tokio::time::sleep(TIME_TO_ACKNOWLEDGE).await;
    };
    tokio::select! {
        _ = &mut command => panic!("`{words}` returned while a write was in flight"),
        () = while_caught => snag.open(),
    }
    command.await;
}

#[tokio::test]
async fn promote_waits_for_a_claim_in_flight() {
    let stage = Stage::new().await;
    let snag = Snag::on(&stage.cluster.mongo_url, "run_started").await;
    let _old = FIRST.runner_with(&stage, &[("BOTFERRY_MONGO_URL", &snag.url)]).await;
    let _new_publisher = SECOND.publisher(&stage).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    snag.caught().await;
    let _new = SECOND.runner(&stage).await;

    waits_for_the_write(&stage, "rollout promote 1", &snag).await;

    let attempts_below = |run: &Value| epochs(run).iter().filter(|epoch| **epoch == 0).count();
    let at_return = attempts_below(&stage.show(&run_id).await);
    let run = stage.finishes_three_steps(&run_id, stage.held("second").await).await;
    assert_eq!((attempts_below(&run), epochs(&run).last()), (at_return, Some(&1)));
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
}

#[tokio::test]
async fn promote_waits_for_a_launch_in_flight() {
    let mut stage = Stage::new().await;
    let snag = Snag::on(&stage.cluster.mongo_url, "run_queued").await;
    let settings = [("BOTFERRY_MONGO_URL", &*snag.url)];
    let (old, new, _runner) = tokio::join!(
        FIRST.publisher_with(&stage, &settings),
        SECOND.publisher(&stage),
        SECOND.runner(&stage)
    );
    stop(stage.switch_to(new)).await;
    stage.bot("late", &chain(&[("late", "tell late")]));
    let launch = json!({"bot": "late"});

    let (run_id, ()) = tokio::join!(
        old.api().launch(&launch),
        waits_for_the_write(&stage, "rollout promote 1", &snag)
    );

    stage.settles(&run_id.unwrap(), "completed").await;
    assert_eq!(old.api().post("/api/runs", &launch).await.unwrap().status, 503);
}

#[tokio::test]
async fn frozen_processes_start_and_accept_nothing_when_they_thaw() {
    let mut stage = Stage::new().await;
    let short_lease = [("BOTFERRY_LEASE", SHORT_LEASE)];
    // With its only slot taken, the new runner leaves the next run for the old one to claim.
    let _new_runner = SECOND.runner_with(&stage, &[("BOTFERRY_SLOTS", "1")]).await;
    let busy = stage.launch_chain(&[("busy", "ask busy")]).await;
    let slot = stage.held("busy").await;
    let (mut old_publisher, mut old_runner, new_publisher) = tokio::join!(
        FIRST.publisher_with(&stage, &short_lease),
        FIRST.runner_with(&stage, &short_lease),
        SECOND.publisher(&stage)
    );
    stop(stage.switch_to(new_publisher)).await;
    old_publisher.freeze();
    old_runner.freeze();
    // Its message waits in the frozen runner's socket, as this request does in the publisher's.
    let run_id = stage.launch_chain(&[("only", "tell only")]).await;
    let api = old_publisher.api().clone();
    let late = tokio::spawn(async move { api.post("/api/runs", &json!({"bot": "only"})).await });

    stage.order("rollout promote 1").await;
    old_publisher.thaw();
    old_runner.thaw();

    assert_eq!(late.await.unwrap().unwrap().status, 503);
    for old in [&mut old_publisher, &mut old_runner] {
        old.logged("below the fleet's mark").await.unwrap();
        turns_unready(old).await;
    }
    slot.release().await;
    for run_id in [busy, run_id] {
        assert_eq!(epochs(&stage.settles(&run_id, "completed").await), [1]);
    }
    assert_eq!(stage.order("runs list").await["runs"].as_array().unwrap().len(), 2);
    assert_eq!(stage.witness.notes(), ["busy", "only"]);
}

#[tokio::test]
async fn retired_processes_hand_over_stay_alive_and_say_why_they_are_not_ready() {
    let mut stage = Stage::new().await;
    let old_runner = FIRST.runner(&stage).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let second = stage.held("second").await;
    let (new_publisher, _new_runner) =
        tokio::join!(SECOND.publisher(&stage), SECOND.runner(&stage));

    // It does not wait for running tools, and the publisher that it retires may be the one to ask.
    stage.order("rollout promote 1").await;

    assert_mentions(
        stage.refused("launch first", "process_retired").await,
        &["epoch 0", "mark of 1"],
    );
    let old_publisher = stage.switch_to(new_publisher);
    let run = stage.finishes_three_steps(&run_id, second).await;
    assert_eq!(epochs(&run), [0, 1]);
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
    assert_eq!(old_publisher.api().show(&run_id).await.unwrap(), run);
    for old in [old_publisher, old_runner] {
        let readiness = old.api().get("/readyz").await.unwrap();
        assert_eq!((readiness.status, probe(&old, "/healthz").await), (503, 200));
        assert_mentions(readiness.body, &["below the fleet's mark of 1"]);
        stop(old).await;
    }
}

#[tokio::test]
async fn a_retired_runner_requeues_at_its_drain_deadline() {
    let mut stage = Stage::new().await;
    let mut old = FIRST.runner_with(&stage, &[("BOTFERRY_DRAIN", "0s")]).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let interrupted = stage.held("second").await;
    let (new_publisher, _new_runner) =
        tokio::join!(SECOND.publisher(&stage), SECOND.runner(&stage));
    let _old_publisher = stage.switch_to(new_publisher);

    stage.order("rollout promote 1").await;
    let repeated = stage.held("second").await;

    assert!(interrupted.is_gone() && old.is_running());
    assert_eq!(repeated.call.operation_key, interrupted.call.operation_key);
    assert_eq!(epochs(&stage.finishes_three_steps(&run_id, repeated).await), [0, 1]);
}

#[tokio::test]
async fn a_publisher_finishes_its_requests_on_sigterm() {
    let stage = Stage::new().await;
    let snag = Snag::on(&stage.cluster.mongo_url, "run_queued").await;
    let mut leaving = FIRST.publisher_with(&stage, &[("BOTFERRY_MONGO_URL", &snag.url)]).await;
    let _runner = FIRST.runner(&stage).await;
    let waiting = stage
        .launch_with(json!({"source": botferry_tests::one_tool("true"), "pool": "idle"}))
        .await;
    stage.bot("late", &chain(&[("late", "tell late")]));
    let (api, address) = (leaving.api().clone(), leaving.url().replace("http://", ""));
    let (launch, poll) = (json!({"bot": "late"}), format!("/api/runs/{waiting}?wait=10m"));
    let terminate = async {
        snag.caught().await;
        leaving.signal(Signal::TERM);
        let refuses = || async { tokio::net::TcpStream::connect(&address).await.err() };
        until("the publisher to stop listening", refuses).await.unwrap();
        snag.open();
    };

    let (polled, run_id, ()) = tokio::join!(api.get(&poll), api.launch(&launch), terminate);

    assert_eq!(polled.unwrap().success().unwrap()["status"], "queued");
    assert!(leaving.exited().await.unwrap().success());
    stage.settles(&run_id.unwrap(), "completed").await;
    assert_eq!(stage.witness.notes(), ["late"]);
}

#[tokio::test]
async fn promote_refuses_to_strand_anything_and_ignores_an_idle_pool() {
    let mut stage = Stage::new().await;
    stage.bot("any", &chain(&[("any", "true")]));
    let refusal = async |stage: &Stage| stage.refused("rollout promote 1", "rollout_refused").await;
    let in_pool = |pool| [("BOTFERRY_POOL", pool)];
    let scaled_to_zero = FIRST.runner_with(&stage, &in_pool("idle")).await;
    let ran = stage.launch_with(json!({"bot": "any", "pool": "idle"})).await;
    stage.settles(&ran, "completed").await;
    stop(scaled_to_zero).await;
    assert_mentions(refusal(&stage).await, &["no ready publisher", "BOTFERRY_EPOCH=1"]);

    let (publisher, _old_runner) = tokio::join!(SECOND.publisher(&stage), FIRST.runner(&stage));
    let _old_publisher = stage.switch_to(publisher);
    assert_mentions(refusal(&stage).await, &["leave no ready runner of pool default "]);

    let _runner = SECOND.runner(&stage).await;
    let queued = stage.launch_with(json!({"bot": "any", "pool": "gpu"})).await;
    assert_mentions(refusal(&stage).await, &["leave no ready runner of pool gpu "]);
    assert_eq!(stage.waits_for(&queued, "no_runner").await, "it waits for a runner of pool gpu");

    let _gpu_runner = SECOND.runner_with(&stage, &in_pool("gpu")).await;
    stage.order("hold --epoch 1").await;
    assert_mentions(refusal(&stage).await, &["release any hold"]);
    assert_eq!(stage.order("release --epoch 1").await, json!({"holds": []}));

    let is_safe =
        |status: &Value| text(&status["next_step"]).starts_with("`botferry rollout promote 1`");
    assert_eq!(stage.status_when("the runners to be back", is_safe).await["mark"], 0);
    for _ in 0..2 {
        assert_eq!(stage.order("rollout promote 1").await["mark"], 1);
    }
    let falling = stage.refused("rollout promote 0", "rollout_refused").await;
    assert_mentions(falling, &["never falls", "BOTFERRY_EPOCH=2"]);
    stage.settles(&queued, "completed").await;
}

#[tokio::test]
async fn messages_carry_the_mark_and_not_their_publishers_epoch() {
    let mut stage = Stage::new().await;
    let _promoted = Release { epoch: 5, ..SECOND }.publisher(&stage).await;
    let canary = Release { epoch: 7, ..SECOND }.publisher(&stage).await;
    stop(stage.switch_to(canary)).await;
    stage.bot("any", &chain(&[("any", "true")]));
    let queues = Queues::of(&stage.cluster).await;

    for mark in [0, 5] {
        stage.order(&format!("rollout promote {mark}")).await;
        let run_id = stage.launch("any").await;
        let message = || async {
            let letter = queues.take_now(Queues::RUNS).await?;
            Some(serde_json::from_slice::<Value>(&letter.body).unwrap())
                .filter(|message| message["run_id"] == run_id)
        };
        assert_eq!(until("the run's message", message).await.unwrap()["epoch"], mark);
        stage.steer(&run_id, "cancel").await;
    }
}
