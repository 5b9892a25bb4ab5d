//! Validated names, digests, times and error codes that all of Botferry shares.
//!
//! Each type checks its text once, deserialization included, so a value can go into a path, a key
//! or a queue name without a second look.

mod coded;
mod digest;
mod names;
mod nearest;
mod timestamp;

pub use coded::{Coded, error_chain, steers_terminal};
pub use digest::{Digest, Hasher, InvalidDigest};
pub use names::{InvalidName, Name, PoolName, RunId, RunKey, RunnerId, Tenant};
pub use nearest::nearest;
pub use timestamp::Timestamp;
