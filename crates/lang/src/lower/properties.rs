//! Checks a block against its table of shapes, and hands out what passed.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::shapes::{Shape, Table};
use crate::{
    code::Code,
    plan::Settings,
    report::Report,
    syntax::{Entry, Value},
    text::Text,
};

/// A block's properties. Each is taken once, and those that nobody takes become settings.
pub struct Properties<'a> {
    /// With no value if it has the wrong shape, which is already reported.
    remaining: Vec<(&'a Entry, Option<Json>)>,
}

impl<'a> Properties<'a> {
    pub fn check(owner: &str, entries: &'a [Entry], table: Table, report: &mut Report) -> Self {
        let groups = || table.iter().flat_map(|group| group.iter());
        let mut properties = Self { remaining: Vec::with_capacity(entries.len()) };
        for entry in entries {
            let name = entry.name();
            match groups().find(|(names, _)| is_one_of(name, names)) {
                Some((_, shape)) => {
                    properties.take(name);
                    properties.remaining.push((entry, json(entry, *shape, report)));
                }
                None => {
                    let message = format_args!("`{owner}` has no property `{name}`");
                    let known = groups().flat_map(|(names, _)| names.split(' '));
                    report.add_unknown(Code::UnknownProperty, entry.key.span, message, name, known);
                }
            }
        }
        properties
    }

    fn find(&self, name: &str) -> Option<&(&'a Entry, Option<Json>)> {
        self.remaining.iter().find(|(entry, _)| entry.name() == name)
    }

    fn take(&mut self, name: &str) -> Option<(&'a Entry, Json)> {
        let index = self.remaining.iter().position(|(entry, _)| entry.name() == name)?;
        let (entry, value) = self.remaining.swap_remove(index);
        Some((entry, value?))
    }

    /// The property as written, whatever its shape, without taking it.
    pub fn written(&self, name: &str) -> Option<&'a Entry> {
        self.find(name).map(|property| property.0)
    }

    /// The value, without taking it.
    pub fn peek(&self, name: &str) -> &Json {
        self.find(name).and_then(|property| property.1.as_ref()).unwrap_or(&Json::Null)
    }

    pub fn entry(&mut self, name: &str) -> Option<&'a Entry> {
        self.take(name).map(|(entry, _)| entry)
    }

    pub fn text(&mut self, name: &str) -> Option<&'a Text> {
        self.entry(name)?.value.scalar()
    }

    pub fn block(&mut self, name: &str) -> &'a [Entry] {
        self.entry(name).map_or(&[], Entry::block)
    }

    pub fn value<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        serde_json::from_value(self.take(name)?.1).ok()
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.value(name).unwrap_or(false)
    }

    pub fn into_settings(self) -> Settings {
        let settings = self.remaining.into_iter();
        settings.filter_map(|(entry, value)| Some((entry.name().into(), value?))).collect()
    }

    pub fn into_json(self) -> Json {
        self.into_settings().into_iter().collect()
    }
}

pub fn is_one_of(word: &str, words: &str) -> bool {
    words.split(' ').any(|other| other == word)
}

/// The entry's value if it has the shape. Otherwise says what it should be.
pub fn json(entry: &Entry, shape: Shape, report: &mut Report) -> Option<Json> {
    let name = entry.name();
    let is_block = matches!(entry.value, Value::Absent | Value::Map(_));
    if let Some(child) = entry.children.first().filter(|_| !matches!(entry.value, Value::Absent)) {
        let message = format_args!("the line is indented below `{name}`, which has its value");
        report.add(Code::Indentation, child.key.span, message);
    }
    let word = entry.value.scalar().map(Text::as_str);
    let among = |words| word.filter(|word| is_one_of(word, words)).map(Json::from);
    let value = match (shape, &entry.value) {
        (_, Value::Broken) => return None,
        _ if entry.suffix.is_some() => None,
        (Shape::Any, _) => Some(Json::Null),
        (Shape::Text, _) | (Shape::OneOfOrQuoted(_), Value::Quoted(_)) => word.map(Json::from),
        (Shape::Bool, Value::Word(_)) => literal(&entry.value).filter(Json::is_boolean),
        (Shape::Int, Value::Number(_)) => literal(&entry.value).filter(Json::is_i64),
        (Shape::Number, Value::Number(_)) => literal(&entry.value),
        (Shape::List, Value::List(items)) => {
            items.iter().map(|item| item.scalar().map(Text::as_str)).collect()
        }
        (Shape::List, _) => word.map(|word| json!([word])),
        (Shape::Entries, _) if is_block => Some(Json::Null),
        (Shape::Map, _) if is_block => {
            Some(scalars(entry, report).collect::<BTreeMap<_, _>>().into_iter().collect())
        }
        (Shape::Fields, _) if is_block => {
            scalars(entry, report).for_each(drop);
            Some(Json::Null)
        }
        (Shape::Pairs, _) if is_block => Some(scalars(entry, report).map(|p| json!(p)).collect()),
        (Shape::Block(table) | Shape::ModeOrBlock(_, table), _) if is_block => {
            Some(Properties::check(name, entry.block(), table, report).into_json())
        }
        (Shape::Named(table), _) if is_block => {
            let named =
                |item: &Entry| json!([item.name(), json(item, Shape::Block(table), report)]);
            Some(entry.block().iter().map(named).collect())
        }
        (Shape::OneOf(words) | Shape::OneOfOrQuoted(words) | Shape::ModeOrBlock(words, _), _) => {
            among(words)
        }
        _ => None,
    };
    if value.is_none() {
        report.add(
            Code::BadValue,
            entry.span(),
            format_args!("`{name}` takes {}", describe(shape)),
        );
    }
    value
}

fn scalars<'a>(entry: &'a Entry, report: &mut Report) -> impl Iterator<Item = (&'a str, Json)> {
    entry.block().iter().filter_map(|item| Some((item.name(), json(item, Shape::Text, report)?)))
}

/// A scalar with the type that its spelling gives it.
pub fn literal(value: &Value) -> Option<Json> {
    let text = value.scalar()?.as_str();
    match value {
        Value::Number(_) if text.contains('.') => {
            serde_json::Number::from_f64(text.parse().ok()?).map(Json::Number)
        }
        Value::Number(_) => text.parse::<i64>().ok().map(Json::from),
        Value::Word(_) => Some(text.parse().map_or_else(|_| text.into(), Json::Bool)),
        _ => Some(text.into()),
    }
}

fn describe(shape: Shape) -> String {
    let listed = |words: &str| format!("one of `{}`", words.replace(' ', "`, `"));
    match shape {
        Shape::Text | Shape::Any => "a string or a name".into(),
        Shape::Bool => "`true` or `false`".into(),
        Shape::Int => "a whole number of 64 bits".into(),
        Shape::Number => "a number".into(),
        Shape::OneOf(words) => listed(words),
        Shape::OneOfOrQuoted(words) => listed(words) + ", or a string",
        Shape::ModeOrBlock(words, _) => listed(words) + ", or a block",
        Shape::List => "a list of names or strings".into(),
        Shape::Map
        | Shape::Fields
        | Shape::Pairs
        | Shape::Block(_)
        | Shape::Named(_)
        | Shape::Entries => "an indented block".into(),
    }
}
