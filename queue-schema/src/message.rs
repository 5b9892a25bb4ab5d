//! What a message says.

use std::{fmt, str::FromStr};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use botferry_types::{Digest, PoolName, RunKey};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunMessage {
    /// That of its run: the lowest that can express it.
    pub version: u32,
    pub address: Address,
    pub epoch: u64,
    pub body: Body,
}

/// One dispatch of one run. As text, `TENANT/RUN/DISPATCH`, it is the broker's message id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub key: RunKey,
    pub dispatch: u64,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.key, self.dispatch)
    }
}

impl FromStr for Address {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (key, dispatch) = text.rsplit_once('/').ok_or(())?;
        Ok(Self { key: key.parse().map_err(drop)?, dispatch: dispatch.parse().map_err(drop)? })
    }
}

/// The code to run. Everything that it names is in the blob store before the message is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Body {
    pub pool: PoolName,
    pub snapshot: Digest,
    pub plan: Digest,
    /// Copies of small blobs, which save the runner a download.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = crate::INLINE_BLOBS_MAX))]
    pub inline: Vec<InlineBlob>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InlineBlob {
    /// Of the content, before compression.
    pub digest: Digest,
    /// The content, gzipped, in base64.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    #[schemars(with = "String")]
    pub gzip: Bytes,
}

fn to_base64<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let text = String::deserialize(deserializer)?;
    BASE64_STANDARD.decode(text).map(Bytes::from).map_err(D::Error::custom)
}
