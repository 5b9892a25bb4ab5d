//! The graph interpreter: executes a plan, its child bots included, by asking for effects.

mod protocol;

pub use protocol::*;
