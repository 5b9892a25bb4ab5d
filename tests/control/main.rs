//! The control plane, checked from outside.

mod access;
mod audit;
mod bots;
mod callbacks;
mod callers;
mod gc;
mod late_schedules;
mod launches;
mod oidc;
mod openapi;
mod room;
mod routes;
mod schedules;
mod secrets;
mod sharing;
mod sign_in;
mod webhooks;
