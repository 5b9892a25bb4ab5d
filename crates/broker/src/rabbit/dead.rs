//! Reads the dead-letter queue without taking anything out of it.
//!
//! A reading has a connection of its own, which holds the letters unsettled and an exclusive queue
//! as a lock. However the reader ends, RabbitMQ takes both back.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions, QueueDeclareOptions,
};
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Consumer, ErrorKind};
use tokio::time::{Instant, sleep};

use super::consume::{QUEUE_HEADER, REASON_HEADER, REQUEUE, TIME_HEADER};
use super::link::Link;
use super::{CALL_TIME_MAX, call, declare_queue, failure};
use crate::{BrokerError, DEAD_LETTER_QUEUE, DEAD_LETTERS_READ_MAX, DeadLetter, Message, Reading};

const LOCK_QUEUE: &str = "botferry.dead.lock";
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(super) struct RabbitReading {
    channel: Channel,
    consumer: Consumer,
    total: u64,
    /// Of the letters handed out, in order.
    tags: Vec<u64>,
    _link: Link,
}

impl RabbitReading {
    pub(super) async fn open(link: Link) -> Result<Self, BrokerError> {
        let deadline = Instant::now() + CALL_TIME_MAX;
        let (channel, total) = loop {
            match call(take_turn(&link)).await? {
                Some(turn) => break turn,
                None if Instant::now() >= deadline => return Err(BrokerError::DeadLettersInUse),
                None => sleep(POLL_INTERVAL).await,
            }
        };
        let consumer = call(async {
            // To AMQP, zero means no limit.
            channel.basic_qos(readable(total).max(1), BasicQosOptions::default()).await?;
            let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
            channel.basic_consume(DEAD_LETTER_QUEUE.into(), "".into(), options, arguments).await
        });
        Ok(Self { consumer: consumer.await?, channel, total, tags: Vec::new(), _link: link })
    }
}

fn readable(total: u64) -> u16 {
    total.min(DEAD_LETTERS_READ_MAX.into()) as u16
}

/// The queue's depth, once this connection has the lock and nobody holds a letter.
async fn take_turn(link: &Link) -> lapin::Result<Option<(Channel, u64)>> {
    let channel = link.channel().await?;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    match channel.queue_declare(LOCK_QUEUE.into(), exclusive, FieldTable::default()).await {
        Err(error) if is_locked(&error) => return Ok(None),
        other => other?,
    };
    // The lock of a reader that died can be free before its letters are back.
    let queue = declare_queue(&channel, &DEAD_LETTER_QUEUE.into()).await?;
    Ok((queue.consumer_count() == 0).then(|| (channel, queue.message_count().into())))
}

fn is_locked(error: &lapin::Error) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(refusal)
        if *refusal.kind() == AMQPErrorKind::Soft(AMQPSoftError::RESOURCELOCKED))
}

fn letter(delivery: lapin::message::Delivery) -> DeadLetter {
    let header = |name| delivery.properties.headers().as_ref()?.inner().get(name);
    let text = |name| header(name).and_then(AMQPValue::as_long_string).map(ToString::to_string);
    let micros = header(TIME_HEADER).and_then(AMQPValue::as_long_long_int).unwrap_or(0);
    let id = delivery.properties.message_id().clone().unwrap_or_default();
    DeadLetter {
        queue: text(QUEUE_HEADER).unwrap_or_default(),
        reason: text(REASON_HEADER).unwrap_or_default(),
        at: SystemTime::UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0)),
        message: Message { id: id.into(), body: delivery.data.into() },
    }
}

#[async_trait]
impl Reading for RabbitReading {
    fn total(&self) -> u64 {
        self.total
    }

    async fn next(&mut self) -> Result<Option<DeadLetter>, BrokerError> {
        if self.tags.len() == usize::from(readable(self.total)) {
            return Ok(None);
        }
        let cancelled = || Err(failure("RabbitMQ stopped delivering the dead letters"));
        let delivery = call(async { self.consumer.next().await.unwrap_or_else(cancelled) }).await?;
        self.tags.push(delivery.delivery_tag);
        Ok(Some(letter(delivery)))
    }

    async fn close(mut self: Box<Self>, removed: &[usize]) -> Result<(), BrokerError> {
        call(async {
            let Self { channel, consumer, tags, .. } = &mut *self;
            channel.basic_cancel(consumer.tag(), BasicCancelOptions::default()).await?;
            while let Some(unread) = consumer.next().await {
                tags.push(unread?.delivery_tag);
            }
            // One by one, since a channel that closes returns its messages in no fixed order.
            for (position, tag) in tags.iter().enumerate() {
                if removed.contains(&position) {
                    channel.basic_ack(*tag, BasicAckOptions::default()).await?;
                } else {
                    channel.basic_reject(*tag, REQUEUE).await?;
                }
            }
            // Acks have no reply. A cancelled consumer counts until its last one is applied.
            while declare_queue(channel, &DEAD_LETTER_QUEUE.into()).await?.consumer_count() > 0 {
                sleep(POLL_INTERVAL).await;
            }
            Ok(())
        })
        .await
    }
}
