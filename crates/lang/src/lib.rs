//! The compiler of the `.bot` language: text in, diagnostics or a self-contained [`Plan`] out.

mod diagnostic;
pub mod plan;
mod source;

pub use diagnostic::{Diagnostic, Severity};
pub use plan::{Effect, Plan, PlanError, Unsupported};
pub use source::{Home, Source, SourceError};

#[derive(Clone, Debug)]
pub struct Compilation {
    /// `None` exactly when a diagnostic is an error.
    pub plan: Option<Plan>,
    pub diagnostics: Vec<Diagnostic>,
    /// The entry's nodes, `done` and `fail` included.
    pub nodes: usize,
    /// The entry's edges.
    pub edges: usize,
}

/// Compiles the workflow at `entry`, a path in the collection, and every subbot that it reaches.
pub fn compile(_source: &mut dyn Source, _entry: &str) -> Compilation {
    unimplemented!()
}
