//! One key, and what it seals: AES-256-GCM with a random nonce.

use std::fmt;

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use botferry_types::Digest;
use serde::{Deserialize, Serialize};

const KEY_BYTES: usize = 32;

/// Tells keys apart, and says nothing of their bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyId(String);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sealed {
    pub key: KeyId,
    nonce: String,
    ciphertext: String,
}

#[derive(Clone)]
pub struct Key([u8; KEY_BYTES]);

impl Key {
    pub fn random() -> Self {
        let mut bytes = [0; KEY_BYTES];
        aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
        Self(bytes)
    }

    pub fn parse(text: &str) -> Option<Self> {
        BASE64_STANDARD.decode(text.trim()).ok()?.try_into().ok().map(Self)
    }

    pub fn text(&self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub fn id(&self) -> KeyId {
        KeyId(Digest::of(self.0).hex()[..12].into())
    }

    /// The result opens only for the same `place`.
    pub fn seal(&self, place: &str, value: &str) -> Sealed {
        let mut bytes = value.as_bytes().to_vec();
        let nonce = self.cipher().seal_in_place_append_tag(Aad::from(place), &mut bytes);
        let nonce = BASE64_STANDARD.encode(nonce.expect("a secret is short").as_ref());
        Sealed { key: self.id(), nonce, ciphertext: BASE64_STANDARD.encode(bytes) }
    }

    pub fn open(&self, place: &str, sealed: &Sealed) -> Option<String> {
        let nonce = BASE64_STANDARD.decode(&sealed.nonce).ok()?;
        let nonce = Nonce::try_assume_unique_for_key(&nonce).ok()?;
        let mut bytes = BASE64_STANDARD.decode(&sealed.ciphertext).ok()?;
        let value = self.cipher().open_in_place(nonce, Aad::from(place), &mut bytes).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }

    fn cipher(&self) -> RandomizedNonceKey {
        RandomizedNonceKey::new(&AES_256_GCM, &self.0).expect("the key has the cipher's length")
    }
}
