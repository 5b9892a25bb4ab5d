//! Words and their quotes.

use super::{Scan, Scanner, Span, VALUE, leading_name};
use crate::reference::Form;

/// Where a word stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// First in a command, where it may be an assignment.
    Command,
    Argument,
    /// In `array=(...)`.
    Element,
    /// Where the shell takes exactly one word.
    Single,
    /// After `=~`, where `(` and `|` belong to the word.
    Regex,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    /// `spreads`: a flat list becomes one word per item.
    Bare {
        spreads: bool,
    },
    Double,
    /// In arithmetic, or in the word of a quoted `${...}`. As `Double`, but for backticks.
    Expansion,
    HereDocument,
}

impl<'s> Scanner<'s, '_> {
    pub(super) fn word(&mut self, place: Place) -> Scan<Span<'s>> {
        self.span(|scanner| {
            let may_spread = !matches!(place, Place::Single | Place::Regex);
            // Spread, the second item in `env X=LIST program` would be the program.
            let spreads = may_spread && !scanner.assignment_start(place)?;
            scanner.word_rest(place, Quoting::Bare { spreads })
        })
    }

    /// Scans `name=`, `name[subscript]=` or `name=(...)`, and returns whether it was there.
    fn assignment_start(&mut self, place: Place) -> Scan<bool> {
        let name = leading_name(self.rest());
        self.advance(name.len());
        let takes_subscript =
            place == if name.is_empty() { Place::Element } else { Place::Command };
        let is_assignment = if takes_subscript && self.peek() == Some(b'[') {
            self.attempt(|scanner| {
                scanner.advance(1);
                let subscript = scanner.arithmetic(b'[', b']')?;
                let is_assignment = scanner.eat_any(&["=", "+="]);
                if is_assignment {
                    scanner.evaluate(subscript);
                }
                Ok(is_assignment)
            })?
        } else {
            !name.is_empty() && self.eat_any(&["=", "+="])
        };
        if is_assignment && self.eat("(") {
            self.nested(Self::elements)?;
        }
        Ok(is_assignment)
    }

    fn elements(&mut self) -> Scan {
        while self.next_word(b"(<>&|;")? && !self.eat(")") {
            self.word(Place::Element)?;
        }
        Ok(())
    }

    fn word_rest(&mut self, place: Place, quoting: Quoting) -> Scan {
        // Inside the parentheses of a regular expression or an extended glob, nothing ends the word.
        let mut open = 0_usize;
        loop {
            match self.rest() {
                [] => return Ok(()),
                [b'<' | b'>', b'(', ..] if open == 0 => {
                    self.advance(2);
                    self.substitution()?;
                }
                [b'!', b'(', ..] if place == Place::Command => self.advance(1),
                [b'?' | b'*' | b'+' | b'@' | b'!', b'(', ..] => {
                    open += 1;
                    self.advance(2);
                }
                [b'(', ..] if open > 0 || place == Place::Regex => {
                    open += 1;
                    self.advance(1);
                }
                [b')', ..] if open > 0 => {
                    open -= 1;
                    self.advance(1);
                }
                [b'|', ..] if place == Place::Regex => self.advance(1),
                [byte, ..] if open == 0 && b" \t\n;&|<>()".contains(byte) => return Ok(()),
                _ => self.step_or_quote(quoting)?,
            }
        }
    }

    /// Like `step`, where a quote opens a string.
    pub(super) fn step_or_quote(&mut self, quoting: Quoting) -> Scan {
        if self.eat("'") {
            self.single_quotes();
        } else if self.eat("\"") {
            let is_bare = matches!(quoting, Quoting::Bare { .. });
            while self.peek().is_some() && !self.eat("\"") {
                self.step(if is_bare { Quoting::Double } else { Quoting::Expansion })?;
            }
        } else {
            self.step(quoting)?;
        }
        Ok(())
    }

    /// Consumes one byte, escape, value or expansion.
    pub(super) fn step(&mut self, quoting: Quoting) -> Scan {
        let is_bare = matches!(quoting, Quoting::Bare { .. });
        match self.rest() {
            [VALUE, ..] => match quoting {
                Quoting::Bare { spreads } if spreads && self.reference().spreads() => {
                    self.value(Some(Form::Words), "\"", "\"");
                }
                Quoting::Bare { .. } => self.value(Some(Form::Text), "\"", "\""),
                Quoting::Double | Quoting::Expansion => self.value(Some(Form::Text), "", ""),
                Quoting::HereDocument => self.value(Some(self.literal_form()), "", ""),
            },
            // Both do before a value what they do before a character that means nothing.
            [b'\\', VALUE, ..] => self.replace(1, if is_bare { "" } else { r"\\" }),
            [b'$', VALUE, ..] | [b'$', b'\\', VALUE, ..] => self.replace(1, r"\$"),
            [b'\\', ..] => self.advance(2),
            [b'$', ..] => self.dollar(quoting)?,
            [b'`', ..] => self.backticks(quoting)?,
            _ => self.advance(1),
        }
        Ok(())
    }

    fn single_quotes(&mut self) {
        loop {
            match self.peek() {
                None | Some(b'\'') => return self.advance(1),
                Some(VALUE) => self.value(Some(self.literal_form()), "'\"", "\"'"),
                Some(_) => self.advance(1),
            }
        }
    }

    /// Scans from after `$'`.
    pub(super) fn escape_quotes(&mut self) {
        loop {
            match self.rest() {
                [] | [b'\'', ..] => return self.advance(1),
                [VALUE, ..] => self.value(Some(self.literal_form()), "'\"", "\"$'"),
                [b'\\', VALUE, ..] => self.replace(1, r"\\"),
                [b'\\', ..] => self.advance(2),
                _ => self.advance(1),
            }
        }
    }
}
