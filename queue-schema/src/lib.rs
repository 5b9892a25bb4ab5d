//! The wire contract between Botferry's publishers and runners.
//!
//! A message is a version-neutral envelope around a versioned body. A reader learns the version
//! before it looks at anything else, and then refuses every field that it does not know, so intent
//! is never dropped silently.

mod envelope;
mod message;

use botferry_types::PoolName;

pub use envelope::{DecodeError, json_schema};
pub use message::{Address, Body, InlineBlob, RunMessage};

/// The newest version that this build reads and writes.
pub const SCHEMA_VERSION: u32 = 1;
/// The oldest version that this build reads.
pub const MIN_SCHEMA_VERSION: u32 = 1;

/// Stored bytes that may ride in a message. Beyond this, a reference and the runner's cache cost
/// less than a durable queue does.
pub const INLINE_BYTES_MAX: usize = 16 << 10;
/// Keeps the framing of many tiny blobs from outgrowing their bytes.
pub const INLINE_BLOBS_MAX: usize = 32;
pub const MESSAGE_BYTES_MAX: usize = 32 << 10;

const _: () = assert!(INLINE_BYTES_MAX * 4 / 3 + INLINE_BLOBS_MAX * 128 + 1024 < MESSAGE_BYTES_MAX);

/// One queue for each pool and version, so that a runner never meets a message outside its window.
pub fn queue_name(pool: &PoolName, version: u32) -> String {
    format!("botferry.runs.{pool}.v{version}")
}

pub fn parse_queue_name(name: &str) -> Option<(PoolName, u32)> {
    let (pool, version) = name.strip_prefix("botferry.runs.")?.split_once(".v")?;
    Some((pool.parse().ok()?, version.parse().ok()?))
}
