//! The interpreter, driven from `.bot` text to real processes.

mod backend;
mod budgets;
mod conformance;
mod driver;
mod edges;
mod expressions;
mod fan_outs;
mod humans;
mod inputs;
mod interruptions;
mod limits;
mod models;
mod questions;
mod rehearsals;
mod resumes;
mod sessions;
mod simulation;
mod spending;
mod subbots;
mod tangles;
mod tools;
