//! Bots as macOS, Windows and Kubernetes leave them give the snapshot of a clean copy.

use std::{fs, io::Write as _, thread};

use botferry_bundle::*;
use zip::{System, ZipWriter, write::SimpleFileOptions};

use crate::support::*;

#[test]
fn accents_in_either_form_give_one_snapshot() {
    let (parent, child) = (calling("../bébé/sé/main.bot"), including("é.md"));
    let files = [
        ("été/main.bot", &*parent),
        ("été/presets/é.md", ""),
        ("bébé/sé/main.bot", &child),
        ("bébé/sé/é.md", "Well?"),
    ];
    let expected = Disk::with(&files).named("été").unwrap();
    let (disk, apart) = (Disk::with(&[]), |text: &str| text.replace('é', "e\u{301}"));
    files.iter().for_each(|(path, content)| disk.write(&apart(path), content));
    pack(&disk.at(&apart("été")), fs::File::create(disk.at("été.botz")).unwrap()).unwrap();
    let named = [disk.named("été"), disk.named(&apart("été"))];
    for frozen in named.into_iter().chain([disk.path(&apart("été")), disk.path("été.botz")]) {
        let frozen = frozen.unwrap();
        assert_eq!((&frozen.snapshot, plan(&frozen)), (&expected.snapshot, plan(&expected)));
    }
    assert!(!disk.named("été").unwrap().witness.still_holds());

    disk.write(&(apart("été") + "/presets/é.md"), "");
    assert_refused(disk.named("été"), "bundle_invalid_path", "accents");
}

#[test]
fn a_script_in_an_archive_without_modes_is_executable() {
    let files = [("main.bot", &*leaf("hello")), ("bin/run", "#!/bin/sh\n")];
    let disk = Disk::with(&[]);
    files.iter().for_each(|(path, content)| disk.write(&format!("bot/{path}"), content));
    disk.chmod("bot/bin/run", 0o755);

    let mut zip = ZipWriter::new(fs::File::create(disk.at("bot.zip")).unwrap());
    let mut tar = Vec::new();
    for (path, content) in files.into_iter().chain([("../../desktop.ini", "")]) {
        let path = path.strip_prefix("../../").map_or(format!("bot (1)/bot/{path}"), String::from);
        let options = SimpleFileOptions::default().system(System::Dos);
        zip.start_file(path.replace('/', "\\"), options).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
        tar.push(tar_entry(path.as_bytes(), tar::EntryType::Regular, 0o666, content.as_bytes()));
    }
    zip.finish().unwrap();
    disk.write("bot.botz", compress(&tar_of(&tar)));
    for archive in ["bot.zip", "bot.botz"] {
        assert_eq!(disk.path(archive).unwrap().snapshot, disk.path("bot").unwrap().snapshot);
    }
}

const CONFIG_MAP_FILES: usize = 30;

/// As the kubelet does: new files, a swap of `..data`, and then the old files go.
fn update_config_map(disk: &Disk, within: &str, version: usize) {
    disk.write(&format!("map/..{version}/{within}main.bot"), leaf(&format!("v{version}")));
    for number in 1..CONFIG_MAP_FILES {
        disk.write(&format!("map/..{version}/{within}{number}"), "");
    }
    disk.link("map/..next", &format!("map/..{version}"));
    disk.rename("map/..next", "map/..data");
    match version {
        1 if within.is_empty() => disk.link("map/main.bot", "map/..data/main.bot"),
        1 => disk.link("map/bot", "map/..data/bot"),
        _ => fs::remove_dir_all(disk.at(&format!("map/..{}", version - 1))).unwrap(),
    }
}

#[test]
fn a_config_map_is_a_catalog_that_is_whole_during_its_updates() {
    let disk = Disk::with(&[]);
    let catalog = Catalog::new(Some(disk.at("map")));
    update_config_map(&disk, "bot/", 1);
    let witness = freeze_named(&catalog, "bot").unwrap().witness;
    assert!(witness.still_holds() && catalog.names() == ["bot"]);
    thread::scope(|scope| {
        let updates = scope.spawn(|| (2..=60).for_each(|n| update_config_map(&disk, "bot/", n)));
        while !updates.is_finished() {
            assert_eq!(freeze_named(&catalog, "bot").unwrap().files.len(), CONFIG_MAP_FILES);
        }
    });
    assert!(!witness.still_holds());
    assert!(plan(&freeze_named(&catalog, "bot").unwrap()).contains("v60"));
}

#[test]
fn a_config_map_is_a_bundle_too() {
    let disk = Disk::with(&[]);
    update_config_map(&disk, "", 1);
    let frozen = disk.path("map").unwrap();
    assert_eq!((&*frozen.bot, frozen.files.len()), ("map", CONFIG_MAP_FILES));
}

#[test]
fn a_link_that_leaves_the_directory_makes_no_config_map() {
    let disk = Disk::with(&[]);
    disk.write("bot/main.bot", leaf("own"));
    disk.write("other/main.bot", leaf("other"));
    disk.link("bot/..data", "other");
    assert!(disk.path("bot").is_err_and(|error| error.to_string().contains("is a symlink")));
}
