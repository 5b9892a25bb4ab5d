//! The layer reader never panics, and accepts only what another tar reader sees as safe files.
//!
//! Random bytes would stop at the first header, so most of the input describes a well-formed tar
//! and edits to it. The digest always matches, which leaves the work to the other checks.

#![no_main]

use botferry_bundle::{LayerRef, compress, read_layer, verify_stored};
use botferry_types::Digest;
use tar::{Archive, EntryType, Header};

/// A path, the content, and whether it is executable.
type File<'a> = (&'a [u8], &'a [u8], bool);
/// Files, edits to their tar, and bytes to read as a stored layer.
type Input<'a> = (Vec<File<'a>>, Vec<(u16, u8)>, &'a [u8]);

const SHORT_PATH_BYTES_MAX: usize = 100;

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (files, edits, raw) = input;
    let mut tar = Vec::new();
    for &(path, content, executable) in &files {
        if path.len() > SHORT_PATH_BYTES_MAX {
            let name = [path, b"\0"].concat();
            append(&mut tar, EntryType::GNULongName, (b"././@LongLink", &name, false));
        }
        append(&mut tar, EntryType::Regular, (path, content, executable));
    }
    tar.extend([0; 1024]);
    for (at, byte) in edits {
        let at = usize::from(at) % tar.len();
        tar[at] = byte;
    }
    let digest = Digest::of(&tar);
    let layer =
        LayerRef { name: "bot".into(), digest, bytes: tar.len() as u64, files: files.len() };

    let _ = verify_stored(raw, &digest);
    if let Ok(read) = read_layer(&tar.clone().into(), &layer) {
        assert!(verify_stored(&compress(&tar), &digest).is_ok());
        assert!(read.into_iter().map(|file| file.path).eq(safe_paths(&tar)));
    }
});

fn append(tar: &mut Vec<u8>, kind: EntryType, (path, content, executable): File) {
    let short = &path[..path.len().min(SHORT_PATH_BYTES_MAX)];
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..short.len()].copy_from_slice(short);
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(if executable { 0o755 } else { 0o644 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_cksum();
    tar.extend_from_slice(header.as_bytes());
    tar.extend_from_slice(content);
    tar.resize(tar.len().next_multiple_of(512), 0);
}

fn safe_paths(tar: &[u8]) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for entry in Archive::new(tar).entries().unwrap() {
        let entry = entry.unwrap();
        let path = String::from_utf8(entry.path_bytes().into_owned()).unwrap();
        assert!(entry.header().entry_type().is_file());
        assert!(path.split('/').all(|name| !matches!(name, "" | "." | "..")));
        assert!(paths.iter().all(|seen| *seen < path && !path.starts_with(&format!("{seen}/"))));
        paths.push(path);
    }
    paths
}
