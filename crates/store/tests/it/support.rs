//! Fixtures that the suites share.

use std::{
    fmt::Debug,
    net::SocketAddr,
    process::Command,
    str::FromStr,
    sync::atomic::{AtomicU32, Ordering},
    time::SystemTime,
};

use botferry_store::{Outbox, RunRow, StoreError};
use botferry_types::error_chain;

pub fn setting(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| {
        panic!("{variable} is not set: use tests/run, which starts the services")
    })
}

/// Valid for a database and for a bucket.
pub fn fresh_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    format!("store-{micros}-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Stays bound without listening, so that no other test can take it.
pub fn closed_port() -> SocketAddr {
    let socket = Box::leak(Box::new(tokio::net::TcpSocket::new_v4().unwrap()));
    socket.bind(name("127.0.0.1:0")).unwrap();
    socket.local_addr().unwrap()
}

/// Runs the calling test again in a process of its own.
pub fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.stdout(std::process::Stdio::null());
    command
}

pub fn name<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// `key` is `TENANT/RUN`.
pub fn row(key: &str, revision: u64) -> RunRow {
    RunRow {
        key: name(key),
        revision,
        status: "queued".into(),
        bot: "greet".into(),
        idempotency_key: None,
        outbox: None,
        owner: None,
        has_request: false,
        owes: false,
        tags: Vec::new(),
        seats: Default::default(),
        line: None,
        audit: None,
        summary: format!("summary of {key}"),
        body: format!("body {revision}"),
    }
}

pub fn queued(key: &str, revision: u64, queue: &str, dispatch: u64) -> RunRow {
    RunRow { outbox: Some(Outbox { queue: queue.into(), dispatch }), ..row(key, revision) }
}

#[track_caller]
pub fn assert_unusable<T>(result: Result<T, StoreError>, part: &str) {
    match result.map(drop) {
        Err(StoreError::Unusable { reason, .. }) => assert!(reason.contains(part), "{reason}"),
        other => panic!("expected Unusable, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_unavailable<T>(result: Result<T, StoreError>, part: &str) {
    match result.map(drop) {
        Err(error @ StoreError::Unavailable { .. }) => {
            assert!(error_chain(&error).contains(part), "{}", error_chain(&error));
        }
        other => panic!("expected Unavailable, got {other:?}"),
    }
}
