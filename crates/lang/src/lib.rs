//! The compiler of the `.bot` language: text in, diagnostics or a self-contained [`Plan`] out.
//!
//! `syntax` parses a file, `program` and `bundle` gather what a workflow is made from, `lower`
//! resolves names and checks properties, and `analysis` checks the graph. Files are read only
//! through a [`Source`].

mod analysis;
mod bundle;
mod code;
mod compile;
mod diagnostic;
mod files;
pub mod limits;
mod lower;
pub mod plan;
mod program;
mod report;
pub mod saved;
mod scripts;
mod source;
mod syntax;
mod text;

pub use code::Code;
pub use compile::{Compilation, compile};
pub use diagnostic::{Diagnostic, Severity};
pub use plan::{Effect, Plan, PlanError, Unsupported};
pub use source::{Home, Source, SourceError};
