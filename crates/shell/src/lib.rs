//! Puts values into shell text so that they stay data.
//!
//! No value is ever written into the author's text. Each is assigned to a variable ahead of it
//! (`prelude`), and the text gets an expansion of that variable, quoted to suit the place where the
//! reference stood (`scan`). A shell does not parse what an expansion yields, so a misjudged quote
//! can garble a value but cannot run it. The exceptions are the places where bash evaluates text a
//! second time, such as arithmetic: a value that stands in one must pass a `guard`.

mod direct;
mod guard;
mod prelude;
mod reference;
mod scan;

use std::borrow::Cow;

pub use direct::DIRECT_BYTES_MAX;
pub use scan::{NESTING_MAX, certain_programs};

use reference::Reference;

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
    /// A program and its arguments, which bash would only look up and start. If it cannot be
    /// started, `bash -c '"$@"' bash ARGV...` gives bash's own answer: status 126 or 127, or a
    /// run of a script that has no `#!` line.
    Direct(Vec<String>),
    /// Text to write to a file, for `bash FILE` or `sh FILE`. Lines keep their numbers.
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
pub fn render(site: Site, pieces: &[Piece]) -> Result<Rendered, Unsafe> {
    if site == Site::Command
        && let Some(argv) = direct::argv(pieces)
    {
        return Ok(Rendered::Direct(argv));
    }
    let references = Reference::all(site, pieces);
    let scanned = scan::scan(site, pieces, &references)?;
    let mut text = prelude::write(site, &references, &scanned.slots)?;
    text.push_str(&scanned.body);
    Ok(Rendered::Shell(text))
}

/// Finds the references that stand where no value could be safe. The values are not looked at.
pub fn check(site: Site, pieces: &[Piece]) -> Vec<Unsafe> {
    let references = Reference::all(site, pieces);
    match scan::scan(site, pieces, &references) {
        Ok(scanned) => (references.iter().zip(&scanned.slots))
            .filter(|(_, slot)| slot.guard.admits_nothing())
            .map(|(reference, slot)| slot.guard.refuse(reference))
            .collect(),
        Err(too_deep) => vec![too_deep],
    }
}
