//! The values of one text, and the forms in which each can arrive.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Number, Value};

use crate::{Piece, Site};

/// How a value is written out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// One text: a string as it is, a spread list's items with spaces between, the rest as JSON.
    Text,
    /// Its JSON literal.
    Json,
    /// One word for each item of a spread list.
    Words,
}

/// One `Piece::Value`.
pub struct Reference<'a> {
    pub name: &'a str,
    pub piece: usize,
    value: &'a Value,
    /// The items, if this is a flat list in a command and is not to be kept whole.
    spread: Option<&'a [Value]>,
    /// Shared by the references to one value, so that a large one is written once.
    id: usize,
}

impl<'a> Reference<'a> {
    pub fn all(site: Site, pieces: &[Piece<'a>]) -> Vec<Self> {
        let mut seen = HashMap::new();
        let mut references = Vec::new();
        for (piece, content) in pieces.iter().enumerate() {
            if let Piece::Value { name, value, whole } = *content {
                let whole = whole || site != Site::Command;
                let (id, spread) = *seen
                    .entry((std::ptr::from_ref(value), whole))
                    .or_insert_with(|| (references.len(), spread(value, whole)));
                references.push(Self { name, piece, value, spread, id });
            }
        }
        references
    }

    pub fn spreads(&self) -> bool {
        self.spread.is_some()
    }

    /// The shell variable that holds this value in `form`.
    pub fn variable(&self, form: Form) -> String {
        let kind = match form {
            Form::Text => "text",
            Form::Json => "json",
            Form::Words => "words",
        };
        format!("_botferry_{kind}{}", self.id)
    }

    /// What that variable holds: one text, or any number for `Form::Words`.
    pub fn texts(&self, form: Form) -> Vec<Cow<'a, str>> {
        match (form, self.spread) {
            (Form::Json, _) => vec![json(self.value).into()],
            (_, None) => vec![text(self.value)],
            (Form::Words, Some(items)) => items.iter().map(text).collect(),
            (Form::Text, Some(items)) => {
                vec![items.iter().map(text).collect::<Vec<_>>().join(" ").into()]
            }
        }
    }
}

/// The items of a list that becomes one word per item.
pub fn spread(value: &Value, whole: bool) -> Option<&[Value]> {
    let items = value.as_array().filter(|_| !whole)?;
    items.iter().all(|item| !item.is_array() && !item.is_object()).then_some(items)
}

pub fn text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| json(value).into(), Cow::Borrowed)
}

fn json(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    drop_zero_fractions(&mut value);
    value.to_string()
}

/// The shell's arithmetic and most programs take `3` but not `3.0`.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0);
            if let Some(integer) = whole.and_then(|float| Number::from_i128(float as i128)) {
                *number = integer;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        _ => {}
    }
}
