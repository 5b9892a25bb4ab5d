//! The interpreter, driven from `.bot` text to real processes.

mod budgets;
mod conformance;
mod driver;
mod edges;
mod expressions;
mod fan_outs;
mod humans;
mod inputs;
mod limits;
mod resumes;
mod simulation;
mod subbots;
mod tangles;
mod tools;
