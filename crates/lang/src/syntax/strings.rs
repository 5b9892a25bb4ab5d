//! The forms of literal text: quotes, backticks, `|` blocks and prompt bodies.

use super::cursor::{Parsed, Parser};
use crate::{
    code::Code,
    text::{Text, leading},
};

impl Parser<'_> {
    pub(super) fn at_string(&mut self) -> bool {
        matches!(self.peek(), Some('"' | '`'))
    }

    pub(super) fn string(&mut self) -> Parsed<Text> {
        match self.peek() {
            Some('"') => self.quoted(),
            Some('`') => self.backticked(),
            _ => self.expected("a string"),
        }
    }

    fn quoted(&mut self) -> Parsed<Text> {
        let opening = self.span();
        self.at += 1;
        let mut text = Text::new("", self.span());
        loop {
            let plain = leading(self.rest(), |c| !matches!(c, '"' | '\\' | '\n'));
            text.push(plain, self.span());
            self.at += plain.len();
            let mut next = self.rest().chars();
            match (next.next(), next.next()) {
                (Some('"'), _) => {
                    self.at += 1;
                    return Ok(text);
                }
                (Some('\\'), Some(escaped)) if escaped != '\n' => self.escape(escaped, &mut text),
                _ => {
                    return self.fail(
                        Code::BadString,
                        opening,
                        "the string does not end on its line",
                    );
                }
            }
        }
    }

    fn escape(&mut self, escaped: char, text: &mut Text) {
        let written = &self.rest()[..1 + escaped.len_utf8()];
        let meaning = match escaped {
            _ if !self.decodes_escapes => written,
            '"' | '\\' => &written[1..],
            'n' => "\n",
            't' => "\t",
            'r' => "\r",
            '0' => "\0",
            _ => {
                let hint = r#"the escapes are \" \\ \n \t \r and \0; a backtick string has none"#;
                let message = format_args!("unknown escape `{written}`");
                self.report.add_hinted(Code::BadString, self.span(), message, hint);
                written
            }
        };
        text.push(meaning, self.span());
        self.at += written.len();
    }

    fn backticked(&mut self) -> Parsed<Text> {
        let Some(length) = self.rest()[1..].find('`') else {
            let hint = "close it; text that holds a backtick needs a `|` block";
            self.report.add_hinted(
                Code::BadString,
                self.span(),
                "the backtick is never closed",
                hint,
            );
            return Err(super::cursor::Reported);
        };
        self.at += 1;
        let text = self.take(length);
        self.at += 1;
        Ok(text)
    }

    /// After a `|`. Stops before the last line's newline, like any value that ends its line.
    pub(super) fn block_string(&mut self) -> Parsed<Text> {
        self.end_line()?;
        let text = self.margined(true);
        if self.source[..self.at].ends_with('\n') {
            self.at -= 1;
        }
        Ok(text)
    }

    /// From the line after a prompt's header.
    pub(super) fn prompt_body(&mut self) -> Text {
        let mut text = self.margined(self.profile_2);
        while let Some(last_break) = text.text.rfind('\n') {
            if !text.text[last_break..].trim().is_empty() {
                break;
            }
            text.text.truncate(last_break);
        }
        text
    }

    /// The lines below the current key, less the margin of the first that is not blank.
    fn margined(&mut self, keep_blank_lines: bool) -> Text {
        let mut text = Text::new("", self.span());
        let mut margin = None;
        for line in self.rest().split_inclusive('\n') {
            let indent = leading(line, |c| c == ' ').len();
            let blank = line[indent..].trim_start_matches([' ', '\t', '\n']).is_empty();
            if !blank && indent < margin.unwrap_or(self.indent + 1) {
                break;
            }
            if !blank && margin.is_none() {
                margin = Some(indent);
                text.span = self.file.at(self.at + indent);
            }
            if let Some(margin) = margin.filter(|_| !blank || keep_blank_lines) {
                let cut = margin.min(indent);
                text.push(&line[cut..], self.file.at(self.at + cut));
            }
            self.at += line.len();
        }
        text
    }
}
