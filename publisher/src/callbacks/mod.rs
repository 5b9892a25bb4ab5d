//! Callbacks: signed requests that say that a run has ended or paused.
//!
//! The transition itself notes what is owed, in the run's record. The sweeper copies each note to a
//! record with a derived name, and all sending changes only that record.

mod courier;
mod delivery;
mod routes;
mod secret;
mod sending;

pub(crate) use self::{courier::Courier, delivery::Callback, routes::routes};
