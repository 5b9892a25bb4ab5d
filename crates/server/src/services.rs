//! The three services of a cluster.

use std::sync::Arc;

use anyhow::Context as _;
use botferry_broker::RabbitBroker;
use botferry_ledger::{Keyring, Ledger, WINDOW, patiently};
use botferry_store::{MongoRuns, S3Blobs, StoreError};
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
    /// Stands in for a build of other versions, as MIN..MAX, so that a schema bump can be tested
    #[cfg(debug_assertions)]
    #[arg(long, env = "BOTFERRY_TEST_WINDOW", hide = true, value_parser = parse_window)]
    test_window: Option<botferry_engine::fleet::Window>,
}

#[cfg(debug_assertions)]
fn parse_window(text: &str) -> anyhow::Result<botferry_engine::fleet::Window> {
    let (min, max) = text.split_once("..").context("write it as MIN..MAX")?;
    Ok(botferry_engine::fleet::Window { min: min.parse()?, max: max.parse()? })
}

impl Services {
    /// Checks the settings. The drivers connect when they are first used.
    pub async fn open(&self) -> anyhow::Result<Ledger> {
        self.open_with(MongoRuns::open(&self.mongo_url).await).await
    }

    /// A runner waits out every outage by itself.
    pub async fn open_for_runner(&self) -> anyhow::Result<Ledger> {
        self.open_with(MongoRuns::open_for_patient_caller(&self.mongo_url).await).await
    }

    async fn open_with(&self, runs: Result<MongoRuns, StoreError>) -> anyhow::Result<Ledger> {
        let broker = RabbitBroker::open(&self.amqp_url).context("BOTFERRY_AMQP_URL is invalid")?;
        let runs = runs.context("BOTFERRY_MONGO_URL is invalid")?;
        let blobs = S3Blobs::open(&self.s3_bucket, self.s3_endpoint.as_deref())
            .await
            .context("BOTFERRY_S3_BUCKET or BOTFERRY_S3_ENDPOINT is invalid")?;
        let window = WINDOW;
        #[cfg(debug_assertions)]
        let window = self.test_window.unwrap_or(window);
        Ok(Ledger {
            window,
            keys: Arc::new(Keyring::from_env(None)?),
            runs: Arc::new(runs),
            blobs: Arc::new(blobs),
            broker: Arc::new(broker),
        })
    }
}

/// Creates what is missing in both stores, and waits for them if they are not up yet.
/// Refuses a fleet that writes a version which this build does not read.
pub async fn prepare(ledger: &Ledger) -> anyhow::Result<()> {
    // First, so that a build which is refused creates no bucket.
    patiently(|| ledger.prepare_runs()).await?;
    patiently(|| async { Ok(ledger.blobs.prepare().await?) }).await?;
    // Another build may be founding the fleet at this moment.
    let fleet = patiently(|| ledger.fleet()).await?;
    fleet.check_window(ledger.window).context("this build cannot join the fleet")
}
