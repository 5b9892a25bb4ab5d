//! The three services of a cluster.

use std::sync::Arc;

use anyhow::Context as _;
use botferry_broker::RabbitBroker;
use botferry_ledger::{Ledger, LedgerError, patiently};
use botferry_store::{MongoRuns, S3Blobs};
use clap::builder::NonEmptyStringValueParser;

#[derive(clap::Args)]
pub struct Services {
    /// RabbitMQ, as amqp://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(
        long,
        env = "BOTFERRY_AMQP_URL",
        value_name = "BOTFERRY_AMQP_URL",
        hide_env_values = true
    )]
    amqp_url: String,
    /// MongoDB, with the database's name as the URL's path
    #[arg(
        long,
        env = "BOTFERRY_MONGO_URL",
        value_name = "BOTFERRY_MONGO_URL",
        hide_env_values = true
    )]
    mongo_url: String,
    /// The bucket. Credentials and region come the AWS way
    #[arg(long, env = "BOTFERRY_S3_BUCKET", value_name = "BOTFERRY_S3_BUCKET")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    s3_bucket: String,
    /// An S3-compatible store other than Amazon's, addressed path-style
    #[arg(long, env = "BOTFERRY_S3_ENDPOINT", value_name = "BOTFERRY_S3_ENDPOINT")]
    s3_endpoint: Option<String>,
    /// This release's epoch
    #[arg(long, env = "BOTFERRY_EPOCH", value_name = "BOTFERRY_EPOCH", default_value_t = 0)]
    pub epoch: u64,
}

impl Services {
    /// Checks the settings. The drivers connect when they are first used.
    pub async fn open(&self) -> anyhow::Result<Ledger> {
        let broker = RabbitBroker::open(&self.amqp_url).context("BOTFERRY_AMQP_URL is invalid")?;
        let runs =
            MongoRuns::open(&self.mongo_url).await.context("BOTFERRY_MONGO_URL is invalid")?;
        let blobs = S3Blobs::open(&self.s3_bucket, self.s3_endpoint.as_deref())
            .await
            .context("BOTFERRY_S3_BUCKET or BOTFERRY_S3_ENDPOINT is invalid")?;
        Ok(Ledger { runs: Arc::new(runs), blobs: Arc::new(blobs), broker: Arc::new(broker) })
    }
}

/// Creates what is missing in both stores, and waits for them if they are not up yet.
pub async fn prepare(ledger: &Ledger) -> Result<(), LedgerError> {
    tokio::try_join!(
        patiently(|| async { Ok(ledger.runs.prepare().await?) }),
        patiently(|| async { Ok(ledger.blobs.prepare().await?) }),
    )?;
    Ok(())
}
