//! What the edges gave a node, as the journal keeps it for people to read.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Operation, value};

/// A large value is some output that the journal has already, and every branch would repeat it.
const GIVEN_BYTES_MAX: usize = 8 << 10;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Given {
    pub node: String,
    pub key: String,
    pub input: Map<String, Value>,
    /// The fields that did not fit, each with about its size in bytes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<String, usize>,
}

impl Given {
    pub(super) fn of(Operation { node, key, .. }: Operation, fields: &Map<String, Value>) -> Self {
        let mut given = Self { node, key, input: Map::new(), left_out: BTreeMap::new() };
        let mut room = GIVEN_BYTES_MAX;
        for (name, field) in fields {
            let bytes = value::measure(field).unwrap_or(value::VALUE_BYTES_MAX);
            if bytes <= room {
                room -= bytes;
                given.input.insert(name.clone(), field.clone());
            } else {
                given.left_out.insert(name.clone(), bytes);
            }
        }
        given
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_past_the_limit_is_named_and_later_ones_are_kept() {
        let given = |bytes: usize| {
            let (run_id, text) = ("run".parse().unwrap(), String::new);
            let quotes = value::measure(&"".into()).unwrap();
            let fields = [("a".into(), "x".repeat(bytes - quotes).into()), ("b".into(), 1.into())];
            let operation = Operation { run_id, node: text(), kind: text(), key: text() };
            let Given { input, left_out, .. } = Given::of(operation, &Map::from_iter(fields));
            (String::from_iter(input.keys().cloned()), String::from_iter(left_out.into_keys()))
        };
        assert_eq!(given(GIVEN_BYTES_MAX), ("a".into(), "b".into()));
        assert_eq!(given(GIVEN_BYTES_MAX + 1), ("b".into(), "a".into()));
    }
}
