//! What the language makes of a JSON value, and how large one may be.
//!
//! Every value that enters a run is measured and normalized first. So recursion over a value is
//! safe, objects list their keys in order, and a whole number never prints as a float.

use std::{borrow::Cow, cmp::Ordering};

use serde_json::{Map, Number, Value};

/// An output, input or rendered text, as JSON. Larger data belongs in a workspace file.
pub const VALUE_BYTES_MAX: usize = 16 << 20;
/// Leaves room for the records around a value below the JSON parser's own limit of 128.
pub const VALUE_DEPTH_MAX: usize = 100;
/// In JSON that a caller sends. Once parsed, two bytes of it can take a hundred.
const SENT_ITEMS_MAX: usize = 1_000_000;
/// How much of a value a message quotes.
const SHOWN_BYTES_MAX: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("over the limit of {} MiB", VALUE_BYTES_MAX >> 20)]
    Bytes,
    #[error("nested deeper than {VALUE_DEPTH_MAX} levels")]
    Depth,
    #[error("over the limit of {SENT_ITEMS_MAX} items and fields")]
    Items,
}

/// Counts the members of all lists and objects, without parsing them.
pub fn check_items(json: &[u8]) -> Result<(), Excess> {
    if json.len() <= SENT_ITEMS_MAX {
        return Ok(());
    }
    let (mut items, mut is_quoted, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !is_quoted => items += 1,
            _ => {}
        }
    }
    if items <= SENT_ITEMS_MAX { Ok(()) } else { Err(Excess::Items) }
}

/// The length of a value's JSON text, if the value is within the limits.
pub(super) fn measure(value: &Value) -> Result<usize, Excess> {
    measure_within(value, VALUE_DEPTH_MAX)
}

/// Measures the object that these fields would make.
pub(super) fn measure_fields(fields: &Map<String, Value>) -> Result<usize, Excess> {
    measure_members(fields.iter().map(|(key, value)| (quoted(key) + 1, value)), VALUE_DEPTH_MAX)
}

fn measure_within(value: &Value, depth: usize) -> Result<usize, Excess> {
    match value {
        Value::Null | Value::Bool(true) => Ok(4),
        Value::Bool(false) => Ok(5),
        Value::Number(number) => Ok(match number.as_u64() {
            Some(whole) => whole.checked_ilog10().unwrap_or(0) as usize + 1,
            None => number.to_string().len(),
        }),
        Value::String(text) => within_limit(quoted(text)),
        Value::Array(items) => measure_members(items.iter().map(|item| (0, item)), depth),
        Value::Object(fields) => {
            measure_members(fields.iter().map(|(key, value)| (quoted(key) + 1, value)), depth)
        }
    }
}

fn measure_members<'v>(
    mut members: impl Iterator<Item = (usize, &'v Value)>,
    depth: usize,
) -> Result<usize, Excess> {
    let depth = depth.checked_sub(1).ok_or(Excess::Depth)?;
    let bytes = members.try_fold(1, |bytes, (label, value)| {
        within_limit(bytes + label + measure_within(value, depth)? + 1)
    })?;
    Ok(bytes.max(2))
}

fn quoted(text: &str) -> usize {
    let width = |byte| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' | 0x08 | 0x0c => 2,
        ..0x20 => 6,
        _ => 1,
    };
    2 + text.bytes().map(width).sum::<usize>()
}

pub(super) fn within_limit(bytes: usize) -> Result<usize, Excess> {
    if bytes <= VALUE_BYTES_MAX { Ok(bytes) } else { Err(Excess::Bytes) }
}

pub(super) fn normalize(value: &mut Value) {
    match value {
        Value::Number(number) => {
            if let Some(whole) = whole(number) {
                *number = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(fields) => {
            // `serde_json` keeps the order in which the keys came.
            fields.sort_keys();
            fields.values_mut().for_each(normalize);
        }
        _ => {}
    }
}

pub(super) fn object<K: Into<String>>(fields: impl IntoIterator<Item = (K, Value)>) -> Value {
    let mut fields: Map<_, _> =
        fields.into_iter().map(|(key, value)| (key.into(), value)).collect();
    fields.sort_keys();
    fields.into()
}

/// The fields of `below`, if it has any, with those of `top` laid over them.
pub(super) fn overlay(below: &Value, top: Map<String, Value>) -> Value {
    object(below.as_object().cloned().into_iter().flatten().chain(top))
}

/// Reads JSON text from outside the run. `None` if it is not JSON.
pub(super) fn parse(text: &str) -> Option<Value> {
    let mut value = serde_json::from_str(text).ok()?;
    normalize(&mut value);
    Some(value)
}

/// The number as a 64-bit integer, if it is one by value.
pub(super) fn whole(number: &Number) -> Option<i64> {
    if !number.is_f64() {
        return number.as_i64();
    }
    let float = number.as_f64()?;
    (float.fract() == 0.0 && float.abs() < i64::MAX as f64).then_some(float as i64)
}

pub(super) fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(holds) => *holds,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => {
            let text = text.trim();
            !["", "false", "no", "0"].iter().any(|word| text.eq_ignore_ascii_case(word))
        }
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// Only two numbers or two strings have an order.
pub(super) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Number(left), Value::Number(right)) => {
            // Floats tie on large integers that differ; the exact integer parts then decide.
            let exact = |n: &Number| n.as_i128().or(n.as_f64().map(|float| float as i128));
            let rough = left.as_f64().partial_cmp(&right.as_f64())?;
            Some(rough.then(exact(left).cmp(&exact(right))))
        }
        _ => None,
    }
}

/// Lists and objects equal nothing, not even themselves.
pub(super) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        _ => order(left, right) == Some(Ordering::Equal),
    }
}

/// A string as it is, null as nothing, the rest as compact JSON.
pub(super) fn printed(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// A value for a message: a scalar's start, or the kind of a structure.
pub(super) fn shown(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        Value::String(text) => format!("{:?}", clipped(text)),
        scalar => scalar.to_string(),
    }
}

pub(super) fn clipped(text: &str) -> String {
    match &text[..text.floor_char_boundary(SHOWN_BYTES_MAX)] {
        start if start.len() < text.len() => format!("{start}…"),
        all => all.into(),
    }
}
