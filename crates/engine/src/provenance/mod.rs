//! Where a run's files came from.
//!
//! Records live in the journal, in batches that form a hash chain. Each record names its
//! predecessor by digest and place. The run's [`Index`] only says where the newest record of each
//! path is, so a question reads a few events however long the journal is.
//!
//! An origin is recorded only if it is known. All else is a gap, which no older record outranks.

mod audit;
mod baseline;
mod claims;
mod index;
mod judge;
mod names;
mod record;
mod recorder;
mod resolve;
mod writers;

pub use audit::{Audit, Flaw};
pub use baseline::Baseline;
use botferry_types::Digest;
pub use claims::{CLAIMS_BYTES_MAX, Claims, Places};
pub use index::Index;
pub use judge::Scan;
pub use names::{Mask, path_asked};
pub use record::{
    AnswerEvidence, Batch, Cause, FileOperation, FileRecord, Gap, GapCode, GapReason, Link, Origin,
    Producer, Record, Root, Sha256, Source,
};
pub use recorder::{Artifact, Occasion, Recorder};
pub use resolve::{CHAIN_DEFAULT, CHAIN_MAX, Journals, Query, Resolution, Verdict, resolve};
pub use writers::{Authorship, Writers};

/// Reads content that is verified against its digest.
pub trait Blobs {
    type Error: From<Damage>;

    fn get(&mut self, digest: &Digest) -> Result<&[u8], Self::Error>;
}

/// What is stored is not what was written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub String);

/// How every blob of this module is stored.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
enum Versioned<T> {
    #[serde(rename = "v1")]
    V1(T),
}

fn encode(content: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned::V1(content)).expect("plain data")
}

fn decode<T: serde::de::DeserializeOwned>(digest: &Digest, blob: &[u8]) -> Result<T, Damage> {
    let parsed = serde_json::from_slice(blob);
    let Versioned::V1(content) = parsed.map_err(|error| Damage(format!("{digest}: {error}")))?;
    Ok(content)
}

fn load<T: serde::de::DeserializeOwned, B: Blobs>(
    blobs: &mut B,
    digest: &Digest,
) -> Result<T, B::Error> {
    Ok(decode(digest, blobs.get(digest)?)?)
}
