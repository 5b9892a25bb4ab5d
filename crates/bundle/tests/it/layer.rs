//! The layer reader, against layers that the freezer would never write.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    process::Command,
};

use botferry_bundle::*;
use proptest::{collection, prelude::*, sample::Index};
use tar::EntryType;

use crate::support::*;

fn verify_layer(gzip: impl Read, layer: &LayerRef, tar_out: impl Write) -> Result<(), LayerError> {
    unpack_stored(gzip, layer, &Disk::with(&[]).at("a"), tar_out)
}

/// The reason that all three readers give for refusing a tar that has the right digest.
#[track_caller]
fn refusal(tar: &[u8], files: usize) -> String {
    let (layer, stored, disk) = (layer_ref("a", tar, files), compress(tar), Disk::with(&[]));
    assert!(verify_stored(&stored, &layer.digest).is_err());
    let Err(LayerError::Corrupt(verified)) = verify_layer(&stored[..], &layer, io::sink()) else {
        panic!("not found corrupt")
    };
    let unpacked = unpack_layer(tar, &layer, &disk.at("a"));
    assert!(matches!(unpacked, Err(LayerError::Corrupt(_))), "{unpacked:?}");
    assert!(files_below(&disk.at("")).keys().all(|path| path.starts_with("a/")));
    verified.to_string()
}

#[test]
fn unsafe_paths_are_refused() {
    let (long, deep) = (format!("{}f", "dddddddddddddddd/".repeat(61)), "d/".repeat(64) + "f");
    let escape = format!("{}/../../x", "d".repeat(100));
    for path in ["../x", "/x", "a/../../x", "./x", "a//x", "a/", "", "a\\x", &long, &deep, &escape]
    {
        assert!(refusal(&tar_of(&[tar_file(path, "x")]), 1).contains("but a path"), "{path}");
    }
    let latin = tar_entry(b"caf\xe9", EntryType::Regular, 0o644, b"");
    assert!(refusal(&tar_of(&[latin]), 1).contains("UTF-8"));
}

#[test]
fn only_regular_files_in_order_are_accepted() {
    use EntryType::*;
    for kind in [Symlink, Link, Directory, Fifo, Char, Block, GNUSparse, XHeader, GNULongLink] {
        assert!(refusal(&tar_of(&[tar_entry(b"x", kind, 0o644, b"")]), 1).contains("regular"));
    }
    for paths in [&["a", "a"][..], &["b", "a"], &["a", "a.txt", "a/b"]] {
        let entries: Vec<_> = paths.iter().map(|path| tar_file(path, "")).collect();
        assert!(refusal(&tar_of(&entries), paths.len()).contains("repeated"), "{paths:?}");
    }
}

#[test]
fn a_set_of_files_has_one_tar() {
    let good = tar_of(&[tar_file("a", "x")]);
    let setuid = tar_of(&[tar_entry(b"a", EntryType::Regular, 0o4755, b"")]);
    let mut padded = good.clone();
    padded[600] = 1;
    for tar in [setuid, padded, [&good[..], &[0; 512]].concat(), tar_of(&[])] {
        assert!(refusal(&tar, 1).contains("canonical"));
    }
}

#[test]
fn limits_hold_at_their_boundaries() {
    let accepted =
        |tar: &[u8]| verify_stored(&compress(tar), &layer_ref("a", tar, 1).digest).is_ok();
    let sized = |bytes| tar_of(&[tar_file("a", vec![0; bytes as usize])]);
    assert!(accepted(&sized(COLLECTION_BYTES_MAX - 1)));
    assert!(refusal(&sized(COLLECTION_BYTES_MAX), 1).contains("33554432"));

    let many: Vec<_> =
        (0..=COLLECTION_FILES_MAX).map(|n| tar_file(&format!("{n:04}"), "")).collect();
    assert!(accepted(&tar_of(&many[1..])));
    assert!(refusal(&tar_of(&many), many.len()).contains("4096"));
}

#[test]
fn a_layer_is_held_to_what_its_snapshot_says() {
    let tar = tar_of(&[tar_file("a", vec![0; 1 << 20]), tar_file("b", "")]);
    let layer = layer_ref("a", &tar, 2);
    for wrong in [
        LayerRef { files: 1, ..layer.clone() },
        LayerRef { files: 3, ..layer.clone() },
        LayerRef { bytes: layer.bytes + 1, ..layer.clone() },
        LayerRef { digest: botferry_types::Digest::of(""), ..layer.clone() },
        LayerRef { bytes: 2048, ..layer },
    ] {
        let mut written = Vec::new();
        let result = verify_layer(&compress(&tar)[..], &wrong, &mut written);
        assert!(matches!(result, Err(LayerError::Corrupt(_))), "{wrong:?}");
        assert!(written.len() as u64 <= wrong.bytes);
    }
}

struct Outage;

