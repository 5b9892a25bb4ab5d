//! The run queue, with its drivers.
//!
//! Drivers move bytes and never look inside a message. Delivery is at least once.

mod port;

pub use port::*;
