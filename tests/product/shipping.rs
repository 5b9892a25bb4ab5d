//! How code gets to a runner: what is uploaded, what rides in a message, and what if a blob is bad.

use botferry_harness::{Cluster, Proxy};
use botferry_tests::{
    Bucket, Printed, Queues, Site, Tap, assert_mentions, id, noise, one_tool, result,
};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::snapshots::parent_of;

/// More than a message holds, so it travels by reference.
pub const BULKY: usize = 100 << 10;

/// Writes `big`, whose child `small` hashes its data. Returns the hash.
fn write_big(site: &Site, bytes: usize) -> String {
    let data = noise(bytes);
    site.write("big/main.bot", parent_of("small"));
    site.write("big/data.bin", &data);
    site.write("big/hash", "#!/bin/sh\nsha256sum < \"${0%/*}/data.bin\" | cut -c1-64");
    site.write("small/main.bot", one_tool(r#""$BUNDLE_DIR/../big/hash""#));
    hex::encode(Sha256::digest(data))
}

#[tokio::test]
async fn thirty_mebibytes_run_intact_and_are_uploaded_once() {
    let cluster = Cluster::shared().await.unwrap();
    let tap = Tap::on(&cluster.s3_endpoint).await;
    let tapped = || cluster.publisher().unwrap().env("BOTFERRY_S3_ENDPOINT", &tap.url).start();
    let (publisher, replica) = tokio::try_join!(tapped(), tapped()).unwrap();
    let mut site = Site::of(cluster, publisher);
    let (bucket, queues) = (Bucket::of(site.settings()), Queues::of(site.settings()).await);
    let (hash, launch) = (write_big(&site, 30 << 20), json!({"bot": "big"}));
    tap.take_puts();

    let run_id = site.api().launch(&launch).await.unwrap();
    let message = queues.take(Queues::RUNS).await;
    assert!(message.body.len() < 8 << 10, "the message is {} bytes", message.body.len());
    queues.send(&message).await;
    site.new_runner().await;
    assert_eq!(result(&site.api().wait(&run_id).await.unwrap(), "child"), hash);
    let stored = bucket.objects().await;
    assert_eq!((tap.take_puts().len(), stored.len()), (4, 4), "two layers, a snapshot and a plan");
    assert!(stored.keys().all(|key| key.starts_with("v1/default/sha256/")), "{stored:?}");

    for api in [site.api(), replica.api()] {
        assert_eq!(result(&api.run(&launch).await.unwrap(), "child"), hash);
        assert_eq!(tap.take_puts(), [""; 0]);
    }

    site.write("small/main.bot", one_tool("echo edited"));
    assert_eq!(result(&site.api().run(&launch).await.unwrap(), "child"), "edited");
    assert_eq!(tap.take_puts().len(), 3, "one layer, a snapshot and a plan");
    let (old, new): (Vec<_>, Vec<_>) =
        bucket.objects().await.into_iter().partition(|(key, _)| stored.contains_key(key));
    assert_eq!(old, Vec::from_iter(stored));
    assert!(new.iter().all(|(_, (bytes, _))| *bytes < 4096), "{new:?}");
}

#[tokio::test]
async fn a_remote_command_uploads_only_the_layers_that_the_publisher_lacks() {
    let site = Site::cluster().await;
    let (tap, hash) = (Tap::on(site.publisher().url()).await, write_big(&site, 30 << 20));
    std::fs::rename(site.in_catalog(""), site.directory.join("disk")).unwrap();
    let run = async || {
        let mut command = site.command("run disk/big --json");
        let run = Printed::by(command.env("BOTFERRY_URL", &tap.url)).await.exited(0).json();
        (result(&run, "child").to_owned(), tap.take_puts().len())
    };
    assert_eq!(run().await, (hash.clone(), 2));
    assert_eq!(run().await, (hash, 0));
    site.write_local("disk/small/main.bot", one_tool("echo edited"));
    assert_eq!(run().await, ("edited".into(), 1));
}

#[tokio::test]
async fn an_embedded_launch_stores_its_layers_for_a_later_command() {
    let site = Site::embedded();
    site.write_local("bot/main.bot", one_tool(r#"wc -c < "$BUNDLE_DIR/data" | sed s/^/n/"#));
    site.write_local("bot/data", noise(BULKY));
    let queued = site.json(0, "launch bot").await;
    std::fs::remove_dir_all(site.directory.join("bot")).unwrap();

    let run = site.json(0, &format!("runs wait {}", id(&queued))).await;

    assert_eq!(result(&run, "step"), format!("n{BULKY}"));
}

#[tokio::test]
async fn a_small_collection_is_stored_and_also_rides_in_its_message() {
    let mut site = Site::without_runner().await;
    let (bucket, queues) = (Bucket::of(site.settings()), Queues::of(site.settings()).await);
    let hash = write_big(&site, 1000);
    let run_id = site.api().launch(&json!({"bot": "big"})).await.unwrap();
    let stored = bucket.objects().await;
    assert_eq!(stored.len(), 4);
    let message = queues.take(Queues::RUNS).await;
    let envelope: Value = serde_json::from_slice(&message.body).unwrap();
    assert_eq!(envelope["body"]["inline"].as_array().unwrap().len(), 4);
    queues.send(&message).await;

    for key in stored.keys() {
        bucket.delete(key).await;
    }
    site.new_runner().await;
    assert_eq!(result(&site.api().wait(&run_id).await.unwrap(), "child"), hash);
}

#[tokio::test]
async fn a_bad_blob_fails_its_run_unexecuted_and_a_relaunch_heals_it() {
    let mut site = Site::without_runner().await;
    let (bucket, launch) = (Bucket::of(site.settings()), json!({"bot": "big"}));
    let hash = write_big(&site, BULKY);
    for damage in ["flipped", "truncated", "swapped", "deleted"] {
        site.stop_runner();
        let run_id = site.api().launch(&launch).await.unwrap();
        let (keys, key) = (bucket.objects().await.into_keys(), bucket.largest_key().await);
        let mut content = bucket.get(&key).await;
        match damage {
            "flipped" => content[BULKY / 2] ^= 1,
            "truncated" => content.truncate(BULKY / 2),
            _ => content = bucket.get(&keys.into_iter().find(|k| *k != key).unwrap()).await,
        }
        bucket.put(&key, content).await;
        if damage == "deleted" {
            bucket.delete(&key).await;
        }
        site.new_runner().await;

        let run = site.api().wait(&run_id).await.unwrap();
        let code = if damage == "deleted" { "BLOB_MISSING" } else { "BLOB_CORRUPT" };
        assert_eq!((&run["status"], &run["reason"]["code"]), (&json!("failed"), &json!(code)));
        assert_mentions(&run["reason"]["message"], &[key.rsplit('/').next().unwrap()]);
        assert_eq!(run["operations"], json!([]), "{damage}");
        assert!(site.attempts_in_scratch().is_empty());
        assert_eq!(result(&site.api().run(&launch).await.unwrap(), "child"), hash, "{damage}");
    }
}

#[tokio::test]
async fn a_blob_store_outage_is_waited_out() {
    let site = Site::without_runner().await;
    let hash = write_big(&site, BULKY);
    let network = Proxy::to(&site.settings().s3_endpoint).await.unwrap();
    let runner = site.settings().runner().unwrap().env("BOTFERRY_S3_ENDPOINT", network.url());
    let mut runner = runner.start().await.unwrap();
    network.cut();

    let queued = site.json(0, "launch big").await;
    runner.logged("waiting out an outage").await.unwrap();
    assert_eq!(site.api().show(id(&queued)).await.unwrap()["ended_at"], Value::Null);
    assert_eq!(runner.api().get("/readyz").await.unwrap().status, 503);
    assert_eq!(runner.api().get("/healthz").await.unwrap().status, 200);
    network.restore();
    assert_eq!(result(&site.api().wait(id(&queued)).await.unwrap(), "child"), hash);
}
