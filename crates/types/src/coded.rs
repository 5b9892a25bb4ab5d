//! What an error shows to users.

use std::error::Error;

/// An error that the CLI and the API report under the same code and hint.
pub trait Coded: Error {
    /// A snake_case code. Clients match on it: never rename or reuse one.
    fn code(&self) -> &'static str;

    /// What to do next.
    fn hint(&self) -> Option<String> {
        None
    }
}

/// An error and its causes on one line, each said once.
pub fn error_chain(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Control characters, and those that change the direction of writing.
pub fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
