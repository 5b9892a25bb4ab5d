//! Packing a bundle, and freezing archives made here or elsewhere.

use std::{
    fs::File,
    io::{Cursor, Write},
    time::SystemTime,
};

use botferry_bundle::*;
use tar::EntryType;
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::support::*;

fn packed(disk: &Disk) -> (Vec<u8>, Packed) {
    let mut out = Cursor::new(Vec::new());
    let packed = pack(&disk.at("bot"), &mut out).unwrap();
    (out.into_inner(), packed)
}

fn zip_of(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content) in files {
        zip.start_file(*path, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tgz_of(files: &[(&str, &str)]) -> Vec<u8> {
    let entries: Vec<_> = files.iter().map(|(path, content)| tar_file(path, content)).collect();
    compress(&tar_of(&entries))
}

fn frozen(archive: &[u8]) -> Result<Frozen, FreezeError> {
    let disk = Disk::with(&[]);
    disk.write("bot.botz", archive);
    disk.path("bot.botz")
}

#[test]
fn a_packed_bundle_freezes_as_its_directory_does() {
    let disk = Disk::with(&[
        ("bot/main.bot", &calling("../child/main.bot")),
        ("bot/bin/mon été", "#!"),
        ("child/main.bot", &leaf("child")),
    ]);
    disk.chmod("bot/bin/mon été", 0o755);
    disk.write("bot/data", noise(5000));
    disk.write("bot.botz", packed(&disk).0);
    let (directory, archive) = (disk.path("bot").unwrap(), disk.path("bot.botz").unwrap());
    assert_eq!((&archive.snapshot, plan(&archive)), (&directory.snapshot, plan(&directory)));
}

#[test]
fn packing_ignores_times_modes_and_leftovers() {
    let disk = Disk::with_bot();
    let (first, _) = packed(&disk);
    File::open(disk.at("bot/main.bot")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    disk.chmod("bot/main.bot", 0o600);
    let dropped = [".DS_Store", ".git", "a.botz", "a.pyc", "a.swp", "a~", "main.bot.yaml"];
    dropped.iter().for_each(|name| disk.write(&format!("bot/{name}"), ""));
    let (second, report) = packed(&disk);
    assert_eq!(first, second);
    assert!(report.excluded.iter().map(|excluded| &excluded.path[4..]).eq(dropped));

    disk.link("bot/link", "bot/main.bot");
    assert_refused(pack(&disk.at("bot"), Cursor::new(Vec::new())), "bundle_symlink", "bot/link");
    assert_refused(pack(&disk.at(""), Cursor::new(Vec::new())), "not_a_bot", "main.bot");
}

#[test]
fn archives_from_other_tools_give_the_same_snapshot() {
    let main = leaf("hello");
    let expected = Disk::with(&[("bot/main.bot", &main), ("bot/a/b", "b")]).path("bot").unwrap();
    let wrapped = [
        (".DS_Store", ""),
        ("._v2", ""),
        ("v2/main.bot", &main),
        ("v2/._main.bot", ""),
        ("v2/a/b", "b"),
        ("v2/node_modules/x", ""),
        ("__MACOSX/v2/._main.bot", ""),
    ];
    let dotted = tar_of(&[
        tar_entry(b"./", EntryType::Directory, 0o700, b""),
        tar_entry(b"./main.bot", EntryType::Regular, 0o664, main.as_bytes()),
        tar_file("./a/b", "b"),
    ]);
    let windows = zip_of(&[("main.bot", &main), ("a\\b", "b")]);
    for archive in [zip_of(&wrapped), tgz_of(&wrapped), compress(&dotted), windows] {
        assert_eq!(frozen(&archive).unwrap().snapshot, expected.snapshot);
    }
    assert_eq!(frozen(&zip_of(&wrapped)).unwrap().excluded.len(), 5);
}

#[test]
fn unsafe_or_damaged_archives_are_refused() {
    for archive_of in [zip_of, tgz_of] {
        let with = |path| frozen(&archive_of(&[("main.bot", ""), (path, "")]));
        assert_refused(with("../escape"), "bundle_invalid_path", "../escape");
        assert_refused(with("/absolute"), "bundle_invalid_path", "/absolute");
        assert_refused(with("./main.bot"), "archive_invalid", "twice");
        assert_refused(with("main.bot/below"), "archive_invalid", "both");
        assert_refused(frozen(&archive_of(&[("other.bot", "")])), "not_a_bot", "bot.botz");
        let whole = archive_of(&[("main.bot", &leaf("hello"))]);
        assert_refused(frozen(&whole[..whole.len() - 8]), "archive_invalid", "bot.botz");
        let mut damaged = whole;
        damaged[50] ^= 1;
        assert_refused(frozen(&damaged), "archive_invalid", "bot.botz");
    }
    assert_refused(frozen(b""), "archive_invalid", "bot.botz");
    for (kind, code) in [
        (EntryType::Symlink, "bundle_symlink"),
        (EntryType::Link, "bundle_symlink"),
        (EntryType::Fifo, "bundle_special_file"),
    ] {
        assert_refused(frozen(&compress(&tar_of(&[tar_entry(b"odd", kind, 0, b"")]))), code, "odd");
    }
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.add_symlink("odd", "target", SimpleFileOptions::default()).unwrap();
    assert_refused(frozen(zip.finish().unwrap().get_ref()), "bundle_symlink", "odd");
}

#[test]
fn the_number_of_entries_is_limited() {
    let of = |entries: usize| {
        let mut entries = vec![tar_file(".git/x", ""); entries];
        entries[0] = tar_file("main.bot", "");
        frozen(&compress(&tar_of(&entries)))
    };
    assert!(of(ARCHIVE_ENTRIES_MAX).is_ok());
    assert_refused(of(ARCHIVE_ENTRIES_MAX + 1), "archive_too_large", "10000 entries");
}

#[test]
fn expansion_is_limited() {
    let big = " ".repeat(COLLECTION_BYTES_MAX as usize);
    let archive = tgz_of(&[("big", &big), ("main.bot", "#")]);
    assert_refused(frozen(&archive), "bundle_too_large", "\"bot/big\" (33554432 bytes)");

    // Gzip members join, so one MiB of zeros is compressed once.
    let mut start = tar_of(&[tar_file("main.bot", "")]);
    start.resize(1 << 20, 0);
    let full = [compress(&start), compress(&vec![0; 1 << 20]).repeat(255)].concat();
    assert!(frozen(&full).is_ok());
    assert_refused(frozen(&[full, compress(&[0])].concat()), "archive_too_large", "256 MiB");

    let disk = Disk::with(&[]);
    disk.write_sparse("bot.botz", ARCHIVE_BYTES_MAX + 1);
    assert_refused(disk.path("bot.botz"), "archive_too_large", "bot.botz");
}
