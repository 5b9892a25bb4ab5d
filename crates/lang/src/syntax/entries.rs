//! `key: value` lines, and the values that they take.

use super::{
    Entry, Suffix, Value,
    cursor::{Parsed, Parser},
};
use crate::{
    code::Code,
    text::{Text, is_name_part, leading},
};

const QUOTE_IT: &str = "put quotes around a value that is more than one plain word";

impl Parser<'_> {
    /// The block below the current key.
    pub(super) fn entries(&mut self) -> Vec<Entry> {
        let start = self.open_entries.len();
        self.block(&mut |parser| {
            let key = parser.key()?;
            let entry = parser.entry(key)?;
            parser.open_entries.push(entry);
            Ok(())
        });
        self.open_entries.drain(start..).collect()
    }

    fn key(&mut self) -> Parsed<Text> {
        if self.at_string() { self.string() } else { self.name("a name") }
    }

    /// All that follows a key. A bad value is kept as broken, so that its key still counts.
    pub(super) fn entry(&mut self, key: Text) -> Parsed<Entry> {
        if key.as_str() != "with" || self.peek() != Some('{') {
            self.expect(":")?;
        }
        let indent = self.indent;
        let mut entry = Entry { key, value: Value::Absent, children: Vec::new(), suffix: None };
        if self.entry_line(&mut entry).is_err() {
            self.recover(indent);
            return Ok(Entry { value: Value::Broken, suffix: None, ..entry });
        }
        self.indent = indent;
        match self.next_dash().filter(|_| matches!(entry.value, Value::Absent)) {
            Some(next) if next > indent => entry.value = self.dashed_list(),
            Some(next) if next == indent => {
                let message = format_args!("the list is not indented below `{}`", entry.name());
                let (span, hint) = (self.file.at(self.at + next), "indent each `- item` line");
                self.report.add_hinted(Code::Indentation, span, message, hint);
                while self.next_dash() == Some(indent) {
                    self.skip_line();
                }
                entry.value = Value::Broken;
            }
            _ => entry.children = self.entries(),
        }
        Ok(entry)
    }

    /// The next line's indentation, if it is a list's item.
    fn next_dash(&mut self) -> Option<usize> {
        self.next_line().filter(|&next| self.rest()[next..].starts_with('-'))
    }

    fn entry_line(&mut self, entry: &mut Entry) -> Parsed<()> {
        if !self.at_line_end() {
            entry.value = self.value_after_colon()?;
        }
        while matches!(entry.value, Value::Word(_)) && self.eat("[") {
            let name = self.name("`enum` or `matching`")?;
            self.expect(":")?;
            let mut values = vec![self.string()?];
            while self.eat(",") && self.at_string() {
                values.push(self.string()?);
            }
            self.expect("]")?;
            entry.suffix.get_or_insert_default().constraints.push((name, values));
        }
        if matches!(entry.value, Value::Word(_)) && self.eat("=") {
            let suffix: &mut Suffix = entry.suffix.get_or_insert_default();
            suffix.default = Some(self.value()?);
        }
        let is_bare = matches!(entry.value, Value::Word(_) | Value::Number(_));
        if is_bare && entry.suffix.is_none() && !self.at_line_end() {
            return self.expected_hinted("the end of the line", QUOTE_IT);
        }
        self.end_line()
    }

    fn dashed_list(&mut self) -> Value {
        let mut items = Vec::new();
        self.block(&mut |parser| {
            parser.expect("-")?;
            items.push(parser.value()?);
            parser.end_line()
        });
        Value::List(items)
    }

    fn value_after_colon(&mut self) -> Parsed<Value> {
        if self.eat("|") { self.block_string().map(Value::Quoted) } else { self.value() }
    }

    pub(super) fn value(&mut self) -> Parsed<Value> {
        match self.peek() {
            Some('"' | '`') => self.string().map(Value::Quoted),
            Some('[') => self.nested(Self::list).map(Value::List),
            Some('{') => self.map().map(Value::Map),
            Some(c) if is_name_part(c) || c == '*' => Ok(self.word()),
            Some('\'') => self.fail(Code::BadString, self.span(), "a string takes double quotes"),
            Some('-') => self.fail(Code::BadValue, self.span(), "a number has no sign"),
            Some('.' | '/' | '$') => self.expected_hinted("a value", QUOTE_IT),
            _ => self.expected("a value"),
        }
    }

    fn word(&mut self) -> Value {
        let word = leading(self.rest(), |c| is_name_part(c) || matches!(c, '.' | '*' | '-'));
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if word.splitn(2, '.').all(digits) {
            return Value::Number(self.take(word.len()));
        }
        let after = &self.rest()[word.len()..];
        Value::Word(self.take(word.len() + after.len() - after.trim_start_matches("[]").len()))
    }

    fn list(&mut self) -> Parsed<Vec<Value>> {
        self.expect("[")?;
        let mut items = Vec::new();
        while !self.eat("]") {
            items.push(self.value()?);
            if self.peek() != Some(']') && !self.eat(",") {
                return self.expected("`,` or `]`");
            }
        }
        Ok(items)
    }

    /// `{ key: value, ... }`, over any number of lines, with or without the commas.
    pub(super) fn map(&mut self) -> Parsed<Vec<Entry>> {
        self.nested(|parser| {
            parser.peek();
            let (opening, outer) = (parser.span(), parser.indent);
            parser.expect("{")?;
            let mut entries = Vec::new();
            loop {
                if parser.at_line_end() {
                    parser.skip_line();
                    match parser.next_line() {
                        Some(indent) => parser.indent = indent,
                        None => {
                            return parser.fail(Code::Syntax, opening, "the `{` is never closed");
                        }
                    }
                }
                if parser.eat("}") {
                    parser.indent = outer;
                    entries.shrink_to_fit();
                    return Ok(entries);
                }
                if !parser.eat(",") {
                    let key = parser.key()?;
                    if !parser.eat(":") {
                        return parser.expected("`:`, or a `}` before this");
                    }
                    let value = parser.value_after_colon()?;
                    entries.push(Entry { key, value, children: Vec::new(), suffix: None });
                }
            }
        })
    }
}
