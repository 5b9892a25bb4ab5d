//! The runbook's backup and restore: the database, then the bucket, and nothing of the broker.

use botferry_harness::Cluster;
use botferry_tests::Bucket;
use futures::TryStreamExt as _;
use mongodb::{
    Database,
    bson::{Document, doc},
};

use crate::{release::*, stage::*};

async fn database(cluster: &Cluster) -> Database {
    mongodb::Client::with_uri_str(&cluster.mongo_url).await.unwrap().default_database().unwrap()
}

/// Copies the documents as they were at one moment.
async fn copy_database(from: &Cluster, to: &Cluster) {
    let (from, to) = (database(from).await, database(to).await);
    let mut moment = from.client().start_session().snapshot(true).await.unwrap();
    for name in from.list_collection_names().await.unwrap() {
        let collection = from.collection::<Document>(&name);
        let mut cursor = collection.find(doc! {}).session(&mut moment).await.unwrap();
        let documents: Vec<_> = cursor.stream(&mut moment).try_collect().await.unwrap();
        if !documents.is_empty() {
            to.collection::<Document>(&name).insert_many(documents).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_restored_database_and_bucket_finish_their_runs_with_an_empty_broker() {
    let mut stage = Stage::new().await;
    let settings = [("BOTFERRY_SLOTS", "1"), ("BOTFERRY_LEASE", SHORT_LEASE)];
    let runner = FIRST.runner_with(&stage, &settings).await;
    let completed = stage.launch_chain(&[("early", "tell early")]).await;
    let early = stage.settles(&completed, "completed").await;
    let running = stage.launch_chain(&THREE_STEPS).await;
    let interrupted = stage.held("second").await;
    let queued = stage.launch_chain(&[("waiting", "tell waiting")]).await;
    let runs = database(&stage.cluster).await.collection::<Document>("runs");
    let is_sent = || async { runs.find_one(doc! {"confirmed": true}).await.unwrap() };
    botferry_harness::until("the broker to have the queued run", is_sent).await.unwrap();
    let holds = stage.order("hold --bot other").await;

    // A publisher makes the new bucket. The new database is another cluster's, and so untouched.
    let (mut restored, spare) = tokio::try_join!(Cluster::shared(), Cluster::shared()).unwrap();
    stop(spare.start_publisher().await.unwrap()).await;
    restored.bucket = spare.bucket.clone();
    copy_database(&stage.cluster, &restored).await;
    let (from, to) = (Bucket::of(&stage.cluster), Bucket::of(&restored));
    for key in from.objects().await.keys() {
        to.put(key, from.get(key).await).await;
    }
    drop(runner);
    stage.cluster = restored;
    let (publisher, _runner) = tokio::join!(FIRST.publisher(&stage), FIRST.runner(&stage));
    drop(stage.switch_to(publisher));

    stage.settles(&queued, "completed").await;
    let repeated = stage.held("second").await;
    assert_eq!(repeated.call.operation_key, interrupted.call.operation_key);
    stage.finishes_three_steps(&running, repeated).await;
    assert_eq!(stage.show(&completed).await, early);
    assert_eq!(stage.order("hold").await, holds);
    let notes = ["early", "first", "second", "second", "third", "waiting"];
    assert_eq!(sorted(stage.witness.notes()), notes);
}
