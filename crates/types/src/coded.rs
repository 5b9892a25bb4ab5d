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

    /// The error, its causes and its hint, where there is room for only one line.
    fn explained(&self) -> String
    where
        Self: Sized,
    {
        let line = error_chain(self);
        match self.hint() {
            Some(hint) => format!("{line}; {hint}"),
            None => line,
        }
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
