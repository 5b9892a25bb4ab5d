//! Random edits, captures, outages and recoveries, against the directory itself as the model.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use botferry_types::Digest;
use botferry_workspace::{WorkspaceError, list, read, remove_tree};
use fastrand::Rng;

use crate::support::*;

const NAMES: [&[u8]; 7] =
    [b"a", b"a.b", b"a b", b".git", b"\xff\xfe", b"caf\xc3\xa9\n", b"back\\slash"];

fn random_path(rng: &mut Rng, root: &Path) -> PathBuf {
    let names = (0..rng.usize(1..=3)).map(|_| OsStr::from_bytes(NAMES[rng.usize(..NAMES.len())]));
    root.join(names.collect::<PathBuf>())
}

/// Many edits are refused, by a mode or by what is in the way. Links lead nowhere.
pub fn edit(rng: &mut Rng, root: &Path, existing: &[PathBuf]) -> io::Result<()> {
    let path = match rng.choice(existing) {
        Some(path) if rng.u8(..3) > 0 => root.join(path),
        _ => random_path(rng, root),
    };
    let size = *rng.choice(&[0, 1, 1, 9, 9, 9, 700, 700, 5000, 300_000, MIB, MIB + 1]).unwrap();
    // Few seeds, so that contents repeat.
    let content = noise(rng.u64(..8), size);
    match rng.u8(..14) {
        0..=3 => fs::create_dir_all(path.parent().unwrap()).and(fs::write(path, content)),
        4 => File::options().append(true).open(path)?.write_all(&content),
        5 => {
            let file = File::options().write(true).open(path)?;
            let status = file.metadata()?;
            file.write_all_at(&[rng.u8(..)], rng.u64(..status.len().max(1)))?;
            file.set_modified(status.modified()?)
        }
        6 => remove_tree(&path),
        7 => remove_tree(&path).and(fs::create_dir_all(path)),
        8 => remove_tree(&path).and(fs::write(path, content)),
        9 => remove_tree(&path).and(symlink(format!("missing/{}", rng.u8(..3)), path)),
        10 => fs::rename(path, random_path(rng, root)),
        11 => fs::hard_link(path, random_path(rng, root)),
        12 => {
            let mode = *rng.choice(&[0, 0o111, 0o200, 0o444, 0o555, 0o700, 0o1777]).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode))
        }
        _ => {
            let age = Duration::new(rng.u64(..2_000_000_000), rng.u32(..1_000_000_000));
            File::open(path)?.set_modified(SystemTime::UNIX_EPOCH + age)
        }
    }
}

fn check(seed: u64) {
    println!("seed {seed}");
    let (mut rng, mut blobs) = (Rng::with_seed(seed), Memory::default());
    let mut workspace = Workspace::new();
    let mut before = snapshot(&workspace.dir);
    for step in 0..60 {
        let existing: Vec<_> = before.keys().cloned().collect();
        for _ in 0..rng.usize(..6) {
            let _ = edit(&mut rng, &workspace.dir, &existing);
        }
        if step % 20 == 10 {
            let_timestamps_settle();
        }
        if seed % 2 == 1 {
            workspace.tracker.carry_small_saves();
        }
        let now = snapshot(&workspace.dir);

        blobs.calls_left = (rng.u8(..4) == 0).then(|| rng.usize(..3));
        let outcome = workspace.tracker.capture(&mut blobs);
        blobs.calls_left = None;
        let changed = match outcome {
            Ok(saved) => saved.map(|saved| workspace.saved = saved).is_some(),
            Err(WorkspaceError::Blobs(_)) => workspace.capture(&mut blobs),
            Err(error) => panic!("{error:?}"),
        };
        assert_eq!(changed, now != before, "step {step}");
        assert_eq!(snapshot(&workspace.dir), now, "a capture leaves no trace");
        assert_eq!(workspace.saved.is_empty(), now.is_empty());

        let entries = list(&workspace.saved, &mut blobs).unwrap();
        let listed = entries.iter().map(|it| (&it.path, it.mode, it.sha256, &it.target));
        let seen = now.iter().map(|(path, it)| (path, it.mode & 0o7777, it.sha256, &it.target));
        assert_eq!(listed.collect::<Vec<_>>(), seen.collect::<Vec<_>>(), "step {step}");
        if let Some(entry) = rng.choice(&entries) {
            let mut content = Vec::new();
            let outcome = read(&workspace.saved, &entry.path, &mut blobs, &mut content);
            assert_eq!(outcome.ok().map(|()| Digest::of(content)), entry.sha256);
        }
        if rng.u8(..5) == 0 {
            workspace = workspace.recover(&mut blobs);
        }
        before = now;
    }
    workspace.recover(&mut blobs);
}

#[test]
fn any_history_restores_exactly() {
    (0..6).for_each(check);
}

#[test]
fn any_history_restores_exactly_without_privileges() {
    unprivileged(|| (6..12).for_each(check));
}
