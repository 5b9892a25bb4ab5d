//! The snapshot document, and thawing what others made.

use botferry_bundle::*;
use serde_json::{Value, json};

use crate::support::*;

fn snapshot(layers: Vec<LayerRef>) -> Snapshot {
    Snapshot {
        format: 1,
        root: "a".into(),
        entry: "main.bot".into(),
        kind: RootKind::Bundle,
        layers,
    }
}

/// Stored digests must outlive any upgrade of a library.
#[test]
fn the_formats_are_fixed() {
    let disk = Disk::with(&[("bot/main.bot", ""), (&format!("bot/{}", "é".repeat(60)), "text")]);
    disk.chmod("bot/main.bot", 0o755);
    let snapshot = disk.path("bot").unwrap().snapshot;
    let expected = concat!(
        r#"{"format":1,"root":"bot","entry":"main.bot","kind":"bundle","layers":[{"name":"bot","#,
        r#""digest":"sha256:8bbb4c0ebc216ef202e6e551184fc9275fbcf4f6a27e5e6331355c260f213382","#,
        r#""bytes":3584,"files":2}]}"#,
    );
    assert_eq!(String::from_utf8(snapshot.to_bytes()).unwrap(), expected);
    assert_eq!(snapshot.digest(), botferry_types::Digest::of(expected));
    assert!(Snapshot::from_bytes(format!("{expected}\n").as_bytes()).is_err());
    let oversized = Snapshot::from_bytes(&vec![b' '; SNAPSHOT_BYTES_MAX + 1]).unwrap_err();
    assert!(oversized.to_string().contains("is over"));
}

#[test]
fn every_way_to_decode_validates() {
    let valid = snapshot(vec![layer_ref("a", b"x", 1), layer_ref("b", b"x", 1)]);
    let with = |pointer, value: Value| {
        let mut document = serde_json::to_value(&valid).unwrap();
        *document.pointer_mut(pointer).unwrap() = value;
        serde_json::from_value::<Snapshot>(document)
    };
    assert!(with("/layers/0/files", json!(COLLECTION_FILES_MAX - 1)).is_ok());
    assert!(with("/layers/0/bytes", json!(LAYER_BYTES_MAX - 1)).is_ok());
    for (pointer, value, reason) in [
        ("/format", json!(2), "format is 2"),
        ("/root", json!("c"), "root"),
        ("/entry", json!("../b/main.bot"), "entry"),
        ("/entry", json!("main.py"), "entry"),
        ("/layers", json!([]), "root"),
        ("/layers/1/name", json!(".."), "segment"),
        ("/layers/1/name", json!("b/c"), "segment"),
        ("/layers/1/name", json!("a"), "repeated"),
        ("/layers/1/name", json!("A"), "order"),
        ("/layers/0/files", json!(0), "no files"),
        ("/layers/0/files", json!(COLLECTION_FILES_MAX), "limit"),
        ("/layers/0/bytes", json!(LAYER_BYTES_MAX), "limit"),
        ("/layers/0/bytes", json!(u64::MAX), "limit"),
    ] {
        let error = with(pointer, value).unwrap_err().to_string();
        assert!(error.contains(reason), "{pointer}: {error}");
    }
    let text = String::from_utf8(valid.to_bytes()).unwrap();
    for (from, to) in [("\"b\"", "\"..\""), ("\"kind\"", "\"more\":1,\"kind\"")] {
        assert!(Snapshot::from_bytes(text.replace(from, to).as_bytes()).is_err());
    }
}

#[test]
fn a_thaw_trusts_neither_the_snapshot_nor_the_tars() {
    let thawed = |layers, tars: &[&Vec<u8>]| {
        thaw(&snapshot(layers), tars.iter().map(|tar| tar.to_vec().into()).collect())
    };
    let good = tar_of(&[tar_file("main.bot", leaf("good"))]);
    let other = tar_of(&[tar_file("else.bot", leaf("evil"))]);
    let odd = tar_of(&[tar_entry(b"main.bot", tar::EntryType::Regular, 0o600, b"")]);
    let big = tar_of(&[tar_file("main.bot", vec![0; 16 << 20])]);
    let listed = |tar| vec![layer_ref("a", tar, 1)];
    plan(&thawed(listed(&good), &[&good]).unwrap());
    assert_refused(thawed(listed(&good), &[&other]), "layer_corrupt", "digest");
    assert_refused(thawed(listed(&odd), &[&odd]), "layer_corrupt", "canonical");
    assert_refused(thawed(listed(&good), &[]), "snapshot_invalid", "0 came");
    assert_refused(thawed(listed(&other), &[&other]), "snapshot_invalid", "entry");
    assert_refused(thawed(vec![], &[]), "snapshot_invalid", "root");
    let halves = vec![layer_ref("a", &big, 1), layer_ref("b", &big, 1)];
    assert_refused(thawed(halves, &[&big, &big]), "bundle_too_large", "b/main.bot");
}
