//! Model nodes from outside: the real programs, against a scripted provider on loopback.

#[macro_use]
mod support;

mod claw;
mod clis;
mod costs;
mod secrets;
mod skills;
mod toolchains;
mod usage;
