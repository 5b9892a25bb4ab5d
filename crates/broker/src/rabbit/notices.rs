//! Notices: a fanout exchange, and a private queue for each process that listens.
//!
//! Nothing is stored, confirmed or sent twice. One message holds one or more notices, a line each.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use lapin::options::{
    BasicConsumeOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Consumer, ExchangeKind};
use tokio::sync::{broadcast, mpsc, watch};

use super::in_time;
use super::link::Link;
use crate::NOTICES_WAITING_MAX;

const EXCHANGE: &str = "botferry.notices";

/// Bounds what RabbitMQ holds for a process that has stopped reading. The oldest go first.
const QUEUE_BYTES_MAX: i64 = 4 << 20;

/// Follows each message, so that a busy process sends few and an idle one never waits.
const SEND_GAP: Duration = Duration::from_millis(1);

const RELISTEN_DELAY: Duration = Duration::from_millis(100);

/// Each direction has a task, which starts on first use and ends when this is dropped.
pub(super) struct Notices {
    publishing: Arc<Link>,
    consuming: Arc<Link>,
    outgoing: OnceLock<mpsc::Sender<String>>,
    incoming: broadcast::Sender<String>,
    listener_channel: OnceLock<watch::Receiver<Option<Channel>>>,
}

impl Notices {
    pub(super) fn new(publishing: Arc<Link>, consuming: Arc<Link>) -> Self {
        Self {
            publishing,
            consuming,
            outgoing: OnceLock::new(),
            incoming: broadcast::Sender::new(NOTICES_WAITING_MAX),
            listener_channel: OnceLock::new(),
        }
    }

    pub(super) fn announce(&self, notice: String) {
        let outgoing = self.outgoing.get_or_init(|| {
            let (outgoing, waiting) = mpsc::channel(NOTICES_WAITING_MAX);
            tokio::spawn(keep_sending(self.publishing.clone(), waiting));
            outgoing
        });
        let _ = outgoing.try_send(notice);
    }

    pub(super) fn listen(&self) -> broadcast::Receiver<String> {
        let receiver = self.incoming.subscribe();
        self.listener_channel.get_or_init(|| {
            let (live, observer) = watch::channel(None);
            let (link, incoming) = (self.consuming.clone(), self.incoming.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = keep_listening(&link, &incoming, &live) => {}
                    () = live.closed() => {}
                }
            });
            observer
        });
        receiver
    }

    /// Returns when notices reach this process, or at once if it never asked for them.
    pub(super) async fn listening(&self) {
        if let Some(mut observer) = self.listener_channel.get().cloned() {
            let _ = observer.wait_for(|channel| channel.as_ref().is_some_and(is_open)).await;
        }
    }
}

fn is_open(channel: &Channel) -> bool {
    channel.status().connected()
}

async fn open_exchange(link: &Link) -> lapin::Result<Channel> {
    let channel = link.channel().await?;
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel
        .exchange_declare(EXCHANGE.into(), ExchangeKind::Fanout, options, FieldTable::default())
        .await?;
    Ok(channel)
}

async fn keep_sending(link: Arc<Link>, mut waiting: mpsc::Receiver<String>) {
    let mut notices = Vec::new();
    let mut channel = None;
    while waiting.recv_many(&mut notices, NOTICES_WAITING_MAX).await > 0 {
        channel = in_time(send(&link, channel, &notices.join("\n")))
            .await
            .inspect_err(|error| tracing::debug!(%error, "dropped notices"))
            .ok();
        notices.clear();
        tokio::time::sleep(SEND_GAP).await;
    }
}

/// Returns the channel to use next time.
async fn send(link: &Link, channel: Option<Channel>, lines: &str) -> lapin::Result<Channel> {
    link.ensure_unblocked()?;
    let channel = match channel.filter(is_open) {
        Some(channel) => channel,
        None => open_exchange(link).await?,
    };
    let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
    channel
        .basic_publish(
            EXCHANGE.into(),
            ShortString::default(),
            options,
            lines.as_bytes(),
            properties,
        )
        .await?;
    Ok(channel)
}

async fn keep_listening(
    link: &Link,
    incoming: &broadcast::Sender<String>,
    live: &watch::Sender<Option<Channel>>,
) {
    loop {
        match in_time(subscribe(link)).await {
            Ok((channel, mut consumer)) => {
                live.send_replace(Some(channel));
                while let Some(Ok(delivery)) = consumer.next().await {
                    for notice in String::from_utf8_lossy(&delivery.data).split('\n') {
                        let _ = incoming.send(notice.to_owned());
                    }
                }
                live.send_replace(None);
            }
            Err(error) => tracing::debug!(%error, "cannot listen for notices"),
        }
        tokio::time::sleep(RELISTEN_DELAY).await;
    }
}

async fn subscribe(link: &Link) -> lapin::Result<(Channel, Consumer)> {
    let channel = open_exchange(link).await?;
    let unnamed = ShortString::default;
    let no_arguments = FieldTable::default;

    let mut arguments = FieldTable::default();
    // A virtual host may default to quorum queues, which cannot be exclusive.
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
    arguments.insert("x-max-length-bytes".into(), AMQPValue::LongLongInt(QUEUE_BYTES_MAX));
    let options = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
    let queue = channel.queue_declare(unnamed(), options, arguments).await?.name().clone();

    let options = QueueBindOptions::default();
    channel.queue_bind(queue.clone(), EXCHANGE.into(), unnamed(), options, no_arguments()).await?;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consumer = channel.basic_consume(queue, unnamed(), options, no_arguments()).await?;
    Ok((channel, consumer))
}
