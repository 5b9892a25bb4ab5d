//! Which code ran and where each file came from, checked from outside.

mod attempts;
mod exports;
