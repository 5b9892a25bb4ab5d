//! RabbitMQ's own hazards: URLs, and queues that are deleted or declared otherwise.

use botferry_broker::{Broker, BrokerError, RabbitBroker};
use futures::future::try_join_all;
use lapin::options::{QueueDeclareOptions, QueueDeleteOptions};
use lapin::{Channel, Connection};

use crate::{amqp_url, fill, message, soon, sorted, subscribe, take, unique};

fn broker() -> RabbitBroker {
    RabbitBroker::open(&amqp_url()).unwrap()
}

/// Stands for an operator, who works behind the driver's back.
pub async fn operator(url: &str) -> Channel {
    let connection = Connection::connect(url, Default::default()).await.unwrap();
    connection.create_channel().await.unwrap()
}

async fn delete(queue: &str) {
    let operator = operator(&amqp_url()).await;
    operator.queue_delete(queue.into(), QueueDeleteOptions::default()).await.unwrap();
}

#[test]
fn an_invalid_url_is_refused_without_its_password() {
    for url in [
        "",
        "me:hunter2@127.0.0.1",
        "http://me:hunter2@127.0.0.1",
        "amqp://me:hunter2@127.0.0.1:port",
        "amqp://me:hunter2@127.0.0.1?heartbeat=often",
    ] {
        let error = RabbitBroker::open(url).err().expect(url);
        assert!(matches!(error, BrokerError::InvalidUrl(_)), "{url}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_wrong_password_is_reported_and_not_shown() {
    let url = amqp_url().replace(":guest@", ":hunter2@");
    let error = RabbitBroker::open(&url).unwrap().ping().await.unwrap_err();
    let report = format!("{error:?}");
    assert!(report.contains("ACCESS_REFUSED") && !report.contains("hunter2"), "{report}");
}

#[tokio::test]
async fn a_lone_slash_means_the_default_virtual_host() {
    let queue = fill(&broker(), 0..1).await;
    for path in ["/", "/%2f"] {
        let broker = RabbitBroker::open(&(amqp_url() + path)).unwrap();
        assert_eq!(broker.depth(&queue).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_deleted_queue_is_declared_again_and_loses_no_publish() {
    let broker = broker();
    let (deleted, kept) = (fill(&broker, 0..1).await, unique());
    delete(&deleted).await;
    let publishes =
        (0..200).map(|id| broker.publish(if id < 100 { &deleted } else { &kept }, message(id)));
    try_join_all(publishes).await.unwrap();
    for (queue, ids) in [(deleted, 0..100), (kept, 100..200)] {
        assert_eq!(broker.depth(&queue).await.unwrap(), 100);
        let stored = take(&mut subscribe(&broker, &queue, 100).await, 100).await;
        assert_eq!(sorted(stored), Vec::from_iter(ids));
    }
}

#[tokio::test]
async fn a_consumer_that_the_server_cancels_ends_the_subscription() {
    let broker = broker();
    let queues = [unique(), unique()];
    let mut subscription = broker.subscribe(&queues, 1).await.unwrap();
    delete(&queues[1]).await;
    let error = soon(subscription.next()).await.err().unwrap();
    assert!(format!("{error:?}").contains(&queues[1]), "{error:?}");
}

#[tokio::test]
async fn a_queue_of_another_kind_fails_only_its_own_publishes() {
    let broker = broker();
    let (classic, quorum) = (unique(), unique());
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    let operator = operator(&amqp_url()).await;
    operator.queue_declare(classic.as_str().into(), options, Default::default()).await.unwrap();
    let (refused, stored) =
        tokio::join!(broker.publish(&classic, message(0)), broker.publish(&quorum, message(1)));
    assert!(format!("{refused:?}").contains("inequivalent arg"), "{refused:?}");
    stored.unwrap();
}

#[tokio::test]
async fn an_id_or_a_name_beyond_255_bytes_is_an_error() {
    let (broker, queue) = (broker(), unique());
    broker.publish(&queue, message("x".repeat(255))).await.unwrap();
    let long = "x".repeat(256);
    assert!(broker.publish(&queue, message(&long)).await.is_err());
    assert!(broker.publish(&long, message(0)).await.is_err());
    assert!(broker.depth(&long).await.is_err());
    assert!(broker.subscribe(&[long], 1).await.is_err());
}
