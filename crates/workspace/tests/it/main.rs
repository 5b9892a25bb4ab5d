//! Drives the public interface against real directories and blobs in memory.

mod cost;
mod damage;
mod files;
mod limits;
mod model;
mod removal;
mod support;
