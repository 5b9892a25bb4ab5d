//! The parser's position in a file: words, lines, blocks, and recovery from a bad line.

use std::fmt::Display;

use super::Entry;
use crate::{
    code::Code,
    limits::{NAME_BYTES_MAX, NESTING_MAX},
    report::Report,
    text::{FileId, Span, Text, is_name_part, is_name_start, leading},
};

/// The problem is already in the report.
pub(super) struct Reported;

pub(super) type Parsed<T> = Result<T, Reported>;

pub(super) struct Parser<'a> {
    pub source: &'a str,
    pub at: usize,
    pub file: FileId,
    pub report: &'a mut Report,
    /// The indentation of the line that the current key is on.
    pub indent: usize,
    pub depth: usize,
    pub profile_2: bool,
    pub decodes_escapes: bool,
    pub skipped: Vec<String>,
    /// The entries of the blocks being read, so that each block is allocated once, at its size.
    pub open_entries: Vec<Entry>,
}

impl<'a> Parser<'a> {
    pub fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    pub fn rest_of_line(&self) -> &'a str {
        self.rest().split('\n').next().unwrap_or_default()
    }

    pub fn span(&self) -> Span {
        self.file.at(self.at)
    }

    pub fn fail<T>(&mut self, code: Code, span: Span, message: impl Display) -> Parsed<T> {
        self.report.add(code, span, message);
        Err(Reported)
    }

    pub fn expected<T>(&mut self, what: &str) -> Parsed<T> {
        self.expected_hinted(what, Code::Syntax.hint())
    }

    pub fn expected_hinted<T>(&mut self, what: &str, hint: &str) -> Parsed<T> {
        let found = match (self.peek(), leading(self.rest(), is_name_part)) {
            (None | Some('\n' | '#'), _) => "the end of the line".into(),
            (Some(c), "") if c.is_ascii_graphic() => format!("`{c}`"),
            (Some(c), "") => format!("`{c}` (U+{:04X})", u32::from(c)),
            (_, word) => format!("`{word}`"),
        };
        let message = format_args!("expected {what}, found {found}");
        self.report.add_hinted(Code::Syntax, self.span(), message, hint);
        Err(Reported)
    }

    /// The next character after any spaces, which are passed.
    pub fn peek(&mut self) -> Option<char> {
        self.at += leading(self.rest(), |c| c == ' ' || c == '\t').len();
        self.rest().chars().next()
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        self.peek();
        let found = self.rest().starts_with(symbol);
        self.at += if found { symbol.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek();
        leading(self.rest(), is_name_part) == word && self.eat(word)
    }

    pub fn take(&mut self, bytes: usize) -> Text {
        let text = Text::new(&self.rest()[..bytes], self.span());
        self.at += bytes;
        text
    }

    pub fn name(&mut self, what: &str) -> Parsed<Text> {
        if !self.peek().is_some_and(is_name_start) {
            return self.expected(what);
        }
        let name = self.take(leading(self.rest(), is_name_part).len());
        if name.text.len() > NAME_BYTES_MAX {
            let message = format_args!("the name is over {NAME_BYTES_MAX} bytes long");
            return self.fail(Code::LimitExceeded, name.span, message);
        }
        Ok(name)
    }

    /// A name, or several joined by dots.
    pub fn dotted_name(&mut self, what: &str) -> Parsed<Text> {
        if !self.peek().is_some_and(is_name_start) {
            return self.expected(what);
        }
        Ok(self.take(leading(self.rest(), |c| is_name_part(c) || c == '.').len()))
    }

    pub fn at_line_end(&mut self) -> bool {
        matches!(self.peek(), None | Some('\n' | '#'))
    }

    pub fn end_line(&mut self) -> Parsed<()> {
        if !self.at_line_end() {
            return self.expected("the end of the line");
        }
        self.skip_line();
        Ok(())
    }

    pub fn skip_line(&mut self) {
        self.at = (self.at + self.rest_of_line().len() + 1).min(self.source.len());
    }

    /// From the start of a line, passes blank lines and comments. Gives the next line's indentation.
    pub fn next_line(&mut self) -> Option<usize> {
        loop {
            let start = self.at;
            match self.peek()? {
                '\n' | '#' => self.skip_line(),
                _ => return Some(std::mem::replace(&mut self.at, start) - start),
            }
        }
    }

    /// Runs `inner` one level deeper.
    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == NESTING_MAX {
            let message = format_args!("blocks and brackets nest over {NESTING_MAX} deep");
            return self.fail(Code::LimitExceeded, self.span(), message);
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    /// Calls `item` for each line of the block below the current key.
    pub fn block(&mut self, item: &mut dyn FnMut(&mut Self) -> Parsed<()>) {
        let parent = self.indent;
        let Some(level) = self.next_line().filter(|&level| level > parent) else { return };
        let parsed = self.nested(|parser| {
            parser.lines(parent + 1, level, item);
            Ok(())
        });
        if parsed.is_err() {
            let start = self.at;
            self.skip_deeper(parent);
            self.note_skipped(start);
        }
    }

    /// Calls `item` for each line indented by at least `least`, all of which should be at `level`.
    pub fn lines(
        &mut self,
        least: usize,
        level: usize,
        item: &mut dyn FnMut(&mut Self) -> Parsed<()>,
    ) {
        while let Some(indent) = self.next_line().filter(|&indent| indent >= least) {
            if let Some(tab) = self.rest()[..indent].find('\t') {
                let span = self.file.at(self.at + tab);
                self.report.add(Code::Indentation, span, "the line is indented with a tab");
            } else if indent != level {
                let message =
                    format_args!("the line is indented by {indent}, its block by {level}");
                self.report.add(Code::Indentation, self.file.at(self.at + indent), message);
            }
            self.at += indent;
            self.indent = indent;
            let start = self.at;
            if indent > level && least == 0 || item(self).is_err() {
                self.recover(indent);
                self.note_skipped(start);
            }
        }
    }

    /// Passes the rest of a bad line, the block below it, and a brace that closes it.
    pub fn recover(&mut self, indent: usize) {
        self.skip_line();
        self.skip_deeper(indent);
        if self.rest().trim_start_matches(' ').starts_with('}') {
            self.skip_line();
        }
    }

    fn note_skipped(&mut self, start: usize) {
        let words = self.source[start..self.at].split(|c| !is_name_part(c));
        self.skipped.extend(words.filter(|word| !word.is_empty()).map(String::from));
    }

    fn skip_deeper(&mut self, indent: usize) {
        while self.next_line().is_some_and(|next| next > indent) {
            self.skip_line();
        }
    }
}
