//! The RabbitMQ driver.
//!
//! A memory or disk alarm blocks every connection that publishes, acks included. So whatever
//! publishes shares one connection, and everything else shares another.

mod consume;
mod dead;
mod link;
mod notices;
mod publish;
mod version;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Queue};
use tokio::sync::broadcast;

use self::consume::RabbitSubscription;
pub use self::consume::{DEAD_LETTER_REASON_BYTES_MAX, QUEUE_HEADER, REASON_HEADER};
use self::dead::RabbitReading;
use self::link::Link;
use self::notices::Notices;
use self::publish::Publisher;
use crate::{Broker, BrokerError, Message, Reading, Subscription};

/// Leaves a loaded broker the time to elect a new queue's leader.
const CALL_TIME_MAX: Duration = Duration::from_secs(10);

/// A silent peer is given up after twice this. The URL's `?heartbeat=` overrides it.
const HEARTBEAT_SECONDS: u16 = 5;

/// Never reached. With `-1`, which means no limit, a requeued message goes to the back.
const DELIVERY_LIMIT: i64 = i32::MAX as i64;

/// Every method but `open` must be called within a Tokio runtime.
pub struct RabbitBroker {
    consuming: Arc<Link>,
    publisher: Arc<Publisher>,
    notices: Notices,
}

impl RabbitBroker {
    /// Checks the URL and connects on first use. No path, or `/`, means the default virtual host.
    pub fn open(url: &str) -> Result<Self, BrokerError> {
        let mut uri: AMQPUri = url.parse().map_err(BrokerError::InvalidUrl)?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        let publishing = Arc::new(Link::new(uri.clone(), "botferry publishing"));
        let consuming = Arc::new(Link::new(uri, "botferry consuming"));
        Ok(Self {
            notices: Notices::new(publishing.clone(), consuming.clone()),
            publisher: Arc::new(Publisher::new(publishing)),
            consuming,
        })
    }
}

#[async_trait]
impl Broker for RabbitBroker {
    async fn ping(&self) -> Result<(), BrokerError> {
        call(async {
            self.consuming.channel().await?;
            self.notices.listening().await;
            Ok(())
        })
        .await
    }

    async fn publish_with_priority(
        &self,
        queue: &str,
        message: Message,
        priority: u8,
    ) -> Result<(), BrokerError> {
        call(self.publisher.publish(
            queue,
            message,
            BasicProperties::default().with_priority(priority),
        ))
        .await
    }

    async fn depth(&self, queue: &str) -> Result<u64, BrokerError> {
        call(async {
            let channel = self.consuming.channel().await?;
            Ok(declare_queue(&channel, &short_string(queue)?).await?.message_count().into())
        })
        .await
    }

    async fn subscribe(
        &self,
        queues: &[String],
        prefetch: u16,
    ) -> Result<Box<dyn Subscription>, BrokerError> {
        let open =
            RabbitSubscription::open(&self.consuming, self.publisher.clone(), queues, prefetch);
        Ok(Box::new(call(open).await?))
    }

    async fn dead_letters(&self) -> Result<Box<dyn Reading>, BrokerError> {
        Ok(Box::new(RabbitReading::open(self.consuming.sibling("botferry dead letters")).await?))
    }

    fn announce(&self, notice: String) {
        self.notices.announce(notice);
    }

    fn listen(&self) -> broadcast::Receiver<String> {
        self.notices.listen()
    }
}

async fn declare_queue(channel: &Channel, name: &ShortString) -> lapin::Result<Queue> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongLongInt(DELIVERY_LIMIT));
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(name.clone(), options, arguments).await
}

async fn call<T>(work: impl Future<Output = lapin::Result<T>>) -> Result<T, BrokerError> {
    in_time(work).await.map_err(unavailable)
}

async fn in_time<T>(work: impl Future<Output = lapin::Result<T>>) -> lapin::Result<T> {
    tokio::time::timeout(CALL_TIME_MAX, work)
        .await
        .map_err(|_| failure(format!("RabbitMQ did not answer within {CALL_TIME_MAX:?}")))?
}

fn unavailable(error: lapin::Error) -> BrokerError {
    BrokerError::Unavailable(error.into())
}

fn failure(cause: impl Into<String>) -> lapin::Error {
    io::Error::other(cause.into()).into()
}

/// `From` would panic on text that is too long.
fn short_string(text: &str) -> lapin::Result<ShortString> {
    ShortString::try_new(text)
        .map_err(|_| failure(format!("`{text}` is too long for an AMQP name or id")))
}
