//! A cluster's bucket and queues, as an operator's own tools see them.

use std::collections::BTreeMap;

use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region};
use botferry_harness::{AWS_ENV, Cluster, until};
use lapin::{
    BasicProperties, Connection,
    options::{BasicGetOptions, BasicPublishOptions},
};

pub struct Bucket {
    client: aws_sdk_s3::Client,
    name: String,
}

impl Bucket {
    pub fn of(cluster: &Cluster) -> Self {
        let aws = BTreeMap::from(AWS_ENV);
        let (id, secret) = (aws["AWS_ACCESS_KEY_ID"], aws["AWS_SECRET_ACCESS_KEY"]);
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .credentials_provider(Credentials::new(id, secret, None, None, "test"))
            .region(Region::new(aws["AWS_REGION"]))
            .endpoint_url(&cluster.s3_endpoint)
            .force_path_style(true);
        Self { client: aws_sdk_s3::Client::from_conf(config.build()), name: cluster.bucket.clone() }
    }

    pub async fn create(&self) {
        self.client.create_bucket().bucket(&self.name).send().await.unwrap();
    }

    /// Each blob's key, with its object's size, tag and time. A rewrite changes the time.
    pub async fn objects(&self) -> BTreeMap<String, (i64, String)> {
        let listing = self.client.list_objects_v2().bucket(&self.name).send().await.unwrap();
        let objects = listing.contents.unwrap_or_default().into_iter().map(|object| {
            let version = format!("{:?} {:?}", object.e_tag, object.last_modified);
            (object.key.unwrap(), (object.size.unwrap(), version))
        });
        objects.filter(|(key, _)| key != "v1/marker").collect()
    }

    pub async fn largest_key(&self) -> String {
        self.objects().await.into_iter().max_by_key(|(_, (bytes, _))| *bytes).unwrap().0
    }

    pub async fn get(&self, key: &str) -> Vec<u8> {
        let object = self.client.get_object().bucket(&self.name).key(key).send().await.unwrap();
        object.body.collect().await.unwrap().to_vec()
    }

    pub async fn put(&self, key: &str, content: Vec<u8>) {
        let request = self.client.put_object().bucket(&self.name).key(key);
        request.body(content.into()).send().await.unwrap();
    }

    pub async fn delete(&self, key: &str) {
        self.client.delete_object().bucket(&self.name).key(key).send().await.unwrap();
    }
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub id: Option<String>,
    pub body: Vec<u8>,
    /// Why it is a dead letter.
    pub reason: Option<String>,
}

pub struct Queues {
    connection: Connection,
}

impl Queues {
    pub const RUNS: &str = "botferry.runs.default.v1";
    pub const DEAD: &str = "botferry.dead";

    pub async fn of(cluster: &Cluster) -> Self {
        let connection = Connection::connect(&cluster.amqp_url, Default::default()).await.unwrap();
        Self { connection }
    }

    /// `None` if the queue is empty, or is not declared yet.
    pub async fn take_now(&self, queue: &str) -> Option<Letter> {
        // Asking for a missing queue closes the channel.
        let channel = self.connection.create_channel().await.unwrap();
        let taken = channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.ok()?;
        channel.close(200, "done".into()).await.unwrap();
        let delivery = taken?.delivery;
        let headers = delivery.properties.headers().as_ref();
        let reason = headers.and_then(|headers| headers.inner().get("botferry-reason"));
        Some(Letter {
            id: delivery.properties.message_id().as_ref().map(ToString::to_string),
            reason: reason.and_then(|reason| reason.as_long_string()).map(ToString::to_string),
            body: delivery.data,
        })
    }

    pub async fn take(&self, queue: &str) -> Letter {
        until(&format!("a message in {queue}"), || self.take_now(queue)).await.unwrap()
    }

    /// Returns once the default pool's queue has it.
    pub async fn send(&self, letter: &Letter) {
        self.send_to(Self::RUNS, letter).await;
    }

    pub async fn send_to(&self, queue: &str, letter: &Letter) {
        let mut properties = BasicProperties::default();
        if let Some(id) = &letter.id {
            properties = properties.with_message_id(id.as_str().into());
        }
        let channel = self.connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        let options = BasicPublishOptions::default();
        let sent =
            channel.basic_publish("".into(), queue.into(), options, &letter.body, properties);
        assert!(sent.await.unwrap().await.unwrap().is_ack());
        channel.close(200, "done".into()).await.unwrap();
    }
}
