//! No kind of stored thing lacks a fixture.

use std::{collections::BTreeSet, env, io::Read as _, process::Command};

use flate2::read::MultiGzDecoder;

use crate::{database::documents, fixture::*, make::make};

const ADVICE: &str = "have `make` store it, and add a generation with `tests/fixtures`";

/// Each kind, and a text by which the blobs of `bots` are told to be of it. The first match counts.
const BLOB_KINDS: [(&str, &str); 17] = [
    ("layer", "ustar"),
    ("snapshot", r#"{"format":1,"root":"#),
    ("plan", r#"{"format":1,"entry":"#),
    ("checkpoint part", r#":{"json":"#),
    ("value", r#"{"result":"#),
    ("earlier provenance index", r#"{"v1":{"batches":"#),
    ("provenance directory", r#"{"v1":[[""#),
    ("provenance leaf", r#"{"v1":{"w/"#),
    ("provenance batch", r#"{"v1":[{"root":"#),
    ("checkout listing", r#"{"v1":{"a.txt":"#),
    ("conversation", r#"[{"user":"#),
    ("transcript", r#"{"transcribed":"#),
    ("git bundle", "# v3 git bundle"),
    ("patch", "diff --git"),
    ("workspace page", "\x01Gsha256:"),
    ("workspace pack", "packed"),
    ("workspace pack", "#!/bin/bash"),
];

fn blob_kind(gzip: &[u8]) -> String {
    let mut content = Vec::new();
    MultiGzDecoder::new(gzip).read_to_end(&mut content).unwrap();
    let text = String::from_utf8_lossy(&content);
    match BLOB_KINDS.iter().find(|(_, mark)| text.contains(mark)) {
        Some((kind, _)) => format!("blob: {kind}"),
        None => format!("blob of no known kind: {text:.80}"),
    }
}

fn kinds(fixture: &Fixture) -> BTreeSet<String> {
    let blobs = files(&fixture.directory.join(BLOBS)).into_iter().filter(|(key, _)| key != MARKER);
    let mut kinds = BTreeSet::from_iter(blobs.map(|(_, gzip)| blob_kind(&gzip)));
    match fixture.deployment {
        Deployment::Embedded => {
            let file = rusqlite::Connection::open(fixture.directory.join(SQLITE)).unwrap();
            let sql = "SELECT 'table: ' || name FROM sqlite_schema WHERE type = 'table'
                       UNION SELECT 'file format: ' || user_version FROM pragma_user_version
                       UNION SELECT 'record: ' || kind FROM records";
            let mut query = file.prepare(sql).unwrap();
            let rows = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
            kinds.extend(rows.map(Result::unwrap));
        }
        Deployment::Cluster => {
            let dump = fixture.dump();
            kinds.extend(dump.keys().map(|name| format!("collection: {name}")));
            kinds.extend(documents(&dump, "records").map(|record| {
                format!("record: {}", record.get_str("_id").unwrap().split('/').nth(1).unwrap())
            }));
            kinds.extend(fixture.manifest.messages.iter().map(|(_, body)| {
                let message: serde_json::Value = serde_json::from_str(body).unwrap();
                let has_code = message["body"]["inline"].is_array();
                format!("message: version {}, inline {has_code}", message["schema_version"])
            }));
        }
    }
    kinds
}

#[track_caller]
fn assert_committed(deployment: Deployment, wanted: BTreeSet<String>) {
    let committed = BTreeSet::from_iter(Fixture::committed(deployment).iter().flat_map(kinds));
    let lacking = Vec::from_iter(wanted.difference(&committed));
    assert!(lacking.is_empty(), "no fixture has {lacking:#?}: {ADVICE}");
    let unknown = committed.iter().find(|kind| kind.contains("no known kind"));
    assert_eq!(unknown, None, "add it to BLOB_KINDS, and to docs/storage.md");
}

/// The texts that the product's source gives to constants of this name.
fn constants(name: &str) -> Vec<String> {
    let mut grep = Command::new("grep");
    grep.current_dir(in_suite("../..")).args(["-rhE", "--include=*.rs"]);
    grep.arg(format!("const {name}: &('static )?str =")).args(["crates", "publisher", "runner"]);
    let lines = String::from_utf8(grep.output().unwrap().stdout).unwrap();
    let values = lines.lines().map(|line| line.split_once('=').unwrap().1.trim_matches([' ', ';']));
    let texts = values.flat_map(|value| match value.strip_prefix('"') {
        Some(quoted) => vec![quoted.trim_end_matches('"').to_owned()],
        None => constants(value),
    });
    texts.collect()
}

pub async fn every_kind_of_record_and_blob_has_a_fixture(deployment: Deployment) {
    let records = constants("KIND");
    assert!(records.contains(&"token".into()), "the kinds are no longer declared as `KIND`");
    let records = records.iter().map(|kind| format!("record: {kind}"));
    let blobs = BLOB_KINDS.map(|(kind, _)| format!("blob: {kind}"));
    assert_committed(deployment, records.chain(blobs).collect());
}

pub async fn all_that_this_build_stores_has_a_fixture(deployment: Deployment) {
    let fixture = make(deployment).await;
    if let Ok(generation) = env::var("BOTFERRY_TEST_NEW_FIXTURES") {
        fixture.keep_as(&generation);
    }
    assert_committed(deployment, kinds(&fixture));
}
