//! Replaces secrets with `***`, in linear time. The result does not depend on where a stream is cut,
//! and occurrences that overlap or touch become one mask.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use aho_corasick::{
    Anchored,
    automaton::{Automaton as _, StateID},
    nfa::contiguous::NFA,
};

use crate::forms;

const MASK: &[u8] = b"***";

/// The default one masks nothing, and copies nothing.
#[derive(Clone, Default)]
pub struct Masker(Option<Arc<NFA>>);

impl Masker {
    /// The caller bounds the values' size.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let forms: Vec<_> = values.into_iter().flat_map(forms::of).collect();
        let build = || NFA::builder().prefilter(false).build(&forms).expect("secrets are small");
        Self((!forms.is_empty()).then(|| Arc::new(build())))
    }

    pub fn bytes(&self, bytes: Vec<u8>) -> Vec<u8> {
        self.stream().push(bytes, true)
    }

    pub fn text(&self, text: String) -> String {
        self.stream().push_text(text, true)
    }

    pub fn stream(&self) -> Masking {
        Masking(self.0.clone().map(|forms| {
            let start = forms.start_state(Anchored::No).expect("it searches anywhere");
            let (held, found) = Default::default();
            Scan { forms, start, state: start, held, offset: 0, found, ends_masked: false }
        }))
    }
}

/// Masks one stream. It holds back only what may be the start of a secret.
pub struct Masking(Option<Scan>);

impl Masking {
    /// What can be shown now.
    pub fn push(&mut self, bytes: Vec<u8>, is_last: bool) -> Vec<u8> {
        match &mut self.0 {
            Some(scan) => scan.push(&bytes, is_last),
            None => bytes,
        }
    }

    pub fn push_text(&mut self, text: String, is_last: bool) -> String {
        if self.0.is_none() {
            return text;
        }
        String::from_utf8(self.push(text.into(), is_last)).expect("text is cut between characters")
    }
}

struct Scan {
    forms: Arc<NFA>,
    start: StateID,
    state: StateID,
    held: VecDeque<u8>,
    /// Of `held` in the stream.
    offset: usize,
    /// The stretches of the stream to hide that are not shown yet, in order and apart.
    found: VecDeque<Range<usize>>,
    ends_masked: bool,
}

impl Scan {
    fn push(&mut self, bytes: &[u8], is_last: bool) -> Vec<u8> {
        let (mut end, mut settled) = (self.offset + self.held.len(), self.offset);
        self.held.extend(bytes);
        for &byte in bytes {
            end += 1;
            self.state = self.forms.next_state(Anchored::No, self.state, byte);
            if self.state == self.start {
                settled = end;
            } else if self.forms.is_match(self.state) {
                self.note_match(end);
            }
        }
        let mut out_of_reach = end.saturating_sub(self.forms.max_pattern_len());
        // A UTF-8 character stays whole.
        let is_continued = |at: usize| self.held[at - self.offset] & 0xc0 == 0x80;
        for _ in 0..3 {
            out_of_reach -= usize::from(out_of_reach > settled && is_continued(out_of_reach));
        }
        self.release(if is_last { end } else { settled.max(out_of_reach) })
    }

    fn note_match(&mut self, end: usize) {
        let lengths = (0..self.forms.match_len(self.state))
            .map(|index| self.forms.pattern_len(self.forms.match_pattern(self.state, index)));
        let mut start = end - lengths.max().unwrap_or(0);
        while let Some(earlier) = self.found.pop_back_if(|earlier| earlier.end >= start) {
            start = start.min(earlier.start);
        }
        self.found.push_back(start..end);
    }

