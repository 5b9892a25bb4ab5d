//! Validated names, digests, times and error codes that all of Botferry shares.
//!
//! Each type checks its text once, deserialization included, so a value can go into a path, a key
//! or a queue name without a second look.

mod change;
mod coded;
mod digest;
mod names;
mod nearest;
mod text;
mod timestamp;

pub use change::{Change, Held};
pub use coded::{Coded, error_chain};
pub use digest::{BLOB_CONTENT_BYTES_MAX, Digest, Hasher, InvalidDigest};
pub use names::{InvalidName, Name, PoolName, RunId, RunKey, RunnerId, Tenant};
pub use nearest::nearest;
pub use text::{escape_controls, steers_terminal, tail};
pub use timestamp::Timestamp;
