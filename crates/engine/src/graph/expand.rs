//! Expands `${NAME}` in a bot's own text. What it inserts is never scanned again.

use botferry_lang::plan::{Part, Slot, Template};

use super::{failure::Fault, value};

/// The language reads `$` differently from place to place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// A var's default or preset: `$X` and `${X}`; unset gives nothing, and so does `${X:-d}`.
    Var,
    /// A setting: `$X`, `${X}` and `${X:-d}`; empty counts as unset.
    Setting,
    /// A command or script: `${X}` if it is set, and `${X:-d}`. The rest is the shell's.
    Tool,
}

pub(super) enum Chunk<'a> {
    Text(&'a str),
    Slot(&'a Slot),
}

pub(super) fn expand_text<'a>(
    text: &'a str,
    dialect: Dialect,
    variable: impl Fn(&str) -> Option<&'a str>,
) -> Result<String, Fault> {
    let mut expander = Expander { dialect, variable, chunks: Vec::new(), open: Vec::new() };
    expander.scan(text);
    let mut expanded = String::new();
    for chunk in expander.chunks {
        if let Chunk::Text(text) = chunk {
            value::within_limit(expanded.len() + text.len())?;
            expanded.push_str(text);
        }
    }
    Ok(expanded)
}

/// Expands a tool's text around its references. A default may hold one: `${X:-{{vars.x}}}`.
pub(super) fn expand_template<'a>(
    template: &'a Template,
    variable: impl Fn(&str) -> Option<&'a str>,
) -> Vec<Chunk<'a>> {
    let mut expander =
        Expander { dialect: Dialect::Tool, variable, chunks: Vec::new(), open: Vec::new() };
    for part in &template.parts {
        match part {
            Part::Text(text) => expander.scan(text),
            Part::Slot(slot) => expander.chunks.push(Chunk::Slot(slot)),
        }
    }
    expander.chunks
}

struct Expander<'a, F> {
    dialect: Dialect,
    variable: F,
    chunks: Vec<Chunk<'a>>,
    /// Each `${` that is not closed yet; for a `${NAME:-`, its chunk and its name.
    open: Vec<Option<(usize, &'a str)>>,
}

impl<'a, F: Fn(&str) -> Option<&'a str>> Expander<'a, F> {
    fn scan(&mut self, mut text: &'a str) {
        while let Some(at) = text.find(['$', '}']) {
            self.chunks.push(Chunk::Text(&text[..at]));
            text = &text[at..];
            let (length, replacement) = match text.as_bytes() {
                [b'}', ..] => (1, self.close()),
                [b'$', b'{', ..] => self.braced(text),
                _ => self.bare(text),
            };
            self.chunks.push(Chunk::Text(replacement.unwrap_or(&text[..length])));
            text = &text[length..];
        }
        self.chunks.push(Chunk::Text(text));
    }

    /// How much of the text was read, and what replaces it, if anything does.
    fn braced(&mut self, text: &'a str) -> (usize, Option<&'a str>) {
        let name = leading_name(&text[2..]);
        let end = 2 + name.len();
        match &text.as_bytes()[end..] {
            [b'}', ..] if !name.is_empty() => (end + 1, self.plain(name)),
            [b':', b'-', ..] if name.starts_with(|c: char| !c.is_ascii_digit()) => {
                self.open.push(Some((self.chunks.len(), name)));
                (end + 2, None)
            }
            _ => {
                self.open.push(None);
                (2, None)
            }
        }
    }

    fn bare(&self, text: &'a str) -> (usize, Option<&'a str>) {
        match leading_name(&text[1..]) {
            name if name.is_empty() || self.dialect == Dialect::Tool => (1, None),
            name if name.as_bytes()[0].is_ascii_digit() => (2, Some("")),
            name => (1 + name.len(), self.plain(name)),
        }
    }

    fn plain(&self, name: &str) -> Option<&'a str> {
        (self.variable)(name).or((self.dialect != Dialect::Tool).then_some(""))
    }

    fn close(&mut self) -> Option<&'a str> {
        let (start, name) = self.open.pop()??;
        let value = match self.dialect {
            Dialect::Var => Some(""),
            Dialect::Setting => (self.variable)(name).filter(|value| !value.is_empty()),
            Dialect::Tool => (self.variable)(name),
        };
        match value {
            Some(_) => self.chunks.truncate(start),
            None => self.chunks[start] = Chunk::Text(""),
        }
        value.or(Some(""))
    }
}

fn leading_name(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}
