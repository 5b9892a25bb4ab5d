//! Botferry's pure logic: the run lifecycle, the graph interpreter, provenance and rollouts.
//!
//! State and an input give new state and effects. Nothing here reads a clock or does I/O.

pub mod fleet;
pub mod graph;
pub mod lifecycle;
mod prices;
pub mod provenance;
mod reason;
mod usage;

pub use prices::{Price, list_price, surcharge};
pub use reason::Reason;
pub use usage::{Metered, Tally, Usage, day_of};

/// Of the value's canonical JSON (RFC 8785).
fn canonical_digest(value: &impl serde::Serialize) -> botferry_types::Digest {
    botferry_types::Digest::of(serde_json_canonicalizer::to_vec(value).expect("plain data"))
}
