//! What every driver promises of the dead-letter queue. Each case has a virtual host of its own.

use std::time::SystemTime;

use botferry_broker::{
    Broker, DEAD_LETTER_QUEUE, DEAD_LETTERS_READ_MAX, MemoryBroker, Message, RabbitBroker, Reading,
};
use botferry_harness::Cluster;
use futures::future::{join_all, try_join_all};

use crate::{fill, message, next, sorted, subscribe, take, unique};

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
                let cluster = super::Cluster::shared().await.unwrap();
                super::$case(&super::RabbitBroker::open(&cluster.amqp_url).unwrap()).await;
            })*
        }
    };
}

contract!(
    a_dead_letter_moves_verbatim_with_its_reason,
    readers_at_once_each_see_all_in_order,
    an_abandoned_reading_loses_nothing,
    a_reading_is_bounded_and_the_rest_move_up,
);

async fn bury(broker: &dyn Broker, count: u32) {
    let mut subscription = subscribe(broker, &fill(broker, 0..count).await, 100).await;
    for _ in 0..count {
        next(&mut subscription).await.receipt.dead_letter("damaged").await.unwrap();
    }
}

async fn ids(reading: &mut Box<dyn Reading>) -> Vec<u32> {
    let mut ids = Vec::new();
    while let Some(letter) = reading.next().await.unwrap() {
        ids.push(letter.message.id.parse().unwrap());
    }
    ids
}

async fn read(broker: &dyn Broker, removed: &[usize]) -> Vec<u32> {
    let mut reading = broker.dead_letters().await.unwrap();
    let ids = ids(&mut reading).await;
    reading.close(removed).await.unwrap();
    ids
}

async fn a_dead_letter_moves_verbatim_with_its_reason(broker: &dyn Broker) {
    assert!(read(broker, &[]).await.is_empty());
    let (queue, before) = (unique(), SystemTime::now());
    let damaged = Message { id: unique(), body: vec![0xff, 0, b'{'].into() };
    broker.publish(&queue, damaged.clone()).await.unwrap();
    broker.publish(&queue, message(1)).await.unwrap();
    let mut subscription = subscribe(broker, &queue, 1).await;
    next(&mut subscription).await.receipt.dead_letter("not JSON").await.unwrap();
    assert_eq!(take(&mut subscription, 1).await, [1]);

    let letter = broker.dead_letters().await.unwrap().next().await.unwrap().unwrap();
    assert_eq!((letter.message, letter.queue, &*letter.reason), (damaged, queue, "not JSON"));
    assert!(letter.at > before);
}

async fn readers_at_once_each_see_all_in_order(broker: &dyn Broker) {
    bury(broker, 50).await;
    for seen in join_all((0..4).map(|_| read(broker, &[]))).await {
        assert_eq!(seen, Vec::from_iter(0..50));
    }
    read(broker, &[0, 7]).await;
    assert_eq!(broker.depth(DEAD_LETTER_QUEUE).await.unwrap(), 48);
    assert_eq!(read(broker, &[]).await, Vec::from_iter((1..50).filter(|id| *id != 7)));
}

async fn an_abandoned_reading_loses_nothing(broker: &dyn Broker) {
    bury(broker, 40).await;
    for _ in 0..5 {
        broker.dead_letters().await.unwrap().next().await.unwrap().unwrap();
        assert_eq!(sorted(read(broker, &[]).await), Vec::from_iter(0..40));
    }
}

async fn a_reading_is_bounded_and_the_rest_move_up(broker: &dyn Broker) {
    let (queue, count) = (unique(), u32::from(DEAD_LETTERS_READ_MAX) + 1);
    try_join_all((0..count).map(|id| broker.publish(&queue, message(id)))).await.unwrap();
    let (mut subscription, mut burials) = (subscribe(broker, &queue, 2000).await, Vec::new());
    for _ in 0..count {
        burials.push(next(&mut subscription).await.receipt.dead_letter("damaged"));
    }
    try_join_all(burials).await.unwrap();

    let mut reading = broker.dead_letters().await.unwrap();
    let first = ids(&mut reading).await;
    assert_eq!((reading.total(), first.len()), (count.into(), DEAD_LETTERS_READ_MAX.into()));
    reading.close(&[]).await.unwrap();
    assert_eq!(read(broker, &[0]).await, first);
    let rest = read(broker, &[]).await;
    assert_eq!(rest[..rest.len() - 1], first[1..]);
    assert!(!first.contains(rest.last().unwrap()));
}
