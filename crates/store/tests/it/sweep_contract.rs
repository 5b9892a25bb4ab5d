//! What every run store does for garbage collection.

use botferry_store::{
    BlobState::{Doubtful, Marked, Stored},
    RecordKey, RecordRow, RecordWrite, RunRow, Segment,
    Written::{Applied, Refused},
};
use botferry_types::{Digest, Tenant};
use futures::future::try_join_all;

use crate::{
    run_contract::Handles,
    support::{name, row},
};

macro_rules! sweep_contract {
    ($with:ident) => {
        contract! { sweep_contract, $with:
            walks_give_all_of_a_tenant_and_nothing_else
            a_run_goes_only_as_it_was_seen_and_takes_only_its_own_remains
            a_blobs_record_changes_only_as_it_was_seen
        }
    };
}

/// Pages of two, until one is empty. `$last` is the last item so far.
macro_rules! walk {
    ($last:ident => $page:expr) => {{
        let mut all = Vec::new();
        loop {
            let $last = all.last();
            let page = $page.await.unwrap();
            assert!(page.len() <= 2);
            if page.is_empty() {
                break all;
            }
            all.extend(page);
        }
    }};
}

fn segment(first: u64, last: u64) -> Segment {
    Segment { first, last, body: format!("{first}..{last}") }
}

pub async fn walks_give_all_of_a_tenant_and_nothing_else(stores: Handles) {
    let (store, tenant): (_, Tenant) = (&stores[0], name("t"));
    assert_eq!(store.tenants().await.unwrap(), []);
    for key in ["t/b", "t/a_child", "t/a", "t-2/a", "t0/a"] {
        store.insert(row(key, 1)).await.unwrap();
    }
    let segments = [("a", segment(1, 9)), ("a", segment(2, 10)), ("a", segment(3, 10))];
    let segments = [&segments[..], &[("b", segment(1, 2))]].concat();
    for (run_id, segment) in &segments {
        store.put_segment(&name(&format!("t/{run_id}")), segment.clone()).await.unwrap();
    }
    store.put_segment(&name("s/a"), segment(1, 2)).await.unwrap();
    let record = |tenant, kind: &str, own: &str| RecordRow {
        key: RecordKey { tenant: name(tenant), kind: kind.into(), name: own.into() },
        revision: 1,
        due: None,
        body: "{}".into(),
    };
    let records = [("t", "a", "z/é"), ("t", "b", ""), ("t", "b", "x"), ("_r", "a", "x")];
    let records = records.map(|(tenant, kind, name)| record(tenant, kind, name));
    store.commit(records.clone().map(RecordWrite::Create).into()).await.unwrap();
    let mut digests = ["1", "2", "3"].map(Digest::of);
    digests.sort();
    store.touch_blobs(&tenant, &digests).await.unwrap();
    store.touch_blobs(&name("u"), &[Digest::of("4")]).await.unwrap();

    assert_eq!(store.tenants().await.unwrap(), ["_r", "s", "t", "t-2", "t0", "u"].map(name));
    let runs: Vec<RunRow> =
        walk!(last => store.runs_after(&tenant, last.map(|run: &RunRow| &run.key.run_id), 2));
    assert_eq!(runs, ["t/a", "t/a_child", "t/b"].map(|key| row(key, 1)));
    let expected = Vec::from_iter(segments.into_iter().map(|(id, segment)| (name(id), segment)));
    assert_eq!(walk!(last => store.segments_after(&tenant, last, 2)), expected);
    let found = walk!(last => store.records_after(&tenant, last.map(|r: &RecordRow| &r.key), 2));
    assert_eq!(found, records[..3]);
    let page = store.blob_records_after(&tenant, None, 2).await.unwrap();
    let rest = store.blob_records_after(&tenant, Some(&page[1].digest), 2).await.unwrap();
    assert_eq!(Vec::from_iter(page.iter().chain(&rest).map(|blob| blob.digest)), digests);
}

pub async fn a_run_goes_only_as_it_was_seen_and_takes_only_its_own_remains(stores: Handles) {
    let (store, root) = (&stores[0], name("t/a"));
    let taken = RunRow { owes: true, idempotency_key: Some("k".into()), ..row("t/a", 2) };
    store.insert(taken.clone()).await.unwrap();
    let neighbours = ["t/a-2", "t/a0_x", "t/ab", "u/a", "u/a_x"];
    for key in neighbours.into_iter().chain(["t/a_x", "t/a_y"]) {
        store.insert(row(key, 1)).await.unwrap();
    }
    for key in neighbours.into_iter().chain(["t/a"]) {
        store.put_segment(&name(key), segment(1, 2)).await.unwrap();
    }

    assert_eq!(store.remove_run(&root, 2).await.unwrap(), Refused);
    store.settle(&root, 2).await.unwrap();
    assert_eq!(store.remove_run(&root, 1).await.unwrap(), Refused);
    assert_eq!(store.remove_run(&root, 2).await.unwrap(), Applied);
    store.remove_remains(&root).await.unwrap();
    for key in neighbours.into_iter().chain(["t/a", "t/a_x", "t/a_y"]) {
        let row = store.get(&name(key)).await.unwrap();
        let segment = store.segment_reaching(&name(key), 1).await.unwrap();
        assert_eq!([row.is_some(), segment.is_some()], [neighbours.contains(&key); 2], "{key}");
    }
    assert_eq!(store.insert(taken).await.unwrap(), Applied);
}

pub async fn a_blobs_record_changes_only_as_it_was_seen(stores: Handles) {
    let (store, tenant, digest) = (&stores[0], name("t"), Digest::of("a"));
    let read = async || store.blob_records(&tenant, &[digest]).await.unwrap().pop();
    let state = async || read().await.map(|record| record.state);
    store.adopt_blob(&tenant, &digest).await.unwrap();
    assert_eq!(state().await, Some(Doubtful));
    store.touch_blobs(&tenant, &[digest]).await.unwrap();
    store.adopt_blob(&tenant, &digest).await.unwrap();
    store.remove_marked_blob(&tenant, &digest).await.unwrap();
    assert_eq!(state().await, Some(Stored));

    let before = read().await.unwrap();
    while read().await.unwrap().age.is_zero() {}
    assert_eq!(store.restamp_blob(&tenant, &before, Stored).await.unwrap(), Applied);
    assert_eq!(store.restamp_blob(&tenant, &before, Marked).await.unwrap(), Refused);

    let seen = read().await.unwrap();
    let marks = stores.iter().map(|store| store.restamp_blob(&tenant, &seen, Marked));
    let marks = try_join_all(marks).await.unwrap();
    assert_eq!(marks.into_iter().filter(|written| *written == Applied).count(), 1);
    store.forget_blob(&tenant, &digest).await.unwrap();
    assert_eq!(state().await, Some(Marked));
    store.remove_marked_blob(&tenant, &digest).await.unwrap();
    assert_eq!(store.restamp_blob(&tenant, &seen, Stored).await.unwrap(), Refused);
    assert_eq!(state().await, None);
}
