//! Which code ran and where each file came from, checked from outside.

mod asking;
mod attempts;
mod chains;
mod exports;
mod gaps;
mod support;
