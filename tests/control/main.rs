//! The control plane, checked from outside.

mod access;
mod audit;
mod bots;
mod callbacks;
mod gc;
mod launches;
mod schedules;
mod secrets;
mod sharing;
mod webhooks;
