//! Bots on git repositories, from the pin at launch to the pushed branch.

mod checkout;
mod credentials;
mod delivery;
mod laptop;
mod nightly;
mod pins;
mod ssh;
mod support;
