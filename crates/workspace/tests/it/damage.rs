//! Blobs that are missing, altered or forged. The pages here are written without the crate's own
//! types, which also pins the stored format.

use std::{fs, os::unix::fs::symlink, path::Path};

use botferry_types::{Coded, Digest};
use botferry_workspace::{DEPTH_MAX, Saved, WorkspaceError, list, read};
use serde_json::json;

use crate::support::*;

type Moment = (i64, u32);

#[derive(serde::Serialize)]
enum Node {
    File { mode: u32, modified: Moment, bytes: u64, sha256: Digest, parts: Vec<Digest> },
    Directory { mode: u32, modified: Moment },
    Symlink { modified: Moment, target: String },
}

/// The pack and its size, then the chunk's offset and size.
type Location = (Digest, u32, u32, u32);
type Record = (String, Option<Node>, Vec<Location>);

fn file(path: &str, mode: u32, bytes: u64, (offset, length): (u32, u32)) -> Record {
    let sha256 = Digest::of("content");
    let node = Node::File { mode, modified: (0, 0), bytes, sha256, parts: Vec::new() };
    (path.into(), Some(node), vec![(sha256, 7, offset, length)])
}

fn plain(path: &str) -> Record {
    file(path, 0o644, 7, (0, 7))
}

fn directory(path: &str, nanos: u32) -> Record {
    (path.into(), Some(Node::Directory { mode: 0o755, modified: (0, nanos) }), Vec::new())
}

fn link(path: &str, target: &Path) -> Record {
    let target = target.display().to_string();
    (path.into(), Some(Node::Symlink { modified: (0, 0), target }), Vec::new())
}

fn saved(index: Option<Digest>) -> Saved {
    serde_json::from_value(json!({"format": 1, "index": index})).unwrap()
}

/// Restores pages, given bottom first.
fn restore(pages: Vec<Vec<Record>>) -> Result<Workspace, WorkspaceError> {
    let mut blobs = Memory::default();
    blobs.plant(b"content".into());
    let top = pages.iter().fold(None, |beneath: Option<Digest>, records| {
        let header = postcard::to_allocvec(&(1u32, beneath)).unwrap();
        let page = records.iter().try_fold(header, |page, it| postcard::to_extend(it, page));
        Some(blobs.plant(page.unwrap()))
    });
    Workspace::restore(&saved(top), &[], &mut blobs)
}

#[test]
fn format_one_is_read() {
    let bottom = vec![directory("a", 0), plain("a\0b"), plain("gone")];
    let top = vec![link("c", Path::new("a/b")), ("gone".into(), None, Vec::new())];
    let workspace = restore(vec![bottom, top]).unwrap();
    assert_eq!(fs::read(workspace.dir.join("c")).unwrap(), b"content");
    assert_eq!(snapshot(&workspace.dir).len(), 3);
}

#[test]
fn forged_pages_are_refused() {
    let outside = Scratch::new();
    let nested = |depth| directory(&vec!["d"; depth].join("\0"), 0);
    let oversized = |path: &str| {
        let (sha256, bytes, modified) = (Digest::of("content"), 1025 << 20, (0, 0));
        let node = Node::File { mode: 0, modified, bytes, sha256, parts: vec![sha256; 1025] };
        (path.into(), Some(node), vec![(Digest::of("absent"), 1 << 20, 0, 1 << 20); 1025])
    };
    let pages = [
        ("a parent", vec![directory("..", 0), plain("..\0escaped")]),
        ("an absolute path", vec![plain(outside.join("escaped").to_str().unwrap())]),
        ("the root", vec![directory("", 0)]),
        ("through a link", vec![link("a", &outside), plain("a\0escaped")]),
        ("an orphan", vec![plain("a\0b")]),
        ("twice", vec![plain("a"), plain("a")]),
        ("set-user-id", vec![file("a", 0o4755, 7, (0, 7))]),
        ("no time", vec![directory("a", 1_000_000_000)]),
        ("the wrong size", vec![file("a", 0o644, 8, (0, 7))]),
        ("an absurd size", vec![file("a", 0o644, u64::MAX, (0, 7))]),
        ("past its pack", vec![file("a", 0o644, 7, (u32::MAX, 7))]),
        ("other content", vec![file("a", 0o644, 6, (0, 6))]),
        ("one chunk of two sizes", vec![plain("a"), file("b", 0o644, 6, (0, 6))]),
        ("too deep", (1..=DEPTH_MAX + 1).map(nested).collect()),
        ("too large", vec![oversized("a"), oversized("b")]),
    ];
    let chains = [
        (
            "a link over a directory",
            vec![vec![directory("a", 0), plain("a\0escaped")], vec![link("a", &outside)]],
        ),
        ("too long", (0..65).map(|_| vec![plain("a")]).collect()),
    ];
    for (case, chain) in pages.map(|(case, page)| (case, vec![page])).into_iter().chain(chains) {
        assert_eq!(restore(chain).err().map(|it| it.code()), Some("workspace_damaged"), "{case}");
    }
    assert!(snapshot(&outside).is_empty());
}

fn sample(blobs: &mut Memory) -> Workspace {
    let mut workspace = Workspace::new();
    workspace.write("directory/file", "content");
    workspace.write("empty", "");
    symlink("directory", workspace.dir.join("link")).unwrap();
    workspace.capture(blobs);
    workspace
}

#[test]
fn a_missing_or_altered_pack_fails_the_restore() {
    let mut blobs = Memory::default();
    let saved = sample(&mut blobs).saved;
    let pack = Digest::of("content");
    for altered in ["Content", "conten", "content+"] {
        blobs.blobs.insert(pack, altered.into());
        let error = Workspace::restore(&saved, &[], &mut blobs).err().unwrap();
        assert_eq!(error.code(), "workspace_damaged");
    }
    blobs.blobs.remove(&pack);
    let error = Workspace::restore(&saved, &[], &mut blobs).err().unwrap();
    assert!(
        matches!(error, WorkspaceError::Blobs(it) if it.kind() == std::io::ErrorKind::NotFound)
    );
}

#[test]
fn a_mutated_page_is_refused_or_restores_as_it_lists() {
    let (mut rng, mut blobs) = (fastrand::Rng::with_seed(1), Memory::default());
    sample(&mut blobs);
    let original = blobs.blobs[blobs.puts.last().unwrap()].clone();
    let mut restored = 0;
    for _ in 0..2000 {
        let (mut page, at) = (original.clone(), rng.usize(..original.len()));
        match rng.u8(..4) {
            0 => page.truncate(at),
            1 => drop(page.splice(at..at, [0xff; 9])),
            _ => page[at] = rng.u8(..),
        }
        let saved = saved(Some(blobs.plant(page)));
        let _ = read(&saved, Path::new("directory/file"), &mut blobs, &mut Vec::new());
        if let Ok(workspace) = Workspace::restore(&saved, &[], &mut blobs) {
            let listed = list(&saved, &mut blobs).unwrap().into_iter().map(|entry| entry.path);
            assert!(listed.eq(snapshot(&workspace.dir).into_keys()));
            restored += 1;
        }
    }
    assert!((1..1000).contains(&restored), "{restored}");
}

#[test]
fn a_later_format_is_refused_by_name() {
    let later: Saved = serde_json::from_value(json!({"format": 2, "index": null})).unwrap();
    assert_eq!(
        list(&later, &mut Memory::default()).unwrap_err().code(),
        "workspace_format_unknown"
    );
    assert!(serde_json::from_value::<Saved>(json!({"format": 1, "more": 1})).is_err());
}
