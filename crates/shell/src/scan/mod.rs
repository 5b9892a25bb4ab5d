//! Follows shell text far enough to know where each reference stands, and puts an expansion there.
//!
//! The scanner never sees a value. It reads the code with one `VALUE` byte for each reference, and
//! gives each such byte, in order, exactly one `Slot`. It accepts any text: syntax errors are the
//! shell's to report. Bash's constructs are guarded in `sh` too, since `sh` may be bash.

mod builtins;
mod commands;
mod expansions;
mod here_documents;
mod programs;
mod words;

use std::collections::HashSet;
use std::ops::Range;

use crate::guard::Guard;
use crate::reference::{Form, Reference};
use crate::{Piece, Site, Unsafe};
use here_documents::HereDocument;
pub use programs::certain_programs;

/// How deep substitutions, expansions and subshells may nest. It bounds the stack; real scripts
/// stay under ten.
pub const NESTING_MAX: usize = 64;

/// How many times over the text may be read again. Each `((` that turns out to open two subshells
/// doubles the reading of what is inside; real scripts do not nest two.
const REREADS_MAX: usize = 16;

/// Stands for a reference. UTF-8 never uses this byte, so code cannot forge it.
const VALUE: u8 = 0xFF;

/// Variables whose content bash evaluates without being told to.
const EVALUATED_VARIABLES: [&str; 6] = ["HISTCMD", "OPTIND", "PS4", "RANDOM", "SECONDS", "SRANDOM"];

/// The place of one reference.
pub struct Slot {
    /// `None` where the shell expands nothing, as in a comment.
    pub form: Option<Form>,
    pub guard: Guard,
    /// The number of command substitutions around it.
    level: usize,
}

pub struct Scanned {
    pub body: String,
    pub slots: Vec<Slot>,
}

pub fn scan(site: Site, pieces: &[Piece], references: &[Reference]) -> Result<Scanned, Unsafe> {
    let mut source = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Code(code) => source.extend_from_slice(code.as_bytes()),
            Piece::Value { .. } => source.push(VALUE),
        }
    }
    let mut findings = Findings::new(site, references, source.len());
    if let Some(last) = references.last() {
        source = rewrite(&source, &mut findings).map_err(|TooDeep| {
            Guard::TooDeep.refuse(references.get(findings.slots.len()).unwrap_or(last))
        })?;
    }
    for (name, index) in findings.assignments {
        if findings.evaluated.contains(&name) {
            let slot = &mut findings.slots[index];
            slot.guard = slot.guard.max(Guard::Indirect);
        }
    }
    let body = String::from_utf8(source).expect("every VALUE is replaced, and edits cut at ASCII");
    Ok(Scanned { body, slots: findings.slots })
}

fn rewrite(source: &[u8], findings: &mut Findings) -> Scan<Vec<u8>> {
    let mut scanner = Scanner::new(source, findings);
    // A stray `)` ends a list of commands early.
    while scanner.peek().is_some() {
        scanner.commands()?;
    }
    scanner.edits.sort_by_key(|(range, _)| (range.start, range.end));
    let mut rewritten = Vec::with_capacity(source.len());
    let mut copied = 0;
    for (range, replacement) in scanner.edits {
        rewritten.extend_from_slice(&source[copied..range.start]);
        rewritten.extend(replacement);
        copied = range.end;
    }
    rewritten.extend_from_slice(&source[copied..]);
    Ok(rewritten)
}

struct TooDeep;

type Scan<T = ()> = Result<T, TooDeep>;

/// What is shared with the scanners of text in backticks.
struct Findings<'a> {
    site: Site,
    references: &'a [Reference<'a>],
    slots: Vec<Slot>,
    depth: usize,
    backticks: usize,
    level: usize,
    /// Bytes that may still be read again after a wrong guess. Keeps time linear.
    rereads_left: usize,
    /// The author's variables that are given a value, each with that value's slot.
    assignments: Vec<(Vec<u8>, usize)>,
    /// The author's variables whose content the shell evaluates somewhere in the text.
    evaluated: HashSet<Vec<u8>>,
}

impl<'a> Findings<'a> {
    fn new(site: Site, references: &'a [Reference<'a>], source_bytes: usize) -> Self {
        Self {
            site,
            references,
            slots: Vec::new(),
            depth: 0,
            backticks: 0,
            level: 0,
            rereads_left: source_bytes * REREADS_MAX,
            assignments: Vec::new(),
            evaluated: EVALUATED_VARIABLES.map(Vec::from).into(),
        }
    }
}

struct Scanner<'s, 'a> {
    source: &'s [u8],
    at: usize,
    edits: Vec<(Range<usize>, Vec<u8>)>,
    /// Announced on this line; their bodies start on the next.
    here_documents: Vec<HereDocument>,
    /// Inside `$(...)`.
    in_substitution: bool,
    findings: &'s mut Findings<'a>,
}

/// A stretch of source that has been scanned.
#[derive(Clone, Copy)]
struct Span<'s> {
    text: &'s [u8],
    first_slot: usize,
}

