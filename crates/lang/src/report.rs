//! Collects the problems of a compilation, each once and within a cap, and its allowance of text.

use std::{collections::HashSet, fmt::Display};

use crate::{
    Diagnostic, Severity, Source,
    code::Code,
    diagnostic::printable,
    files::Files,
    limits::{DIAGNOSTICS_MAX, EXPANDED_BYTES_MAX},
    text::{FileId, Span},
};

/// A message quotes users' text, which can be of any length.
const MESSAGE_CHARS_MAX: usize = 600;

/// Looking for a near miss takes time in proportion to the candidates.
const SUGGESTION_CANDIDATES_MAX: usize = 500;

#[derive(Default)]
pub struct Report {
    pub files: Files,
    problems: Vec<Problem>,
    seen: HashSet<(Code, Span, String)>,
    errors: usize,
    warnings: usize,
    first_dropped: Option<Span>,
    expanded_bytes: usize,
}

struct Problem {
    code: Code,
    span: Span,
    message: String,
    hint: String,
}

impl Report {
    pub fn add(&mut self, code: Code, span: Span, message: impl Display) {
        self.add_hinted(code, span, message, code.hint());
    }

    pub fn add_hinted(&mut self, code: Code, span: Span, message: impl Display, hint: &str) {
        if self.is_full(code) {
            self.first_dropped.get_or_insert(span);
            return;
        }
        let mut message = message.to_string();
        if let Some((cut, _)) = message.char_indices().nth(MESSAGE_CHARS_MAX) {
            message.replace_range(cut.., "…");
        }
        // Each copy of a group, and each workflow of a bundle, meets the same problems again.
        if self.seen.insert((code, span, message.clone())) {
            match code.severity() {
                Severity::Error => self.errors += 1,
                Severity::Warning => self.warnings += 1,
            }
            self.problems.push(Problem { code, span, message, hint: hint.into() });
        }
    }

    /// Reports a name that is not among `known`, and suggests the nearest that is.
    pub fn add_unknown<S: AsRef<str>>(
        &mut self,
        code: Code,
        span: Span,
        message: impl Display,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) {
        let known = known.into_iter();
        let affordable = !self.is_full(code) && known.size_hint().0 <= SUGGESTION_CANDIDATES_MAX;
        match botferry_types::nearest(name, known.take_while(|_| affordable)) {
            Some(other) => {
                self.add_hinted(code, span, message, &format!("did you mean `{other}`?"));
            }
            None => self.add(code, span, message),
        }
    }

    fn is_full(&self, code: Code) -> bool {
        let count = if code.severity() == Severity::Error { self.errors } else { self.warnings };
        count >= DIAGNOSTICS_MAX
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Loads a file, or says at `span` why the `what` that is named there cannot be read.
    pub fn load(
        &mut self,
        source: &mut dyn Source,
        path: &str,
        what: &str,
        span: Span,
    ) -> Option<FileId> {
        let loaded = self.files.load(source, path);
        if let Err(error) = &loaded {
            self.add(error.code(), span, format_args!("cannot read {what} `{path}`: {error}"));
        }
        loaded.ok()
    }

    /// Counts text against the compilation's allowance. False once that is spent.
    pub fn spend(&mut self, bytes: usize, span: Span) -> bool {
        if !self.is_spent() {
            self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
            if self.is_spent() {
                let message = format_args!(
                    "the bot, with its imports, includes and groups, expands to over {EXPANDED_BYTES_MAX} bytes"
                );
                self.add(Code::LimitExceeded, span, message);
            }
        }
        !self.is_spent()
    }

    pub fn is_spent(&self) -> bool {
        self.expanded_bytes > EXPANDED_BYTES_MAX
    }

    /// The diagnostics, by file in the order of reading, then by position.
    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.problems.sort_by_key(|problem| problem.span);
        if let Some(span) = self.first_dropped {
            let code = Code::TooManyDiagnostics;
            let message =
                format!("only {DIAGNOSTICS_MAX} errors and as many warnings are reported");
            self.problems.push(Problem { code, span, message, hint: code.hint().into() });
        }
        let diagnostic = |Problem { code, span, message, hint }| {
            let (column, excerpt) = self.files.excerpt(span);
            Diagnostic {
                severity: code.severity(),
                code: code.name().into(),
                message: printable(&message),
                file: self.files.path(span.file).to_string(),
                line: self.files.line(span),
                column,
                excerpt,
                hint: printable(&hint),
            }
        };
        self.problems.into_iter().map(diagnostic).collect()
    }
}
