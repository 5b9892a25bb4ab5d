//! What one run of a warm bot sends to each service, and what it leaves there.
//!
//! Runs go one at a time, under MongoDB's profiler. Leases are left out, as they are written by the
//! clock. The messages are those of runs in a pool that nobody serves.

use anyhow::{Context, Result, ensure};
use botferry_tests::{Profile, Queues};
use futures::TryStreamExt;
use mongodb::Database;
use mongodb::bson::{Document, doc};
use serde_json::json;

use crate::bots::{self, Bot};
use crate::bucket::Bucket;
use crate::load::{database, launch_many};
use crate::report::Row;
use crate::stage::Stage;

/// The bytes of all documents, before compression.
async fn stored_bytes(database: &Database) -> Result<i64> {
    let mut bytes = 0;
    for name in ["runs", "segments", "blobs"] {
        let sum =
            doc! {"$group": {"_id": 0, "bytes": {"$sum": {"$toLong": {"$bsonSize": "$$ROOT"}}}}};
        let sum = database.collection::<Document>(name).aggregate([sum]).await?.try_next().await?;
        bytes += sum.map_or(Ok(0), |sum| sum.get_i64("bytes"))?;
    }
    Ok(bytes)
}

pub async fn measure(runs: usize) -> Result<Vec<Row>> {
    let (stage, mut rows) = (Stage::start().await?, Vec::new());
    let (cluster, api) = (&stage.cluster, stage.publisher.api());
    let (bucket, queues) = (Bucket::of(cluster), Queues::of(cluster).await);
    let database = database(cluster).await?;
    let writer = Bot::commands("file", &[("head -c 4096 /dev/urandom > file", "")]);
    for bot in [bots::w1(), bots::w2(), writer] {
        let bot = stage.warm(bot).await?;
        let (objects, stored) = (bucket.sizes().await?, stored_bytes(&database).await?);
        let profile = Profile::start(cluster).await;
        for _ in 0..runs {
            stage.time(&bot).await?;
        }
        let mut writes = profile.writes().await;
        writes.retain(|write| write.is_applied && write.collection != "leases");
        let mut uploads = bucket.sizes().await?;
        uploads.retain(|key, _| !objects.contains_key(key));
        let stored = stored_bytes(&database).await? - stored;

        launch_many(api, &json!({"bot": bot.name, "pool": "unserved"}), runs).await?;
        let (queue, mut message_bytes) = (Queues::RUNS.replace("default", "unserved"), 0);
        for _ in 0..runs {
            message_bytes += queues.take(&queue).await.body.len();
        }
        ensure!(queues.take_now(&queue).await.is_none(), "a run had a second message");
        let cancel = json!({"filter": {"status": "queued"}});
        let page = api.post("/api/bulk/cancel", &cancel).await?.success()?;
        ensure!(page["runs"].as_array().context("no runs")?.len() == runs, "cancelled: {page}");

        let sent: usize = writes.iter().map(|write| write.bytes).sum();
        let kibibytes = |bytes: f64| bytes / 1024.0;
        let figures = [
            ("database writes", writes.len() as f64, "writes"),
            ("sent in them", kibibytes(sent as f64), "KiB"),
            ("left in the database", kibibytes(stored as f64), "KiB"),
            ("its one message", kibibytes(message_bytes as f64), "KiB"),
            ("uploads", uploads.len() as f64, "objects"),
            ("left in the bucket", kibibytes(uploads.values().sum::<i64>() as f64), "KiB"),
        ];
        rows.extend(figures.map(|(name, total, unit)| {
            Row::amount(format!("{}: {name}", bot.name), total / runs as f64, unit)
        }));
    }
    Ok(rows)
}
