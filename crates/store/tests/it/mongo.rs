use std::{sync::Arc, time::Duration};

use botferry_store::{Dispatch, MongoRuns, RunQuery, RunRow, RunStore, Segment};
use botferry_types::Digest;
use futures::{TryStreamExt, future::try_join_all};
use mongodb::{
    Client, Database,
    bson::{DateTime, Document, doc},
    options::WriteConcern,
};

use crate::{
    run_contract::{Handles, prepare_at_once},
    support::*,
};

/// Also gives the case the database itself.
async fn with_database(case: impl AsyncFnOnce(Handles, &Database)) {
    let server = setting("BOTFERRY_TEST_MONGO_URL");
    let (hosts, options) = server.split_once('?').unwrap_or((&server, ""));
    let url = format!("{}/{}?{options}", hosts.trim_end_matches('/'), fresh_name());
    let stores = try_join_all((0..4).map(|_| MongoRuns::open(&url))).await.unwrap();
    let mut stores = stores.into_iter();
    let stores: Handles = std::array::from_fn(|_| Arc::new(stores.next().unwrap()) as _);
    prepare_at_once(&stores).await;
    let database = Client::with_uri_str(&url).await.unwrap().default_database().unwrap();
    case(stores, &database).await;
    database.drop().await.unwrap();
}

async fn with_store(case: impl AsyncFnOnce(Handles)) {
    with_database(async |stores, _| case(stores).await).await;
}

run_contract!(with_store);
record_contract!(with_store);
survey_contract!(with_store);
sweep_contract!(with_store);

async fn tamper(database: &Database, collection: &str, id: &str, fields: Document) {
    let collection = database.collection::<Document>(collection);
    let update = collection.update_one(doc! {"_id": id}, doc! {"$set": fields});
    assert_eq!(update.write_concern(WriteConcern::majority()).await.unwrap().matched_count, 1);
}

async fn documents(database: &Database, collection: &str) -> Vec<Document> {
    database.collection(collection).find(doc! {}).await.unwrap().try_collect().await.unwrap()
}

#[tokio::test]
async fn a_newer_format_and_an_unknown_field_are_refused() {
    with_database(async |[store, ..], database| {
        let keys = ["t/newer", "t/odd", "t/fine"];
        try_join_all(keys.map(|key| store.insert(row(key, 1)))).await.unwrap();
        tamper(database, "runs", "t/newer", doc! {"format": 2, "extra": 1}).await;
        tamper(database, "runs", "t/odd", doc! {"extra": 1}).await;
        let [newer, odd, fine] = keys.map(name);
        let (newer, odd, fine) = tokio::join!(store.get(&newer), store.get(&odd), store.get(&fine));
        assert_unusable(newer, "format 2");
        assert_unusable(odd, "extra");
        assert_eq!(fine.unwrap(), Some(row("t/fine", 1)));

        tamper(database, "meta", "store", doc! {"format": 2}).await;
        assert_unusable(store.prepare().await, "format 2");
    })
    .await;
}

#[tokio::test]
async fn documents_carry_a_format_and_a_tenant_and_old_leases_go() {
    with_database(async |[store, ..], database| {
        store.insert(row("t/a", 1)).await.unwrap();
        let segment = Segment { first: 1, last: 1, body: String::new() };
        store.put_segment(&name("t/a"), segment).await.unwrap();
        store.touch_blobs(&name("t"), &[Digest::of("a")]).await.unwrap();
        store.open_lease(&name("old"), Duration::ZERO).await.unwrap();
        tamper(database, "leases", "old", doc! {"expires_at": DateTime::from_millis(0)}).await;
        store.open_lease(&name("new"), Duration::ZERO).await.unwrap();
        for collection in ["runs", "segments", "blobs", "leases"] {
            let [document] = documents(database, collection).await.try_into().unwrap();
            assert_eq!(document.get_i32("format").unwrap(), 1);
            assert_eq!(document.get_str("tenant").ok(), (collection != "leases").then_some("t"));
        }
    })
    .await;
}

