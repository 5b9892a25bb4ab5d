//! The in-process driver. Its messages last as long as the process.
//!
//! A message is in exactly one place: its queue, or the unsettled set of one subscription.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use tokio::sync::{Notify, OwnedMutexGuard, broadcast};

use crate::{
    Broker, BrokerError, DEAD_LETTER_QUEUE, DEAD_LETTERS_READ_MAX, DeadLetter, Delivery, Message,
    NOTICES_WAITING_MAX, Reading, Receipt, Subscription,
};

/// Clones share their queues and notices.
#[derive(Clone)]
pub struct MemoryBroker {
    queues: Arc<Queues>,
    notices: broadcast::Sender<String>,
}

impl Default for MemoryBroker {
    fn default() -> Self {
        Self { queues: Arc::default(), notices: broadcast::Sender::new(NOTICES_WAITING_MAX) }
    }
}

#[derive(Default)]
struct Queues {
    state: Mutex<State>,
    changed: Notify,
    turn_to_read: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    /// With their priorities, the highest first.
    ready: HashMap<String, VecDeque<(u8, Message)>>,
    /// By subscription and queue, then in the order of delivery.
    unsettled: HashMap<Holder, BTreeMap<u64, Message>>,
    dead: Vec<DeadLetter>,
    last_id: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Holder {
    subscription: u64,
    queue: String,
}

impl Queues {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Applies a change that may let a waiting subscription continue.
    fn change<T>(&self, apply: impl FnOnce(&mut State) -> T) -> T {
        let outcome = apply(&mut self.lock());
        self.changed.notify_waiters();
        outcome
    }
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn queue(&mut self, name: &str) -> &mut VecDeque<(u8, Message)> {
        self.ready.entry(name.to_owned()).or_default()
    }

    fn give_back(&mut self, queue: &str, message: Message) {
        self.queue(queue).push_front((u8::MAX, message));
    }

    fn deliver(&mut self, holder: &Holder, prefetch: usize) -> Option<(u64, Message)> {
        let tag = self.new_id();
        let unsettled = self.unsettled.get_mut(holder).filter(|held| held.len() < prefetch)?;
        let (_, message) = self.ready.get_mut(&holder.queue)?.pop_front()?;
        unsettled.insert(tag, message.clone());
        Some((tag, message))
    }
}

#[async_trait]
impl Broker for MemoryBroker {
    async fn ping(&self) -> Result<(), BrokerError> {
        Ok(())
    }

    async fn publish_with_priority(
        &self,
        queue: &str,
        message: Message,
        priority: u8,
    ) -> Result<(), BrokerError> {
        self.queues.change(|state| {
            let queue = state.queue(queue);
            let position = queue.partition_point(|(ahead, _)| *ahead >= priority);
            queue.insert(position, (priority, message));
        });
        Ok(())
    }

    async fn depth(&self, queue: &str) -> Result<u64, BrokerError> {
        let mut state = self.queues.lock();
        let depth =
            if queue == DEAD_LETTER_QUEUE { state.dead.len() } else { state.queue(queue).len() };
        Ok(depth as u64)
    }

    async fn subscribe(
        &self,
        queues: &[String],
        prefetch: u16,
    ) -> Result<Box<dyn Subscription>, BrokerError> {
        let mut state = self.queues.lock();
        let subscription = state.new_id();
        let holders: VecDeque<_> =
            queues.iter().map(|queue| Holder { subscription, queue: queue.clone() }).collect();
        state.unsettled.extend(holders.iter().map(|holder| (holder.clone(), BTreeMap::new())));
        Ok(Box::new(MemorySubscription {
            queues: self.queues.clone(),
            holders,
            prefetch: prefetch.max(1).into(),
            paused: false,
        }))
    }

    async fn dead_letters(&self) -> Result<Box<dyn Reading>, BrokerError> {
        let _turn = self.queues.turn_to_read.clone().lock_owned().await;
        let total = self.queues.lock().dead.len();
        Ok(Box::new(MemoryReading { queues: self.queues.clone(), total, read: 0, _turn }))
    }

