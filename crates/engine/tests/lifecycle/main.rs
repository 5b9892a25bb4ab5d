//! The run lifecycle, alone and together with the interpreter.

mod checkpoints;
mod provenance;
mod seats;
mod simulation;
mod support;
mod transitions;
