//! Refs, commits and authors as users write them.

use botferry_engine::lifecycle::Author;

use crate::GitError;

/// A ref is a file's name, and git adds `.lock` to it.
const REF_BYTES_MAX: usize = 250;
const AUTHOR_BYTES_MAX: usize = 256;

/// A whole id, of SHA-1 or SHA-256, as git writes it.
pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

pub(crate) fn object_format(commit: &str) -> &'static str {
    if commit.len() == 64 { "sha256" } else { "sha1" }
}

/// Refuses what git would refuse as a name, or read as an option, a pattern or an expression.
pub fn check_ref(field: &str, name: &str) -> Result<(), GitError> {
    let is_part =
        |part: &str| !(part.is_empty() || part.starts_with('.') || part.ends_with(".lock"));
    let is_valid = name.len() <= REF_BYTES_MAX
        && name.split('/').all(is_part)
        && !name.starts_with('-')
        && !name.ends_with('.')
        && name != "@"
        && !["..", "@{"].iter().any(|sequence| name.contains(sequence))
        && !name.contains(|letter: char| letter.is_control() || " ~^:?*[\\".contains(letter));
    let message = || {
        format!(
            "`{field}` is not a name of at most {REF_BYTES_MAX} bytes that git allows: {name:.300?}"
        )
    };
    if is_valid { Ok(()) } else { Err(GitError::Invalid(message())) }
}

/// Reads `Name <email>`.
pub fn parse_author(text: &str) -> Result<Author, GitError> {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.contains(|letter: char| letter.is_control() || "<>".contains(letter))
    };
    let parts = text.trim().strip_suffix('>').and_then(|rest| rest.split_once('<'));
    match parts.map(|(name, email)| (name.trim(), email.trim())) {
        Some((name, email))
            if is_part(name) && is_part(email) && text.len() <= AUTHOR_BYTES_MAX =>
        {
            Ok(Author { name: name.into(), email: email.into() })
        }
        _ => Err(GitError::Invalid(format!(
            "write the author as `Name <email>`, in at most {AUTHOR_BYTES_MAX} bytes"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ref_is_never_an_option_a_pattern_or_an_expression() {
        for name in ["main", "fix/é#1", "refs/pull/1/head", &"a".repeat(REF_BYTES_MAX)] {
            assert!(check_ref("ref", name).is_ok(), "{name}");
        }
        let long = "a".repeat(REF_BYTES_MAX + 1);
        for name in
            ["", "-x", "a..b", "a~1", "a:b", "a*", "a b", "a\n", "a/", ".a", "a.lock", &long]
        {
            assert!(check_ref("ref", name).is_err(), "{name}");
        }
    }

    #[test]
    fn an_author_has_a_name_and_an_address() {
        let author = parse_author(" Zoë \"Z\" Bot <z@example.com> ").unwrap();
        assert_eq!((&*author.name, &*author.email), ("Zoë \"Z\" Bot", "z@example.com"));
        let of_size = |bytes: usize| format!("{} <b>", "a".repeat(bytes - 4));
        assert!(parse_author(&of_size(AUTHOR_BYTES_MAX)).is_ok());
        for text in ["a", "<b>", "a <>", "a\n[x] <b>", &of_size(AUTHOR_BYTES_MAX + 1)] {
            assert!(parse_author(text).is_err(), "{text}");
        }
    }
}