#[tokio::test]
async fn no_call_reads_more_than_it_needs() {
    with_database(async |[store, ..], database| {
        let (tenant, key, runner) = (name("t"), name("t/a"), name("runner"));
        let hour = Duration::from_secs(3600);
        // The wanted run is the oldest, and shares its bot with some runs and its status with others.
        let crowd = (0..100).map(async |n| {
            let (status, bot) = [("done", "greet"), ("queued", "other")][n % 2];
            let run =
                RunRow { status: status.into(), bot: bot.into(), ..row(&format!("t/r{n}"), 1) };
            store.put_segment(&run.key, Segment { first: 1, last: 9, body: String::new() }).await?;
            store.touch_blobs(&tenant, &[Digest::of(n.to_string())]).await?;
            store.open_lease(&name(&format!("r{n}")), hour).await?;
            store.insert(run).await
        });
        try_join_all(crowd).await.unwrap();
        let wanted = |revision| RunRow {
            idempotency_key: Some("key".into()),
            owner: Some(name("runner")),
            owes: true,
            ..queued("t/a", revision, "cpu", 1)
        };
        store.insert(wanted(1)).await.unwrap();

        database.run_command(doc! {"profile": 2}).await.unwrap();
        store.replace(wanted(2)).await.unwrap();
        store.project(wanted(3)).await.unwrap();
        store.get(&key).await.unwrap();
        store.get_by_idempotency_key(&tenant, "key").await.unwrap();
        for status in [None, Some("queued"), Some("absent")] {
            for bot in [None, Some("greet"), Some("absent")] {
                let (status, bot) = (status.map(String::from), bot.map(String::from));
                let query =
                    RunQuery { status, bot, before: Some(name("r5")), limit: 2, tags: vec![] };
                store.list(&tenant, &query).await.unwrap();
            }
        }
        store.segment_reaching(&name("t/r5"), 3).await.unwrap();
        store.unconfirmed(9).await.unwrap();
        store.confirm(&[Dispatch { key: key.clone(), dispatch: 1 }]).await.unwrap();
        store.confirmed("cpu", 9).await.unwrap();
        store.confirmed_counts().await.unwrap();
        store.owing(9).await.unwrap();
        store.settle(&key, 3).await.unwrap();
        store.owned_by(&runner).await.unwrap();
        store.owners().await.unwrap();
        store.open_lease(&runner, hour).await.unwrap();
        store.renew_lease(&runner, hour).await.unwrap();
        store.lease_is_live(&runner).await.unwrap();
        store.close_lease(&runner).await.unwrap();
        store.touch_blobs(&tenant, &[Digest::of("1")]).await.unwrap();
        store.blob_records(&tenant, &[Digest::of("1")]).await.unwrap();
        store.forget_blob(&tenant, &Digest::of("1")).await.unwrap();
        store.audit_rows(&tenant, Some("absent"), None, 9).await.unwrap();
        store.glance(std::slice::from_ref(&key)).await.unwrap();
        database.run_command(doc! {"profile": 0}).await.unwrap();

        let mut plans = documents(database, "system.profile").await;
        plans.retain(|operation| operation.contains_key("planSummary"));
        assert_eq!(plans.len(), 32);
        for plan in plans {
            let count = |field| plan.get_i32(field).unwrap();
            assert!(count("keysExamined") <= 3 && count("docsExamined") <= 2, "{plan}");
            assert!(!plan.contains_key("hasSortStage"), "{plan}");
            assert_ne!(plan.get_str("planSummary").unwrap(), "COLLSCAN", "{plan}");
        }

        database.run_command(doc! {"profile": 2}).await.unwrap();
        store.pending(&["a", "b"]).await.unwrap();
        let profile = documents(database, "system.profile").await;
        let survey = profile.iter().rfind(|plan| plan.contains_key("planSummary")).unwrap();
        let count = |field| survey.get_i32(field).unwrap();
        assert!(count("keysExamined") <= 6 && count("docsExamined") <= 6, "{survey}");
    })
    .await;
}

#[tokio::test]
async fn a_closed_port_is_an_outage_and_shows_no_password() {
    let url = format!("mongodb://me:hunter2@{}/db?serverSelectionTimeoutMS=200", closed_port());
    let store = MongoRuns::open(&url).await.unwrap();
    let (key, runner) = (name("t/a"), name("runner"));
    for result in [
        store.prepare().await,
        store.ping().await,
        store.get(&key).await.map(drop),
        store.replace(row("t/a", 2)).await.map(drop),
        store.lease_is_live(&runner).await.map(drop),
        store.renew_lease(&runner, Duration::ZERO).await.map(drop),
    ] {
        assert!(!format!("{result:?}").contains("hunter2"));
        assert_unavailable(result, "Server selection timeout");
    }
}

#[tokio::test]
async fn a_bad_url_is_refused_without_its_password() {
    let host = closed_port();
    for (url, reason) in [
        (format!("mongodb://me:hunter2@{host}"), "names no database"),
        (format!("mongodb://me:hunter2@{host}/?appName=a"), "names no database"),
        (format!("mongodb://me:hunter2/x@{host}/db"), "URL encoded"),
        (format!("mongodb://me:x?hunter2@{host}/db"), "host identifier"),
        (format!("http://me:hunter2@{host}/db"), "scheme"),
        (format!("mongodb://{host}/db?colour=red"), "Unsupported option"),
    ] {
        let opened = MongoRuns::open(&url).await.map(drop);
        assert!(!format!("{opened:?}").contains("hunter2"));
        assert_unusable(opened, reason);
    }
}
