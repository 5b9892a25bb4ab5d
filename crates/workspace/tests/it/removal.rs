//! `remove_tree` against what tools leave behind.

use std::{
    fs::{self, File},
    os::{fd::OwnedFd, unix::fs::symlink},
};

use botferry_workspace::remove_tree;
use rustix::fs::{Mode, OFlags, fchmod, mkdirat, openat};

use crate::support::*;

#[test]
fn any_depth_and_modes_are_removed() {
    unprivileged(|| {
        let workspace = Workspace::new();
        workspace.write(".removing-1/taken", "");
        workspace.write(".removing-2", "");
        let mut directory: OwnedFd = File::open(&*workspace.dir).unwrap().into();
        for depth in 0..5000 {
            mkdirat(&directory, "d", Mode::RWXU).unwrap();
            openat(&directory, "file", OFlags::CREATE, Mode::empty()).unwrap();
            let inner = openat(&directory, "d", OFlags::DIRECTORY, Mode::empty()).unwrap();
            fchmod(&directory, [Mode::empty(), Mode::RUSR, Mode::XUSR][depth % 3]).unwrap();
            directory = inner;
        }
        drop(directory);
        remove_tree(&workspace.dir).unwrap();
        assert!(!workspace.dir.exists());
        remove_tree(&workspace.dir).unwrap();
    });
}

#[test]
fn what_a_link_leads_to_stays() {
    let (workspace, outside) = (Workspace::new(), Workspace::new());
    outside.write("inner/file", "kept");
    let untouched = snapshot(&outside.dir);
    for link in ["first", "second"] {
        symlink(&*outside.dir, workspace.dir.join(link)).unwrap();
    }
    remove_tree(&workspace.dir.join("first/")).unwrap();
    assert_eq!(fs::read_dir(&*workspace.dir).unwrap().count(), 1);
    remove_tree(&workspace.dir).unwrap();
    assert!(!workspace.dir.exists());
    assert_eq!(snapshot(&outside.dir), untouched);
}
