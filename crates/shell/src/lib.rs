//! Puts values into shell text so that they stay data.

use std::borrow::Cow;

/// Where the text comes from, which decides the shell and the form that values take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Site {
    /// A tool's `command` or `postcondition`, run by bash.
    Command,
    /// A `script` run by `sh`.
    ShScript,
    /// A `script` run by bash.
    BashScript,
}

/// A stretch of a command or script.
#[derive(Debug, Clone, PartialEq)]
pub enum Piece<'a> {
    /// Shell text, run as it stands.
    Code(Cow<'a, str>),
    /// Data, which must never be run.
    Value {
        /// The reference without its braces, such as `vars.dir`, for messages.
        name: &'a str,
        value: &'a serde_json::Value,
        /// Declared `json`: always one word, even if it is a flat list.
        whole: bool,
    },
}

/// What to execute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rendered {
    /// A program and its arguments; no shell is needed.
    Direct(Vec<String>),
    /// Text to write to a file, for `bash FILE` or `sh FILE`.
    Shell(String),
}

/// A reference that cannot be kept inert where it stands.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{{{{{name}}}}} {reason}; {hint}")]
pub struct Unsafe {
    /// The reference without its braces.
    pub name: String,
    /// Its index among the pieces.
    pub piece: usize,
    /// What is wrong, worded to follow the reference.
    pub reason: &'static str,
    /// What to write instead.
    pub hint: &'static str,
}

/// Turns pieces into something to execute in which every value is inert.
pub fn render(_site: Site, _pieces: &[Piece]) -> Result<Rendered, Unsafe> {
    unimplemented!()
}

/// Finds the references that stand where no value could be safe. The values are not looked at.
pub fn check(_site: Site, _pieces: &[Piece]) -> Vec<Unsafe> {
    Vec::new()
}
