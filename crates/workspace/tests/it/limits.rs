//! Refusals at the limits, before anything is uploaded.

use std::fs::{self, File};

use botferry_types::Coded;
use botferry_workspace::{
    DEPTH_MAX, ENTRIES_MAX, NAME_BYTES_MAX, WORKSPACE_BYTES_MAX, WorkspaceError,
};
use rustix::fs::{AtFlags, Mode, OFlags, linkat, mkdirat, openat};

use crate::support::*;

#[test]
fn too_many_bytes_are_refused_with_the_largest_files() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    workspace.write("a-small", "1");
    File::create(workspace.dir.join("huge")).unwrap().set_len(WORKSPACE_BYTES_MAX - 1).unwrap();
    workspace.tracker.check_size().unwrap();

    workspace.write("a-small", "12");
    assert_eq!(workspace.tracker.check_size().unwrap_err().code(), "workspace_too_large");
    assert_eq!(
        workspace.tracker.capture(&mut blobs).unwrap_err().to_string(),
        "the workspace holds more than 2147483648 bytes; the largest files found are \
         `huge` (2147483647 bytes), `a-small` (2 bytes)"
    );
    assert!(blobs.puts.is_empty());

    fs::remove_file(workspace.dir.join("huge")).unwrap();
    workspace.capture(&mut blobs);
    workspace.recover(&mut blobs);
}

#[test]
fn the_deepest_path_is_saved_and_a_deeper_one_refused() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    let deepest = workspace.dir.join("d/".repeat(DEPTH_MAX));
    fs::create_dir_all(&deepest).unwrap();
    workspace.capture(&mut blobs);
    workspace.recover(&mut blobs);
    fs::write(deepest.join("file"), "").unwrap();
    assert_eq!(workspace.tracker.capture(&mut blobs).unwrap_err().code(), "workspace_too_deep");
}

#[test]
fn long_paths_fill_several_pages_up_to_their_limit() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    let (name, depth) = ("n".repeat(255), 120);
    let mut directory: std::os::fd::OwnedFd = File::open(&*workspace.dir).unwrap().into();
    for _ in 0..depth {
        mkdirat(&directory, &name, Mode::RWXU).unwrap();
        directory = openat(&directory, &name, OFlags::DIRECTORY, Mode::empty()).unwrap();
    }
    let fill = |count: usize| {
        for number in 0..count {
            openat(&directory, number.to_string(), OFlags::CREATE, Mode::RUSR).unwrap();
        }
    };
    fill(600);
    workspace.capture(&mut blobs);
    assert_eq!(blobs.puts.len(), 2);
    let mut copy = Workspace::restore(&workspace.saved, &[], &mut blobs).unwrap();
    assert!(!copy.capture(&mut blobs));
    assert_eq!(botferry_workspace::list(&copy.saved, &mut blobs).unwrap().len(), depth + 600);

    fill(NAME_BYTES_MAX / (256 * depth));
    let error = workspace.tracker.check_size().unwrap_err();
    assert!(matches!(error, WorkspaceError::NamesTooLarge { .. }), "{error}");
}

#[test]
fn too_many_entries_are_refused_with_the_fullest_directories() {
    let workspace = Workspace::new();
    // Hard links are the cheapest entries to make, and ext4 allows a file 65,000.
    let per_directory = ENTRIES_MAX / 10 - 1;
    for path in (0..10).map(|number| workspace.dir.join(format!("cache-{number}"))) {
        workspace.write(path.join("0"), "");
        let directory = File::open(path).unwrap();
        for name in 1..per_directory {
            linkat(&directory, "0", &directory, name.to_string(), AtFlags::empty()).unwrap();
        }
    }
    workspace.tracker.check_size().unwrap();
    workspace.write("cache-3/more", "");
    let error = workspace.tracker.check_size().unwrap_err().to_string();
    let expected = "more than 500000 entries; the fullest directories found are `cache-3` (50000";
    assert!(error.contains(expected), "{error}");
}
