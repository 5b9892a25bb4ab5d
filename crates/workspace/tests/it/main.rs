//! Drives the public interface against real directories and blobs in memory.

mod baseline;
mod carried;
mod cost;
mod damage;
mod files;
mod limits;
mod model;
mod races;
mod removal;
mod seal;
mod support;
