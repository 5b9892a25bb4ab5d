//! Recognises a command that bash would only look up and start, to save starting bash.
//!
//! Anything in doubt is left to bash: this path changes speed, never a result.

use crate::Piece;
use crate::reference::{spread, text};

/// The most bytes in a direct command's arguments, well inside every kernel's limit.
pub const DIRECT_BYTES_MAX: usize = 16 * 1024;

/// Bash's builtins and the keywords that are plain words, then the programs whose job is to show
/// the environment, to which bash adds.
const LEFT_TO_BASH: &str = ". : alias bg bind break builtin caller cd command compgen complete \
    compopt continue declare dirs disown echo enable eval exec exit export false fc fg getopts \
    hash help history jobs kill let local logout mapfile popd printf pushd pwd read readarray \
    readonly return set shift shopt source suspend test times trap true type typeset ulimit umask \
    unalias unset wait \
    case coproc do done elif else esac fi for function if in select then time until while \
    env printenv";

#[derive(Default)]
struct Words {
    words: Vec<String>,
    /// Whether more text goes on the last word.
    open: bool,
    bytes: usize,
}

impl Words {
    fn append(&mut self, text: &str) -> Option<()> {
        self.bytes += text.len() + usize::from(!self.open);
        if self.bytes > DIRECT_BYTES_MAX || text.contains('\0') {
            return None;
        }
        match self.words.last_mut() {
            Some(word) if self.open => word.push_str(text),
            _ => self.words.push(text.to_owned()),
        }
        self.open = true;
        Some(())
    }

    /// Whether the word being written may start with `NAME=`, which keeps a list in one word.
    fn is_assignment(&self) -> bool {
        self.open && self.words.last().is_some_and(|word| word.contains('='))
    }
}

pub fn argv(pieces: &[Piece]) -> Option<Vec<String>> {
    let mut argv = Words::default();
    let mut line_ended = false;
    for piece in pieces {
        match piece {
            Piece::Code(code) => {
                for character in code.chars() {
                    match character {
                        ' ' | '\t' => argv.open = false,
                        '\n' => line_ended = true,
                        _ if line_ended || !is_plain(character) => return None,
                        _ => argv.append(character.encode_utf8(&mut [0; 4]))?,
                    }
                }
            }
            Piece::Value { .. } if line_ended => return None,
            Piece::Value { value, whole, .. } => match spread(value, *whole) {
                None => argv.append(&text(value))?,
                // Bash has rules of its own for an empty list that touches other text.
                Some(items) if items.is_empty() || argv.is_assignment() => return None,
                Some(items) => {
                    for (index, item) in items.iter().enumerate() {
                        argv.open &= index == 0;
                        argv.append(&text(item))?;
                    }
                }
            },
        }
    }
    is_program(argv.words.first()?).then_some(argv.words)
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-./:,@%+=".contains(character)
}

pub fn is_program(word: &str) -> bool {
    !word.is_empty()
        && word.chars().all(|character| is_plain(character) && !"=%".contains(character))
        && !LEFT_TO_BASH.split(' ').any(|name| name == word)
}
