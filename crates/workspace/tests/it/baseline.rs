//! Workspaces that begin with files of their own, as a checkout does.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use botferry_workspace::{Held, Kind, Saved, Tracker, list, remove_tree};
use fastrand::Rng;

use crate::{model::edit, support::*};

fn over_baseline(saved: &Saved, blobs: &mut Memory) -> Workspace {
    let dir = Scratch::new();
    for path in ["a/a/a", "a/a/a b", "a/a.b", "a b/.git/a", "a.b", "a b/a"] {
        fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), path).unwrap();
    }
    symlink("missing/0", dir.join("a/link")).unwrap();
    let tracker = Tracker::restore(&dir, saved, &[], blobs).unwrap();
    Workspace { dir, tracker, saved: saved.clone() }
}

#[test]
fn only_what_differs_from_the_baseline_is_saved() {
    let mut blobs = Memory::default();
    let mut workspace = over_baseline(&Saved::default(), &mut blobs);
    assert!(!workspace.capture(&mut blobs));
    // Of the same size, and at once: only the change time tells.
    workspace.write("a/a/a", "12345");
    remove_tree(&workspace.dir.join("a b")).unwrap();
    assert!(workspace.capture(&mut blobs));
    let entries = list(&workspace.saved, &mut blobs).unwrap();
    let listed: Vec<_> = entries.iter().map(|it| (it.path.to_str().unwrap(), it.kind)).collect();
    let (directory, file) = (Kind::Directory, Kind::File);
    assert_eq!(
        listed,
        [("a", directory), ("a/a", directory), ("a/a/a", file), ("a b", Kind::Removed)]
    );
    assert!(workspace.tracker.is_baseline("a b/a".as_ref()));
    assert!(!workspace.tracker.is_baseline("b".as_ref()));
    let changes = workspace.tracker.take_changes();
    let held = |path: &str| &changes.iter().find(|it| it.path.as_os_str() == path).unwrap().held;
    assert!(matches!(held("a/a/a"), Held::File { is_replacement: false, moved_from: None, .. }));
    assert!(matches!(held("a b/a"), Held::Nothing));
    assert!(workspace.tracker.paths().all(|path| !path.starts_with("a b")));
}

#[test]
fn any_history_restores_exactly_over_a_new_baseline() {
    // The baseline's own entries have the times at which it was made.
    let contents = |workspace: &Workspace| -> Vec<(PathBuf, _)> {
        let seen = snapshot(&workspace.dir).into_iter();
        seen.map(|(path, seen)| (path, (seen.mode, seen.sha256, seen.target))).collect()
    };
    for seed in 0..40 {
        let (mut rng, mut blobs) = (Rng::with_seed(seed), Memory::default());
        let mut workspace = over_baseline(&Saved::default(), &mut blobs);
        for step in 0..6 {
            let existing: Vec<_> = snapshot(&workspace.dir).into_keys().collect();
            for _ in 0..rng.usize(..4) {
                let _ = edit(&mut rng, &workspace.dir, &existing);
            }
            workspace.capture(&mut blobs);
            let mut copy = over_baseline(&workspace.saved, &mut blobs);
            assert_eq!(contents(&copy), contents(&workspace), "seed {seed}, step {step}");
            assert!(!copy.capture(&mut blobs), "seed {seed}, step {step}");
            if rng.bool() {
                workspace = copy;
            }
        }
    }
}
