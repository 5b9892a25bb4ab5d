//! Schedules that cannot fire on time, for a full queue or a locked record.

use botferry_harness::until;
use botferry_tests::{Site, column, one_tool};
use mongodb::bson::{Document, doc};
use serde_json::{Value, json};

use crate::callers::done;

async fn every_second(site: &Site, name: &str, overlap: &str) {
    site.write("job/main.bot", one_tool("true"));
    let schedule = json!({
        "name": name, "cron": "* * * * * *", "launch": {"bot": "job"},
        "overlap": overlap, "missed": "skip", "grace": "8s",
    });
    done(site.api().post("/api/schedules", &schedule).await);
}

/// The occurrences, the oldest first, once their statuses are as wanted.
async fn when(site: &Site, name: &str, wanted: impl Fn(&[&str]) -> bool) -> Value {
    let path = format!("/api/schedules/{name}/occurrences?limit=1000");
    let probe = || async {
        let mut list = done(site.api().get(&path).await)["occurrences"].take();
        list.as_array_mut()?.reverse();
        let is_wanted = wanted(&column(&list, "status"));
        is_wanted.then_some(list)
    };
    until("the occurrences", probe).await.unwrap()
}

#[tokio::test]
async fn a_full_queue_is_waited_out_by_few_times_and_none_replaces_a_newer_run() {
    let site = Site::without_runner().await;
    site.json(0, "limits set --queued 0").await;
    every_second(&site, "s", "replace").await;
    let asked = site.json(0, "schedules trigger s").await;
    assert_eq!(asked["status"], "pending");
    assert_eq!(asked["reason"]["code"], "queue_full");
    let list = when(&site, "s", |statuses| statuses.contains(&"refused")).await;
    let refused = list.as_array().unwrap().iter().find(|one| one["status"] == "refused").unwrap();
    assert_eq!(refused["reason"]["code"], "overtaken");

    site.json(0, "limits set --queued 100").await;
    let waited = list.as_array().unwrap().len();
    let list = when(&site, "s", |statuses| !statuses[..waited].contains(&"pending")).await;
    let list = list.as_array().unwrap();
    assert_eq!(list.iter().find(|one| one["id"] == asked["id"]).unwrap()["status"], "launched");
    assert!(list.iter().any(|one| one["status"] == "skipped"), "{list:#?}");
}

#[tokio::test]
async fn a_schedule_that_an_open_transaction_locks_delays_no_other() {
    let site = Site::without_runner().await;
    every_second(&site, "locked", "skip").await;
    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    let records = client.default_database().unwrap().collection::<Document>("records");
    let lock = || async {
        let mut session = client.start_session().await.unwrap();
        session.start_transaction().await.unwrap();
        let change = doc! {"$inc": {"revision": 1}};
        let update = records.update_one(doc! {"_id": "default/schedule/locked"}, change);
        assert_eq!(update.session(&mut session).await.ok()?.modified_count, 1);
        Some(session)
    };
    let mut session = until("the lock", lock).await.unwrap();

    every_second(&site, "free", "skip").await;
    let list = when(&site, "free", |statuses| statuses.len() > 14).await;
    assert!(!column(&list, "status").contains(&"missed"), "{list:#}");
    session.abort_transaction().await.unwrap();
    when(&site, "locked", |statuses| statuses.contains(&"missed")).await;
}

#[tokio::test]
async fn a_long_backfill_goes_on_in_order_after_it_has_given_way() {
    let site = Site::without_runner().await;
    site.write("job/main.bot", one_tool("true"));
    site.json(0, "schedules create s job --cron @yearly").await;
    site.json(0, "schedules backfill s --from 1971-01-01T00:00:00Z --to 2025-01-01T00:00:00Z")
        .await;
    let list = when(&site, "s", |statuses| !statuses.contains(&"pending")).await;
    assert_eq!(column(&list, "status"), ["launched"; 55]);
    assert!(list.as_array().unwrap().is_sorted_by_key(|one| one["runs"][0]["run_id"].as_str()));
}
