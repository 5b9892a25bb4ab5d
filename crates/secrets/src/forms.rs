//! The forms in which programs usually print a value.

use std::collections::BTreeSet;

use base64::{
    Engine as _,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A shorter value is not masked, since it is bound to occur by chance.
pub const MASKED_BYTES_MIN: usize = 4;
/// The same for a part of a value: one of its lines, or one of its base64's.
const PART_BYTES_MIN: usize = 8;
/// Where `openssl` and `base64` break their lines.
const BASE64_LINE_WIDTHS: [usize; 2] = [64, 76];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What Python's `quote` and JavaScript's `encodeURIComponent` escape.
const URL_ESCAPED: [&AsciiSet; 3] = [
    RESERVED,
    &RESERVED.remove(b'/'),
    &RESERVED.remove(b'!').remove(b'\'').remove(b'(').remove(b')').remove(b'*'),
];

pub fn of(value: &str) -> BTreeSet<String> {
    let trimmed = value.trim();
    if trimmed.len() < MASKED_BYTES_MIN {
        return BTreeSet::new();
    }
    let lines = trimmed.lines().map(str::trim).filter(|line| line.len() >= PART_BYTES_MIN);
    let mut forms: BTreeSet<_> = lines.chain([trimmed]).flat_map(escaped).collect();
    forms.insert(BASE64_STANDARD.encode(value));
    for offset in 0..3 {
        let inner = base64_within(trimmed, offset);
        let mut parts = vec![inner.replace('+', "-").replace('/', "_")];
        for width in BASE64_LINE_WIDTHS.into_iter().filter(|_| offset == 0) {
            let lines = inner.as_bytes().chunks(width);
            parts.extend(lines.map(|line| String::from_utf8_lossy(line).into_owned()));
        }
        parts.push(inner);
        forms.extend(parts.into_iter().filter(|part| part.len() >= PART_BYTES_MIN));
    }
    forms
}

/// The text itself, and as JSON, URLs and shells write it.
fn escaped(text: &str) -> Vec<String> {
    let json = in_json(text);
    let urls = URL_ESCAPED.map(|set| utf8_percent_encode(text, set).to_string());
    let others = [
        text.to_owned(),
        as_code_units(&json, |character| !character.is_ascii()),
        as_code_units(&json, |character| "<>&".contains(character)),
        json.replace('/', r"\/"),
        // An agent's transcript holds as JSON what a tool printed as JSON.
        in_json(&json),
        json,
        urls[0].replace("%20", "+"),
        // As `set -x` shows it, and as it is assigned ahead of a command.
        text.replace('\'', r"'\''"),
        text.replace('\'', r#"'"'"'"#),
        text.replace('\\', r"\134").replace('\'', r"\047").replace('\n', r"\n"),
    ];
    others.into_iter().chain(urls).collect()
}

fn in_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn as_code_units(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut written = String::new();
    for character in text.chars() {
        if is_escaped(character) {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            written.extend(units.map(|unit| format!("\\u{unit:04x}")));
        } else {
            written.push(character);
        }
    }
    written
}

/// The characters that depend on `text` alone, when `offset` bytes and then it are encoded.
fn base64_within(text: &str, offset: usize) -> String {
    let bytes = [&[0; 2][..offset], text.as_bytes()].concat();
    BASE64_STANDARD_NO_PAD.encode(&bytes)[(offset * 8).div_ceil(6)..bytes.len() * 8 / 6].to_owned()
}