impl Read for Outage {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        // The kind that a decoder also gives for a short stream.
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

#[test]
fn a_failing_reader_writer_or_disk_is_not_corruption() {
    let tar = tar_of(&[tar_file("a", noise(2000))]);
    let (layer, stored, disk) = (layer_ref("a", &tar, 1), compress(&tar), Disk::with(&[]));
    for cut in [0, 5, stored.len() / 2, stored.len() - 1] {
        let interrupted = verify_layer(stored[..cut].chain(Outage), &layer, io::sink());
        assert!(matches!(interrupted, Err(LayerError::Io(_))), "{cut}: {interrupted:?}");
        let short = verify_layer(&stored[..cut], &layer, io::sink());
        assert!(matches!(short, Err(LayerError::Corrupt(_))), "{cut}: {short:?}");
    }
    for result in [
        verify_layer(&stored[..], &layer, &mut [0; 100][..]),
        unpack_layer(tar[..600].chain(Outage), &layer, &disk.at("new")),
        unpack_layer(&tar[..], &layer, &disk.at("")),
    ] {
        assert!(matches!(result, Err(LayerError::Io(_))), "{result:?}");
    }
}

#[test]
fn unpacking_sets_modes_and_leaves_author_documents_out() {
    let script = tar_entry(b"bin/run", EntryType::Regular, 0o755, b"#!");
    let tar = tar_of(&[script, tar_file("main.bot", "x"), tar_file("main.bot.yaml", "draft")]);
    let disk = Disk::with(&[]);
    unpack_layer(&tar[..], &layer_ref("a", &tar, 3), &disk.at("a")).unwrap();
    let expected = [("bin/run", "#!", 0o555), ("main.bot", "x", 0o444)];
    let expected = expected.map(|(path, content, mode)| (path.into(), (content.into(), mode)));
    assert_eq!(files_below(&disk.at("a")), expected.into());
    assert_eq!([mode(&disk.at("a")), mode(&disk.at("a/bin"))], [0o755; 2]);
}

#[test]
fn many_files_of_all_sizes_arrive_whole() {
    let size = |number: usize| [0, 1, 700, 128 << 10, 9000, (128 << 10) + 1, 30][number % 7];
    let file = |n| (format!("{}/{n:03}", n / 50), (noise(size(n) + n % 2), n % 3 == 0));
    let files: Generated = (0..300).map(file).collect();
    let (tar, disk, mut copy) = (canonical(&files), Disk::with(&[]), Vec::new());
    let layer = layer_ref("a", &tar, files.len());

    unpack_stored(&compress(&tar)[..], &layer, &disk.at("a"), &mut copy).unwrap();

    let found = files_below(&disk.at("a")).into_iter();
    let found = found.map(|(path, (content, mode))| (path, (content, mode == 0o555)));
    assert!(found.collect::<Generated>() == files && copy == tar);
}

/// The umask belongs to the process, so this runs the test above in another one.
#[test]
fn the_umask_does_not_change_unpacked_modes() {
    let output = Command::new("sh")
        .args(["-c", "umask 077 && exec \"$0\" unpacking_sets_modes"])
        .arg(std::env::current_exe().unwrap())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

type Generated = BTreeMap<String, (Vec<u8>, bool)>;

/// Few and similar names, so that directories are shared and sort around each other.
fn files() -> impl Strategy<Value = Generated> {
    let path = "((a|a-|a\\.b|b é|d{60})/){0,3}(f|a\\.txt|a0|f{100})";
    collection::btree_map(path, (collection::vec(any::<u8>(), 0..1100), any::<bool>()), 1..8)
}

fn canonical(files: &Generated) -> Vec<u8> {
    let entries = files.iter().map(|(path, (content, executable))| {
        let mode = if *executable { 0o755 } else { 0o644 };
        tar_entry(path.as_bytes(), EntryType::Regular, mode, content)
    });
    tar_of(&entries.collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn unpacking_and_freezing_again_gives_the_same_layer(mut files in files()) {
        files.insert("main.bot".into(), Default::default());
        let (tar, disk) = (canonical(&files), Disk::with(&[]));
        unpack_layer(&tar[..], &layer_ref("a", &tar, files.len()), &disk.at("a")).unwrap();
        prop_assert!(disk.path("a").unwrap().layers[0].tar == tar);
        let mut archive = tar::Archive::new(&tar[..]);
        let paths = archive.entries().unwrap().map(|entry| entry.unwrap().path_bytes().to_vec());
        prop_assert!(paths.eq(files.keys().map(|path| path.as_bytes().to_vec())));
    }

    #[test]
    fn damage_to_a_stored_layer_is_found_or_harmless(files in files(), at: Index, flip in 1..=255_u8) {
        let tar = canonical(&files);
        let (mut stored, mut out) = (compress(&tar), Vec::new());
        *at.get_mut(&mut stored) ^= flip;
        match verify_layer(&stored[..], &layer_ref("a", &tar, files.len()), &mut out) {
            Ok(()) => prop_assert!(out == tar),
            Err(error) => prop_assert!(matches!(error, LayerError::Corrupt(_))),
        }
    }

    #[test]
    fn an_altered_tar_under_its_own_digest_is_refused_or_canonical(
        files in files(), at: Index, flip in 1..=255_u8,
    ) {
        let (mut tar, disk) = (canonical(&files), Disk::with(&[]));
        *at.get_mut(&mut tar) ^= flip;
        match unpack_layer(&tar[..], &layer_ref("a", &tar, files.len()), &disk.at("a")) {
            Ok(()) => {
                let found = files_below(&disk.at("a")).into_iter();
                let found = found.map(|(path, (content, mode))| (path, (content, mode == 0o555)));
                prop_assert!(canonical(&found.collect()) == tar);
            }
            Err(error) => prop_assert!(matches!(error, LayerError::Corrupt(_))),
        }
    }

    #[test]
    fn a_tar_cut_anywhere_is_refused(files in files(), at: Index) {
        let tar = canonical(&files);
        refusal(&tar[..at.index(tar.len())], files.len());
    }
}
