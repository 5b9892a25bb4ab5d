//! What every driver promises.

use botferry_broker::{Broker, MemoryBroker, Message, PRIORITY_NORMAL, RabbitBroker};
use futures::FutureExt;
use futures::future::try_join_all;

use crate::{amqp_url, fill, message, next, soon, sorted, subscribe, take, unique, wait_for_depth};

macro_rules! contract {
    ($($case:ident),* $(,)?) => {
        mod memory {
            $(#[tokio::test]
            async fn $case() {
                super::$case(&super::MemoryBroker::default()).await;
            })*
        }
        mod rabbit {
            $(#[tokio::test]
            async fn $case() {
                super::$case(&super::RabbitBroker::open(&super::amqp_url()).unwrap()).await;
            })*
        }
    };
}

contract!(
    messages_arrive_intact_and_in_order,
    concurrent_publishes_are_all_stored,
    an_urgent_message_passes_a_backlog,
    a_waiting_subscription_is_woken,
    prefetch_bounds_each_queue,
    a_requeued_message_is_first_however_often,
    dropping_a_subscription_returns_what_is_unsettled,
    a_pause_gives_back_what_was_not_handed_out,
    pausing_under_load_neither_loses_nor_repeats,
    every_listener_hears_every_notice_in_order,
);

async fn messages_arrive_intact_and_in_order(broker: &dyn Broker) {
    let queue = unique();
    assert_eq!(broker.depth(&queue).await.unwrap(), 0);
    let messages = [
        Message { id: "große".into(), body: (0..=255).cycle().take(1 << 20).collect() },
        Message { id: String::new(), body: Vec::new().into() },
        message("last"),
    ];
    for message in &messages {
        broker.publish(&queue, message.clone()).await.unwrap();
    }
    assert_eq!(broker.depth(&queue).await.unwrap(), 3);
    let mut subscription = subscribe(broker, &queue, 10).await;
    for message in messages {
        assert_eq!(next(&mut subscription).await.message, message);
    }
    assert_eq!(broker.depth(&queue).await.unwrap(), 0);
}

async fn an_urgent_message_passes_a_backlog(broker: &dyn Broker) {
    let queue = fill(broker, 0..20).await;
    for id in [20, 21] {
        broker.publish_with_priority(&queue, message(id), PRIORITY_NORMAL + 1).await.unwrap();
    }
    let ids = take(&mut subscribe(broker, &queue, 1).await, 22).await;
    assert_eq!(sorted(ids[..3].into()), [0, 20, 21]);
    assert_eq!(ids[3..], Vec::from_iter(1..20));
}

async fn concurrent_publishes_are_all_stored(broker: &dyn Broker) {
    let queue = unique();
    try_join_all((0..1000).map(|id| broker.publish(&queue, message(id)))).await.unwrap();
    assert_eq!(broker.depth(&queue).await.unwrap(), 1000);
    let ids = take(&mut subscribe(broker, &queue, 100).await, 1000).await;
    assert_eq!(sorted(ids), Vec::from_iter(0..1000));
}

async fn a_waiting_subscription_is_woken(broker: &dyn Broker) {
    let queue = unique();
    let mut subscription = subscribe(broker, &queue, 1).await;
    assert!(subscription.next().now_or_never().is_none());
    let (delivery, published) =
        tokio::join!(biased; next(&mut subscription), broker.publish(&queue, message(1)));
    published.unwrap();
    assert_eq!(delivery.message, message(1));
}

async fn prefetch_bounds_each_queue(broker: &dyn Broker) {
    let queues = [fill(broker, 0..3).await, fill(broker, 10..13).await];
    let mut subscription = broker.subscribe(&queues, 1).await.unwrap();
    let mut held = [next(&mut subscription).await, next(&mut subscription).await];
    held.sort_by_key(|delivery| delivery.message.id.clone());
    let [first, second] = held;
    assert_eq!([first.message, second.message], [message(0), message(10)]);
    assert_eq!(broker.depth(&queues[0]).await.unwrap(), 2);
    assert!(subscription.next().now_or_never().is_none());

    second.receipt.ack().await.unwrap();
    assert_eq!(next(&mut subscription).await.message, message(11));
}

