//! Other tests rely on the harness's faults being real, and on it leaving nothing behind.

mod provider;

use std::fs;
use std::future::ready;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use botferry_harness::{
    Cluster, Data, Directory, MongoSet, Process, Proxy, Reply, Service, Signal, until,
};
use mongodb::bson::{Document, doc};
use mongodb::{Client, Collection};

async fn collection(url: &str) -> Collection<Document> {
    let client = Client::with_uri_str(url).await.unwrap();
    client.default_database().unwrap_or(client.database("test")).collection("test")
}

async fn count(url: &str) -> u64 {
    collection(url).await.count_documents(doc! {}).await.unwrap()
}

/// The ids of live processes that were given a path below `directory` in their environment.
fn processes_within(directory: &Path) -> Vec<String> {
    let directory = directory.to_str().unwrap();
    let is_within = |entry: &fs::DirEntry| {
        let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(directory)
    };
    let entries = fs::read_dir("/proc").unwrap().flatten().filter(is_within);
    entries.map(|entry| entry.file_name().display().to_string()).collect()
}

async fn nothing_lives_within(directory: &Path) {
    let gone = || ready(processes_within(directory).is_empty().then_some(()));
    until("every process to end", gone).await.unwrap();
}

/// The harness program, running a command that has a child and a temporary file.
async fn harness(temporary: &Path, log: &Path) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_botferry-harness"));
    command.args(["with-services", "sh", "-c", "sleep 600 & mktemp && echo started; wait"]);
    let mut harness = Process::spawn_logged(command.env("TMPDIR", temporary), log).unwrap();
    harness.logged("started").await.unwrap();
    assert!(processes_within(temporary).len() > 5);
    harness
}

#[tokio::test]
async fn an_interrupt_leaves_no_process_and_no_file() {
    let (temporary, logs) = (Directory::new().unwrap(), Directory::new().unwrap());
    let mut harness = harness(&temporary, &logs.join("log")).await;
    harness.signal(Signal::INT);
    assert_eq!(harness.exited().await.unwrap().code(), Some(130));
    nothing_lives_within(&temporary).await;
    assert_eq!(fs::read_dir(&*temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn services_die_with_a_killed_harness() {
    let (temporary, logs) = (Directory::new().unwrap(), Directory::new().unwrap());
    let mut harness = harness(&temporary, &logs.join("log")).await;
    harness.kill();
    nothing_lives_within(&temporary).await;
}

#[tokio::test]
async fn a_process_that_ends_early_is_reported_with_its_log() {
    let directory = Directory::new().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "echo bad setting >&2; exit 2"]);
    let mut process = Process::spawn_logged(&mut command, &directory.join("log")).unwrap();
    let error = process.logged("listening").await.unwrap_err().to_string();
    assert!(error.contains("bad setting") && error.contains("exit status: 2"), "{error}");
}

#[tokio::test]
async fn mongo_restarts_with_or_without_its_data() {
    let mut mongo = Service::mongo().await.unwrap();
    collection(mongo.url()).await.insert_one(doc! {}).await.unwrap();
    mongo.restart(Data::Keep).await.unwrap();
    assert_eq!(count(mongo.url()).await, 1);
    mongo.restart(Data::Wipe).await.unwrap();
    assert_eq!(count(mongo.url()).await, 0);
}

#[tokio::test]
async fn a_mongo_set_outlives_its_primary() {
    let mut set = MongoSet::start().await.unwrap();
    collection(&set.url()).await.insert_one(doc! {}).await.unwrap();
    let first = set.primary().await.unwrap();
    let first_url = first.url().to_owned();
    first.kill();
    assert_ne!(set.primary().await.unwrap().url(), first_url);
    assert_eq!(count(&set.url()).await, 1);
}

#[tokio::test]
async fn a_frozen_service_answers_only_once_it_is_thawed() {
    let mut s3 = Service::s3().await.unwrap();
    s3.freeze();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let reply = Reply::to(client.get(format!("{}/minio/health/live", s3.url())));
    tokio::pin!(reply);
    assert!(tokio::time::timeout(Duration::from_millis(500), &mut reply).await.is_err());
    s3.thaw();
    assert_eq!(reply.await.unwrap().status, 200);
}

#[tokio::test]
async fn a_write_whose_reply_is_swallowed_reaches_only_its_own_cluster() {
    let (cluster, other) = tokio::try_join!(Cluster::shared(), Cluster::shared()).unwrap();
    let proxy = Proxy::to(&cluster.mongo_url).await.unwrap();
    let proxied = collection(proxy.url()).await;
    proxied.insert_one(doc! {}).await.unwrap();

    proxy.swallow_replies();
    let direct = collection(&cluster.mongo_url).await;
    let written = || async { (direct.count_documents(doc! {}).await.unwrap() == 2).then_some(()) };
    tokio::select! {
        biased;
        outcome = proxied.insert_one(doc! {}).into_future() => panic!("it heard {outcome:?}"),
        outcome = until("the write", written) => outcome.unwrap(),
    }
    proxy.restore();
    assert_eq!(count(proxy.url()).await, 2);
    assert_eq!(count(&other.mongo_url).await, 0);
    assert_ne!(cluster.amqp_url, other.amqp_url);
}
