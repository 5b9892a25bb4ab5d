//! Assigns the values to variables. This is the only place where a value becomes shell text.
//!
//! The prelude holds no newline and shares line 1 with the author's text, so lines keep their
//! numbers. Its variables are not exported, so the kernel's limit on the environment does not apply.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::guard::Guard;
use crate::reference::{Form, Reference};
use crate::scan::Slot;
use crate::{Site, Unsafe};

/// In a UTF-8 locale, the time that bash takes over a word grows with the square of its length.
/// A longer text is put together from several words.
const WORD_BYTES_MAX: usize = 8 * 1024;

/// Checks each value against its slot's guard, and returns the assignments.
pub fn write(site: Site, references: &[Reference], slots: &[Slot]) -> Result<String, Unsafe> {
    let mut prelude = String::new();
    let mut assigned = HashMap::new();
    for (reference, slot) in references.iter().zip(slots) {
        if slot.guard.admits_nothing() {
            return Err(slot.guard.refuse(reference));
        }
        let Some(form) = slot.form else { continue };
        let texts = match assigned.entry(reference.variable(form)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let texts = reference.texts(form);
                if texts.iter().any(|text| text.contains('\0')) {
                    return Err(Guard::Anything.refuse(reference));
                }
                let variable = entry.key();
                prelude += &match (site, form) {
                    (Site::ShScript, _) => format!("{variable}={}; ", quote_for_sh(&texts[0])),
                    (_, Form::Words) => assign_array_in_bash(variable, &texts),
                    _ => assign_in_bash(variable, &texts[0]),
                };
                entry.insert(texts)
            }
        };
        if !texts.iter().all(|text| slot.guard.admits(text)) {
            return Err(slot.guard.refuse(reference));
        }
    }
    Ok(prelude)
}

fn assign_in_bash(variable: &str, mut text: &str) -> String {
    if text.len() <= WORD_BYTES_MAX {
        return format!("{variable}={}; ", quote_for_bash(text));
    }
    let mut command = format!("printf -v '{variable}' %s");
    while !text.is_empty() {
        let word;
        (word, text) = text.split_at(text.floor_char_boundary(WORD_BYTES_MAX));
        command.extend([" ", &quote_for_bash(word)]);
    }
    command + "; "
}

fn assign_array_in_bash(variable: &str, items: &[Cow<str>]) -> String {
    let assignments = (items.iter().enumerate())
        .map(|(index, item)| assign_in_bash(&format!("{variable}[{index}]"), item));
    format!("{variable}=(); {}", assignments.collect::<String>())
}

/// No quote is left inside, not even an escaped one, so the string ends in the same place in a
/// locale that takes a backslash for half of a character.
fn quote_for_bash(text: &str) -> String {
    format!("$'{}'", text.replace('\\', r"\134").replace('\'', r"\047").replace('\n', r"\n"))
}

/// `sh` has no escape for a newline, but starts with `IFS` set to a space, a tab and one.
fn quote_for_sh(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#).replace('\n', r#"'"${IFS#??}"'"#))
}
