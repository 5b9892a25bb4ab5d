//! The compiler of the `.bot` language.

mod source;

pub use source::{Home, Source, SourceError};
