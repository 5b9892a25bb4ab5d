//! A collection on disk, and bots to put in it.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use botferry_bundle::*;
use botferry_types::Coded;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

pub struct Disk(TempDir);

impl Disk {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(path, content)| disk.write(path, content));
        disk
    }

    /// Holds only `bot/main.bot`.
    pub fn with_bot() -> Self {
        Self::with(&[("bot/main.bot", &leaf("hello"))])
    }

    pub fn at(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        fs::write(self.at(path), content).unwrap();
    }

    pub fn write_sparse(&self, path: &str, bytes: u64) {
        File::create(self.at(path)).unwrap().set_len(bytes).unwrap();
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.at(path), Permissions::from_mode(mode)).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(self.at(target), self.at(path)).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.at(from), self.at(to)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.at(path)).unwrap();
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::new(Some(self.at("")))
    }

    pub fn named(&self, name: &str) -> Result<Frozen, FreezeError> {
        freeze_named(&self.catalog(), name)
    }

    pub fn path(&self, path: &str) -> Result<Frozen, FreezeError> {
        freeze_path(&self.at(path))
    }
}

pub fn leaf(word: &str) -> String {
    format!("tool say:\n  command: `echo {word}`\n\nworkflow w:\n  entry: say\n  say -> done\n")
}

pub fn calling(source: &str) -> String {
    format!(
        "subbot child:\n  source: \"{source}\"\n\nworkflow w:\n  entry: child\n  child -> done\n"
    )
}

pub fn including(file: &str) -> String {
    format!(
        "schema reply:\n  ok: bool\n\nprompt ask:\n  {{{{include \"{file}\"}}}}\n\n\
         human gate:\n  output: reply\n  instructions: ask\n\n\
         workflow w:\n  entry: gate\n  gate -> done\n"
    )
}

pub fn paths(frozen: &Frozen) -> Vec<&str> {
    frozen.files.iter().map(|file| file.path.as_str()).collect()
}

pub fn tars(frozen: &Frozen) -> Vec<bytes::Bytes> {
    frozen.layers.iter().map(|layer| layer.tar.clone()).collect()
}

/// The plan as text, after checking that the layers alone give the same one.
#[track_caller]
pub fn plan(frozen: &Frozen) -> String {
    let diagnostics = &frozen.compilation.diagnostics;
    let plan = frozen.compilation.plan.as_ref().unwrap_or_else(|| panic!("{diagnostics:#?}"));
    let snapshot = Snapshot::from_bytes(&frozen.snapshot.to_bytes()).unwrap();
    let thawed = thaw(&snapshot, tars(frozen)).unwrap();
    assert_eq!(thawed.compilation.plan.as_ref(), Some(plan));
    assert_eq!(&thawed.compilation.diagnostics, diagnostics);
    assert_eq!((&thawed.files, &thawed.bot), (&frozen.files, &frozen.bot));
    String::from_utf8(plan.to_bytes()).unwrap()
}

#[track_caller]
pub fn assert_does_not_compile(frozen: &Frozen, mentioning: &str) {
    let diagnostics = &frozen.compilation.diagnostics;
    assert!(frozen.compilation.plan.is_none());
    assert!(diagnostics.iter().any(|found| found.message.contains(mentioning)), "{diagnostics:#?}");
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, FreezeError>, code: &str, mentioning: &str) {
    let Err(error) = result else { panic!("expected {code}") };
    assert_eq!(error.code(), code, "{error}");
    assert!(error.to_string().contains(mentioning), "{error}");
}

pub fn mode(path: &Path) -> u32 {
    fs::symlink_metadata(path).unwrap().permissions().mode() & 0o7777
}

/// Every file below a directory, with its content and mode.
pub fn files_below(directory: &Path) -> BTreeMap<String, (Vec<u8>, u32)> {
    let (mut files, mut pending) = (BTreeMap::new(), vec![directory.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let name = path.strip_prefix(directory).unwrap().to_str().unwrap().into();
            files.insert(name, (fs::read(&path).unwrap(), mode(&path)));
        }
    }
    files
}

/// Bytes that do not compress.
pub fn noise(length: usize) -> Vec<u8> {
    let mut state = 1_u64;
    let next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    std::iter::repeat_with(next).take(length).collect()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A tar entry as any program could write it. With mode 644 or 755, a regular one is canonical.
pub fn tar_entry(path: &[u8], kind: tar::EntryType, mode: u32, content: &[u8]) -> Vec<u8> {
    let mut entry = Vec::new();
    if path.len() > 100 {
        let name = [path, b"\0"].concat();
        entry = tar_entry(b"././@LongLink", tar::EntryType::GNULongName, 0o644, &name);
    }
    let short = &path[..path.len().min(100)];
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..short.len()].copy_from_slice(short);
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    entry.extend_from_slice(header.as_bytes());
    entry.extend_from_slice(content);
    entry.resize(entry.len().next_multiple_of(512), 0);
    entry
}

pub fn tar_file(path: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    tar_entry(path.as_bytes(), tar::EntryType::Regular, 0o644, content.as_ref())
}

pub fn tar_of(entries: &[Vec<u8>]) -> Vec<u8> {
    [entries.concat(), vec![0; 1024]].concat()
}

pub fn layer_ref(name: &str, tar: &[u8], files: usize) -> LayerRef {
    let digest = botferry_types::Digest::of(tar);
    LayerRef { name: name.into(), digest, bytes: tar.len() as u64, files }
}
