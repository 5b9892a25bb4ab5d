//! Small saves, which ride in the saved form.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use botferry_workspace::{Saved, WorkspaceError, blobs_of};
use serde_json::json;

use crate::support::*;

fn carrying() -> Workspace {
    let mut workspace = Workspace::new();
    workspace.tracker.carry_small_saves();
    workspace
}

fn carried(saved: &Saved) -> Vec<Vec<u8>> {
    let texts = json!(saved)["carried"].as_array().cloned().unwrap_or_default();
    texts.iter().map(|text| BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap()).collect()
}

#[test]
fn a_pack_rides_up_to_its_limits() {
    for (files, bytes, packs) in [(1, 8192, 0), (1, 8193, 1), (32, 9, 0), (33, 9, 1)] {
        let (mut workspace, mut blobs) = (carrying(), Memory::default());
        (0..files).for_each(|number| workspace.write(number.to_string(), noise(0, bytes)));
        workspace.capture(&mut blobs);
        assert_eq!(blobs.puts.len(), packs, "{files} of {bytes} bytes");
        assert!(blobs.puts.iter().all(|pack| {
            blobs_of(&workspace.saved, &mut Memory::default()).unwrap().contains(pack)
        }));
        workspace.recover(&mut blobs);
    }
}

#[test]
fn many_small_saves_upload_little_and_the_saved_form_stays_small() {
    let (mut workspace, mut blobs, mut uploads) = (carrying(), Memory::default(), 0);
    for number in 0..400 {
        workspace.write(format!("out/{number}"), noise(number, 100));
        workspace.capture(&mut blobs);
        uploads += blobs.puts.len();
        let bytes = json!(workspace.saved).to_string().len();
        assert!(bytes < 32 << 10, "{bytes} bytes after {number} saves");
    }
    assert!(uploads < 50, "{uploads}");
    workspace.recover(&mut blobs);
}

#[test]
fn a_deleted_file_does_not_ride_on() {
    let (mut workspace, mut blobs) = (carrying(), Memory::default());
    let rides = |saved: &Saved| carried(saved).concat().windows(7).any(|text| text == b"private");
    workspace.write("kept", "public");
    workspace.write("scrap", "private");
    workspace.capture(&mut blobs);
    assert!(rides(&workspace.saved));

    fs::remove_file(workspace.dir.join("scrap")).unwrap();
    workspace.capture(&mut blobs);

    assert!(!rides(&workspace.saved));
    workspace.recover(&mut blobs);
}

#[test]
fn a_changed_or_planted_rider_is_refused() {
    let (mut workspace, mut blobs) = (carrying(), Memory::default());
    workspace.write("file", "sound");
    workspace.capture(&mut blobs);
    let sound = carried(&workspace.saved);
    for place in 0..=sound.len() {
        let mut riders = sound.clone();
        match riders.get_mut(place) {
            Some(rider) => rider[2] ^= 1,
            None => riders.push(b"planted".into()),
        }
        let mut saved = json!(workspace.saved);
        saved["carried"] = riders.iter().map(|rider| BASE64_STANDARD.encode(rider)).collect();
        let restored = Workspace::restore(&serde_json::from_value(saved).unwrap(), &[], &mut blobs);
        assert!(matches!(restored, Err(WorkspaceError::Damaged { .. } | WorkspaceError::Blobs(_))));
    }
}
