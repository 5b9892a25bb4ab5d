//! The queue is only a doorbell: whatever is in it, a run executes once.

use std::collections::BTreeMap;

use botferry_tests::{Gate, Letter, Queues, Site, assert_mentions, column, one_tool, result};
use mongodb::bson::{Document, doc};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

type Damage = fn(Letter) -> Letter;

fn edited(letter: Letter, edit: impl FnOnce(&mut Value)) -> Letter {
    let mut envelope = serde_json::from_slice(&letter.body).unwrap();
    edit(&mut envelope);
    Letter { body: serde_json::to_vec(&envelope).unwrap(), ..letter }
}

fn with_a_flipped_inline_byte(mut letter: Letter) -> Letter {
    let start = letter.body.windows(8).position(|bytes| bytes == br#""gzip":""#).unwrap();
    let byte = &mut letter.body[start + 40];
    *byte = if *byte == b'A' { b'B' } else { b'A' };
    letter
}

/// As a sender would write it whose own copy of a blob is damaged.
fn with_a_fresh_checksum(letter: Letter) -> Letter {
    let address = letter.id.clone().unwrap();
    edited(letter, |envelope| {
        let checksum = Sha256::digest(format!("1/0/{address}/{}", envelope["body"]));
        envelope["checksum"] = json!(format!("sha256:{}", hex::encode(checksum)));
    })
}

#[tokio::test]
async fn damaged_messages_go_to_the_dead_letter_queue_and_their_runs_complete() {
    let damages: [(&str, Damage); 7] = [
        ("malformed", |letter| Letter { body: b"\xff\0 garbage".into(), ..letter }),
        ("malformed", |letter| Letter { body: b"nameless garbage".into(), id: None, ..letter }),
        ("malformed", |letter| Letter { body: letter.body[..200].into(), ..letter }),
        ("`urgent`", |letter| edited(letter, |envelope| envelope["urgent"] = json!(true))),
        ("version 99", |letter| edited(letter, |envelope| envelope["schema_version"] = json!(99))),
        ("checksum", with_a_flipped_inline_byte),
        ("inline blob", |letter| with_a_fresh_checksum(with_a_flipped_inline_byte(letter))),
    ];
    let mut site = Site::without_runner().await;
    let queues = Queues::of(site.settings()).await;
    let (mut run_ids, mut damaged) = (Vec::new(), Vec::new());
    for (reason, damage) in damages {
        // Each has code of its own, which no runner knows from another message.
        let source = one_tool(&format!("echo ran # {}", run_ids.len()));
        run_ids.push(site.api().launch(&json!({"source": source})).await.unwrap());
        damaged.push((damage(queues.take(Queues::RUNS).await), reason));
    }
    for (letter, _) in &damaged {
        queues.send(letter).await;
    }
    site.new_runner().await;

    while !damaged.is_empty() {
        let dead = queues.take(Queues::DEAD).await;
        let sent = damaged.iter().position(|(sent, _)| sent.body == dead.body);
        let (sent, reason) = damaged.remove(sent.expect("a dead letter is kept verbatim"));
        assert!(sent.id.is_none() || sent.id == dead.id);
        assert_mentions(dead.reason.unwrap(), &[reason]);
    }
    for run_id in run_ids {
        let run = site.api().wait(&run_id).await.unwrap();
        assert_eq!(result(&run, "step"), "ran");
        assert_eq!(run["attempts"].as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn a_duplicate_message_runs_nothing_twice() {
    let (site, gate) = (Site::without_runner().await, Gate::open().await);
    let (api, queues) = (site.api(), Queues::of(site.settings()).await);
    let launch = json!({"source": one_tool(&gate.visit("$BOTFERRY_OPERATION_KEY"))});
    let run_id = api.launch(&launch).await.unwrap();
    let message = queues.take(Queues::RUNS).await;
    let repeat = async || {
        for _ in 0..4 {
            queues.send(&message).await;
        }
    };

    repeat().await;
    let runners = (site.settings().start_runner(), site.settings().start_runner());
    let _runners = tokio::try_join!(runners.0, runners.1).unwrap();
    let first = gate.visitor().await;
    repeat().await;
    let key = first.said.clone();
    first.release(0).await;
    let run = api.wait(&run_id).await.unwrap();
    assert_eq!(
        (&run["status"], column(&run["operations"], "key")),
        (&json!("completed"), vec![&*key])
    );
    repeat().await;

    // Its message is behind every duplicate.
    let later_id = api.launch(&launch).await.unwrap();
    let next = gate.visitor().await;
    assert_ne!(next.said, key);
    next.release(0).await;
    api.wait(&later_id).await.unwrap();
    assert_eq!(api.show(&run_id).await.unwrap(), run);
    assert_eq!(run["attempts"].as_array().unwrap().len(), 1);
    assert!(queues.take_now(Queues::DEAD).await.is_none());
}

#[tokio::test]
async fn a_run_goes_only_to_its_own_pool() {
    let site = Site::cluster().await;
    let (api, source) = (site.api(), one_tool("echo ran"));
    let waiting = api.launch(&json!({"source": source, "pool": "gpu"})).await.unwrap();
    assert_eq!(api.run(&json!({"source": source})).await.unwrap()["status"], "completed");
    assert_eq!(api.show(&waiting).await.unwrap()["status"], "queued");
    let runner = site.settings().runner().unwrap().env("BOTFERRY_POOL", "gpu");
    let _runner = runner.start().await.unwrap();
    assert_eq!(result(&api.wait(&waiting).await.unwrap(), "step"), "ran");
}

#[tokio::test]
async fn a_one_step_run_is_three_writes() {
    const RUNS: usize = 10;
    let site = Site::cluster().await;
    let launch = json!({"source": one_tool("echo ran")});
    site.api().run(&launch).await.unwrap();
    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    let database = client.default_database().unwrap();
    let mut changes = database.watch().await.unwrap();

    for _ in 0..RUNS {
        assert_eq!(result(&site.api().run(&launch).await.unwrap(), "step"), "ran");
    }
    database.collection::<Document>("end_of_test").insert_one(doc! {}).await.unwrap();

    let (mut writes, mut confirms) = (BTreeMap::<String, usize>::new(), 0);
    loop {
        let Some(change) = changes.next_if_any().await.unwrap() else { continue };
        let is_confirm = change
            .update_description
            .is_some_and(|update| update.updated_fields == doc! {"confirmed": true});
        match change.ns.unwrap().coll.unwrap().as_str() {
            "end_of_test" => break,
            "leases" => {}
            "runs" if is_confirm => confirms += 1,
            "runs" => *writes.entry(change.document_key.unwrap().to_string()).or_default() += 1,
            other => panic!("a run wrote to `{other}`"),
        }
    }
    assert_eq!(Vec::from_iter(writes.into_values()), [3; RUNS]);
    // On a busy host, a run can stay queued for long enough to have its confirm recorded.
    assert!(confirms < RUNS / 2, "{confirms} confirms were recorded");
}
