//! The run queue, with its drivers.
//!
//! Drivers move bytes and never look inside a message. Delivery is at least once.

mod memory;
mod port;
mod rabbit;

pub use memory::MemoryBroker;
pub use port::*;
pub use rabbit::{DEAD_LETTER_REASON_BYTES_MAX, QUEUE_HEADER, REASON_HEADER, RabbitBroker};

/// Some seconds' worth at full speed. Past it, a sender drops notices and a listener lags.
pub const NOTICES_WAITING_MAX: usize = 4096;
