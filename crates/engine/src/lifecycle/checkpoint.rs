//! How a run's record refers to values and to the interpreter's state.
//!
//! The record is rewritten at every step, so it keeps only small, recent things. The rest moves to
//! blobs, which must be stored before a record that names them.

use std::collections::BTreeMap;

use botferry_types::Digest;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::graph::Changes;

/// A larger value gets a blob of its own.
const VALUE_INLINE_BYTES_MAX: usize = 16 << 10;
/// Rewriting this much at each step still costs less than an upload.
const RECENT_BYTES_MAX: usize = 32 << 10;

/// A JSON value: in place if it is small, and in the blob store if not.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    Json(Box<RawValue>),
    Blob(Digest),
}

impl Stored {
    /// The same wherever the value is kept.
    pub fn digest(&self) -> Digest {
        match self {
            Self::Json(json) => Digest::of(json.get()),
            Self::Blob(digest) => *digest,
        }
    }
}

/// Contents that are named already, and have yet to be stored.
#[derive(Debug, Default)]
pub struct Spill(pub BTreeMap<Digest, Bytes>);

impl Spill {
    pub fn store(&mut self, value: &impl Serialize) -> Stored {
        self.store_json(serde_json::to_string(value).expect("a value is plain data"))
    }

    fn store_json(&mut self, json: String) -> Stored {
        if json.len() <= VALUE_INLINE_BYTES_MAX {
            Stored::Json(RawValue::from_string(json).expect("callers pass serialized JSON"))
        } else {
            Stored::Blob(self.add(json.into_bytes()))
        }
    }

    pub(crate) fn add(&mut self, content: Vec<u8>) -> Digest {
        let digest = Digest::of(&content);
        self.0.insert(digest, content.into());
        digest
    }
}

/// `None` hides an entry of an older part.
type Slots = BTreeMap<String, Option<Stored>>;

fn bytes_of(slots: &Slots) -> usize {
    let bytes = |slot: &Option<Stored>| match slot {
        Some(Stored::Json(json)) => json.get().len() + 16,
        _ => 88,
    };
    slots.iter().map(|(key, slot)| key.len() + bytes(slot)).sum()
}

/// The interpreter's entries: `parts`, oldest first, with `recent` laid over them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checkpoint {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Digest>,
    #[serde(skip_serializing_if = "Slots::is_empty")]
    recent: Slots,
}

/// The content of a part's blob.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Part {
    #[serde(rename = "v1")]
    V1(Slots),
}

impl Part {
    fn slots(&self) -> &Slots {
        let Self::V1(slots) = self;
        slots
    }
}

/// A checkpoint with its parts in hand. Each part is over twice the size of the next, so there are
/// few, and an entry is rewritten only a few times however long the run is.
#[derive(Debug, Default)]
pub struct OpenCheckpoint {
    head: Checkpoint,
    parts: Vec<Part>,
}

impl OpenCheckpoint {
    /// `parts` are the contents of `head.parts`, in order.
    pub fn new(head: Checkpoint, parts: Vec<Part>) -> Self {
        Self { head, parts }
    }

    pub fn head(&self) -> &Checkpoint {
        &self.head
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Stored)> {
        let mut newest = BTreeMap::new();
        newest.extend(self.parts.iter().flat_map(Part::slots).chain(&self.head.recent));
        newest.into_iter().filter_map(|(key, slot)| Some((key.as_str(), slot.as_ref()?)))
    }

    pub fn apply(&mut self, changes: Changes, spill: &mut Spill) {
        for (key, json) in changes {
            if json.is_some() || self.is_in_a_part(&key) {
                self.head.recent.insert(key, json.map(|json| spill.store_json(json)));
            } else {
                self.head.recent.remove(&key);
            }
        }
        if bytes_of(&self.head.recent) > RECENT_BYTES_MAX {
            self.move_recent_to_a_part(spill);
        }
    }

    fn is_in_a_part(&self, key: &str) -> bool {
        self.parts.iter().any(|part| part.slots().contains_key(key))
    }

    fn move_recent_to_a_part(&mut self, spill: &mut Spill) {
        let mut slots = std::mem::take(&mut self.head.recent);
        while let Some(Part::V1(mut older)) =
            self.parts.pop_if(|older| bytes_of(older.slots()) <= 2 * bytes_of(&slots))
        {
            self.head.parts.pop();
            older.append(&mut slots);
            slots = older;
        }
        slots.retain(|key, slot| slot.is_some() || self.is_in_a_part(key));
        let part = Part::V1(slots);
        self.head.parts.push(spill.add(serde_json::to_vec(&part).expect("a part is plain data")));
        self.parts.push(part);
    }
}
