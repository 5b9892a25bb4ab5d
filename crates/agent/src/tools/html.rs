//! The text of a page, from its tokens alone. No tree is built, because misnested tags make one grow
//! with the square of the page.

use std::cell::RefCell;

use html5ever::tokenizer::{
    BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer, TokenizerOpts,
    states::RawKind,
};

#[derive(Default)]
struct Page {
    text: String,
    is_hidden: bool,
    is_preformatted: bool,
    /// The address of the link that is open.
    link: Option<String>,
}

struct Sink(RefCell<Page>);

pub fn to_text(html: &str) -> String {
    let tokenizer = Tokenizer::new(Sink(RefCell::default()), TokenizerOpts::default());
    let input = BufferQueue::default();
    input.push_back(html.into());
    // It would stop early only for a script that the sink wants run.
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    tokenizer.sink.0.into_inner().text
}

impl TokenSink for Sink {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        let mut page = self.0.borrow_mut();
        match token {
            Token::TagToken(tag) => {
                page.take_tag(&tag);
                if page.is_hidden {
                    return TokenSinkResult::RawData(RawKind::Rawtext);
                }
            }
            Token::CharacterTokens(text) if !page.is_hidden => page.take_text(&text),
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

impl Page {
    fn take_tag(&mut self, tag: &Tag) {
        let opens = tag.kind == TagKind::StartTag;
        match &*tag.name {
            "script" | "style" => self.is_hidden = opens,
            "a" if opens => {
                let href = tag.attrs.iter().find(|attribute| &*attribute.name.local == "href");
                self.link = href.map(|href| href.value.to_string());
            }
            "a" => self.text.extend(self.link.take().map(|link| format!(" ({link})"))),
            "td" | "th" => self.take_text(" "),
            "pre" => {
                self.is_preformatted = opens;
                self.end_line();
            }
            "p" | "div" | "br" | "li" | "tr" | "dt" | "dd" | "title" | "blockquote" | "h1"
            | "h2" | "h3" | "h4" | "h5" | "h6" => self.end_line(),
            _ => {}
        }
    }

    fn take_text(&mut self, text: &str) {
        for letter in text.chars() {
            if self.is_preformatted || !letter.is_whitespace() {
                self.text.push(letter);
            } else if self.text.ends_with(|last: char| !last.is_whitespace()) {
                self.text.push(' ');
            }
        }
    }

    fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end().len());
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_its_words_lines_and_links() {
        let html = "<title>Tides</title><script>if (a<b) '<p>'</script>\n<p>High &amp;\n  <b>low</b>: \
            <a href='/t?a&amp;b'>table</a><pre>  a\n  b</pre><table><tr><td>1<td>2";
        assert_eq!(to_text(html), "Tides\nHigh & low: table (/t?a&b)\n  a\n  b\n1 2");
    }

    #[test]
    fn nesting_costs_nothing() {
        assert_eq!(to_text(&("<blockquote><table><b>".repeat(20_000) + "deep")), "deep");
    }
}
