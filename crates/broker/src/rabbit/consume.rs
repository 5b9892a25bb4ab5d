//! Subscriptions and receipts.
//!
//! A subscription alone keeps its channel open. Dropping it closes the channel, on which RabbitMQ
//! takes back whatever is unsettled.

use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::poll_fn;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions,
};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Consumer};

use super::link::Link;
use super::publish::Publisher;
use super::{call, declare_queue, failure, short_string, unavailable};
use crate::{BrokerError, DEAD_LETTER_QUEUE, Delivery, Message, Receipt, Subscription};

/// The header of a dead letter that says why it is one.
pub const REASON_HEADER: &str = "botferry-reason";

/// The header of a dead letter that names the queue it came from.
pub const QUEUE_HEADER: &str = "botferry-queue";

/// The header of a dead letter that says when it became one, in microseconds since 1970.
pub(super) const TIME_HEADER: &str = "botferry-time";

/// A longer reason is cut: it may quote the message, and headers must fit one frame of 8 KiB.
pub const DEAD_LETTER_REASON_BYTES_MAX: usize = 4096;

/// A message that could not be dead-lettered comes straight back, so this is the retry interval.
const DEAD_LETTER_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) const REQUEUE: BasicRejectOptions = BasicRejectOptions { requeue: true };

pub(super) struct RabbitSubscription {
    channel: Arc<Channel>,
    publisher: Arc<Publisher>,
    queues: Vec<ShortString>,
    /// One for each queue, or none while paused.
    consumers: Vec<Consumer>,
}

impl RabbitSubscription {
    pub(super) async fn open(
        link: &Link,
        publisher: Arc<Publisher>,
        queues: &[String],
        prefetch: u16,
    ) -> lapin::Result<Self> {
        let queues = queues.iter().map(|name| short_string(name)).collect::<Result<Vec<_>, _>>()?;
        let channel = Arc::new(link.channel().await?);
        // To AMQP, zero means no limit.
        channel.basic_qos(prefetch.max(1), BasicQosOptions::default()).await?;
        for queue in &queues {
            declare_queue(&channel, queue).await?;
        }
        let mut subscription = Self { channel, publisher, queues, consumers: Vec::new() };
        subscription.start_consumers().await?;
        Ok(subscription)
    }

    async fn start_consumers(&mut self) -> lapin::Result<()> {
        for queue in &self.queues {
            if self.consumers.iter().all(|consumer| consumer.queue() != *queue) {
                let consume = self.channel.basic_consume(
                    queue.clone(),
                    ShortString::default(),
                    BasicConsumeOptions::default(),
                    FieldTable::default(),
                );
                self.consumers.push(consume.await?);
            }
        }
        Ok(())
    }

    async fn stop_consumers(&mut self) -> lapin::Result<()> {
        while let Some(mut consumer) = self.consumers.pop() {
            self.channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()).await?;
            // The stream ends after the last delivery that came before the cancellation.
            while let Some(delivery) = consumer.next().await {
                self.channel.basic_reject(delivery?.delivery_tag, REQUEUE).await?;
            }
        }
        Ok(())
    }

    fn hand_out(&self, queue: ShortString, delivery: lapin::message::Delivery) -> Delivery {
        let id = delivery.properties.message_id().clone().unwrap_or_default();
        let message = Message { id: id.into(), body: delivery.data.into() };
        let receipt = RabbitReceipt {
            channel: Arc::downgrade(&self.channel),
            publisher: self.publisher.clone(),
            tag: delivery.delivery_tag,
            queue,
            message: message.clone(),
        };
        Delivery { message, receipt: Box::new(receipt) }
    }
}

#[async_trait]
impl Subscription for RabbitSubscription {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let (queue, delivery) = poll_fn(|context| {
            for _ in 0..self.consumers.len() {
                // Queues take turns, so that a busy one starves no other.
                self.consumers.rotate_left(1);
                if let Poll::Ready(delivery) = self.consumers[0].poll_next_unpin(context) {
                    return Poll::Ready((self.consumers[0].queue(), delivery));
                }
            }
            Poll::Pending
        })
        .await;
        let cancelled = || Err(failure(format!("RabbitMQ stopped delivering from `{queue}`")));
        let delivery = delivery.unwrap_or_else(cancelled).map_err(unavailable)?;
        Ok(self.hand_out(queue, delivery))
    }

    async fn pause(&mut self) -> Result<(), BrokerError> {
        call(self.stop_consumers()).await
    }

    async fn resume(&mut self) -> Result<(), BrokerError> {
        call(self.start_consumers()).await
    }
}

struct RabbitReceipt {
    channel: Weak<Channel>,
    publisher: Arc<Publisher>,
    tag: u64,
    queue: ShortString,
    message: Message,
}

impl RabbitReceipt {
    fn channel(&self) -> lapin::Result<Arc<Channel>> {
        let channel = self.channel.upgrade().filter(|channel| channel.status().connected());
        channel.ok_or_else(|| failure("the subscription has ended"))
    }
}

#[async_trait]
impl Receipt for RabbitReceipt {
    async fn ack(self: Box<Self>) -> Result<(), BrokerError> {
        call(async { self.channel()?.basic_ack(self.tag, BasicAckOptions::default()).await }).await
    }

    async fn requeue(self: Box<Self>) -> Result<(), BrokerError> {
        call(async { self.channel()?.basic_reject(self.tag, REQUEUE).await }).await
    }

    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), BrokerError> {
        self.channel().map_err(unavailable)?;
        let reason = &reason[..reason.floor_char_boundary(DEAD_LETTER_REASON_BYTES_MAX)];
        let mut headers = FieldTable::default();
        headers.insert(REASON_HEADER.into(), AMQPValue::LongString(reason.into()));
        headers.insert(QUEUE_HEADER.into(), AMQPValue::LongString(self.queue.as_str().into()));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        headers.insert(TIME_HEADER.into(), AMQPValue::LongLongInt(now.as_micros() as i64));
        let properties = lapin::BasicProperties::default().with_headers(headers);
        let copy = self.publisher.publish(DEAD_LETTER_QUEUE, self.message.clone(), properties);
        match call(copy).await {
            Ok(()) => self.ack().await,
            Err(error) => {
                tokio::time::sleep(DEAD_LETTER_RETRY_DELAY).await;
                // If this fails too, the channel is gone, and that requeues the message.
                let _ = self.requeue().await;
                Err(error)
            }
        }
    }
}
