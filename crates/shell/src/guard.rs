//! What a value must be like where quoting alone does not keep it inert, and the words of each refusal.

use crate::Unsafe;
use crate::reference::Reference;

/// Ordered from lenient to strict: where two apply, the greater one decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    Anything,
    /// The start of `printf`'s first argument, where `-vNAME[...]` is an assignment.
    Format,
    /// Not evaluated where it stands, but on its way to a place where it may be.
    Indirect,
    VariableName,
    Descriptor,
    Arithmetic,
    ParameterName,
    Delimiter,
    TooDeep,
}

impl Guard {
    pub fn admits_nothing(self) -> bool {
        self >= Self::ParameterName
    }

    pub fn admits(self, text: &str) -> bool {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        match self {
            Self::Anything => true,
            Self::Format => !text.starts_with("-v"),
            Self::Indirect => !["$(", "${", "`", "<(", ">("].iter().any(|run| text.contains(run)),
            Self::VariableName => text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'),
            Self::Descriptor => is_digits(text) || text == "-",
            Self::Arithmetic => is_digits(text.strip_prefix(['-', '+']).unwrap_or(text)),
            Self::ParameterName | Self::Delimiter | Self::TooDeep => false,
        }
    }

    /// The message never quotes the value, which may be a secret.
    pub fn refuse(self, reference: &Reference) -> Unsafe {
        let (reason, hint) = match self {
            // The one thing that is refused even where anything goes.
            Self::Anything => (
                "holds a NUL byte, which a shell cannot carry",
                "encode the value first, or pass it in a file",
            ),
            Self::Format => (
                "starts with `-v`, which `printf` would take for an assignment",
                "give `printf` a format of your own, such as '%s', and the value after it",
            ),
            Self::Indirect => (
                "holds a substitution, and reaches a place where the shell could run it \
                 (arithmetic, an array declaration or a variable's name)",
                "pass a plain number or name, or use a variable that is only ever read as text",
            ),
            Self::VariableName => (
                "stands for a variable's name, but holds more than letters, digits and `_`",
                "write the name yourself, and put the reference after `=`",
            ),
            Self::Descriptor => (
                "follows `>&` or `<&`, but is not the number of a file descriptor",
                "to write both streams to a file, use `> FILE 2>&1`",
            ),
            Self::Arithmetic => (
                "is not a whole number, but stands where the shell evaluates arithmetic",
                "pass a whole number; compare text with `=`, and put an array's key in a variable",
            ),
            Self::ParameterName => (
                "stands in `${...}` where the shell expects a name or an operator",
                "write the name yourself, or read a variable of the environment with `printenv`",
            ),
            Self::Delimiter => (
                "stands in a here-document's delimiter",
                "use a fixed word such as EOF: no value can end a here-document",
            ),
            Self::TooDeep => (
                "is in shell text that nests too deeply to be followed",
                "move the inner parts into variables or functions",
            ),
        };
        Unsafe { name: reference.name.to_owned(), piece: reference.piece, reason, hint }
    }
}
