//! What `rollout status` tells, and to whom.

use botferry_harness::Api;
use botferry_tests::assert_mentions;
use mongodb::bson::{DateTime, Document, doc};
use serde_json::{Value, json};

use crate::{release::*, stage::*};

/// These fields of each item of a list.
fn rows(list: &Value, fields: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(fields.iter().map(|field| item[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

async fn printed_status(stage: &Stage) -> String {
    let output = stage.cli(&["rollout", "status"]).await;
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    Vec::from_iter(printed.split(' ').filter(|word| !word.is_empty())).join(" ")
}

#[tokio::test]
async fn status_shows_processes_builds_queues_and_the_next_step() {
    let stage = Stage::new().await;
    stage.bot("good", &chain(&[("good", "true")]));
    stage.bot("bad", &chain(&[("bad", "false")]));
    let canary = Release { epoch: 1, window: "1..2" };
    let (_one, _two, _canary, mut crashing) = tokio::join!(
        FIRST.runner(&stage),
        FIRST.runner(&stage),
        canary.runner_with(&stage, &[("BOTFERRY_POOL", "gpu")]),
        canary.runner_with(&stage, &[("BOTFERRY_POOL", "gone"), ("BOTFERRY_LEASE", SHORT_LEASE)]),
    );
    crashing.kill();
    for (bot, pool, status) in
        [("good", "default", "completed"), ("good", "gpu", "completed"), ("bad", "gpu", "failed")]
    {
        stage.settles(&stage.launch_with(json!({"bot": bot, "pool": pool})).await, status).await;
    }
    for _ in 0..2 {
        stage.launch_with(json!({"bot": "good", "pool": "idle"})).await;
    }

    let counts = |status: &Value| rows(&status["builds"], &["epoch", "completed", "failed"]);
    let is_counted = |status: &Value| {
        counts(status) == json!([[0, 1, 0], [1, 1, 1]])
            && status["builds"][1]["lost_leases"].as_u64() >= Some(1)
            && status["processes"].as_array().unwrap().len() == 3
    };
    let status = stage.status_when("the counts", is_counted).await;

    assert_eq!(
        rows(&status["processes"], &["role", "pool", "epoch", "window", "count", "ready"]),
        json!([
            ["publisher", null, 0, {"min": 1, "max": 1}, 1, 1],
            ["runner", "default", 0, {"min": 1, "max": 1}, 2, 2],
            ["runner", "gpu", 1, {"min": 1, "max": 2}, 1, 1],
        ])
    );
    assert_eq!(status["alert"], Value::Null);
    let build = text(&status["builds"][1]["build"]);
    assert_mentions(
        printed_status(&stage).await,
        &[
            "The mark is 0, and the fleet writes version 1.",
            &format!("runner of pool default {build} 0 1..1 2/2"),
            &format!("runner of pool gpu {build} 1 (canary) 1..2 1/1"),
            &format!("\n{build} 1 1 1 "),
            "POOL VERSION QUEUED KEPT BACK\nidle 1 2 0\n",
            "Next step: promoting epoch 1 would leave no ready publisher",
        ],
    );
}

#[tokio::test]
async fn a_fleet_below_the_mark_alerts_and_prints_a_fix_that_works() {
    let mut stage = Stage::new().await;
    let (publisher, runner) = tokio::join!(SECOND.publisher(&stage), SECOND.runner(&stage));
    stop(stage.switch_to(publisher)).await;
    stage.order("rollout promote 1").await;
    stop(runner).await;
    let run_id = stage.launch_chain(&[("only", "tell only")]).await;

    // What `helm rollback` does.
    let (old_publisher, old_runner) = tokio::try_join!(
        FIRST.configure(stage.cluster.publisher().unwrap()).start_unready(),
        FIRST.configure(stage.cluster.runner().unwrap()).start_unready(),
    )
    .unwrap();
    stop(stage.switch_to(old_publisher)).await;
    stage.publisher.logged("below the fleet's mark").await.unwrap();

    let names_both = |status: &Value| status["alert"].to_string().contains("and every runner");
    let status = stage.status_when("the alert", names_both).await;
    assert_mentions(&status["alert"], &["every publisher", "mark of 1", "1 queued"]);
    let fix = text(&status["next_step"]);
    assert_mentions(printed_status(&stage).await, &["ALERT: every publisher", "0 (retired)", fix]);
    assert_mentions(stage.api().get("/readyz").await.unwrap().body, &[fix]);
    assert_mentions(stage.refused("launch only", "process_retired").await, &[fix]);
    assert!(stage.witness.notes().is_empty());

    let between = |start, end| fix.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let fixed = Release { epoch: between("BOTFERRY_EPOCH=", ' ').parse().unwrap(), ..FIRST };
    let (publisher, _runner) = tokio::join!(fixed.publisher(&stage), fixed.runner(&stage));
    tokio::join!(stop(stage.switch_to(publisher)), stop(old_runner));
    let status = stage.order(between("run `botferry ", '`')).await;

    assert_eq!((&status["mark"], &status["alert"]), (&json!(2), &Value::Null));
    assert_eq!(epochs(&stage.settles(&run_id, "completed").await), [2]);
}

#[tokio::test]
async fn every_route_needs_the_token() {
    let stage = Stage::new().await;
    stage.order("hold --bot kept").await;
    let _successor = SECOND.publisher(&stage).await;
    let before = stage.order("rollout status").await;

    let stranger = Api::new(stage.publisher.url(), "another token");
    assert_eq!(stranger.get("/api/rollout").await.unwrap().status, 401);
    for (route, body) in [
        ("promote", json!({"epoch": 1})),
        ("finalize", json!({})),
        ("hold", json!({"pool": "default"})),
        ("release", json!({"bot": "kept"})),
    ] {
        let reply = stranger.post(&format!("/api/rollout/{route}"), &body).await.unwrap();
        assert_eq!(reply.status, 401, "{route}");
    }

    assert_eq!(stage.order("rollout status").await, before);
}

#[tokio::test]
async fn the_record_of_a_departed_process_goes_after_a_day() {
    let stage = Stage::new().await;
    for epoch in [23, 25] {
        stop(Release { epoch, ..FIRST }.runner(&stage).await).await;
    }
    let status = stage.order("rollout status").await;
    assert_eq!(
        rows(&status["builds"], &["epoch", "lost_leases"]),
        json!([[0, 0], [23, 0], [25, 0]])
    );
    let client = mongodb::Client::with_uri_str(&stage.cluster.mongo_url).await.unwrap();
    let leases = client.default_database().unwrap().collection::<Document>("leases");
    for hours in [23, 25] {
        let expired = DateTime::from_millis(DateTime::now().timestamp_millis() - hours * 3_600_000);
        let of_epoch = doc! {"about": {"$regex": format!("\"epoch\":{hours}")}};
        leases.update_one(of_epoch, doc! {"$set": {"expires_at": expired}}).await.unwrap();
    }

    let _newcomer = FIRST.runner(&stage).await;

    assert_eq!(
        rows(&stage.order("rollout status").await["builds"], &["epoch"]),
        json!([[0], [23]])
    );
    assert_eq!(leases.count_documents(doc! {}).await.unwrap(), 3);
}
