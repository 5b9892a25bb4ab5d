//! Finds the `{{markers}}` in text, whatever they turn out to mean.

use std::ops::Range;

pub struct Marker<'a> {
    /// With its braces. An unclosed marker is its two opening braces alone.
    pub range: Range<usize>,
    /// Between the braces, trimmed; `None` if they are never closed.
    pub inner: Option<&'a str>,
}

/// The markers in order. An unclosed one is the last.
pub fn markers(text: &str) -> impl Iterator<Item = Marker<'_>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let mut start = from + text[from..].find("{{")?;
        // In `{{{vars.x}}}` the outer braces are text.
        while text[start + 2..].starts_with('{') {
            start += 1;
        }
        let Some(length) = text[start + 2..].find("}}") else {
            from = text.len();
            return Some(Marker { range: start..start + 2, inner: None });
        };
        from = start + length + 4;
        Some(Marker { range: start..from, inner: Some(text[start + 2..from - 2].trim()) })
    })
}

impl<'a> Marker<'a> {
    /// The path of `{{include "path"}}`.
    pub fn include(&self) -> Option<&'a str> {
        self.inner?.strip_prefix("include")?.trim_start().strip_prefix('"')?.strip_suffix('"')
    }

    /// The name in `{{params.name}}`. It is inserted as text, so a `!` changes nothing.
    pub fn parameter(&self) -> Option<&'a str> {
        let inner = self.inner?;
        inner.strip_prefix('!').map_or(inner, str::trim_start).strip_prefix("params.")
    }

    /// `{{"{{"}}`, which stands for two braces.
    pub fn is_escape(&self) -> bool {
        self.inner == Some(r#""{{""#)
    }
}
