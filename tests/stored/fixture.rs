//! A fixture's files, and how they become a deployment again.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use botferry_harness::{Cluster, Directory};
use botferry_tests::{Bucket, Site, write_file};
use mongodb::bson::Document;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::database::{database, restore};

pub const MANIFEST: &str = "manifest.json";
pub const EXPORT: &str = "export.tar";
pub const PACKED_BOT: &str = "small.botz";
/// Embedded, the directory of this name in `BOTFERRY_HOME`.
pub const STORE: &str = "store";
/// On a cluster, the bucket.
pub const BLOBS: &str = "store/blobs";
pub const SQLITE: &str = "store/runs.sqlite";
pub const DATABASE: &str = "database.bson";
pub const MARKER: &str = "v1/marker";

#[derive(Clone, Copy, PartialEq)]
pub enum Deployment {
    Embedded,
    Cluster,
}

impl Deployment {
    fn archive(self) -> &'static str {
        match self {
            Self::Embedded => "embedded.tar.gz",
            Self::Cluster => "cluster.tar.gz",
        }
    }
}

/// What the maker of a fixture knew.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// Commands that only read, each with the JSON that it printed.
    pub answers: BTreeMap<String, Value>,
    pub token: String,
    /// The run of [`EXPORT`].
    pub exported: String,
    /// A run of `job`, at its question.
    pub paused: String,
    /// It waits for the concurrency key of the paused run.
    pub waiting: String,
    /// Its runner was killed.
    pub running: String,
    pub queued: Vec<String>,
    /// What RabbitMQ held: each message's id and body.
    pub messages: Vec<(Option<String>, String)>,
}

pub struct Fixture {
    pub deployment: Deployment,
    pub directory: Directory,
    pub manifest: Manifest,
}

pub fn in_suite(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("stored").join(path)
}

/// Every file below a directory, by its path from there.
pub fn files(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            let inner = files(&entry.path()).into_iter();
            found.extend(inner.map(|(path, content)| (format!("{name}/{path}"), content)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

pub fn copy_tree(from: &Path, to: &Path) {
    for (path, content) in files(from) {
        write_file(&to.join(path), content);
    }
}

/// The bucket's objects by their keys, which are those of an embedded store's files.
pub async fn objects(bucket: &Bucket) -> BTreeMap<String, Vec<u8>> {
    let mut objects = BTreeMap::new();
    for key in bucket.objects().await.into_keys().chain([MARKER.into()]) {
        objects.insert(key.clone(), bucket.get(&key).await);
    }
    objects
}

fn tar(directory: &Path, arguments: &[&str], archive: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.current_dir(directory).args(arguments).arg("--file").arg(archive).args(members);
    assert!(tar.status().unwrap().success());
}

impl Fixture {
    /// A copy of each generation, of which there is at least one.
    pub fn committed(deployment: Deployment) -> Vec<Self> {
        let generations = fs::read_dir(in_suite("fixtures")).unwrap();
        let fixtures = Vec::from_iter(generations.map(|generation| {
            let directory = Directory::new().unwrap();
            let archive = generation.unwrap().path().join(deployment.archive());
            tar(&directory, &["--extract", "--gzip"], &archive, &[]);
            let manifest = serde_json::from_slice(&fs::read(directory.join(MANIFEST)).unwrap());
            Self { deployment, manifest: manifest.unwrap(), directory }
        }));
        assert!(!fixtures.is_empty());
        fixtures
    }

    pub fn keep_as(&self, generation: &str) {
        let archive = in_suite("fixtures").join(generation).join(self.deployment.archive());
        assert!(!archive.exists(), "{} exists, and must not change", archive.display());
        fs::create_dir_all(archive.parent().unwrap()).unwrap();
        let ownerless = ["--create", "--gzip", "--sort=name", "--owner=:0", "--group=:0"];
        tar(&self.directory, &[&ownerless[..], &["--numeric-owner"]].concat(), &archive, &["."]);
    }

    pub fn read(&self, path: &str) -> Vec<u8> {
        fs::read(self.directory.join(path)).unwrap()
    }

    pub fn dump(&self) -> Document {
        Document::from_reader(&self.read(DATABASE)[..]).unwrap()
    }

    pub fn restore_embedded(&self) -> Site {
        let site = Site::embedded();
        copy_tree(&self.directory.join(STORE), &home(&site).join(STORE));
        site
    }

    /// The database and the bucket, with no process and an empty broker.
    pub async fn restore_cluster(&self) -> Cluster {
        let cluster = Cluster::shared().await.unwrap();
        restore(&database(&cluster).await, &self.dump()).await;
        let bucket = Bucket::of(&cluster);
        bucket.create().await;
        for (key, content) in files(&self.directory.join(BLOBS)) {
            bucket.put(&key, content).await;
        }
        cluster
    }
}

/// An embedded site's `BOTFERRY_HOME`.
pub fn home(site: &Site) -> PathBuf {
    site.directory.join("store")
}