async fn a_requeued_message_is_first_however_often(broker: &dyn Broker) {
    let queue = fill(broker, 0..3).await;
    let mut subscription = subscribe(broker, &queue, 1).await;
    // RabbitMQ's default is to drop a message after 20 deliveries.
    for _ in 0..30 {
        let delivery = next(&mut subscription).await;
        assert_eq!(delivery.message, message(0));
        delivery.receipt.requeue().await.unwrap();
    }
    assert_eq!(take(&mut subscription, 3).await, [0, 1, 2]);
}

async fn dropping_a_subscription_returns_what_is_unsettled(broker: &dyn Broker) {
    let queue = fill(broker, 0..5).await;
    let mut subscription = subscribe(broker, &queue, 2).await;
    assert_eq!(take(&mut subscription, 1).await, [0]);
    let unsettled = next(&mut subscription).await;
    drop(subscription);
    assert!(unsettled.receipt.ack().await.is_err());
    wait_for_depth(broker, &queue, 4).await;
    let mut subscription = subscribe(broker, &queue, 1).await;
    // Returned messages go to the front, in no fixed order among themselves.
    assert_eq!(sorted(take(&mut subscription, 2).await), [1, 2]);
    assert_eq!(take(&mut subscription, 2).await, [3, 4]);
}

async fn a_pause_gives_back_what_was_not_handed_out(broker: &dyn Broker) {
    let queue = fill(broker, 0..6).await;
    let mut paused = subscribe(broker, &queue, 3).await;
    let held = next(&mut paused).await;
    paused.pause().await.unwrap();
    paused.pause().await.unwrap();
    wait_for_depth(broker, &queue, 5).await;
    assert!(paused.next().now_or_never().is_none());

    let mut other = subscribe(broker, &queue, 1).await;
    assert_eq!(sorted(take(&mut other, 2).await), [1, 2]);
    assert_eq!(take(&mut other, 3).await, [3, 4, 5]);
    other.pause().await.unwrap();
    held.receipt.ack().await.unwrap();

    paused.resume().await.unwrap();
    paused.resume().await.unwrap();
    broker.publish(&queue, message(6)).await.unwrap();
    assert_eq!(next(&mut paused).await.message, message(6));
    drop(paused);
    wait_for_depth(broker, &queue, 1).await;
    other.resume().await.unwrap();
    assert_eq!(take(&mut other, 1).await, [6]);
}

async fn pausing_under_load_neither_loses_nor_repeats(broker: &dyn Broker) {
    let queue = unique();
    try_join_all((0..200).map(|id| broker.publish(&queue, message(id)))).await.unwrap();
    let mut subscription = subscribe(broker, &queue, 8).await;
    let mut ids = Vec::new();
    for _ in 0..50 {
        ids.extend(take(&mut subscription, 4).await);
        subscription.pause().await.unwrap();
        subscription.resume().await.unwrap();
    }
    assert_eq!(sorted(ids), Vec::from_iter(0..200));
}

async fn every_listener_hears_every_notice_in_order(broker: &dyn Broker) {
    let listeners = [broker.listen(), broker.listen()];
    broker.ping().await.unwrap();
    let prefix = unique();
    let notices: Vec<_> = (0..500).map(|number| format!("{prefix} é {number}")).collect();
    for notice in &notices {
        broker.announce(notice.clone());
    }
    for mut listener in listeners {
        let mut heard = Vec::new();
        while heard.len() < notices.len() {
            let notice = soon(listener.recv()).await.unwrap();
            heard.extend(notice.starts_with(&prefix).then_some(notice));
        }
        assert_eq!(heard, notices);
    }
}
