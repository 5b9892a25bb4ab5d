//! Which code ran and where each file came from, checked from outside.

mod attempts;
mod exports;
mod asking;
mod chains;
mod gaps;
mod support;
