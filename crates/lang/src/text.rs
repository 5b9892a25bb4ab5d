//! Text that remembers where each stretch of it was written.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

/// A position in a loaded file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: FileId,
    pub offset: u32,
}

impl FileId {
    pub fn at(self, offset: usize) -> Span {
        Span { file: self, offset: offset as u32 }
    }
}

#[derive(Clone, Debug)]
pub struct Text {
    pub text: String,
    /// Where it starts.
    pub span: Span,
    /// Where the source jumps (a margin, an escape, an include): an offset in `text`, and its origin.
    jumps: Vec<(u32, Span)>,
}

impl Text {
    pub fn new(text: impl Into<String>, span: Span) -> Self {
        Self { text: text.into(), span, jumps: Vec::new() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn span_at(&self, offset: usize) -> Span {
        let passed = self.jumps.partition_point(|jump| jump.0 as usize <= offset);
        let (start, span) = self.jumps[..passed].last().copied().unwrap_or((0, self.span));
        span.file.at(span.offset as usize + offset - start as usize)
    }

    pub fn push(&mut self, text: &str, from: Span) {
        if self.span_at(self.text.len()) != from {
            self.jumps.push((self.text.len() as u32, from));
        }
        self.text.push_str(text);
    }

    pub fn append(&mut self, other: &Self, range: Range<usize>) {
        let first = other.jumps.partition_point(|jump| jump.0 as usize <= range.start);
        let jumps = other.jumps[first..].iter().map(|jump| jump.0 as usize);
        let mut start = range.start;
        for end in jumps.take_while(|&jump| jump < range.end).chain([range.end]) {
            self.push(&other.text[start..end], other.span_at(start));
            start = end;
        }
    }
}

pub fn is_name_start(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

pub fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The longest start of `text` whose characters all pass.
pub fn leading(text: &str, passes: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|c| !passes(c)).unwrap_or(text.len())]
}
