//! Paths as records hold them: relative, in NFC, and with secrets masked.

use std::path::{Component, Path};

use unicode_normalization::UnicodeNormalization as _;

/// Replaces the run's secrets in a text.
pub type Mask<'a> = &'a dyn Fn(String) -> String;

pub(super) fn normalized(text: String) -> String {
    if text.is_ascii() { text } else { text.nfc().collect() }
}

pub(super) fn shown(path: &Path, mask: Mask) -> String {
    let masked = mask(path.to_string_lossy().into_owned());
    // Either form may be the secret's.
    if masked.is_ascii() { masked } else { mask(normalized(masked)) }
}

/// The same for all names that some file system takes for one.
pub(super) fn folded(path: &str) -> String {
    if path.is_ascii() {
        return path.to_ascii_lowercase();
    }
    caseless::default_case_fold_str(&path.nfd().collect::<String>()).nfc().collect()
}

/// Git keeps the history of its own files.
pub(super) fn is_recorded(path: &Path) -> bool {
    path.iter().all(|name| name != ".git")
}

/// A user's path as records spell it. `None` unless it names something below the root.
pub fn path_asked(text: &str) -> Option<String> {
    let components = Path::new(text).components().filter(|it| *it != Component::CurDir);
    let names = components.map(|component| match component {
        Component::Normal(name) => name.to_str(),
        _ => None,
    });
    let path = names.collect::<Option<Vec<_>>>()?.join("/");
    (!path.is_empty()).then(|| normalized(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_by_case_and_by_form() {
        assert_eq!(folded("Dir/CAFE\u{301}"), folded("dir/caf\u{e9}"));
        assert_eq!(folded("stra\u{df}e"), folded("STRASSE"));
        assert_ne!(folded("cafe"), folded("caf\u{e9}"));
    }

    #[test]
    fn a_question_names_a_path_below_the_root() {
        assert_eq!(path_asked("./a//e\u{301}/").as_deref(), Some("a/\u{e9}"));
        assert_eq!(["", ".", "/etc", "a/../b"].map(path_asked), [None, None, None, None]);
    }
}
