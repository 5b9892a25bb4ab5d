//! Here-documents.
//!
//! The shell finds a body's end before it expands anything, so no value can end one. A quoted body
//! expands nothing: if it holds a value, it becomes an unquoted one with its own text escaped.

use std::mem;
use std::ops::Range;

use super::words::{Place, Quoting};
use super::{Scan, Scanner, VALUE};
use crate::Site;
use crate::guard::Guard;

/// A delimiter is not expanded. No line of an escaped body can start like this one, since there
/// every `$` follows a backslash or comes before `{`.
const UNQUOTED_DELIMITER: &str = "$BOTFERRY_END";

pub struct HereDocument {
    /// The delimiter as it is written after `<<`.
    word: Range<usize>,
    delimiter: Vec<u8>,
    is_quoted: bool,
    strips_tabs: bool,
}

impl Scanner<'_, '_> {
    /// Scans from after `<<`.
    pub(super) fn announce_here_document(&mut self) -> Scan {
        let strips_tabs = self.eat("-");
        self.blanks();
        let (start, announced) = (self.at, self.here_documents.len());
        let word = self.word(Place::Single)?;
        // A delimiter is not expanded, so nothing inside it announces another.
        self.here_documents.truncate(announced);
        self.require(word, Guard::Delimiter);
        let (delimiter, is_quoted) = remove_quotes(word.text, self.findings.site);
        // A word with a value is refused, and has edits of its own that must not be overlapped.
        let is_quoted = is_quoted && word.slots().is_empty();
        let word = start..self.at;
        self.here_documents.push(HereDocument { word, delimiter, is_quoted, strips_tabs });
        Ok(())
    }

    /// Consumes a newline, and the bodies that start after it.
    pub(super) fn newline(&mut self) -> Scan {
        self.advance(1);
        for document in mem::take(&mut self.here_documents) {
            let (body_end, delimiter) = self.find_end(&document);
            let source = self.source;
            self.source = &source[..body_end];
            let is_rewritten = document.is_quoted && self.rest().contains(&VALUE);
            if is_rewritten {
                self.escape_body();
            } else if !document.is_quoted {
                self.nested(Self::expand_body)?;
            }
            self.source = source;
            if is_rewritten {
                let newlines = source[document.word.clone()].iter().filter(|&&b| b == b'\n');
                let word = "\\\n".repeat(newlines.count()) + UNQUOTED_DELIMITER;
                self.edits.push((document.word, word.into()));
                if let Some(delimiter) = delimiter.clone() {
                    self.edits.push((delimiter, UNQUOTED_DELIMITER.into()));
                }
            }
            self.at = delimiter.map_or(body_end, |delimiter| delimiter.end);
            self.eat("\n");
        }
        Ok(())
    }

    /// Returns where the body ends, and the closing delimiter if there is one.
    fn find_end(&self, document: &HereDocument) -> (usize, Option<Range<usize>>) {
        // Bash also accepts `EOF)` as the end of both the body and the substitution.
        let may_share_line = self.in_substitution && self.findings.site != Site::ShScript;
        let mut start = self.at;
        let mut is_continued = false;
        for line in self.rest().split(|&b| b == b'\n') {
            let tabs = line.iter().take_while(|&&b| document.strips_tabs && b == b'\t').count();
            let after = line[tabs..].strip_prefix(document.delimiter.as_slice());
            let ends = |after: &[u8]| after.is_empty() || (may_share_line && after.contains(&b')'));
            if !is_continued && after.is_some_and(ends) && !document.delimiter.contains(&VALUE) {
                return (start, Some(start + tabs..start + tabs + document.delimiter.len()));
            }
            let backslashes = line.iter().rev().take_while(|&&b| b == b'\\').count();
            is_continued = !document.is_quoted && backslashes % 2 == 1;
            start += line.len() + 1;
        }
        (self.source.len(), None)
    }

    fn escape_body(&mut self) {
        while let Some(byte) = self.peek() {
            match byte {
                VALUE => self.value(Some(self.literal_form()), "", ""),
                b'\\' | b'$' | b'`' => self.replace(1, [b'\\', byte]),
                _ => self.advance(1),
            }
        }
    }

    fn expand_body(&mut self) -> Scan {
        while self.peek().is_some() {
            self.step(Quoting::HereDocument)?;
        }
        // One announced in the body cannot continue outside it.
        self.here_documents.clear();
        Ok(())
    }
}

/// Returns the delimiter that `word` spells, and whether any of it is quoted.
fn remove_quotes(mut word: &[u8], site: Site) -> (Vec<u8>, bool) {
    let (mut delimiter, mut is_quoted, mut open_quote) = (Vec::new(), false, None);
    loop {
        word = match (word, open_quote) {
            ([], _) => return (delimiter, is_quoted),
            ([b'\\', b'\n', rest @ ..], None | Some(b'"')) => rest,
            ([b'$', b'\'' | b'"', ..], None) if site != Site::ShScript => &word[1..],
            ([b'\\', byte, rest @ ..], None)
            | ([b'\\', byte @ (b'\\' | b'"' | b'$' | b'`'), rest @ ..], Some(b'"')) => {
                is_quoted = true;
                delimiter.push(*byte);
                rest
            }
            ([quote @ (b'\'' | b'"'), rest @ ..], None) => {
                (is_quoted, open_quote) = (true, Some(*quote));
                rest
            }
            ([byte, rest @ ..], _) => {
                if open_quote.take_if(|quote| quote == byte).is_none() {
                    delimiter.push(*byte);
                }
                rest
            }
        };
    }
}
