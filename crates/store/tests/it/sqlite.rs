use std::{
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Barrier},
    thread,
    time::Duration,
};

use botferry_store::{RunStore, SqliteRuns, Written};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::{
    run_contract::{Handles, prepare_at_once},
    support::*,
};

fn fresh_path() -> (TempDir, PathBuf) {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("mes données?a=b/runs.db");
    (home, path)
}

fn open_at_once(path: &Path) -> Handles {
    let start = Barrier::new(4);
    thread::scope(|scope| {
        let open = || {
            start.wait();
            SqliteRuns::open(path).unwrap()
        };
        [(); 4].map(|()| scope.spawn(open)).map(|opened| Arc::new(opened.join().unwrap()) as _)
    })
}

async fn with_store(case: impl AsyncFnOnce(Handles)) {
    let (_home, path) = fresh_path();
    let stores = open_at_once(&path);
    prepare_at_once(&stores).await;
    case(stores).await;
}

run_contract!(with_store);
record_contract!(with_store);
survey_contract!(with_store);
sweep_contract!(with_store);

#[tokio::test]
async fn processes_race_to_create_a_store_and_lose_no_write() {
    const SHARED: &str = "BOTFERRY_TEST_SHARED_STORE";
    const WRITES: u64 = 10;
    let key = name("t/counter");
    if let Some(path) = std::env::var_os(SHARED) {
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        let store = SqliteRuns::open(path.as_ref()).unwrap();
        store.insert(row("t/counter", 0)).await.unwrap();
        let mut applied = 0;
        while applied < WRITES {
            let next = row("t/counter", store.get(&key).await.unwrap().unwrap().revision + 1);
            applied += u64::from(store.replace(next).await.unwrap() == Written::Applied);
        }
        return;
    }
    for _ in 0..5 {
        let (_home, path) = fresh_path();
        let spawn = |()| this_test().env(SHARED, &path).stdin(Stdio::piped()).spawn().unwrap();
        let mut processes = [(); 8].map(spawn);
        processes.iter_mut().for_each(|process| drop(process.stdin.take()));
        assert_eq!(processes.map(|mut process| process.wait().unwrap().success()), [true; 8]);
        let counter = SqliteRuns::open(&path).unwrap().get(&key).await.unwrap();
        assert_eq!(counter.unwrap().revision, 8 * WRITES);
    }
}

#[tokio::test]
async fn files_are_private_and_opening_needs_no_write() {
    let (_home, path) = fresh_path();
    let store = SqliteRuns::open(&path).unwrap();
    store.insert(row("t/a", 1)).await.unwrap();
    let directory = path.parent().unwrap();
    let files: Vec<_> = fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 3, "the database, its log and its shared memory");
    for own in files.iter().map(PathBuf::as_path).chain([directory]) {
        assert_eq!(own.metadata().unwrap().permissions().mode() & 0o077, 0, "{own:?}");
    }
    drop(store);
    assert_eq!(fs::read_dir(directory).unwrap().count(), 1);

    let other_writer = Connection::open(&path).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let store = SqliteRuns::open(&path).unwrap();
    store.prepare().await.unwrap();
    assert_eq!(store.get(&name("t/a")).await.unwrap(), Some(row("t/a", 1)));
}

#[tokio::test]
async fn a_lock_that_is_never_released_is_an_outage() {
    let (_home, path) = fresh_path();
    let store = SqliteRuns::open(&path).unwrap();
    let frozen = Connection::open(&path).unwrap();
    frozen.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_unavailable(store.insert(row("t/a", 1)).await, "locked");
    drop(frozen);
    assert_eq!(store.insert(row("t/a", 1)).await.unwrap(), Written::Applied);
}

#[tokio::test]
async fn a_newer_format_and_foreign_files_are_refused() {
    let (home, path) = fresh_path();
    let store = SqliteRuns::open(&path).unwrap();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert_unusable(store.prepare().await, "format 99");
    assert_unusable(SqliteRuns::open(&path), "format 99");

    let (foreign, text) = (home.path().join("foreign"), home.path().join("text"));
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE notes (n)").unwrap();
    assert_unusable(SqliteRuns::open(&foreign), "foreign: the file is another program's");
    fs::write(&text, "some notes\n".repeat(100)).unwrap();
    assert_unusable(SqliteRuns::open(&text), "text: file is not a database");
    assert_unusable(SqliteRuns::open(home.path()), "unable to open");
}

#[tokio::test]
async fn a_store_of_format_1_opens_whole() {
    let (_home, path) = fresh_path();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let old = Connection::open(&path).unwrap();
    old.execute_batch(include_str!("../../src/runs/sqlite/format-1.sql")).unwrap();
    old.execute_batch(
        "PRAGMA user_version = 1;
         INSERT INTO runs (tenant, run_id, revision, status, bot, has_request, owes, summary, body)
         VALUES ('t', 'a', 1, 'queued', 'greet', 0, 0, 'summary of t/a', 'body 1')",
    )
    .unwrap();
    drop(old);
    for store in open_at_once(&path) {
        assert_eq!(store.get(&name("t/a")).await.unwrap(), Some(row("t/a", 1)));
    }
}

#[tokio::test]
async fn leases_that_lapsed_long_ago_go() {
    let (_home, path) = fresh_path();
    let store = SqliteRuns::open(&path).unwrap();
    let file = Connection::open(&path).unwrap();
    store.open_lease(&name("old"), Duration::ZERO).await.unwrap();
    file.execute_batch("UPDATE leases SET expires_at = 0").unwrap();
    store.open_lease(&name("new"), Duration::ZERO).await.unwrap();
    let left = file.query_one("SELECT runner FROM leases", [], |row| row.get::<_, String>(0));
    assert_eq!(left.unwrap(), "new");
}

#[test]
fn the_switch_to_wal_waits_for_a_rival_creator() {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("runs.db");
    let rival = Connection::open(&path).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (done, opened) = std::sync::mpsc::channel();
    thread::spawn(move || done.send(SqliteRuns::open(&path).map(drop)));
    let early = opened.recv_timeout(Duration::from_millis(200));
    assert!(early.is_err(), "gave up or ignored the lock: {early:?}");
    drop(rival);
    opened.recv().unwrap().unwrap();
}
