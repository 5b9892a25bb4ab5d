//! What publishers and runners ask of a broker.

use std::error::Error;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::broadcast;

/// Where [`Receipt::dead_letter`] puts messages.
pub const DEAD_LETTER_QUEUE: &str = "botferry.dead";

#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    /// Worth trying again. A publish that ends this way may still arrive.
    #[error("the broker is unavailable")]
    Unavailable(#[source] Box<dyn Error + Send + Sync>),
    #[error("the broker's URL is invalid: {0}")]
    InvalidUrl(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Travels beside the body, so that it survives damage to it. Empty if the sender gave none.
    pub id: String,
    pub body: Bytes,
}

/// Every call has a time limit, connects again if it must, and creates the queues that it names.
#[async_trait]
pub trait Broker: Send + Sync {
    async fn ping(&self) -> Result<(), BrokerError>;

    /// Returns once the message is durably in the queue. Concurrent calls are pipelined.
    async fn publish(&self, queue: &str, message: Message) -> Result<(), BrokerError>;

    /// How many messages wait for a consumer.
    async fn depth(&self, queue: &str) -> Result<u64, BrokerError>;

    /// Holds at most `prefetch` unsettled messages of each queue.
    async fn subscribe(
        &self,
        queues: &[String],
        prefetch: u16,
    ) -> Result<Box<dyn Subscription>, BrokerError>;

    /// Tells all listeners, soon and at most once. Never waits: a notice only saves them a poll.
    /// A notice holds no newline.
    fn announce(&self, notice: String);

    /// Notices, across reconnections. They flow by the time a following `ping` succeeds.
    fn listen(&self) -> broadcast::Receiver<String>;
}

/// Dropping it returns every unsettled message to its queue.
#[async_trait]
pub trait Subscription: Send {
    /// Cancel-safe. After an error the subscription is dead, and the caller makes another.
    async fn next(&mut self) -> Result<Delivery, BrokerError>;

    /// Stops deliveries and returns those that `next` has not handed out to the front of their
    /// queue. Receipts already handed out stay valid.
    async fn pause(&mut self) -> Result<(), BrokerError>;

    async fn resume(&mut self) -> Result<(), BrokerError>;
}

pub struct Delivery {
    pub message: Message,
    pub receipt: Box<dyn Receipt>,
}

/// Settles one delivery. If that fails, the broker delivers the message again.
#[async_trait]
pub trait Receipt: Send + Sync {
    async fn ack(self: Box<Self>) -> Result<(), BrokerError>;

    /// Returns the message to the front of its queue.
    async fn requeue(self: Box<Self>) -> Result<(), BrokerError>;

    /// Copies the message verbatim to the dead-letter queue, with the reason, and then acks it.
    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), BrokerError>;
}
