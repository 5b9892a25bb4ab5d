//! Model nodes from outside: the real programs, against a scripted provider on loopback.

#[macro_use]
mod support;

mod claw;
mod clis;
mod secrets;
mod skills;
mod usage;
