//! The blob store: immutable objects under content keys.

mod directory;
mod s3;

use async_trait::async_trait;
use botferry_types::{Digest, Tenant};
use bytes::Bytes;

pub use self::{directory::DirectoryBlobs, s3::S3Blobs};
use crate::StoreError;

/// Above a full collection that does not compress, with its tar headers.
pub const BLOB_STORED_BYTES_MAX: usize = 64 << 20;
/// The format's version.
const KEY_PREFIX: &str = "v1/";
const MARKER_KEY: &str = "v1/marker";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    Created,
    /// The key was taken, and its object is untouched.
    Existed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetched {
    Found(Bytes),
    /// The store itself said that the key does not exist. Any doubt is an error instead.
    Missing,
    /// Larger than anything that Botferry writes, and not read.
    Oversized,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub tenant: Tenant,
    pub digest: Digest,
    /// As stored.
    pub bytes: u64,
}

impl Object {
    fn at(key: &str, bytes: u64) -> Option<Self> {
        let (tenant, hex) = key.strip_prefix(KEY_PREFIX)?.split_once("/sha256/")?;
        let digest = format!("sha256:{hex}").parse().ok()?;
        Some(Self { tenant: tenant.parse().ok()?, digest, bytes })
    }
}

/// A write is durable and whole, or absent, when its call returns. Callers verify what they read.
#[async_trait]
pub trait BlobStore: Send + Sync {
    /// Creates the bucket or directory if it is missing. Safe to race.
    async fn prepare(&self) -> Result<(), StoreError>;

    async fn ping(&self) -> Result<(), StoreError>;

    async fn put(&self, tenant: &Tenant, digest: &Digest, stored: Bytes)
    -> Result<Put, StoreError>;

    /// Replaces an object that was read and found not to match its digest.
    async fn repair(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<(), StoreError>;

    async fn get(&self, tenant: &Tenant, digest: &Digest) -> Result<Fetched, StoreError>;

    /// Every object under a key that [`blob_key`] can give, in no order.
    async fn list(&self) -> Result<Vec<Object>, StoreError>;

    /// Deleting what is not there succeeds.
    async fn delete(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError>;

    /// The one object that is no blob, through which databases notice each other.
    async fn marker(&self) -> Result<Fetched, StoreError>;

    async fn set_marker(&self, marker: Bytes) -> Result<(), StoreError>;
}

pub fn blob_key(tenant: &Tenant, digest: &Digest) -> String {
    format!("{KEY_PREFIX}{tenant}/sha256/{}", digest.hex())
}
