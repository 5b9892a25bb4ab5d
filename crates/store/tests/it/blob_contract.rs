//! What every blob store does. A case gets a store that is not prepared yet.

use std::sync::Arc;

use botferry_store::{BLOB_STORED_BYTES_MAX, BlobStore, Fetched, Object, Put};
use botferry_types::Digest;
use bytes::Bytes;
use futures::future::try_join_all;

use crate::support::{assert_unavailable, assert_unusable, name};

macro_rules! blob_contract {
    ($with:ident) => {
        contract! { blob_contract, $with:
            a_key_is_written_once_per_tenant
            a_repair_replaces_or_creates
            objects_are_listed_until_they_are_deleted
            the_marker_is_replaced_and_never_listed
            one_of_many_racing_writers_creates
            a_store_that_is_not_there_is_an_outage
            the_largest_blob_is_stored_and_a_larger_one_refused
        }
    };
}

pub type Handle = Arc<dyn BlobStore>;

pub async fn a_key_is_written_once_per_tenant(store: Handle) {
    try_join_all((0..8).map(|_| store.prepare())).await.unwrap();
    store.ping().await.unwrap();
    let (digest, one, two) = (Digest::of("a"), name("one"), name("two"));
    assert_eq!(store.put(&one, &digest, "first\0".into()).await.unwrap(), Put::Created);
    assert_eq!(store.put(&one, &digest, "second".into()).await.unwrap(), Put::Existed);
    assert_eq!(store.get(&two, &digest).await.unwrap(), Fetched::Missing);
    assert_eq!(store.put(&two, &digest, Bytes::new()).await.unwrap(), Put::Created);

    store.prepare().await.unwrap();
    assert_eq!(store.get(&one, &digest).await.unwrap(), Fetched::Found("first\0".into()));
    assert_eq!(store.get(&two, &digest).await.unwrap(), Fetched::Found(Bytes::new()));
    assert_eq!(store.get(&one, &Digest::of("b")).await.unwrap(), Fetched::Missing);
}

pub async fn a_repair_replaces_or_creates(store: Handle) {
    store.prepare().await.unwrap();
    let (tenant, digest) = (name("t"), Digest::of("a"));
    for stored in ["a longer text", "a"] {
        store.repair(&tenant, &digest, stored.into()).await.unwrap();
        assert_eq!(store.get(&tenant, &digest).await.unwrap(), Fetched::Found(stored.into()));
    }
}

pub async fn the_marker_is_replaced_and_never_listed(store: Handle) {
    store.prepare().await.unwrap();
    assert_eq!(store.marker().await.unwrap(), Fetched::Missing);
    for marker in ["first", "next"] {
        store.set_marker(marker.into()).await.unwrap();
        assert_eq!(store.marker().await.unwrap(), Fetched::Found(marker.into()));
    }
    assert_eq!(store.list().await.unwrap(), []);
}

pub async fn one_of_many_racing_writers_creates(store: Handle) {
    store.prepare().await.unwrap();
    let (tenant, digest) = (name("t"), Digest::of("a"));
    let stored = |rival: usize| Bytes::from(vec![rival as u8; 1 << 20]);
    let puts = (0..16).map(|rival| store.put(&tenant, &digest, stored(rival)));
    let puts = try_join_all(puts).await.unwrap();
    let winners: Vec<_> = (0..16).filter(|&rival| puts[rival] == Put::Created).collect();
    assert_eq!(winners.len(), 1);
    assert!(store.get(&tenant, &digest).await.unwrap() == Fetched::Found(stored(winners[0])));
}

pub async fn a_store_that_is_not_there_is_an_outage(store: Handle) {
    let (tenant, digest) = (name("t"), Digest::of("a"));
    assert_unavailable(store.ping().await, "store-");
    assert_unavailable(store.list().await, "store-");
    assert_unavailable(store.get(&tenant, &digest).await, "store-");
    assert_unavailable(store.put(&tenant, &digest, "a".into()).await, "store-");
}

pub async fn the_largest_blob_is_stored_and_a_larger_one_refused(store: Handle) {
    store.prepare().await.unwrap();
    let (tenant, digest) = (name("t"), Digest::of("a"));
    let over = Bytes::from(vec![7; BLOB_STORED_BYTES_MAX + 1]);
    let largest = over.slice(1..);
    assert_unusable(store.put(&tenant, &digest, over.clone()).await, "over the limit");
    assert_unusable(store.repair(&tenant, &digest, over).await, "over the limit");
    assert_eq!(store.put(&tenant, &digest, largest.clone()).await.unwrap(), Put::Created);
    // A server may refuse this before it has read the body, and hang up.
    assert_eq!(store.put(&tenant, &digest, largest.clone()).await.unwrap(), Put::Existed);
    assert!(store.get(&tenant, &digest).await.unwrap() == Fetched::Found(largest));
}

pub async fn objects_are_listed_until_they_are_deleted(store: Handle) {
    store.prepare().await.unwrap();
    assert_eq!(store.list().await.unwrap(), []);
    let digest = Digest::of("a");
    let objects = ["_one", "two"].map(|tenant| Object { tenant: name(tenant), digest, bytes: 3 });
    for object in &objects {
        store.put(&object.tenant, &digest, "abc".into()).await.unwrap();
    }
    let mut listed = store.list().await.unwrap();
    listed.sort();
    assert_eq!(listed, objects);
    for _ in 0..2 {
        store.delete(&objects[0].tenant, &digest).await.unwrap();
    }
    assert_eq!(store.list().await.unwrap(), objects[1..]);
    assert_eq!(store.put(&objects[0].tenant, &digest, "abc".into()).await.unwrap(), Put::Created);
}
