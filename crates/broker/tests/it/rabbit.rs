//! RabbitMQ's own hazards: URLs, and queues that are deleted or declared otherwise.

use botferry_broker::{
    Broker, BrokerError, DEAD_LETTER_QUEUE, DEAD_LETTER_REASON_BYTES_MAX, QUEUE_HEADER,
    REASON_HEADER, RabbitBroker,
};
use botferry_harness::Cluster;
use futures::future::try_join_all;
use lapin::options::{BasicGetOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::AMQPValue;
use lapin::{Channel, Connection};

use crate::{amqp_url, fill, message, next, soon, sorted, subscribe, take, unique, wait_for_depth};

fn broker() -> RabbitBroker {
    RabbitBroker::open(&amqp_url()).unwrap()
}

/// Stands for an operator, who works behind the driver's back.
async fn operator(url: &str) -> Channel {
    let connection = Connection::connect(url, Default::default()).await.unwrap();
    connection.create_channel().await.unwrap()
}

async fn delete(queue: &str) {
    let operator = operator(&amqp_url()).await;
    operator.queue_delete(queue.into(), QueueDeleteOptions::default()).await.unwrap();
}

async fn declare_classic(url: &str, queue: &str) {
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    operator(url).await.queue_declare(queue.into(), options, Default::default()).await.unwrap();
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
    declare_classic(&amqp_url(), &classic).await;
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

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_that_come_and_go_disturb_no_other() {
    let broker = broker();
    let (busy, quiet) = (fill(&broker, 0..20).await, unique());
    let mut lasting = subscribe(&broker, &quiet, 1).await;
    for _ in 0..200 {
        next(&mut subscribe(&broker, &busy, 10).await).await;
    }
    broker.publish(&quiet, message(7)).await.unwrap();
    assert_eq!(take(&mut lasting, 1).await, [7]);
    wait_for_depth(&broker, &busy, 20).await;
}

#[tokio::test]
async fn a_dead_letter_names_its_queue_and_as_much_of_the_reason_as_fits() {
    let url = Cluster::shared().await.unwrap().amqp_url;
    let (broker, operator) = (RabbitBroker::open(&url).unwrap(), operator(&url).await);
    let queue = fill(&broker, 0..2).await;
    let mut subscription = subscribe(&broker, &queue, 1).await;
    let fits = "x".repeat(DEAD_LETTER_REASON_BYTES_MAX);
    for (reason, kept) in [(fits.clone(), &fits[..]), (format!("{}é", &fits[1..]), &fits[1..])] {
        next(&mut subscription).await.receipt.dead_letter(&reason).await.unwrap();
        let options = BasicGetOptions { no_ack: true };
        let letter = operator.basic_get(DEAD_LETTER_QUEUE.into(), options).await.unwrap().unwrap();
        let headers = letter.properties.headers().as_ref().unwrap().inner();
        assert_eq!(headers[REASON_HEADER], AMQPValue::LongString(kept.into()));
        assert_eq!(headers[QUEUE_HEADER], AMQPValue::LongString(queue.as_str().into()));
    }
}

#[tokio::test]
async fn a_message_that_cannot_be_dead_lettered_is_delivered_again() {
    let url = Cluster::shared().await.unwrap().amqp_url;
    declare_classic(&url, DEAD_LETTER_QUEUE).await;
    let broker = RabbitBroker::open(&url).unwrap();
    let mut subscription = subscribe(&broker, &fill(&broker, 0..1).await, 1).await;
    assert!(next(&mut subscription).await.receipt.dead_letter("damaged").await.is_err());
    assert_eq!(take(&mut subscription, 1).await, [0]);
}
