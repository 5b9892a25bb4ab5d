//! What captures upload and restores download, in blobs and bytes.

use std::{fs, io::Write, path::Path};

use botferry_workspace::read;

use crate::support::*;

#[test]
fn an_empty_workspace_stores_nothing() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    assert!(workspace.tracker.is_trivially_unchanged());
    assert!(!workspace.capture(&mut blobs));

    workspace.write("file", "");
    assert!(!workspace.tracker.is_trivially_unchanged());
    assert!(workspace.capture(&mut blobs));

    fs::remove_file(workspace.dir.join("file")).unwrap();
    assert!(!workspace.tracker.is_trivially_unchanged());
    assert!(workspace.capture(&mut blobs));
    assert!(workspace.saved.is_empty() && blobs.puts.is_empty());
    assert!(workspace.tracker.is_trivially_unchanged());
}

#[test]
fn one_change_among_ten_thousand_files_uploads_only_that_file() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    for number in 0..10_000 {
        workspace.write(format!("src/{}/{number}", number % 100), noise(number, 100));
    }
    workspace.capture(&mut blobs);
    assert!(!workspace.capture(&mut blobs));

    let mut workspace = workspace.recover(&mut blobs);
    assert!(!workspace.capture(&mut blobs));
    workspace.write("src/7/7", "edited");
    workspace.capture(&mut blobs);
    let [pack, page] = blobs.puts[..] else { panic!("{:?}", blobs.puts) };
    assert_eq!(blobs.blobs[&pack], b"edited");
    assert!(blobs.blobs[&page].len() < 400);

    fs::rename(workspace.dir.join("src/8"), workspace.dir.join("moved")).unwrap();
    workspace.capture(&mut blobs);
    assert_eq!(blobs.puts.len(), 1, "a rename stores no content");
    workspace.recover(&mut blobs);

    for directory in (10..90).map(|number| format!("src/{number}")) {
        fs::remove_dir_all(workspace.dir.join(directory)).unwrap();
    }
    workspace.capture(&mut blobs);
    workspace.recover(&mut blobs);
    assert!(blobs.bytes(&blobs.gets) < 2_000 * 400, "what was deleted is not downloaded");
}

#[test]
fn a_restore_reads_few_blobs_after_a_thousand_checkpoints() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    let mut uploaded = 0;
    for step in 0..1000 {
        workspace.write(format!("kept/{}", step % 400), noise(step, 2000));
        workspace.write("state", noise(step + 1000, 20_000));
        workspace.capture(&mut blobs);
        uploaded += blobs.bytes(&blobs.puts);
        if step % 111 == 0 {
            workspace = workspace.recover(&mut blobs);
            let live = 2000 * (step as usize + 1).min(400) + 20_000;
            assert!(blobs.gets.len() <= 26, "{} blobs at step {step}", blobs.gets.len());
            assert!(blobs.bytes(&blobs.gets) < 2 * live + MIB);
        }
    }
    assert!(uploaded < 2 * 1000 * 22_000, "{uploaded} bytes for 22 MB of changes");
    assert!(serde_json::to_string(&workspace.saved).unwrap().len() < 100);
}

#[test]
fn a_large_file_spans_blobs_and_an_append_uploads_its_end() {
    let (mut workspace, mut blobs) = (Workspace::new(), Memory::default());
    let mut content = noise(1, 34 * MIB + 5);
    workspace.write("large", &content);
    fs::hard_link(workspace.dir.join("large"), workspace.dir.join("link")).unwrap();
    workspace.capture(&mut blobs);
    assert_eq!(blobs.puts.len(), 4, "three packs and a page");

    let mut file = fs::File::options().append(true).open(workspace.dir.join("large")).unwrap();
    file.write_all(b"more").unwrap();
    content.extend(b"more");
    workspace.capture(&mut blobs);
    assert_eq!(blobs.bytes(&blobs.puts[..1]), 9);
    workspace.recover(&mut blobs);
    let mut downloaded = Vec::new();
    read(&workspace.saved, Path::new("./large"), &mut blobs, &mut downloaded).unwrap();
    assert!(downloaded == content);

    file.set_len(MIB as u64).unwrap();
    workspace.capture(&mut blobs);
    workspace.recover(&mut blobs);
    assert!(blobs.bytes(&blobs.gets) < MIB + 1000, "a mostly dead pack is left behind");
}
