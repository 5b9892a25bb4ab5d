//! What every store of control records does.

use botferry_store::{
    RecordKey, RecordRange, RecordRow, RecordWrite,
    Written::{Applied, Refused},
};
use botferry_types::Timestamp;
use futures::future::try_join_all;

use crate::{run_contract::Handles, support::name};

macro_rules! record_contract {
    ($with:ident) => {
        contract! { record_contract, $with:
            records_change_together_or_not_at_all
            one_of_many_racing_commits_wins
            a_record_is_created_at_any_revision
            records_are_listed_by_range
            due_records_come_earliest_first
        }
    };
}

fn key(tenant: &str, kind: &str, record: &str) -> RecordKey {
    RecordKey { tenant: name(tenant), kind: kind.into(), name: record.into() }
}

fn row(record: &str, revision: u64) -> RecordRow {
    RecordRow {
        key: key("t", "kind", record), revision, due: None, body: format!("$é {revision}")
    }
}

fn put(record: &str, revision: u64) -> RecordWrite {
    let write = if revision == 1 { RecordWrite::Create } else { RecordWrite::Replace };
    write(row(record, revision))
}

pub async fn records_change_together_or_not_at_all([store, other, ..]: Handles) {
    let remove = |record, revision| RecordWrite::Remove(key("t", "kind", record), revision);
    let stored = async |record| other.record(&key("t", "kind", record)).await.unwrap();
    assert_eq!(store.commit(vec![put("a", 1)]).await.unwrap(), Applied);
    for unmet in [put("a", 1), put("a", 3), put("c", 2), remove("a", 2), remove("c", 1)] {
        assert_eq!(store.commit(vec![unmet.clone()]).await.unwrap(), Refused);
        assert_eq!(store.commit(vec![put("b", 1), unmet]).await.unwrap(), Refused);
    }
    assert_eq!((stored("a").await, stored("b").await), (Some(row("a", 1)), None));
    assert_eq!(store.commit(vec![put("a", 2)]).await.unwrap(), Applied);
    assert_eq!(store.commit(vec![put("b", 1), remove("a", 2)]).await.unwrap(), Applied);
    assert_eq!((stored("a").await, stored("b").await), (None, Some(row("b", 1))));
    assert_eq!(other.record(&key("u", "kind", "b")).await.unwrap(), None);
}

pub async fn one_of_many_racing_commits_wins(stores: Handles) {
    for revision in 1..=2 {
        let rivals = (0..8).map(|rival| {
            let own = put(&format!("own/{revision}/{rival}"), 1);
            stores[rival % 4].commit(vec![own, put("shared", revision)])
        });
        let outcomes = try_join_all(rivals).await.unwrap();
        assert_eq!(outcomes.iter().filter(|outcome| **outcome == Applied).count(), 1);
    }
    let range = RecordRange { prefix: "own/".into(), limit: 99, ..RecordRange::default() };
    assert_eq!(stores[0].records(&name("t"), "kind", &range).await.unwrap().len(), 2);
}

pub async fn a_record_is_created_at_any_revision([store, ..]: Handles) {
    let first = 1 << 52;
    for outcome in [Applied, Refused] {
        let create = RecordWrite::Create(row("a", first));
        assert_eq!(store.commit(vec![create]).await.unwrap(), outcome);
    }
    assert_eq!(store.commit(vec![put("a", 2)]).await.unwrap(), Refused);
    assert_eq!(store.commit(vec![put("a", first + 1)]).await.unwrap(), Applied);
}

pub async fn records_are_listed_by_range([store, ..]: Handles) {
    let mut writes = Vec::from(["a", "b", "b/1", "b/2", "b/é", "b0"].map(|record| put(record, 1)));
    for key in [key("u", "kind", "b/3"), key("t", "kinds", "b/3")] {
        writes.push(RecordWrite::Create(RecordRow { key, ..row("", 1) }));
    }
    store.commit(writes).await.unwrap();
    let listed = async |prefix: &str, after: Option<&str>, descending, limit| {
        let after = after.map(String::from);
        let range = RecordRange { prefix: prefix.into(), after, descending, limit };
        let rows = store.records(&name("t"), "kind", &range).await.unwrap();
        rows.into_iter().map(|row| row.key.name).collect::<Vec<_>>()
    };
    assert_eq!(listed("", None, false, 9).await, ["a", "b", "b/1", "b/2", "b/é", "b0"]);
    assert_eq!(listed("", Some("b"), false, 2).await, ["b/1", "b/2"]);
    assert_eq!(listed("b/", Some("a"), false, 9).await, ["b/1", "b/2", "b/é"]);
    assert_eq!(listed("b/", None, true, 2).await, ["b/é", "b/2"]);
    assert_eq!(listed("b/", Some("b/2"), true, 9).await, ["b/1"]);
    assert_eq!(listed("b/", Some("c"), false, 9).await, [""; 0]);
    for (prefix, count) in [("", 6), ("b/", 3), ("c", 0)] {
        assert_eq!(store.count_records(&name("t"), "kind", prefix).await.unwrap(), count);
    }
}

pub async fn due_records_come_earliest_first([store, ..]: Handles) {
    let due = |tenant, kind, millis| RecordRow {
        key: key(tenant, kind, "a"),
        due: Some(Timestamp::from_millis(millis)),
        ..row("", 1)
    };
    let rows = [due("t", "kind", 20), due("u", "kind", 10), due("v", "kind", 21)];
    let others = [due("t", "other", 5), row("never", 1)];
    store
        .commit(rows.iter().cloned().chain(others).map(RecordWrite::Create).collect())
        .await
        .unwrap();
    let found = store.due_records("kind", Timestamp::from_millis(20), 9).await.unwrap();
    assert_eq!(found, [rows[1].clone(), rows[0].clone()]);
}
