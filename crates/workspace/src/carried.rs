//! Small packs and pages that ride in a [`crate::Saved`], so that a small save uploads nothing.
//!
//! They are named by their digests like any other, and a read looks here before it asks the store.

use std::{collections::BTreeMap, io};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use botferry_types::Digest;
use serde::{Deserialize, Serialize};

use crate::Blobs;

/// One pack rides at most. Each save writes it anew, with the entries of the files in it.
pub(crate) const CARRIED_PACK_BYTES_MAX: usize = 8 << 10;
pub(crate) const CARRIED_FILES_MAX: usize = 32;
/// Holds the entries of those files. Pages halve from one to the next, so all weigh under twice this.
pub(crate) const CARRIED_PAGE_WEIGHT_MAX: usize = 12 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub(crate) struct Carried(pub BTreeMap<Digest, Vec<u8>>);

impl Carried {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn over<'a>(&self, store: &'a mut dyn Blobs) -> Carrier<'a> {
        Carrier { carried: self.clone(), takes_more: false, store }
    }
}

impl TryFrom<Vec<String>> for Carried {
    type Error = base64::DecodeError;

    fn try_from(texts: Vec<String>) -> Result<Self, Self::Error> {
        let decode = |text| BASE64_STANDARD.decode(text).map(|blob| (Digest::of(&blob), blob));
        texts.into_iter().map(decode).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Carried> for Vec<String> {
    fn from(carried: Carried) -> Self {
        carried.0.into_values().map(|blob| BASE64_STANDARD.encode(blob)).collect()
    }
}

pub(crate) struct Carrier<'a> {
    pub carried: Carried,
    pub takes_more: bool,
    store: &'a mut dyn Blobs,
}

impl Carrier<'_> {
    pub fn keep(&mut self, content: Vec<u8>, is_small: bool) -> io::Result<Digest> {
        if !(is_small && self.takes_more) {
            return self.put(content);
        }
        let digest = Digest::of(&content);
        self.carried.0.insert(digest, content);
        Ok(digest)
    }
}

impl Blobs for Carrier<'_> {
    fn put(&mut self, content: Vec<u8>) -> io::Result<Digest> {
        self.store.put(content)
    }

    fn settle(&mut self) -> io::Result<()> {
        self.store.settle()
    }

    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>> {
        self.carried.0.get(digest).map_or_else(|| self.store.get(digest), |blob| Ok(blob.clone()))
    }
}
