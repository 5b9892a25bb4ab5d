//! The graph interpreter: executes a plan, its child bots included, by asking for effects.
#![allow(dead_code)]

mod inputs;
mod machine;
mod protocol;
mod value;

pub use inputs::{InputError, bind_inputs, check_answer};
pub use machine::{Machine, output_node};
pub use protocol::*;
pub use value::Excess;
