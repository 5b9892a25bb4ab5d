//! What publishers and runners ask of a broker.

use std::error::Error;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::broadcast;

/// Where [`Receipt::dead_letter`] puts messages.
pub const DEAD_LETTER_QUEUE: &str = "botferry.dead";

/// A [`Reading`] holds its letters all at once. Those behind move up as these are removed.
pub const DEAD_LETTERS_READ_MAX: u16 = 1000;

/// The highest that every RabbitMQ 4 takes for an ordinary message.
pub const PRIORITY_NORMAL: u8 = 4;

#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    /// Worth trying again. A publish that ends this way may still arrive.
    #[error("the broker is unavailable")]
    Unavailable(#[source] Box<dyn Error + Send + Sync>),
    #[error("the broker's URL is invalid: {0}")]
    InvalidUrl(String),
    #[error("somebody else is reading the dead-letter queue")]
    DeadLettersInUse,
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
    async fn publish(&self, queue: &str, message: Message) -> Result<(), BrokerError> {
        self.publish_with_priority(queue, message, PRIORITY_NORMAL).await
    }

    /// Messages above [`PRIORITY_NORMAL`] get at least two turns in three. No more is promised:
    /// RabbitMQ before 4.3 has only those two levels, where the other drivers are strict.
    async fn publish_with_priority(
        &self,
        queue: &str,
        message: Message,
        priority: u8,
    ) -> Result<(), BrokerError>;

    /// How many messages wait for a consumer.
    async fn depth(&self, queue: &str) -> Result<u64, BrokerError>;

    /// Holds at most `prefetch` unsettled messages of each queue.
    async fn subscribe(
        &self,
        queues: &[String],
        prefetch: u16,
    ) -> Result<Box<dyn Subscription>, BrokerError>;

    /// Waits for its turn: there is one reading at a time, across all processes.
    async fn dead_letters(&self) -> Result<Box<dyn Reading>, BrokerError>;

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

/// What another sender left out is empty, or the start of 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub message: Message,
    /// The queue that it came from.
    pub queue: String,
    pub reason: String,
    pub at: SystemTime,
}

/// The first [`DEAD_LETTERS_READ_MAX`] dead letters. Dropping it leaves them all at the front of
/// the queue, though in no fixed order.
#[async_trait]
pub trait Reading: Send {
    /// How many letters the whole queue had when the reading began.
    fn total(&self) -> u64;

    async fn next(&mut self) -> Result<Option<DeadLetter>, BrokerError>;

    /// Removes the letters at these positions, and leaves the others in their order.
    async fn close(self: Box<Self>, removed: &[usize]) -> Result<(), BrokerError>;
}
