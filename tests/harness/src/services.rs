//! The three services that a cluster stands on.

use anyhow::Result;

use crate::support::{http_client, test_setting};
use crate::{AWS_ENV, Service};

const AMQP_URL: &str = "BOTFERRY_TEST_AMQP_URL";
const AMQP_ADMIN_URL: &str = "BOTFERRY_TEST_AMQP_ADMIN_URL";
const MONGO_URL: &str = "BOTFERRY_TEST_MONGO_URL";
const S3_ENDPOINT: &str = "BOTFERRY_TEST_S3_ENDPOINT";

/// Where the services are. A fault test puts one of its own in place of a shared one.
pub struct Services {
    amqp_url: String,
    /// Set when RabbitMQ is shared, so that each cluster needs a virtual host.
    amqp_admin_url: Option<String>,
    pub(crate) mongo_url: String,
    pub(crate) s3_endpoint: String,
    _owned: Vec<Service>,
}

impl Services {
    /// Starts all three, which end when this is dropped.
    pub async fn start() -> Result<Self> {
        let ((rabbit, admin_url), mongo, s3) =
            tokio::try_join!(Service::managed_rabbit(), Service::mongo(), Service::s3())?;
        let urls = Self::at(rabbit.url(), mongo.url(), s3.url());
        Ok(Self { amqp_admin_url: Some(admin_url), _owned: vec![rabbit, mongo, s3], ..urls })
    }

    /// Those that `tests/run` started for all tests to share.
    pub fn from_env() -> Result<Self> {
        let urls = Self::at(
            &test_setting(AMQP_URL)?,
            &test_setting(MONGO_URL)?,
            &test_setting(S3_ENDPOINT)?,
        );
        Ok(Self { amqp_admin_url: Some(test_setting(AMQP_ADMIN_URL)?), ..urls })
    }

    /// Services that the caller runs, for one cluster.
    pub fn at(amqp_url: &str, mongo_url: &str, s3_endpoint: &str) -> Self {
        Self {
            amqp_url: amqp_url.to_owned(),
            amqp_admin_url: None,
            mongo_url: mongo_url.to_owned(),
            s3_endpoint: s3_endpoint.to_owned(),
            _owned: Vec::new(),
        }
    }

    /// A RabbitMQ for one cluster. That uses the default virtual host, which outlasts a wipe.
    pub fn with_rabbit(self, url: &str) -> Self {
        Self { amqp_url: url.to_owned(), amqp_admin_url: None, ..self }
    }

    pub fn with_mongo(self, url: &str) -> Self {
        Self { mongo_url: url.to_owned(), ..self }
    }

    pub fn with_s3(self, endpoint: &str) -> Self {
        Self { s3_endpoint: endpoint.to_owned(), ..self }
    }

    /// The environment in which [`Services::from_env`] and the contract suites find these.
    pub fn env(&self) -> Vec<(&str, &str)> {
        let mut env = vec![
            (AMQP_URL, self.amqp_url.as_str()),
            (MONGO_URL, &self.mongo_url),
            (S3_ENDPOINT, &self.s3_endpoint),
        ];
        env.extend(self.amqp_admin_url.as_deref().map(|url| (AMQP_ADMIN_URL, url)));
        env.extend(AWS_ENV);
        env
    }

    /// An AMQP URL whose queues no other cluster sees.
    pub(crate) async fn private_amqp_url(&self, name: &str) -> Result<String> {
        let Some(admin_url) = &self.amqp_admin_url else {
            return Ok(self.amqp_url.clone());
        };
        // Whoever makes a virtual host gets every permission on it.
        let request = http_client().put(format!("{admin_url}/api/vhosts/{name}"));
        request.json(&serde_json::json!({})).send().await?.error_for_status()?;
        Ok(format!("{}/{name}", self.amqp_url))
    }
}
