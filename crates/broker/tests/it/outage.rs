//! The RabbitMQ driver while the network or the broker fails, and afterwards.

use std::time::Duration;

use botferry_broker::{Broker, RabbitBroker};
use botferry_harness::{Data, Proxy, Service, until};
use futures::future::join_all;

use crate::{amqp_url, fill, message, next, soon, subscribe, take, unique};

async fn behind_proxy(query: &str) -> (Proxy, RabbitBroker) {
    let proxy = Proxy::to(&amqp_url()).await.unwrap();
    let broker = RabbitBroker::open(&format!("{}{query}", proxy.url())).unwrap();
    (proxy, broker)
}

async fn reconnected(broker: &RabbitBroker) {
    until("a ping", || async { broker.ping().await.ok() }).await.unwrap();
}

async fn publish_when_possible(broker: &RabbitBroker, queue: &str, id: u32) {
    until("a publish", || async { broker.publish(queue, message(id)).await.ok() }).await.unwrap();
}

#[tokio::test]
async fn everything_works_again_after_a_cut() {
    let (proxy, broker) = behind_proxy("").await;
    let mut notices = broker.listen();
    let queue = fill(&broker, 0..1).await;
    let mut subscription = subscribe(&broker, &queue, 1).await;
    let held = next(&mut subscription).await;

    proxy.cut();
    assert!(soon(subscription.next()).await.is_err());
    assert!(held.receipt.ack().await.is_err());
    assert!(broker.ping().await.is_err());
    assert!(broker.publish(&queue, message(9)).await.is_err());

    proxy.restore();
    reconnected(&broker).await;
    let (direct, notice) = (RabbitBroker::open(&amqp_url()).unwrap(), unique());
    direct.announce(notice.clone());
    while soon(notices.recv()).await.unwrap() != notice {}

    let mut subscription = subscribe(&broker, &queue, 1).await;
    assert_eq!(take(&mut subscription, 1).await, [0]);
    publish_when_possible(&broker, &queue, 1).await;
    assert_eq!(take(&mut subscription, 1).await, [1]);
}

#[tokio::test]
async fn callers_share_one_attempt_to_connect() {
    let (proxy, broker) = behind_proxy("").await;
    proxy.cut();
    for _ in 0..10 {
        assert!(join_all((0..100).map(|_| broker.ping())).await.iter().all(Result::is_err));
    }
    assert!(proxy.connections_accepted() < 10, "{}", proxy.connections_accepted());
}

#[tokio::test]
async fn heartbeats_notice_a_silent_broker() {
    let (proxy, broker) = behind_proxy("?heartbeat=2").await;
    let mut subscription = subscribe(&broker, &unique(), 1).await;
    proxy.swallow_replies();
    assert!(soon(subscription.next()).await.is_err());
    proxy.restore();
    reconnected(&broker).await;
}

#[tokio::test]
async fn a_publish_whose_confirm_is_lost_times_out_though_it_arrived() {
    let (proxy, broker) = behind_proxy("?heartbeat=600").await;
    let queue = fill(&broker, 0..1).await;
    proxy.swallow_replies();
    let outcome = soon(broker.publish(&queue, message(1))).await;
    assert!(format!("{outcome:?}").contains("did not answer"), "{outcome:?}");
    let direct = RabbitBroker::open(&amqp_url()).unwrap();
    assert_eq!(direct.depth(&queue).await.unwrap(), 2);
}

#[tokio::test]
async fn confirmed_messages_outlive_a_killed_broker_and_a_wiped_one_is_set_up_again() {
    let mut rabbit = Service::rabbit().await.unwrap();
    let broker = RabbitBroker::open(rabbit.url()).unwrap();
    let queue = fill(&broker, 0..1).await;
    // RabbitMQ writes a new queue's registration to disk lazily, and gives no sign when it has.
    tokio::time::sleep(Duration::from_secs(4)).await;
    broker.publish(&queue, message(1)).await.unwrap();

    rabbit.restart(Data::Keep).await.unwrap();
    publish_when_possible(&broker, &queue, 2).await;
    reconnected(&broker).await;
    assert_eq!(take(&mut subscribe(&broker, &queue, 1).await, 2).await, [0, 1]);

    rabbit.restart(Data::Wipe).await.unwrap();
    publish_when_possible(&broker, &queue, 3).await;
    reconnected(&broker).await;
    assert_eq!(take(&mut subscribe(&broker, &queue, 1).await, 1).await, [3]);
}

#[tokio::test]
async fn an_alarm_stops_publishing_and_nothing_else() {
    let rabbit = Service::rabbit_with_config("disk_free_limit.absolute = 1000000GB").await.unwrap();
    let (broker, queue) = (RabbitBroker::open(rabbit.url()).unwrap(), unique());
    // A connection is told of the alarm only once it has tried to publish.
    broker.announce(unique());
    until("a refusal that names the alarm", || async {
        let error = broker.publish(&queue, message(0)).await.unwrap_err();
        format!("{error:?}").contains("short of memory or disk").then_some(())
    })
    .await
    .unwrap();
    broker.ping().await.unwrap();
    subscribe(&broker, &queue, 1).await.pause().await.unwrap();
}

#[tokio::test]
async fn a_delivery_held_past_the_consumer_timeout_comes_again() {
    let rabbit = Service::rabbit_with_consumer_timeout(Duration::from_secs(2)).await.unwrap();
    let broker = RabbitBroker::open(rabbit.url()).unwrap();
    let queue = fill(&broker, 0..1).await;
    let mut subscription = subscribe(&broker, &queue, 1).await;
    let held = next(&mut subscription).await;
    assert!(soon(subscription.next()).await.is_err());
    assert!(held.receipt.ack().await.is_err());
    assert_eq!(take(&mut subscribe(&broker, &queue, 1).await, 1).await, [0]);
}
