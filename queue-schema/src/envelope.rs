//! How a message is framed and checked.

use std::{num::NonZeroU64, ops::RangeInclusive};

use botferry_types::{Digest, Hasher, RunId, RunKey, Tenant};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Address, Body, INLINE_BLOBS_MAX, INLINE_BYTES_MAX, MESSAGE_BYTES_MAX, MIN_SCHEMA_VERSION,
    RunMessage, SCHEMA_VERSION,
};

/// Asks a runner to claim and execute a run. The envelope is the same in every version.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Botferry run message")]
struct Envelope<'a> {
    #[schemars(range(min = MIN_SCHEMA_VERSION, max = SCHEMA_VERSION))]
    schema_version: u32,
    /// The fleet's mark when the message was sent.
    epoch: u64,
    tenant: Tenant,
    run_id: RunId,
    /// Counts the run's dispatches. Only the latest can be claimed.
    dispatch: NonZeroU64,
    /// SHA-256 of `VERSION/EPOCH/TENANT/RUN/DISPATCH/` and then the body's bytes as they stand.
    checksum: Digest,
    #[serde(borrow)]
    #[schemars(with = "Body")]
    body: &'a RawValue,
}

#[derive(Deserialize)]
struct VersionOnly {
    schema_version: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the message is {0} bytes, over the limit of {MESSAGE_BYTES_MAX}")]
    TooLarge(usize),
    #[error("the message is of version {version}, and this build reads {window:?}")]
    OutsideWindow { version: u32, window: RangeInclusive<u32> },
    #[error("the message is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the message does not match its checksum")]
    Checksum,
    #[error("the message holds over {INLINE_BLOBS_MAX} blobs or {INLINE_BYTES_MAX} bytes inline")]
    TooMuchInline,
}

fn checksum(version: u32, epoch: u64, address: &Address, body: &RawValue) -> Digest {
    let mut hasher = Hasher::default();
    hasher.update(format!("{version}/{epoch}/{address}/"));
    hasher.update(body.get());
    hasher.finish()
}

impl RunMessage {
    pub fn encode(&self) -> Vec<u8> {
        let body = serde_json::value::to_raw_value(&self.body).expect("a body is plain data");
        let envelope = Envelope {
            schema_version: self.version,
            epoch: self.epoch,
            tenant: self.address.key.tenant.clone(),
            run_id: self.address.key.run_id.clone(),
            dispatch: self.address.dispatch.try_into().expect("dispatches count from 1"),
            checksum: checksum(self.version, self.epoch, &self.address, &body),
            body: &body,
        };
        serde_json::to_vec(&envelope).expect("an envelope is plain data")
    }

    pub fn decode(bytes: &[u8], window: RangeInclusive<u32>) -> Result<Self, DecodeError> {
        if bytes.len() > MESSAGE_BYTES_MAX {
            return Err(DecodeError::TooLarge(bytes.len()));
        }
        let VersionOnly { schema_version } = serde_json::from_slice(bytes)?;
        if !window.contains(&schema_version) {
            return Err(DecodeError::OutsideWindow { version: schema_version, window });
        }
        let envelope: Envelope = serde_json::from_slice(bytes)?;
        let key = RunKey { tenant: envelope.tenant, run_id: envelope.run_id };
        let address = Address { key, dispatch: envelope.dispatch.get() };
        let body: Body = serde_json::from_str(envelope.body.get())?;
        if checksum(schema_version, envelope.epoch, &address, envelope.body) != envelope.checksum {
            return Err(DecodeError::Checksum);
        }
        let inline_bytes: usize = body.inline.iter().map(|blob| blob.gzip.len()).sum();
        if body.inline.len() > INLINE_BLOBS_MAX || inline_bytes > INLINE_BYTES_MAX {
            return Err(DecodeError::TooMuchInline);
        }
        Ok(Self { version: schema_version, address, epoch: envelope.epoch, body })
    }
}

/// The JSON Schema of a message, as checked in at `run-message.schema.json`.
pub fn json_schema() -> String {
    let mut schema = schemars::schema_for!(Envelope).to_value();
    schema.sort_all_objects();
    format!("{schema:#}\n")
}