    fn announce(&self, notice: String) {
        // It fails only when nobody listens.
        let _ = self.notices.send(notice);
    }

    fn listen(&self) -> broadcast::Receiver<String> {
        self.notices.subscribe()
    }
}

/// Takes a message only when `next` asks, so a pause has nothing to give back.
struct MemorySubscription {
    queues: Arc<Queues>,
    holders: VecDeque<Holder>,
    prefetch: usize,
    paused: bool,
}

impl MemorySubscription {
    fn try_next(&mut self) -> Option<Delivery> {
        if self.paused {
            return None;
        }
        let mut state = self.queues.lock();
        (0..self.holders.len()).find_map(|_| {
            // Queues take turns, so that a busy one starves no other.
            self.holders.rotate_left(1);
            let holder = self.holders.back()?;
            let (tag, message) = state.deliver(holder, self.prefetch)?;
            let receipt =
                MemoryReceipt { queues: self.queues.clone(), holder: holder.clone(), tag };
            Some(Delivery { message, receipt: Box::new(receipt) })
        })
    }
}

#[async_trait]
impl Subscription for MemorySubscription {
    async fn next(&mut self) -> Result<Delivery, BrokerError> {
        let queues = self.queues.clone();
        loop {
            // Made before the look, so that a change between the two still wakes it.
            let changed = queues.changed.notified();
            if let Some(delivery) = self.try_next() {
                return Ok(delivery);
            }
            changed.await;
        }
    }

    async fn pause(&mut self) -> Result<(), BrokerError> {
        self.paused = true;
        Ok(())
    }

    async fn resume(&mut self) -> Result<(), BrokerError> {
        self.paused = false;
        Ok(())
    }
}

impl Drop for MemorySubscription {
    fn drop(&mut self) {
        self.queues.change(|state| {
            for holder in &self.holders {
                let unsettled = state.unsettled.remove(holder).unwrap_or_default();
                for message in unsettled.into_values().rev() {
                    state.give_back(&holder.queue, message);
                }
            }
        });
    }
}

struct MemoryReceipt {
    queues: Arc<Queues>,
    holder: Holder,
    tag: u64,
}

impl MemoryReceipt {
    fn settle(&self, place: impl FnOnce(&mut State, Message)) -> Result<(), BrokerError> {
        self.queues.change(|state| {
            let held = state.unsettled.get_mut(&self.holder);
            let message = held
                .and_then(|held| held.remove(&self.tag))
                .ok_or_else(|| BrokerError::Unavailable("the subscription has ended".into()))?;
            place(state, message);
            Ok(())
        })
    }
}

#[async_trait]
impl Receipt for MemoryReceipt {
    async fn ack(self: Box<Self>) -> Result<(), BrokerError> {
        self.settle(|_, _| {})
    }

    async fn requeue(self: Box<Self>) -> Result<(), BrokerError> {
        self.settle(|state, message| state.give_back(&self.holder.queue, message))
    }

    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), BrokerError> {
        let (queue, reason, at) = (self.holder.queue.clone(), reason.into(), SystemTime::now());
        self.settle(|state, message| state.dead.push(DeadLetter { message, queue, reason, at }))
    }
}

/// Only a reading removes letters, so their positions hold while it has the turn.
struct MemoryReading {
    queues: Arc<Queues>,
    total: usize,
    read: usize,
    _turn: OwnedMutexGuard<()>,
}

#[async_trait]
impl Reading for MemoryReading {
    fn total(&self) -> u64 {
        self.total as u64
    }

    async fn next(&mut self) -> Result<Option<DeadLetter>, BrokerError> {
        if self.read == self.total.min(DEAD_LETTERS_READ_MAX.into()) {
            return Ok(None);
        }
        self.read += 1;
        Ok(Some(self.queues.lock().dead[self.read - 1].clone()))
    }

    async fn close(self: Box<Self>, removed: &[usize]) -> Result<(), BrokerError> {
        let mut positions = 0..;
        self.queues
            .lock()
            .dead
            .retain(|_| positions.next().is_some_and(|at| !removed.contains(&at)));
        Ok(())
    }
}
