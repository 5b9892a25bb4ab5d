//! The fleet's decisions: who may work, when the mark and the write version rise, and holds.

mod holds;
mod rollout;
mod status;
mod support;
