//! Lists of commands: operators, keywords, comments, redirections, `case` and `[[ ]]`.

use super::builtins::Arguments;
use super::words::Place;
use super::{Scan, Scanner, Span, VALUE, leading_name};
use crate::guard::Guard;

/// What the next word is.
enum Expect<'s> {
    Command,
    Argument(Arguments<'s>),
    FunctionName,
    LoopName,
    LoopIn(&'s [u8]),
    CaseSubject,
    CaseIn,
    /// A clause's first pattern, or `esac`.
    CaseClause,
    CasePattern,
}

impl<'s> Scanner<'s, '_> {
    /// Scans up to and including an unmatched `)`, or to the end.
    pub(super) fn commands(&mut self) -> Scan {
        let mut expect = Expect::Command;
        loop {
            self.blanks();
            let Some(byte) = self.peek() else { return Ok(()) };
            let in_patterns = matches!(expect, Expect::CaseClause | Expect::CasePattern);
            if byte == b'#' {
                self.comment();
            } else if byte == b'\n' {
                self.newline()?;
                if matches!(expect, Expect::Argument(_)) {
                    expect = Expect::Command;
                }
            } else if in_patterns && self.eat_any(&["(", "|"]) {
                expect = Expect::CasePattern;
            } else if self.eat(")") {
                if !in_patterns {
                    return Ok(());
                }
                expect = Expect::Command;
            } else if byte == b'(' {
                if !self.double_parentheses()? {
                    self.advance(1);
                    self.nested(Self::commands)?;
                }
                expect = Expect::Command;
            } else if self.eat_any(&[";;&", ";;", ";&"]) {
                expect = Expect::CaseClause;
            } else if self.redirection()? {
                // A redirection may stand anywhere in a command, and changes nothing about it.
            } else if self.eat_any(&[";", "&", "|"]) {
                expect = Expect::Command;
            } else {
                expect = self.command_word(expect)?;
            }
        }
    }

    fn command_word(&mut self, expect: Expect<'s>) -> Scan<Expect<'s>> {
        let word = self.word(match expect {
            Expect::Command => Place::Command,
            Expect::Argument(_) => Place::Argument,
            _ => Place::Single,
        })?;
        if matches!(self.peek(), Some(b'<' | b'>')) && is_descriptor(word.text) {
            self.variable_name(word.split(b'[').1);
            return Ok(expect);
        }
        Ok(match (expect, word.text) {
            (Expect::Command, _) => self.first_word(word)?,
            (Expect::Argument(mut arguments), _) => {
                self.argument(&mut arguments, word);
                Expect::Argument(arguments)
            }
            (Expect::LoopName, name) => Expect::LoopIn(name),
            (Expect::LoopIn(name), b"in") => Expect::Argument(Arguments::Loop(name)),
            (Expect::FunctionName | Expect::LoopIn(_), _) | (Expect::CaseClause, b"esac") => {
                Expect::Command
            }
            (Expect::CaseSubject, _) => Expect::CaseIn,
            (Expect::CaseIn, _) => Expect::CaseClause,
            (Expect::CaseClause | Expect::CasePattern, _) => Expect::CasePattern,
        })
    }

    fn first_word(&mut self, word: Span<'s>) -> Scan<Expect<'s>> {
        let name = leading_name(word.text);
        if !name.is_empty()
            && matches!(word.text[name.len()..], [b'=' | b'[', ..] | [b'+', b'=', ..])
        {
            self.assignment(word);
            return Ok(Expect::Command);
        }
        let keyword = word.text.strip_suffix(b"\\\n").unwrap_or(word.text);
        Ok(match keyword {
            b"[[" => {
                self.conditional()?;
                Expect::Command
            }
            b"case" => Expect::CaseSubject,
            b"for" | b"select" => Expect::LoopName,
            b"function" => Expect::FunctionName,
            // `coproc NAME { ...`
            _ if self.rest().starts_with(b" { ") => Expect::Command,
            b"!" | b"{" | b"}" | b"if" | b"then" | b"elif" | b"else" | b"fi" | b"while"
            | b"until" | b"do" | b"done" | b"esac" | b"time" | b"coproc" | b"command"
            | b"builtin" | b"-p" | b"--" => Expect::Command,
            _ => Expect::Argument(Arguments::of(&word.unquoted())),
        })
    }

    pub(super) fn redirection(&mut self) -> Scan<bool> {
        if matches!(self.rest(), [b'<' | b'>', b'(', ..]) {
            return Ok(false);
        }
        let guard = if self.eat("<<<") {
            Guard::Anything
        } else if self.eat("<<") {
            self.announce_here_document()?;
            return Ok(true);
        } else if self.eat_any(&[">&", "<&"]) {
            // Bash expands the word after `>&` a second time if it is not a number.
            Guard::Descriptor
        } else if self.eat_any(&["&>>", "&>", ">>", ">|", "<>", ">", "<"]) {
            Guard::Anything
        } else {
            return Ok(false);
        };
        self.blanks();
        let target = self.word(Place::Single)?;
        self.require(target, guard);
        Ok(true)
    }

    /// Scans from after `[[` to after `]]`.
    fn conditional(&mut self) -> Scan {
        let is_comparison =
            |word: Span| matches!(word.text, b"-eq" | b"-ne" | b"-lt" | b"-le" | b"-gt" | b"-ge");
        let mut previous = Span { text: b"", first_slot: 0 };
        while self.next_word(b"()<>&|;")? {
            let word = self.word(Place::Single)?;
            match word.text {
                b"]]" => break,
                b"=~" => {
                    self.blanks();
                    self.word(Place::Regex)?;
                }
                _ if is_comparison(word) => self.evaluate(previous),
                _ if is_comparison(previous) => self.evaluate(word),
                _ if previous.text == b"-v" => self.variable_name(word),
                _ => {}
            }
            previous = word;
        }
        Ok(())
    }

    /// Skips blanks, newlines, comments and the `ignored` bytes. Returns whether anything is left.
    pub(super) fn next_word(&mut self, ignored: &[u8]) -> Scan<bool> {
        loop {
            self.blanks();
            match self.rest() {
                [] => return Ok(false),
                [b'#', ..] => self.comment(),
                [b'\n', ..] => self.newline()?,
                [b'<' | b'>', b'(', ..] => return Ok(true),
                [byte, ..] if ignored.contains(byte) => self.advance(1),
                _ => return Ok(true),
            }
        }
    }

    pub(super) fn blanks(&mut self) {
        while self.eat_any(&[" ", "\t", "\\\n"]) {}
    }

    pub(super) fn comment(&mut self) {
        loop {
            match self.peek() {
                None | Some(b'\n') => return,
                Some(VALUE) => self.value(None, "", ""),
                Some(_) => self.advance(1),
            }
        }
    }
}

/// The `2` of `2>file`, or the `{name}` of `{name}>file`.
fn is_descriptor(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_digit) || matches!(word, [b'{', .., b'}'])
}
