//! Seals secrets for storage, and masks them in text. No error of this crate holds a key or a value.

mod forms;
mod keyring;
mod mask;
mod seal;

pub use forms::MASKED_BYTES_MIN;
pub use keyring::{KeyError, Keyring};
pub use mask::{Masker, Masking};
pub use seal::{Key, KeyId, Sealed};
