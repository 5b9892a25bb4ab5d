//! Seals secrets for storage, and masks them in text. No error of this crate holds a key or a value.

mod keyring;
mod seal;

pub use keyring::{KeyError, Keyring};
pub use seal::{KeyId, Sealed};
