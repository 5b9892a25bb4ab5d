//! What operators see of a cluster: metrics, the alerts on them, logs and traces.

mod alerts;
mod collector;
mod logs;
mod metrics;
mod scrape;
mod traces;

use std::path::{Path, PathBuf};

use botferry_harness::{Server, Signal};

/// A file of the Helm chart.
fn chart(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/helm/botferry").join(path)
}

async fn stop(server: &mut Server) {
    server.signal(Signal::TERM);
    assert!(server.exited().await.unwrap().success());
}
