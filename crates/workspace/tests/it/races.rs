//! A tool that changes the workspace at the worst moment: between a scan and a read, or in the
//! middle of a restore.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use botferry_types::{Coded, Digest};
use botferry_workspace::{Blobs, Tracker, list, remove_tree};

use crate::support::*;

/// Runs a tool before each call to the store.
struct Interrupted<'a, Tool>(&'a mut Memory, Tool);

impl<Tool: FnMut()> Blobs for Interrupted<'_, Tool> {
    fn put(&mut self, content: Vec<u8>) -> io::Result<Digest> {
        self.1();
        self.0.put(content)
    }

    fn settle(&mut self) -> io::Result<()> {
        self.0.settle()
    }

    fn get(&mut self, digest: &Digest) -> io::Result<Vec<u8>> {
        self.1();
        self.0.get(digest)
    }
}

fn replace_with_link(path: &Path, target: &Path) {
    remove_tree(path).unwrap();
    symlink(target, path).unwrap();
}

#[test]
fn entries_that_change_after_the_scan_are_no_error_and_lead_nowhere() {
    let (mut workspace, outside, mut blobs) =
        (Workspace::new(), Workspace::new(), Memory::default());
    outside.write("file", "private");
    // Read first, and fills a pack before its end.
    workspace.write("a", noise(1, 20 * MIB));
    for path in ["directory/file", "file", "gone", "now-a-directory"] {
        workspace.write(path, "public");
    }
    let dir = &workspace.dir;
    let tool = || {
        let large = fs::File::options().write(true).open(dir.join("a")).unwrap();
        large.set_len(18 * MIB as u64 + 1).unwrap();
        replace_with_link(&dir.join("directory"), &outside.dir);
        replace_with_link(&dir.join("file"), &outside.dir.join("file"));
        remove_tree(&dir.join("gone")).unwrap();
        remove_tree(&dir.join("now-a-directory")).unwrap();
        fs::create_dir(dir.join("now-a-directory")).unwrap();
    };
    let saved = workspace.tracker.capture(&mut Interrupted(&mut blobs, tool)).unwrap().unwrap();
    let entries = list(&saved, &mut blobs).unwrap();
    let entries: Vec<_> = entries.iter().map(|it| (it.path.to_str().unwrap(), it.bytes)).collect();
    assert_eq!(entries, [("a", 18 * MIB as u64 + 1), ("directory", 0)]);

    assert!(workspace.capture(&mut blobs));
    workspace.recover(&mut blobs);
}

#[test]
fn a_restore_writes_through_no_link_that_appears_meanwhile() {
    let (mut workspace, outside, mut blobs) =
        (Workspace::new(), Workspace::new(), Memory::default());
    outside.write("private", "private");
    let untouched = snapshot(&outside.dir);
    workspace.write("directory/large", noise(1, 17 * MIB));
    workspace.capture(&mut blobs);

    for is_hard in [false, true] {
        let dir = Scratch::new();
        let (directory, large) = (dir.join("directory"), dir.join("directory/large"));
        let tool = || {
            if is_hard && large.exists() {
                fs::remove_file(&large).unwrap();
                fs::hard_link(outside.dir.join("private"), &large).unwrap();
            } else if !is_hard && directory.exists() {
                replace_with_link(&directory, &outside.dir);
            }
        };
        let outcome =
            Tracker::restore(&dir, &workspace.saved, &[], &mut Interrupted(&mut blobs, tool));
        assert_eq!(outcome.err().map(|error| error.code()), Some("workspace_io_failed"));
        assert_eq!(snapshot(&outside.dir), untouched);
    }
}
