//! What is in `deploy/`, checked with its own tools, a real API server and the real programs.

mod accounts;
mod admission;
mod apiserver;
mod chart;
mod compose;
mod containers;
mod identity;
mod kubelet;
mod manifests;
mod scaling;
mod tls;
mod tools;
