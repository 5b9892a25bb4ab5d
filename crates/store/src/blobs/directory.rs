//! The blob store in a local directory.
//!
//! An object gets its name only once its bytes are on disk, so a name always means a whole object.
//! A missing root is an outage, as a missing bucket is: it says nothing about any key.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use botferry_types::{Digest, Tenant};
use bytes::Bytes;
use tempfile::NamedTempFile;

use super::{
    BLOB_STORED_BYTES_MAX, BlobStore, Fetched, KEY_PREFIX, MARKER_KEY, Object, Put, blob_key,
};
use crate::{
    StoreError,
    files::{create_private_directory, sync_directory},
    limits::check_size,
};

const STORE: &str = "the blob directory";

pub struct DirectoryBlobs {
    root: Arc<Path>,
}

impl DirectoryBlobs {
    /// Touches no file: [`BlobStore::prepare`] creates the directory.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let root = std::path::absolute(path).map_err(|error| StoreError::unusable(STORE, error))?;
        Ok(Self { root: root.into() })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let root = self.root.clone();
        let done = tokio::task::spawn_blocking(move || work(&root)).await;
        done.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            StoreError::unavailable(STORE, format!("{}: {error}", self.root.display()))
        })
    }

    /// Writes `stored` to a temporary file, which `publish` moves to the key's path.
    async fn write<T: Send + 'static>(
        &self,
        key: String,
        stored: Bytes,
        publish: fn(NamedTempFile, PathBuf) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        check_size(STORE, "a blob", stored.len(), BLOB_STORED_BYTES_MAX)?;
        self.blocking(move |root| {
            check_root(root)?;
            let path = root.join(key);
            let directory = path.parent().unwrap_or(root);
            create_private_directory(directory)?;
            let mut file = NamedTempFile::new_in(directory)?;
            file.write_all(&stored)?;
            file.as_file().sync_all()?;
            let published = publish(file, path.clone())?;
            // Also when the key was taken: its writer may not have got this far yet.
            sync_directory(directory)?;
            Ok(published)
        })
        .await
    }

    async fn read(&self, key: String) -> Result<Fetched, StoreError> {
        self.blocking(move |root| {
            let file = match File::open(root.join(key)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    return check_root(root).map(|()| Fetched::Missing);
                }
                opened => opened?,
            };
            let length = file.metadata()?.len();
            if length > BLOB_STORED_BYTES_MAX as u64 {
                return Ok(Fetched::Oversized);
            }
            let mut stored = Vec::with_capacity(length as usize);
            file.take(length).read_to_end(&mut stored)?;
            Ok(Fetched::Found(stored.into()))
        })
        .await
    }
}

fn overwrite(file: NamedTempFile, path: PathBuf) -> io::Result<()> {
    file.persist(path).map(drop).map_err(io::Error::from)
}

fn check_root(root: &Path) -> io::Result<()> {
    if fs::metadata(root)?.is_dir() { Ok(()) } else { Err(io::ErrorKind::NotADirectory.into()) }
}

fn unless_absent<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = unless_absent(fs::read_dir(directory))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.path())).collect()
}

#[async_trait]
impl BlobStore for DirectoryBlobs {
    async fn prepare(&self) -> Result<(), StoreError> {
        self.blocking(create_private_directory).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        self.blocking(check_root).await
    }

    async fn put(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<Put, StoreError> {
        self.write(blob_key(tenant, digest), stored, |file, path| {
            match file.persist_noclobber(path).map_err(io::Error::from) {
                Ok(_) => Ok(Put::Created),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(Put::Existed),
                Err(error) => Err(error),
            }
        })
        .await
    }

    async fn repair(
        &self,
        tenant: &Tenant,
        digest: &Digest,
        stored: Bytes,
    ) -> Result<(), StoreError> {
        self.write(blob_key(tenant, digest), stored, overwrite).await
    }

    async fn get(&self, tenant: &Tenant, digest: &Digest) -> Result<Fetched, StoreError> {
        self.read(blob_key(tenant, digest)).await
    }

    async fn list(&self) -> Result<Vec<Object>, StoreError> {
        self.blocking(|root| {
            check_root(root)?;
            let mut objects = Vec::new();
            for tenant in entries(&root.join(KEY_PREFIX))? {
                for file in entries(&tenant.join("sha256"))? {
                    let key = file.strip_prefix(root).ok().and_then(Path::to_str);
                    // A file can go between the listing and this look at it.
                    let found = key.zip(unless_absent(fs::metadata(&file))?);
                    objects.extend(found.and_then(|(key, about)| Object::at(key, about.len())));
                }
            }
            Ok(objects)
        })
        .await
    }

    async fn delete(&self, tenant: &Tenant, digest: &Digest) -> Result<(), StoreError> {
        let key = blob_key(tenant, digest);
        self.blocking(move |root| {
            check_root(root)?;
            unless_absent(fs::remove_file(root.join(key))).map(drop)
        })
        .await
    }

    async fn marker(&self) -> Result<Fetched, StoreError> {
        self.read(MARKER_KEY.into()).await
    }

    async fn set_marker(&self, marker: Bytes) -> Result<(), StoreError> {
        self.write(MARKER_KEY.into(), marker, overwrite).await
    }
}