    fn release(&mut self, until: usize) -> Vec<u8> {
        let mut shown = Vec::new();
        while self.offset < until {
            let next = self.found.front().cloned().unwrap_or(until..until);
            let is_hidden = next.start <= self.offset;
            let stop = until.min(if is_hidden { next.end } else { next.start });
            let stretch = self.held.drain(..stop - self.offset);
            match (is_hidden, self.ends_masked) {
                (false, _) => shown.extend(stretch),
                (true, false) => shown.extend(MASK),
                (true, true) => {}
            }
            self.found.pop_front_if(|found| found.end <= stop);
            (self.offset, self.ends_masked) = (stop, is_hidden);
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use base64::{
        Engine as _,
        prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
    };

    use super::*;

    fn masked(secrets: &[&str], text: &str) -> String {
        Masker::new(secrets.iter().copied()).text(text.into())
    }

    #[test]
    fn any_cuts_give_what_marking_every_occurrence_gives() {
        let mut random = fastrand::Rng::with_seed(7);
        let word = |random: &mut fastrand::Rng, lengths: Range<usize>| -> String {
            (0..random.usize(lengths)).map(|_| ['a', 'é', '€'][random.usize(..3)]).collect()
        };
        for _ in 0..200 {
            let secrets = [(); 3].map(|()| word(&mut random, 4..6));
            let text = word(&mut random, 0..300);
            let mut hidden = vec![false; text.len()];
            for (at, _) in text.char_indices() {
                for secret in secrets.iter().filter(|secret| text[at..].starts_with(*secret)) {
                    hidden[at..at + secret.len()].fill(true);
                }
            }
            let expected = text.char_indices().map(|(at, character)| match hidden[at] {
                false => character.to_string(),
                true if at > 0 && hidden[at - 1] => String::new(),
                true => "***".into(),
            });
            let expected: String = expected.collect();

            let masker = Masker::new(secrets.iter().map(String::as_str));
            let (mut bytes, mut texts) = (masker.stream(), masker.stream());
            let pieces = text.as_bytes().chunks(random.usize(1..9));
            let mut shown: Vec<_> = pieces.flat_map(|it| bytes.push(it.into(), false)).collect();
            shown.extend(bytes.push(Vec::new(), true));
            assert_eq!(String::from_utf8(shown).unwrap(), expected, "{secrets:?} in {text}");
            let shown: String = text.chars().map(|it| texts.push_text(it.into(), false)).collect();
            assert_eq!(shown + &texts.push_text(String::new(), true), expected);
        }
    }

    #[test]
    fn only_a_possible_start_is_held_back() {
        let mut stream = Masker::new(["hunter2"]).stream();
        assert_eq!(stream.push_text("a line\nhunt".into(), false), "a line\n");
        assert_eq!(stream.push_text("ing\n".into(), false), "hunting\n");
    }

    #[test]
    fn the_usual_encodings_are_masked() {
        let secret = "it's \"é\" <a/b>?";
        for form in [
            r#"it's \"é\" <a/b>?"#,
            r#"it's \"\u00e9\" <a/b>?"#,
            r#"it's \"é\" \u003ca/b\u003e?"#,
            r#"it's \"é\" <a\/b>?"#,
            r#"it's \\\"é\\\" <a/b>?"#,
            r#"it'\''s "é" <a/b>?"#,
            "it%27s%20%22%C3%A9%22%20%3Ca%2Fb%3E%3F",
            "it%27s+%22%C3%A9%22+%3Ca%2Fb%3E%3F",
            "it%27s%20%22%C3%A9%22%20%3Ca/b%3E%3F",
            "it's%20%22%C3%A9%22%20%3Ca%2Fb%3E%3F",
            &BASE64_STANDARD.encode(secret),
        ] {
            assert_eq!(masked(&[secret], &format!("[{form}]")), "[***]", "{form}");
        }
        for user in ["u:", "us:", "use:"] {
            for alphabet in [BASE64_STANDARD, BASE64_URL_SAFE] {
                let shown = masked(&[secret], &alphabet.encode(format!("{user}{secret}\n")));
                assert!(shown.contains("***") && shown.len() <= 15, "{shown}");
            }
        }
    }

    #[test]
    fn a_long_value_is_masked_line_by_line() {
        let secret = "{\r\n  first-long-line\r\n  second-long-line\r\n}\r\n";
        assert_eq!(masked(&[secret], secret), "***\r\n");
        assert_eq!(masked(&[secret], "{\n2: second-long-line\n}"), "{\n2: ***\n}");
        let token: String = (0..100).map(|number| number.to_string()).collect();
        let encoded = BASE64_STANDARD.encode(&token);
        assert_eq!(
            masked(&[&token], &format!("{}\n{}", &encoded[..76], &encoded[76..152])),
            "***\n***"
        );
    }

    #[test]
    fn a_value_too_short_to_tell_from_chance_is_left() {
        assert_eq!(masked(&["abc", "wxyz"], "abc wxyz"), "abc ***");
    }
}
