//! The contract of the broker port, against both drivers, and what only RabbitMQ can get wrong.

mod contract;
mod dead_letters;
mod outage;
mod rabbit;

use botferry_broker::{Broker, Delivery, Message, Subscription};
use botferry_harness::{PATIENCE, until};

fn amqp_url() -> String {
    std::env::var("BOTFERRY_TEST_AMQP_URL")
        .expect("BOTFERRY_TEST_AMQP_URL is not set: run the tests with `tests/run`")
}

/// Tests share a broker, so each names its own queues, messages and notices.
fn unique() -> String {
    format!("test.{}", uuid::Uuid::now_v7())
}

fn message(id: impl ToString) -> Message {
    let id = id.to_string();
    Message { body: format!("body of {id}").into(), id }
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

async fn fill(broker: &dyn Broker, ids: std::ops::Range<u32>) -> String {
    let queue = unique();
    for id in ids {
        broker.publish(&queue, message(id)).await.unwrap();
    }
    queue
}

async fn subscribe(broker: &dyn Broker, queue: &str, prefetch: u16) -> Box<dyn Subscription> {
    broker.subscribe(&[queue.to_owned()], prefetch).await.unwrap()
}

async fn next(subscription: &mut Box<dyn Subscription>) -> Delivery {
    soon(subscription.next()).await.unwrap()
}

async fn wait_for_depth(broker: &dyn Broker, queue: &str, depth: u64) {
    let reached = || async { (broker.depth(queue).await.unwrap() == depth).then_some(()) };
    until(&format!("a depth of {depth}"), reached).await.unwrap();
}

/// Acks the next `count` messages and returns their numeric ids.
async fn take(subscription: &mut Box<dyn Subscription>, count: usize) -> Vec<u32> {
    let mut ids = Vec::new();
    for _ in 0..count {
        let delivery = next(subscription).await;
        ids.push(delivery.message.id.parse().unwrap());
        delivery.receipt.ack().await.unwrap();
    }
    ids
}

fn sorted(mut ids: Vec<u32>) -> Vec<u32> {
    ids.sort_unstable();
    ids
}
