//! What the compiler tells an author about a place in a file.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Diagnostic {
    pub severity: Severity,
    /// Stable: clients match on it.
    pub code: String,
    pub message: String,
    /// The path in the collection.
    pub file: String,
    /// From 1.
    pub line: u32,
    /// From 1, in characters.
    pub column: u32,
    /// The source line. Of a long one, the part around the column, with `…` where it is cut.
    pub excerpt: String,
    pub hint: String,
}

/// An excerpt shows this many characters on each side of the column, to fit a report in memory
/// whatever the length of a line.
pub(crate) const EXCERPT_REACH: usize = 100;

impl Diagnostic {
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, line, column, .. } = self;
        let severity = if self.is_error() { "error" } else { "warning" };
        let gutter = " ".repeat(line.to_string().len());
        writeln!(f, "{severity}[{}]: {}", printable(code), printable(&self.message))?;
        writeln!(f, "{gutter}--> {}:{line}:{column}", printable(&self.file))?;
        if !self.excerpt.is_empty() {
            let before = (*column as usize).saturating_sub(1).min(EXCERPT_REACH + 1);
            let before: String = self.excerpt.chars().take(before).collect();
            writeln!(f, "{line} | {}", printable(&self.excerpt))?;
            writeln!(f, "{gutter} | {}^", " ".repeat(printable(&before).chars().count()))?;
        }
        write!(f, "{gutter} = hint: {}", printable(&self.hint))
    }
}

pub(crate) fn printable(text: &str) -> String {
    botferry_types::escape_controls(text, &[])
}
