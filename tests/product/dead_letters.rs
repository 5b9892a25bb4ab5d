//! `dlq list`, `show`, `replay` and `drop`.

use botferry_harness::until;
use botferry_tests::{Letter, Queues, Site, assert_mentions, column, one_tool, result};
use futures::future::join_all;
use serde_json::{Value, json};

const GARBAGE: &[u8] = b"\x1b[2J\xff\n\"garbage\"";

async fn letters(site: &Site, count: usize) -> Value {
    let listed = || async {
        let list = site.json(0, "dlq list").await;
        (list["letters"].as_array().unwrap().len() == count).then(|| list["letters"].clone())
    };
    until(&format!("{count} dead letters"), listed).await.unwrap()
}

#[tokio::test]
async fn letters_are_listed_shown_and_dropped_by_stable_ids() {
    let site = Site::cluster().await;
    let queues = Queues::of(site.settings()).await;
    assert_mentions(site.text(0, "dlq list").await.stdout, &["no dead letters"]);
    assert_eq!(site.json(0, "doctor").await["ok"], true);
    for number in 0..3 {
        let id = Some(format!("stray {number}"));
        queues.send(&Letter { id, body: GARBAGE.into(), reason: None }).await;
    }
    let listed = letters(&site, 3).await;
    let ids = column(&listed, "id");
    assert_mentions(&listed[0]["reason"], &["malformed"]);
    for list in join_all((0..3).map(|_| site.json(0, "dlq list"))).await {
        assert_eq!(list["letters"], listed);
    }
    let shown = site.text(0, &format!("dlq show {}", ids[1])).await.stdout;
    assert_mentions(&shown, &[r#"\x1b[2J\xff\n"garbage""#, Queues::RUNS, "stray"]);
    assert_mentions(site.text(1, "doctor").await.stdout, &["holds 3", "dlq list"]);

    site.refused("letter_not_found", "dlq show 0123").await;
    site.refused("letter_not_found", &format!("dlq drop {} 0123", ids[0])).await;
    site.refused("invalid_usage", "dlq drop").await;
    assert_eq!(site.api().post("/api/dlq/drop", &json!({})).await.unwrap().status, 400);
    let kept = site.json(1, "dlq replay --all").await;
    assert_eq!(column(&kept["letters"], "outcome"), ["refused"; 3]);

    site.text(0, &format!("dlq drop {}", ids[1])).await;
    assert_eq!(column(&site.json(0, "dlq list").await["letters"], "id"), [ids[0], ids[2]]);
    let dropped = site.json(0, "dlq drop --all").await;
    assert_eq!(column(&dropped["letters"], "outcome"), ["dropped"; 2]);
    assert!(queues.take_now(Queues::DEAD).await.is_none());
}

#[tokio::test]
async fn a_replay_resumes_a_parked_run_and_sends_only_sound_messages() {
    let mut site = Site::without_runner().await;
    let queues = Queues::of(site.settings()).await;
    let run_id = site.api().launch(&json!({"source": one_tool("echo ran")})).await.unwrap();
    // Only the message of the run's present dispatch counts as damaged, so the three go to a
    // runner of another pool, one at a time.
    let other = site.settings().runner().unwrap().env("BOTFERRY_POOL", "other").start();
    let _other = other.await.unwrap();
    for dispatch in 1..=3 {
        let id = Some(format!("default/{run_id}/{dispatch}"));
        while queues.take(Queues::RUNS).await.id != id {}
        let letter = Letter { id, body: GARBAGE.into(), reason: None };
        queues.send_to("botferry.runs.other.v1", &letter).await;
    }
    assert_eq!(site.api().wait(&run_id).await.unwrap()["reason"]["code"], "parked");
    let listed = letters(&site, 3).await;
    assert_eq!(column(&listed, "run_id"), [&run_id; 3]);
    let replay = async |site: &Site, at: usize| {
        let words = format!("dlq replay {}", column(&listed, "id")[at]);
        site.json(0, &words).await["letters"][0]["outcome"].clone()
    };

    assert_eq!(replay(&site, 0).await, "resumed");
    let fresh = Some(format!("default/{run_id}/4"));
    while queues.take(Queues::RUNS).await.id != fresh {}
    assert_eq!(replay(&site, 1).await, "dispatched");
    let sent = queues.take_now(Queues::RUNS).await.expect("the replay has sent a message");
    assert!(sent.id == fresh && sent.body != GARBAGE);
    queues.send(&sent).await;
    site.new_runner().await;
    assert_eq!(result(&site.api().wait(&run_id).await.unwrap(), "step"), "ran");
    assert_eq!(replay(&site, 2).await, "not_needed");
    assert!(queues.take_now(Queues::DEAD).await.is_none());
}
