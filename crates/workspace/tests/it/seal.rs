//! A sealed tree, and each way to change one.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt as _,
    path::Path,
    time::SystemTime,
};

use botferry_workspace::Seal;
use rustix::fs::{XattrFlags, setxattr};

use crate::support::Scratch;

/// Seals a tree, changes it at once and moves it.
fn holds_after(change: impl FnOnce(&Path)) -> bool {
    let scratch = Scratch::new();
    let (tree, moved) = (scratch.join("tree"), scratch.join("elsewhere/tree"));
    for directory in ["tree/inner", "elsewhere"] {
        fs::create_dir_all(scratch.join(directory)).unwrap();
    }
    fs::write(tree.join("inner/file"), "sound").unwrap();
    let seal = Seal::set(&tree, "subject").unwrap();
    change(&tree);
    fs::rename(&tree, &moved).unwrap();
    assert!(!seal.holds(&moved, "another subject"));
    seal.holds(&moved, "subject")
}

#[test]
fn a_seal_outlasts_reading_and_moving() {
    assert!(holds_after(|tree| drop(fs::read(tree.join("inner/file")).unwrap())));
}

#[test]
fn a_write_that_keeps_the_size_and_the_time_breaks_a_seal() {
    assert!(!holds_after(|tree| {
        let path = tree.join("inner/file");
        let modified = path.metadata().unwrap().modified().unwrap();
        fs::write(&path, "wrong").unwrap();
        File::open(path).unwrap().set_modified(modified).unwrap();
    }));
}

#[test]
fn a_name_more_or_less_breaks_a_seal() {
    assert!(!holds_after(|tree| fs::write(tree.join("new"), "").unwrap()));
    assert!(!holds_after(|tree| fs::remove_file(tree.join("inner/file")).unwrap()));
    assert!(!holds_after(|tree| {
        fs::hard_link(tree.join("inner/file"), tree.with_file_name("link")).unwrap();
    }));
}

#[test]
fn a_mode_a_time_or_an_attribute_breaks_a_seal_at_every_level() {
    let changes: [fn(&Path); 4] = [
        |path| fs::set_permissions(path, Permissions::from_mode(0o711)).unwrap(),
        |path| fs::set_permissions(path, Permissions::from_mode(0o255)).unwrap(),
        |path| File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap(),
        |path| setxattr(path, "user.note", b"left", XattrFlags::empty()).unwrap(),
    ];
    for path in ["", "inner", "inner/file"] {
        for (number, change) in changes.iter().enumerate() {
            assert!(!holds_after(|tree| change(&tree.join(path))), "change {number} of {path:?}");
        }
    }
}
