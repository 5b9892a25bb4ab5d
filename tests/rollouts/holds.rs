//! The emergency brake.

use botferry_harness::until;
use botferry_tests::{assert_mentions, column};
use serde_json::{Value, json};

use crate::{promote::waits_for_the_write, release::*, snag::Snag, stage::*};

/// Holds `what`, which stops runs of `held` and not of `other`, and then releases it.
async fn hold_and_release(stage: &Stage, what: &str, held: Value, other: Value) {
    let holds = stage.order(&format!("hold --{what} --reason incident")).await;
    assert_eq!(holds["holds"][0]["reason"], "incident");
    assert_eq!(stage.order("hold").await, holds);
    let executed_before = stage.witness.calls().len();

    let mut waiting = Vec::new();
    for _ in 0..5 {
        waiting.push(stage.launch_with(held.clone()).await);
    }
    stage.settles(&stage.launch_with(other).await, "completed").await;
    for run_id in &waiting {
        assert_eq!(stage.waits_for(run_id, "held").await, format!("{what} is on hold: incident"));
    }
    let cancelled = stage.steer(&waiting.pop().unwrap(), "cancel").await;
    stage.settles(&cancelled, "cancelled").await;
    assert_eq!(stage.witness.calls().len(), executed_before + 1);

    assert_eq!(stage.order(&format!("release --{what}")).await, json!({"holds": []}));
    for run_id in &waiting {
        assert_eq!(attempts(&stage.settles(run_id, "completed").await), 1);
    }
    assert_eq!(attempts(&stage.settles(&cancelled, "cancelled").await), 0);
    assert_eq!(stage.witness.calls().len(), executed_before + 1 + waiting.len());
    stage.refused(&format!("release --{what}"), "hold_not_found").await;
}

async fn stage_with_two_bots() -> Stage {
    let stage = Stage::new().await;
    for bot in ["bad", "good"] {
        stage.bot(bot, &chain(&[(bot, "tell ran")]));
    }
    stage
}

#[tokio::test]
async fn a_bot_is_held_with_all_of_its_workflows() {
    let stage = stage_with_two_bots().await;
    let side = stage.cluster.catalog.join("bad/side.bot");
    std::fs::write(side, chain(&[("side", "tell ran")])).unwrap();
    let _runner = FIRST.runner_with(&stage, &[("BOTFERRY_SLOTS", "1")]).await;
    for bot in ["bad", "bad/side.bot"] {
        hold_and_release(&stage, "bot bad", json!({"bot": bot}), json!({"bot": "good"})).await;
    }
}

#[tokio::test]
async fn a_snapshot_is_held() {
    let stage = stage_with_two_bots().await;
    let _runner = FIRST.runner(&stage).await;
    let run = stage.settles(&stage.launch("bad").await, "completed").await;
    let what = format!("snapshot {}", text(&run["snapshot"]));
    hold_and_release(&stage, &what, json!({"bot": "bad"}), json!({"bot": "good"})).await;
}

#[tokio::test]
async fn a_pool_and_an_epoch_are_held_and_their_runners_stay_ready() {
    let stage = stage_with_two_bots().await;
    let (_runner, mut gpu) =
        tokio::join!(FIRST.runner(&stage), SECOND.runner_with(&stage, &[("BOTFERRY_POOL", "gpu")]));
    for what in ["pool gpu", "epoch 1"] {
        let (held, other) = (json!({"bot": "bad", "pool": "gpu"}), json!({"bot": "bad"}));
        hold_and_release(&stage, what, held, other).await;
    }
    stage.order("hold --pool gpu").await;
    gpu.ready().await.unwrap();
}

#[tokio::test]
async fn a_held_canary_leaves_its_pool_to_the_other_epoch() {
    let stage = stage_with_two_bots().await;
    let _runners = tokio::join!(FIRST.runner(&stage), SECOND.runner(&stage));

    stage.order("hold --epoch 1").await;

    for _ in 0..6 {
        assert_eq!(epochs(&stage.settles(&stage.launch("good").await, "completed").await), [0]);
    }
}

#[tokio::test]
async fn hold_waits_for_a_claim_in_flight_and_lets_its_attempt_finish() {
    let stage = Stage::new().await;
    let snag = Snag::on(&stage.cluster.mongo_url, "run_started").await;
    let _runner = FIRST.runner_with(&stage, &[("BOTFERRY_MONGO_URL", &snag.url)]).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;

    waits_for_the_write(&stage, "hold --bot first", &snag).await;

    assert_eq!(stage.show(&run_id).await["status"], "running");
    let run = stage.finishes_three_steps(&run_id, stage.held("second").await).await;
    assert_eq!(attempts(&run), 1);
}

#[tokio::test]
async fn a_hold_outlasts_every_process_and_catches_a_run_that_is_handed_over() {
    let mut stage = Stage::new().await;
    let mut leaving = FIRST.runner(&stage).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let second = stage.held("second").await;
    stage.order("hold --bot first").await;

    leaving.signal(botferry_harness::Signal::TERM);
    turns_unready(&leaving).await;
    second.release().await;
    stop(leaving).await;
    let (publisher, _runner) = tokio::join!(FIRST.publisher(&stage), FIRST.runner(&stage));
    stop(stage.switch_to(publisher)).await;

    let is_set_aside = || async { (stage.notices(&run_id).await == ["HELD"]).then_some(()) };
    until("a runner to set the run aside", is_set_aside).await.unwrap();
    assert_eq!(stage.waits_for(&run_id, "held").await, "bot first is on hold");
    assert_eq!(stage.witness.notes(), ["first", "second"]);
    stage.order("release --bot first").await;
    let run = stage.settles(&run_id, "completed").await;
    assert_eq!(column(&run["operations"], "node"), ["first", "second", "third"]);
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
}

#[tokio::test]
async fn a_request_that_does_not_name_one_thing_changes_nothing() {
    let stage = Stage::new().await;
    for (route, body, cause) in [
        ("hold", json!({}), "give one of"),
        ("hold", json!({"bot": "a", "pool": "b"}), "give one of"),
        ("hold", json!({"bot": ""}), "bot"),
        ("hold", json!({"bot": "a", "reason": "x".repeat(257)}), "reason"),
        ("hold", json!({"bots": "a"}), "bots"),
        ("hold", json!({"snapshot": "latest"}), "snapshot"),
        ("release", json!({}), "give one of"),
        ("promote", json!({}), "epoch"),
        ("promote", json!({"epoch": -1}), "epoch"),
        ("finalize", json!({"version": 2}), "version"),
    ] {
        let reply = stage.api().post(&format!("/api/rollout/{route}"), &body).await.unwrap();
        assert_eq!(reply.status, 400, "{route} {body}: {}", reply.body);
        assert_mentions(&reply.body["error"], &[cause]);
    }
    assert_eq!(stage.order("hold").await, json!({"holds": []}));
}