impl Span<'_> {
    fn slots(self) -> Range<usize> {
        self.first_slot..self.first_slot + self.text.iter().filter(|&&b| b == VALUE).count()
    }

    /// Splits before the first `separator`; without one, the second part is empty.
    fn split(self, separator: u8) -> (Self, Self) {
        let at = self.text.iter().position(|&b| b == separator).unwrap_or(self.text.len());
        let head = Self { text: &self.text[..at], ..self };
        (head, Self { text: &self.text[at..], first_slot: head.slots().end })
    }

    fn unquoted(self) -> Vec<u8> {
        self.text.iter().copied().filter(|b| !b"'\"\\".contains(b)).collect()
    }
}

impl<'s, 'a> Scanner<'s, 'a> {
    fn new(source: &'s [u8], findings: &'s mut Findings<'a>) -> Self {
        let (edits, here_documents) = Default::default();
        Self { source, at: 0, edits, here_documents, in_substitution: false, findings }
    }

    fn rest(&self) -> &'s [u8] {
        &self.source[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn advance(&mut self, bytes: usize) {
        self.at = (self.at + bytes).min(self.source.len());
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        if found {
            self.advance(token.len());
        }
        found
    }

    fn eat_any(&mut self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.eat(token))
    }

    /// Consumes `bytes` and writes `replacement` in their place.
    fn replace(&mut self, bytes: usize, replacement: impl Into<Vec<u8>>) {
        self.edits.push((self.at..self.at + bytes, replacement.into()));
        self.advance(bytes);
    }

    fn reference(&self) -> &Reference<'_> {
        &self.findings.references[self.findings.slots.len()]
    }

    /// Consumes a `VALUE`, and writes its expansion between `open` and `close`.
    fn value(&mut self, form: Option<Form>, open: &str, close: &str) {
        let variable = self.reference().variable(form.unwrap_or(Form::Text));
        // With `?`, a function exported to another shell fails instead of seeing an empty value.
        let operator = if form == Some(Form::Words) { "[@]" } else { "?" };
        self.replace(1, format!("{open}${{{variable}{operator}}}{close}"));
        let level = self.findings.level;
        self.findings.slots.push(Slot { form, guard: Guard::Anything, level });
    }

    /// The form of a value in single quotes or a here-document.
    fn literal_form(&self) -> Form {
        if self.findings.site == Site::Command { Form::Text } else { Form::Json }
    }

    fn span(&mut self, scan: impl FnOnce(&mut Self) -> Scan) -> Scan<Span<'s>> {
        let (start, first_slot) = (self.at, self.findings.slots.len());
        scan(self)?;
        Ok(Span { text: &self.source[start..self.at], first_slot })
    }

    fn nested<T>(&mut self, scan: impl FnOnce(&mut Self) -> Scan<T>) -> Scan<T> {
        if self.findings.depth == NESTING_MAX {
            return Err(TooDeep);
        }
        self.findings.depth += 1;
        let scanned = scan(self)?;
        self.findings.depth -= 1;
        Ok(scanned)
    }

    /// Tries one reading of ambiguous text, and undoes it if `scan` says that it was wrong.
    fn attempt(&mut self, scan: impl FnOnce(&mut Self) -> Scan<bool>) -> Scan<bool> {
        let (at, edits, here_documents) = (self.at, self.edits.len(), self.here_documents.len());
        let (slots, assignments) = (self.findings.slots.len(), self.findings.assignments.len());
        if scan(self)? {
            return Ok(true);
        }
        let findings = &mut *self.findings;
        findings.rereads_left = findings.rereads_left.checked_sub(self.at - at).ok_or(TooDeep)?;
        findings.slots.truncate(slots);
        findings.assignments.truncate(assignments);
        self.edits.truncate(edits);
        self.here_documents.truncate(here_documents);
        self.at = at;
        Ok(false)
    }

    /// Guards the values in `span`. One inside a command substitution there may only be an input
    /// to that command, as in `$(( $(wc -l < FILE) ))`, so less is asked of it.
    fn require(&mut self, span: Span, guard: Guard) {
        for slot in &mut self.findings.slots[span.slots()] {
            let is_direct = slot.level == self.findings.level || guard.admits_nothing();
            slot.guard = slot.guard.max(if is_direct { guard } else { guard.min(Guard::Indirect) });
        }
    }

    /// Notes that the values in `span` go into the author's variable `name`.
    fn assign(&mut self, name: &[u8], span: Span) {
        // Longer names are not followed, so that copies of one cannot outgrow the text.
        const NAME_BYTES_MAX: usize = 256;
        let findings = &mut *self.findings;
        for index in span.slots() {
            if findings.slots[index].level == findings.level && name.len() <= NAME_BYTES_MAX {
                findings.assignments.push((name.to_vec(), index));
            }
        }
    }
}

/// The letters, digits and underscores that `text` starts with.
fn leading_name(text: &[u8]) -> &[u8] {
    &text[..text.iter().take_while(|&&b| b.is_ascii_alphanumeric() || b == b'_').count()]
}
