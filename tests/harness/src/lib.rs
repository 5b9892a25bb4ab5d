//! Starts real services and Botferry's programs for tests and benchmarks.
//!
//! Everything listens on loopback, and ends when its handle is dropped or this process dies. A
//! test that panics prints the logs of what it started, so tests unwrap rather than return errors.

mod api;
mod cluster;
mod git;
mod process;
mod program;
mod provider;
mod proxy;
mod service;
mod services;
mod support;
mod witness;

pub use api::{Api, Reply};
pub use cluster::{Cluster, SECRETS_KEY};
pub use git::{GitRepo, GitRequest, GitServer, HeldPush, git};
pub use process::Process;
pub use program::{Server, ServerBuilder, embedded_cli, program};
pub use provider::{Answer, HeldAnswer, Prompt, Provider, Wire};
pub use proxy::Proxy;
pub use rustix::process::Signal;
pub use service::{AWS_ENV, Data, MongoSet, Service};
pub use services::Services;
pub use support::{Directory, PATIENCE, Port, until};
pub use witness::{Call, Held, Witness};
