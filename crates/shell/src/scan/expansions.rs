//! What starts with `$` or a backtick, and arithmetic.

use std::mem;

use super::words::Quoting;
use super::{Scan, Scanner, Span, TooDeep, VALUE, leading_name, rewrite};
use crate::Site;
use crate::guard::Guard;

/// How deep backticks may nest around a reference. Each layer doubles the backslashes inside it.
const BACKTICKS_MAX: usize = 5;

impl<'s> Scanner<'s, '_> {
    pub(super) fn dollar(&mut self, quoting: Quoting) -> Scan {
        self.advance(1);
        let has_escape_quotes =
            matches!(quoting, Quoting::Bare { .. }) && self.findings.site != Site::ShScript;
        if self.peek() == Some(b'(') {
            if !self.double_parentheses()? {
                self.advance(1);
                self.substitution()?;
            }
        } else if self.eat("{") {
            self.nested(|scanner| scanner.parameter(quoting))?;
        } else if self.findings.site != Site::ShScript && self.eat("[") {
            let expression = self.arithmetic(b'[', b']')?;
            self.evaluate(expression);
        } else if has_escape_quotes && self.eat("'") {
            self.escape_quotes();
        } else {
            self.eat("$");
        }
        Ok(())
    }

    /// Scans from after `$(`, `<(` or `>(`.
    pub(super) fn substitution(&mut self) -> Scan {
        let announced_outside = mem::take(&mut self.here_documents);
        let was_in_substitution = mem::replace(&mut self.in_substitution, true);
        self.findings.level += 1;
        self.nested(Self::commands)?;
        self.findings.level -= 1;
        self.in_substitution = was_in_substitution;
        let unread = mem::replace(&mut self.here_documents, announced_outside);
        self.here_documents.extend(unread);
        Ok(())
    }

    /// The shell takes one layer of backslashes off the text in backticks before it parses it, so
    /// this does too, and puts the layer back afterwards.
    pub(super) fn backticks(&mut self, quoting: Quoting) -> Scan {
        let unescapes_quote = match quoting {
            Quoting::Bare { .. } => false,
            Quoting::Double => true,
            Quoting::Expansion | Quoting::HereDocument => self.findings.site == Site::ShScript,
        };
        self.advance(1);
        let start = self.at;
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        loop {
            match *self.rest() {
                [] | [b'`', ..] => break,
                // Kept, though moved to the front, so that later lines keep their numbers.
                [b'\\', b'\n', ..] => outer.extend(b"\\\n"),
                [b'\\', byte @ (b'\\' | b'$' | b'`'), ..] => inner.push(byte),
                [b'\\', b'"', ..] if unescapes_quote => inner.push(b'"'),
                [byte, ..] => {
                    inner.push(byte);
                    self.advance(1);
                    continue;
                }
            }
            self.advance(2);
        }
        if inner.contains(&VALUE) {
            if self.findings.backticks == BACKTICKS_MAX {
                return Err(TooDeep);
            }
            self.findings.backticks += 1;
            self.findings.level += 1;
            let inner = self.nested(|scanner| rewrite(&inner, scanner.findings))?;
            self.findings.level -= 1;
            self.findings.backticks -= 1;
            // All that every shell unescapes is escaped: a `{` makes bash search the word for brace expansions,
            // and that search misreads a bare `"` or `$(` in backticks.
            for byte in inner {
                if matches!(byte, b'`' | b'\\' | b'$')
                    || (byte == b'"' && quoting == Quoting::Double)
                {
                    outer.push(b'\\');
                }
                outer.push(byte);
            }
            self.edits.push((start..self.at, outer));
        }
        self.advance(1);
        Ok(())
    }

    /// Scans from after `${` to after `}`.
    fn parameter(&mut self, quoting: Quoting) -> Scan {
        let is_indirect = self.peek() == Some(b'!');
        self.eat_any(&["#", "!"]);
        let name = leading_name(self.rest());
        self.advance(name.len());
        if name.is_empty() && !self.rest().starts_with(b"${") {
            self.eat_any(&["@", "*", "#", "?", "-", "$", "!"]);
        }
        if self.eat("[") {
            let subscript = self.arithmetic(b'[', b']')?;
            self.evaluate(subscript);
        } else if is_indirect {
            self.findings.evaluated.insert(name.to_vec());
        }
        if self.eat_any(&[":=", "="]) {
            let default = self.span(|scanner| scanner.parameter_word(quoting))?;
            self.assign(name, default);
            Ok(())
        } else if self.eat_any(&[":-", ":?", ":+", "-", "?", "+"]) {
            self.parameter_word(quoting)
        } else if self.eat(":") {
            let offset_and_length = self.arithmetic(b'{', b'}')?;
            self.evaluate(offset_and_length);
            Ok(())
        } else {
            // Quotes around the whole expansion do not reach into a pattern.
            let is_pattern = self.eat_any(&["#", "%", "/", "^", ","]);
            let rest = self.span(|it| it.parameter_word(Quoting::Bare { spreads: false }))?;
            if !is_pattern {
                self.require(rest, Guard::ParameterName);
            }
            Ok(())
        }
    }

    fn parameter_word(&mut self, quoting: Quoting) -> Scan {
        let quoting = if quoting == Quoting::Double { Quoting::Expansion } else { quoting };
        // In a quoted expansion `'` is an ordinary character, yet bash skips a `}` between two.
        let mut between_quotes = false;
        while self.peek().is_some() && (between_quotes || !self.eat("}")) {
            if !matches!(quoting, Quoting::Bare { .. }) && self.eat("'") {
                between_quotes ^= self.findings.site != Site::ShScript;
            } else if between_quotes {
                self.step(quoting)?;
            } else {
                self.step_or_quote(quoting)?;
            }
        }
        Ok(())
    }

    /// Scans `((...))`, unless the parentheses turn out to close apart, as subshells do.
    pub(super) fn double_parentheses(&mut self) -> Scan<bool> {
        self.attempt(|scanner| {
            if !scanner.eat("((") {
                return Ok(false);
            }
            let expression = scanner.arithmetic(b'(', b')')?;
            let is_arithmetic = scanner.eat(")");
            if is_arithmetic {
                scanner.evaluate(expression);
            }
            Ok(is_arithmetic)
        })
    }

    /// Scans to after the `close` that matches an `open` already consumed.
    pub(super) fn arithmetic(&mut self, open: u8, close: u8) -> Scan<Span<'s>> {
        self.nested(|scanner| {
            scanner.span(|scanner| {
                let mut unclosed = 1_usize;
                while let Some(byte) = scanner.peek().filter(|_| unclosed > 0) {
                    unclosed = unclosed + usize::from(byte == open) - usize::from(byte == close);
                    scanner.step_or_quote(Quoting::Expansion)?;
                }
                Ok(())
            })
        })
    }

    /// Notes that the shell evaluates `span` as arithmetic, and with it every variable it names.
    pub(super) fn evaluate(&mut self, span: Span) {
        self.require(span, Guard::Arithmetic);
        self.evaluate_variables(span);
    }

    pub(super) fn evaluate_variables(&mut self, span: Span) {
        // What a command substitution reads, or `${#name}` measures, is not evaluated.
        let (mut open, mut in_backticks) = (0_usize, false);
        let mut rest = span.text;
        while !rest.is_empty() {
            let mut length = 1;
            match rest {
                [b'`', ..] => in_backticks = !in_backticks,
                [b'(', ..] if open > 0 => open += 1,
                [b')', ..] if open > 0 => open -= 1,
                [b'$', b'(', next, ..] if *next != b'(' => (open, length) = (open + 1, 2),
                [b'{', b'#', after @ ..] => length = 2 + leading_name(after).len(),
                _ => {
                    let name = leading_name(rest);
                    if !name.is_empty() && open == 0 && !in_backticks {
                        self.findings.evaluated.insert(name.to_vec());
                    }
                    length = name.len().max(1);
                }
            }
            rest = &rest[length..];
        }
    }
}
