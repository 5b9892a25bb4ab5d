//! Text as editors and file systems save it, brought to the one form in which it is compared.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use unicode_normalization::{UnicodeNormalization as _, is_nfc};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error("line {0} is not UTF-8")]
    Line(usize),
    #[error("it is not UTF-8: it seems to be UTF-16 that is damaged or has no BOM")]
    Utf16,
}

/// UTF-8, or UTF-16 with a BOM, as Windows PowerShell writes it. The BOM is dropped.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (encoding, bom_bytes) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let bytes = &bytes[bom_bytes..];
    if encoding != UTF_8 {
        let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
        return text.ok_or(NotText::Utf16);
    }
    if matches!(bytes, [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]) {
        return Err(NotText::Utf16);
    }
    str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| {
        NotText::Line(bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count())
    })
}

/// With LF for CRLF, if every line ends so. Where ends are mixed, as in a patch, they are data.
pub fn with_lf(text: &str) -> Cow<'_, str> {
    let is_windows = text.contains("\r\n")
        && text.match_indices('\n').all(|(end, _)| text[..end].ends_with('\r'));
    if is_windows { text.replace("\r\n", "\n").into() } else { text.into() }
}

/// In NFC, as keyboards write it. macOS stores an accent apart from its letter.
pub fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { Cow::Owned(text.nfc().collect()) }
}

/// In NFD, as macOS stores it.
pub fn decomposed(text: &str) -> String {
    text.nfd().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_text_whose_every_line_ends_in_crlf_loses_them() {
        assert_eq!(with_lf("a\r\n\r\nb"), "a\n\nb");
        assert_eq!(with_lf("@@\n+a\r\n"), "@@\n+a\r\n");
    }
}
