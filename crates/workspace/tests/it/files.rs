//! What is saved, what is not, and what tools may do meanwhile.

use std::{
    fs::{self, File},
    os::unix::{
        fs::{MetadataExt, symlink},
        net::UnixListener,
    },
    path::Path,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use botferry_types::{Coded, Digest};
use botferry_workspace::{Kind, Saved, check_rebuildable, list, read, remove_tree};

use crate::support::*;

fn paths(saved: &Saved, blobs: &mut Memory) -> Vec<String> {
    list(saved, blobs).unwrap().iter().map(|entry| entry.path.display().to_string()).collect()
}

#[test]
fn an_edit_that_keeps_size_and_time_is_noticed() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    workspace.write("file", "0");
    let path = workspace.dir.join("file");
    let modified = path.metadata().unwrap().modified().unwrap();
    for digit in 1..10 {
        if digit % 3 == 0 {
            let_timestamps_settle();
        }
        workspace.capture(&mut blobs);
        workspace.write("file", digit.to_string());
        File::open(&path).unwrap().set_modified(modified).unwrap();
        assert!(workspace.capture(&mut blobs), "edit {digit}");
        workspace.recover(&mut blobs);
    }
}

#[test]
fn modes_that_shut_the_owner_out_are_saved_and_kept() {
    unprivileged(|| {
        let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
        workspace.write("shut/unsearchable/read-only/secret", noise(1, 2 * MIB));
        let secret = workspace.dir.join("shut/unsearchable/read-only/secret");
        for (path, mode) in secret.ancestors().zip([0, 0o555, 0o444, 0, 0]) {
            chmod(path, mode);
        }
        assert!(fs::read(&secret).is_err());
        workspace.tracker.check_size().unwrap();
        workspace.capture(&mut blobs);
        assert!(!workspace.capture(&mut blobs));
        chmod(&workspace.dir, 0o700);
        let mut copy = workspace.recover(&mut blobs);
        assert!(!copy.capture(&mut blobs));
        let modes: Vec<_> = snapshot(&copy.dir).values().map(|seen| seen.mode & 0o777).collect();
        assert_eq!(modes, [0, 0o444, 0o555, 0]);
    });
}

#[test]
fn links_are_not_followed_and_special_files_are_skipped() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    let outside = Workspace::new();
    outside.write("private", "private");
    symlink(&*outside.dir, workspace.dir.join("link")).unwrap();
    UnixListener::bind(workspace.dir.join("socket")).unwrap();
    assert!(Command::new("mkfifo").arg(workspace.dir.join("fifo")).status().unwrap().success());
    workspace.capture(&mut blobs);
    assert_eq!(paths(&workspace.saved, &mut blobs), ["link"]);
    workspace.recover(&mut blobs);
    for path in ["link", "link/private", "../link", "absent", ""] {
        let error = read(&workspace.saved, Path::new(path), &mut blobs, &mut Vec::new());
        assert_eq!(error.unwrap_err().code(), "file_not_found");
    }
}

#[test]
fn a_restored_file_is_never_set_user_id() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    workspace.write("program", "#!/bin/sh");
    chmod(&workspace.dir.join("program"), 0o6755);
    workspace.capture(&mut blobs);
    let copy = Workspace::restore(&workspace.saved, &[], &mut blobs).unwrap();
    assert_eq!(copy.dir.join("program").metadata().unwrap().mode() & 0o7777, 0o755);
}

#[test]
fn a_workspace_that_is_gone_or_became_a_link_is_an_error() {
    let (mut workspace, outside) = (Workspace::new(), Scratch::new());
    fs::remove_dir(&*workspace.dir).unwrap();
    for _ in 0..2 {
        assert!(!workspace.tracker.is_trivially_unchanged());
        let error = workspace.tracker.capture(&mut Memory::default()).unwrap_err();
        assert_eq!(error.code(), "workspace_io_failed");
        let _ = symlink(&*outside, &*workspace.dir);
    }
}

#[test]
fn a_tool_that_swaps_entries_during_captures_leads_none_outside() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    let outside = Workspace::new();
    outside.write("file", "private");
    let untouched = snapshot(&outside.dir);
    let (swapped, is_done) = (workspace.dir.join("swapped"), AtomicBool::new(false));
    let outcomes: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                fs::create_dir(&swapped).unwrap();
                fs::write(swapped.join("file"), "public").unwrap();
                for target in [outside.dir.to_path_buf(), outside.dir.join("file")] {
                    remove_tree(&swapped).unwrap();
                    symlink(target, &swapped).unwrap();
                    fs::remove_file(&swapped).unwrap();
                    fs::write(&swapped, "public").unwrap();
                }
                fs::remove_file(&swapped).unwrap();
            }
        });
        let outcomes = (0..10_000).map(|_| workspace.tracker.capture(&mut blobs)).collect();
        is_done.store(true, Ordering::Relaxed);
        outcomes
    });
    for saved in outcomes.into_iter().filter_map(Result::unwrap) {
        let entries = list(&saved, &mut blobs).unwrap();
        assert!(entries.iter().all(|entry| entry.sha256 != Some(Digest::of("private"))));
        workspace.saved = saved;
    }
    workspace.capture(&mut blobs);
    workspace.recover(&mut blobs);
    assert_eq!(snapshot(&outside.dir), untouched);
}

#[test]
fn rebuildable_directories_stay_out_and_are_reported() {
    let (declared, mut blobs) = (["build/", "./target", "web/dist"], Memory::default());
    let mut workspace = Workspace::restore(&Saved::default(), &declared, &mut blobs).unwrap();
    let kept = [".git/build/fix", "bin/build", "dist/a", "web/target/a"];
    for path in kept.iter().chain(&["build/a", "target/a", "web/build/a", "web/dist/a"]) {
        workspace.write(path, "content");
    }
    workspace.capture(&mut blobs);
    workspace.write("build/b", "content");
    assert!(!workspace.capture(&mut blobs));
    let entries = list(&workspace.saved, &mut blobs).unwrap();
    let files = entries.iter().filter(|entry| entry.kind == Kind::File);
    assert_eq!(files.map(|entry| &entry.path).collect::<Vec<_>>(), kept.map(Path::new));

    let mut copy = Workspace::restore(&workspace.saved, &declared, &mut blobs).unwrap();
    assert_eq!(copy.tracker.left_out(), ["build", "target", "web/build", "web/dist"]);
    assert!(!copy.dir.join("build").exists());
    assert!(!copy.capture(&mut blobs));

    copy.write("target/rebuilt", "content");
    copy.capture(&mut blobs);
    let again = Workspace::restore(&copy.saved, &declared, &mut blobs).unwrap();
    assert_eq!(again.tracker.left_out(), ["target"]);
}

#[test]
fn a_declaration_that_names_no_directory_is_refused() {
    for declared in ["", ".", "/", "../up", "a/../b", "**/target", "a\0b"] {
        let error = check_rebuildable(&[declared.into()]).unwrap_err();
        assert_eq!(error.code(), "rebuildable_invalid", "{declared}");
    }
}
