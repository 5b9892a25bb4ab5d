//! Unpacked layers that no attempt is using. An attempt takes one by rename, and so has it alone.
//!
//! A spare's name is the seal that it got when it was unpacked and verified. The seal is checked
//! after each taking, so it covers what the last attempt did, and what happened since. It reads no
//! file, so spares exist only where tools cannot open one for writing, and only until the next boot.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt as _,
    path::{Path, PathBuf},
};

use botferry_bundle::LayerRef;
use botferry_types::Tenant;
use botferry_workspace::{Seal, remove_tree};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// The ending of a tree that is being removed.
pub const EVICTED: &str = "evicted";

pub struct Spares {
    directory: PathBuf,
    /// `None` where no spare could be trusted.
    boot: Option<String>,
}

/// Where one tenant's spares of one layer lie.
pub struct Shelf {
    directory: PathBuf,
    subject: String,
}

/// A tree in an attempt's collection that can be a spare afterwards.
pub struct Loan {
    tree: PathBuf,
    home: PathBuf,
    /// What it adds to the cache: nothing if it came from there.
    pub new_bytes: Option<u64>,
}

impl Spares {
    pub fn new(directory: PathBuf, are_tools_confined: bool) -> Self {
        Self { directory, boot: fs::read_to_string(BOOT_ID).ok().filter(|_| are_tools_confined) }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn shelf(&self, tenant: &Tenant, layer: &LayerRef) -> Option<Shelf> {
        let name = format!("{tenant}.{}", layer.digest.hex());
        let subject = format!("{} {name} {} {}\n", self.boot.as_ref()?, layer.files, layer.bytes);
        Some(Shelf { directory: self.directory.join(name), subject })
    }
}

impl Shelf {
    /// Moves a sound spare to `into`, if there is one.
    pub fn take(&self, into: &Path) -> io::Result<Option<Loan>> {
        for spare in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let home = spare.path();
            // Another attempt may be faster.
            let Some(seal) = seal_of(&home).filter(|_| fs::rename(&home, into).is_ok()) else {
                continue;
            };
            if seal.holds(into, &self.subject) {
                return Ok(Some(Loan { tree: into.into(), home, new_bytes: None }));
            }
            tracing::info!(spare = ?home, "dropping a spare tree that may have changed");
            remove_tree(into)?;
        }
        Ok(None)
    }

    /// `tree` has just been unpacked and verified.
    pub fn adopt(&self, tree: &Path) -> Option<Loan> {
        let Seal { digest, disk_bytes } = Seal::set(tree, &self.subject).ok()?;
        let home = self.directory.join(format!("{disk_bytes}-{}", digest.hex()));
        Some(Loan { tree: tree.into(), home, new_bytes: Some(disk_bytes) })
    }
}

impl Loan {
    /// The attempt's tools are dead. If this fails, the tree goes with the attempt's directory.
    pub fn give_back(&self) {
        if fs::rename(&self.tree, &self.home).is_err() {
            let shelf = self.home.parent().expect("a spare lies on a shelf");
            let made = DirBuilder::new().recursive(true).mode(0o700).create(shelf);
            let _ = made.and_then(|()| fs::rename(&self.tree, &self.home));
        }
    }
}

/// `None` for what is left of an evicted spare.
pub fn seal_of(spare: &Path) -> Option<Seal> {
    let (disk_bytes, hex) = spare.file_name()?.to_str()?.split_once('-')?;
    Some(Seal {
        digest: format!("sha256:{hex}").parse().ok()?,
        disk_bytes: disk_bytes.parse().ok()?,
    })
}

/// The spare loses its name first, so that no attempt takes a tree that is being removed.
pub fn evict(spare: &Path) -> io::Result<()> {
    let evicted = spare.with_extension(EVICTED);
    fs::rename(spare, &evicted)?;
    remove_tree(&evicted)
}

#[cfg(test)]
mod tests {
    use botferry_types::Digest;

    use super::*;

    #[test]
    fn a_spare_serves_one_attempt_of_its_own_tenant_layer_and_boot() {
        let scratch = tempfile::tempdir().unwrap();
        let (directory, tree) = (scratch.path().join("spares"), scratch.path().join("tree"));
        let layer = |content| LayerRef {
            name: "bot".into(),
            digest: Digest::of(content),
            bytes: 2048,
            files: 1,
        };
        let shelf = |boot: &str, tenant: &str, content| {
            let spares = Spares { directory: directory.clone(), boot: Some(boot.into()) };
            spares.shelf(&tenant.parse().unwrap(), &layer(content)).unwrap()
        };
        let own = shelf("first", "one", "a");
        let stock = || {
            fs::create_dir(&tree).unwrap();
            fs::write(tree.join("file"), "a").unwrap();
            own.adopt(&tree).unwrap().give_back();
            assert!(!tree.exists());
        };

        for other in
            [shelf("second", "one", "a"), shelf("first", "two", "a"), shelf("first", "one", "b")]
        {
            stock();
            fs::rename(&own.directory, &other.directory).unwrap();
            assert!(other.take(&tree).unwrap().is_none() && !tree.exists());
        }
        stock();
        assert!(own.take(&tree).unwrap().is_some() && tree.join("file").exists());
        assert!(own.take(&scratch.path().join("second")).unwrap().is_none());
        assert!(Spares::new(directory, false).shelf(&Tenant::default(), &layer("a")).is_none());
    }
}
