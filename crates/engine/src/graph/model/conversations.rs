//! Finds the blobs in which a checkpoint's conversations are kept.

use botferry_types::Digest;
use serde_json::Value;

use crate::graph::store::{Kind, kind_of};

/// Where a session and a consultation hold what a backend saved.
const PLACES: [&str; 3] = ["/conversation", "/main/conversation", "/aside/conversation"];

pub fn holds_conversations(entry_key: &str) -> bool {
    matches!(kind_of(entry_key), Some(Kind::Session | Kind::Consultation))
}

/// Of an entry that [`holds_conversations`]. Each digest that a backend saves is a blob's.
pub fn conversation_blobs(entry: &Value) -> Vec<Digest> {
    let mut unread: Vec<_> = PLACES.iter().filter_map(|place| entry.pointer(place)).collect();
    let mut blobs = Vec::new();
    while let Some(value) = unread.pop() {
        match value {
            Value::String(text) => blobs.extend(text.parse::<Digest>()),
            Value::Array(items) => unread.extend(items),
            Value::Object(members) => unread.extend(members.values()),
            _ => {}
        }
    }
    blobs
}
