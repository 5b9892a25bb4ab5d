//! JSON per launch: the plain way to ship a bundle, which Botferry's way is compared with.
//!
//! A launch encodes all files as base64 in one JSON document, hashes it and uploads it. An attempt
//! downloads it, verifies it and writes the files. Only that is timed: there is no queue, database
//! or HTTP hop, nothing is flushed to disk, and the files are removed after the clock has stopped.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::bucket::Bucket;

#[derive(Serialize, Deserialize)]
struct Member<'a> {
    path: PathBuf,
    executable: bool,
    #[serde(borrow)]
    content: Cow<'a, str>,
}

/// Ships `bundle` once, into a new directory below `scratch`.
pub async fn time(bundle: &Path, bucket: &Bucket, scratch: &Path) -> Result<Duration> {
    let collection = tempfile::tempdir_in(scratch)?;
    let began = Instant::now();
    let digest = publish(bundle, bucket).await?;
    materialize(&digest, bucket, collection.path()).await?;
    let time = began.elapsed();
    ensure!(encode(collection.path())? == encode(bundle)?, "JSON per launch changed the files");
    Ok(time)
}

fn key(digest: &str) -> String {
    format!("baseline/{digest}.json")
}

async fn publish(bundle: &Path, bucket: &Bucket) -> Result<String> {
    let document = encode(bundle)?;
    let digest = hex::encode(Sha256::digest(&document));
    bucket.put(&key(&digest), document).await?;
    Ok(digest)
}

fn encode(bundle: &Path) -> Result<Vec<u8>> {
    let mut members = Vec::new();
    for (path, metadata) in files_below(bundle)? {
        members.push(Member {
            path: path.strip_prefix(bundle)?.into(),
            executable: metadata.mode() & 0o100 != 0,
            content: BASE64_STANDARD.encode(fs::read(&path)?).into(),
        });
    }
    Ok(serde_json::to_vec(&members)?)
}

async fn materialize(digest: &str, bucket: &Bucket, collection: &Path) -> Result<()> {
    let document = bucket.get(&key(digest)).await?;
    ensure!(hex::encode(Sha256::digest(&document)) == digest, "the document is damaged");
    let mut directory = PathBuf::new();
    for Member { path, executable, content } in serde_json::from_slice::<Vec<_>>(&document)? {
        let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_inside, "{} leaves the collection", path.display());
        let path = collection.join(path);
        if let Some(parent) = path.parent().filter(|parent| *parent != directory) {
            fs::create_dir_all(parent)?;
            directory = parent.into();
        }
        let mode = if executable { 0o755 } else { 0o644 };
        let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        file.write_all(&BASE64_STANDARD.decode(&*content)?)?;
    }
    Ok(())
}

/// Every regular file, sorted by path.
pub fn files_below(root: &Path) -> Result<Vec<(PathBuf, fs::Metadata)>> {
    let (mut files, mut directories) = (Vec::new(), vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            if metadata.is_dir() {
                directories.push(entry.path());
            } else if metadata.is_file() {
                files.push((entry.path(), metadata));
            }
        }
    }
    files.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(files)
}
