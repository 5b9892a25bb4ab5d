//! Pins, mirrors, checks out and pushes repositories, with the `git` program.
//!
//! - `git` gets a built environment, a time limit and one allowed protocol, and runs no hook.
//! - A URL or a ref is checked first, and then stands after `--end-of-options`.
//! - A credential goes only to its own host, through the environment or a file in memory.
//! - Nothing here runs in a directory that a tool has touched.

mod access;
mod checkout;
mod command;
mod credential;
mod error;
mod github;
mod mirror;
mod names;
mod pin;
mod push;
mod remote;
mod room;

pub use access::{Access, GitSettings, Purpose, Rules};
pub use checkout::{Checkout, Submodule};
pub use command::Command;
pub use credential::Credential;
pub use error::GitError;
pub use mirror::{Cut, Mirrors};
pub use names::{check_ref, is_commit, parse_author};
pub use push::bundle_header;
pub use remote::{Remote, parse_host};
