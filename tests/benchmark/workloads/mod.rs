//! One module for each kind of measurement. Each opens with its method.

pub mod backlog;
pub mod checkout;
pub mod checkpoint;
pub mod cli;
pub mod console;
pub mod cost;
pub mod drain;
pub mod fan_out;
pub mod fleet;
pub mod growth;
pub mod history;
pub mod latency;
pub mod live;
pub mod memory;
pub mod provenance;
pub mod reading;
pub mod shipping;
pub mod validate;
pub mod watchers;
