//! Assignments, and the builtins that evaluate an argument as arithmetic or as a variable's name.
//!
//! A name is a hazard because it may carry a subscript: `read 'a[$(program)]'` runs the program.

use super::{Scanner, Span, VALUE, leading_name};
use crate::guard::Guard;
use crate::reference::Form;

/// What a command does with its next argument.
pub enum Arguments<'s> {
    Data,
    /// The items of `for NAME in`.
    Loop(&'s [u8]),
    Let,
    Unset,
    /// `declare` and its kin, with the letters of the options so far.
    Declare {
        options: Vec<u8>,
        is_export: bool,
    },
    Read {
        is_option_value: bool,
    },
    Printf {
        is_name: bool,
    },
    Test {
        previous: Option<Span<'s>>,
    },
}

impl Arguments<'_> {
    pub fn of(command: &[u8]) -> Self {
        match command {
            b"let" => Self::Let,
            b"unset" => Self::Unset,
            b"declare" | b"typeset" | b"local" => {
                Self::Declare { options: Vec::new(), is_export: false }
            }
            b"export" | b"readonly" => Self::Declare { options: Vec::new(), is_export: true },
            b"read" => Self::Read { is_option_value: false },
            b"printf" => Self::Printf { is_name: false },
            b"test" | b"[" => Self::Test { previous: None },
            _ => Self::Data,
        }
    }
}

impl<'s> Scanner<'s, '_> {
    pub(super) fn argument(&mut self, arguments: &mut Arguments<'s>, word: Span<'s>) {
        match arguments {
            Arguments::Data => {}
            Arguments::Loop(name) => self.assign(name, word),
            Arguments::Let => self.evaluate(word),
            Arguments::Unset => self.variable_name(word),
            Arguments::Declare { options, .. } if word.text.starts_with(b"-") => {
                self.variable_name(word);
                options.extend(b"aAin".iter().filter(|letter| word.text.contains(letter)));
                options.sort_unstable();
                options.dedup();
            }
            Arguments::Declare { options, is_export } => {
                self.declaration(word, options, *is_export)
            }
            Arguments::Read { is_option_value: is_value @ true } => *is_value = false,
            Arguments::Read { is_option_value } => match word.text.strip_prefix(b"-") {
                Some(letters) => {
                    let takes_value = letters.iter().position(|b| b"dinNptu".contains(b));
                    *is_option_value = takes_value.is_some_and(|at| at + 1 == letters.len());
                    if takes_value.is_none() {
                        self.variable_name(word);
                    }
                }
                None => self.variable_name(word),
            },
            Arguments::Printf { is_name } => {
                let text = word.unquoted();
                if *is_name || matches!(text[..], [b'-', b'v' | VALUE, ..]) {
                    self.variable_name(word);
                    *is_name = text == b"-v";
                } else {
                    match text[..] {
                        // The two could spell `-v` between them.
                        [VALUE, VALUE, ..] => self.require(word, Guard::Indirect),
                        [VALUE, ..] => self.require(word, Guard::Format),
                        _ => {}
                    }
                    *arguments = Arguments::Data;
                }
            }
            Arguments::Test { previous } => {
                if let Some(previous) = previous.replace(word) {
                    self.test_operand(previous, word);
                }
                // A list can supply both `-v` and its operand.
                let slots = &self.findings.slots[word.slots()];
                let level = self.findings.level;
                if slots.iter().any(|slot| slot.form == Some(Form::Words) && slot.level == level) {
                    self.require(word, Guard::Indirect);
                }
            }
        }
    }

    fn test_operand(&mut self, previous: Span, word: Span) {
        match previous.unquoted()[..] {
            [b'-', b'v'] => self.variable_name(word),
            [VALUE] => self.require(word, Guard::Indirect),
            _ => {}
        }
    }

    pub(super) fn assignment(&mut self, word: Span) {
        let name = leading_name(word.text);
        match word.text[name.len()..] {
            // Once it is an array, `declare NAME=TEXT` parses the text as a list of elements.
            [b'=', b'(', ..] | [b'+', b'=', b'(', ..] => {
                self.findings.evaluated.insert(name.to_vec());
            }
            [b'[', ..] => {}
            _ => self.assign(name, word),
        }
    }

    fn declaration(&mut self, word: Span, options: &[u8], is_export: bool) {
        let (target, content) = word.split(b'=');
        if is_export {
            // These two take no subscript, and `export PAIR` is a fair way to set a variable.
            self.require(target, Guard::Indirect);
        } else {
            self.variable_name(target);
        }
        let name = leading_name(&target.unquoted()).to_vec();
        if options.contains(&b'i') {
            self.evaluate(content);
        } else if options.contains(&b'n') && !is_export {
            self.variable_name(content);
        }
        let is_list = content.text.starts_with(b"=(");
        if !is_list {
            self.assign(&name, content);
        }
        if is_list || !options.is_empty() {
            self.findings.evaluated.insert(name);
        }
    }

    pub(super) fn variable_name(&mut self, word: Span) {
        let (name, subscript) = word.split(b'[');
        self.require(name, Guard::VariableName);
        self.evaluate_variables(name.split(b'$').1);
        self.evaluate(subscript);
    }
}
