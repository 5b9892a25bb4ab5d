//! HTTP requests to addresses that users choose.
//!
//! Such a request must not reach what only this process's network can. So every address is judged
//! where it becomes known: in the URL, in the resolver's answer, and in each redirect. The
//! connection is made to the very addresses that were judged, and never through a proxy.

mod client;
mod rule;
mod wait;

pub use client::{Egress, EgressError, Redirects};
pub use rule::AddressRule;
pub use wait::retry_after;
