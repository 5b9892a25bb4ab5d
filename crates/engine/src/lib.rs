//! Botferry's pure logic: the run lifecycle and the graph interpreter.
//!
//! State and an input give new state and effects. Nothing here reads a clock or does I/O.

pub mod graph;
pub mod lifecycle;
mod reason;

pub use reason::Reason;
