//! Confirmed publishing.
//!
//! Each queue has a lane: a task with a channel of its own, so a queue in trouble holds up no
//! other. A lane sends all that waits as one batch, and answers when the whole batch is confirmed.
//! Only then is it known which messages were stored: one whose queue is gone is returned *and*
//! acked, and lapin may attach the return to any confirm of the batch.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::sync::{mpsc, oneshot};

use super::link::Link;
use super::{declare_queue, failure, in_time, short_string};
use crate::Message;

/// Enough to spread one disk sync thin. Callers beyond it wait for the next batch.
const BATCH_MESSAGES_MAX: usize = 256;

/// A connection has about 2,000 channels, so a lane that is not used gives its own back.
const LANE_IDLE_MAX: Duration = Duration::from_secs(60);

const PERSISTENT: u8 = 2;

pub(super) struct Publisher {
    link: Arc<Link>,
    lanes: Mutex<HashMap<String, mpsc::Sender<Request>>>,
}

struct Request {
    body: Bytes,
    properties: BasicProperties,
    reply: oneshot::Sender<lapin::Result<()>>,
}

impl Publisher {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, lanes: Mutex::default() }
    }

    pub(super) async fn publish(
        &self,
        queue: &str,
        message: Message,
        properties: BasicProperties,
    ) -> lapin::Result<()> {
        let properties =
            properties.with_delivery_mode(PERSISTENT).with_message_id(short_string(&message.id)?);
        let (reply, outcome) = oneshot::channel();
        let mut request = Request { body: message.body, properties, reply };
        // A lane can close for idleness between the look-up and the send.
        while let Err(refused) = self.lane(queue)?.send(request).await {
            request = refused.0;
        }
        outcome.await.map_err(|_| failure("the process is shutting down"))?
    }

    fn lane(&self, queue: &str) -> lapin::Result<mpsc::Sender<Request>> {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lane) = lanes.get(queue).filter(|lane| !lane.is_closed()) {
            return Ok(lane.clone());
        }
        let lane = Lane { link: self.link.clone(), queue: short_string(queue)?, channel: None };
        let (sender, requests) = mpsc::channel(BATCH_MESSAGES_MAX);
        tokio::spawn(lane.serve(requests));
        lanes.retain(|_, lane| !lane.is_closed());
        lanes.insert(queue.to_owned(), sender.clone());
        Ok(sender)
    }
}

struct Lane {
    link: Arc<Link>,
    queue: ShortString,
    /// Kept only after a batch that went well: a failed one may leave a return behind on it.
    channel: Option<Channel>,
}

impl Lane {
    async fn serve(mut self, mut requests: mpsc::Receiver<Request>) {
        let mut batch = Vec::new();
        loop {
            let receive = requests.recv_many(&mut batch, BATCH_MESSAGES_MAX);
            match tokio::time::timeout(LANE_IDLE_MAX, receive).await {
                Ok(0) => return,
                Ok(_) => {
                    batch.retain(|request| !request.reply.is_closed());
                    let outcome = in_time(self.store(&mut batch)).await;
                    for request in batch.drain(..) {
                        let _ = request.reply.send(outcome.clone());
                    }
                }
                Err(_idle) => requests.close(),
            }
        }
    }

    /// Answers and removes each request once its message is stored.
    async fn store(&mut self, batch: &mut Vec<Request>) -> lapin::Result<()> {
        self.link.ensure_unblocked()?;
        let channel = match self.channel.take().filter(|channel| channel.status().connected()) {
            Some(channel) => channel,
            None => {
                let channel = self.link.channel().await?;
                channel.confirm_select(ConfirmSelectOptions::default()).await?;
                declare_queue(&channel, &self.queue).await?;
                channel
            }
        };
        loop {
            let returned = self.send(&channel, batch).await?;
            let is_stored =
                |request: &mut Request| !returned.contains(request.properties.message_id());
            for request in batch.extract_if(.., is_stored) {
                let _ = request.reply.send(Ok(()));
            }
            if batch.is_empty() {
                self.channel = Some(channel);
                return Ok(());
            }
            declare_queue(&channel, &self.queue).await?;
        }
    }

    /// Returns the ids of the messages that found no queue.
    async fn send(
        &self,
        channel: &Channel,
        batch: &[Request],
    ) -> lapin::Result<HashSet<Option<ShortString>>> {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let confirms = batch.iter().map(|Request { body, properties, .. }| async move {
            let (exchange, key) = (ShortString::default(), self.queue.clone());
            channel.basic_publish(exchange, key, options, body, properties.clone()).await?.await
        });
        let confirms = try_join_all(confirms).await?;
        if !confirms.iter().all(Confirmation::is_ack) {
            return Err(failure(format!("queue `{}` refused a message", self.queue)));
        }
        let returns = confirms.into_iter().filter_map(Confirmation::take_message);
        Ok(returns.map(|returned| returned.delivery.properties.message_id().clone()).collect())
    }
}
