//! One module for each kind of measurement. Each opens with its method.

pub mod checkout;
pub mod checkpoint;
pub mod cli;
pub mod drain;
pub mod growth;
pub mod history;
pub mod latency;
pub mod memory;
pub mod provenance;
pub mod shipping;
pub mod validate;
