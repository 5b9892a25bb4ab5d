//! A witness holds exactly while a new freeze would see the same catalog.

use std::fs::{self, File};

use botferry_bundle::*;

use crate::support::*;

fn catalog() -> Disk {
    Disk::with(&[
        ("bot/main.bot", &calling("../scripts/step.bot")),
        ("bot/data/a.txt", "aaaa"),
        ("bot/__pycache__/a", ""),
        ("scripts/step.bot", &including("text/ask.md")),
        ("scripts/text/ask.md", "Why?"),
        ("spare/data/a.txt", "aaaa"),
    ])
}

fn overwrite_keeping_size_and_time(disk: &Disk, path: &str) {
    let modified = fs::metadata(disk.at(path)).unwrap().modified().unwrap();
    disk.write(path, "bbbb");
    File::open(disk.at(path)).unwrap().set_modified(modified).unwrap();
}

const EDITS: &[fn(&Disk)] = &[
    |disk| overwrite_keeping_size_and_time(disk, "bot/data/a.txt"),
    |disk| overwrite_keeping_size_and_time(disk, "scripts/text/ask.md"),
    |disk| disk.chmod("bot/data/a.txt", 0o755),
    |disk| disk.write("bot/data/new", ""),
    |disk| disk.write("bot/new/file", ""),
    |disk| disk.write("bot/new_test.go", ""),
    |disk| disk.remove("bot/data/a.txt"),
    |disk| disk.remove("scripts/step.bot"),
    |disk| disk.rename("bot/data/a.txt", "bot/data/b.txt"),
    |disk| disk.rename("spare/data/a.txt", "bot/data/a.txt"),
    |disk| disk.write("scripts/main.bot", ""),
    |disk| {
        disk.rename("bot", "old");
        disk.rename("spare", "bot");
    },
    |disk| {
        disk.rename("scripts/text", "moved");
        disk.link("scripts/text", "moved");
    },
];

#[test]
fn an_edit_shows_whichever_thread_read_the_file() {
    let disk = Disk::with(&[]);
    disk.write("many/main.bot", "");
    let paths: Vec<_> = (0..200).map(|number| format!("many/{}/{number}", number % 7)).collect();
    paths.iter().for_each(|path| disk.write(path, path));
    for path in paths.iter().step_by(23) {
        let frozen = freeze_named(&Catalog::new(Some(disk.at(""))), "many").unwrap();
        assert!(frozen.witness.still_holds() && frozen.files.len() == paths.len() + 1);
        disk.write(path, "edited");
        assert!(!frozen.witness.still_holds(), "{path}");
    }
}

#[test]
fn every_edit_is_noticed_both_at_once_and_when_only_stamps_are_left() {
    for settle in [false, true] {
        let disks: Vec<_> = EDITS.iter().map(|_| catalog()).collect();
        for (index, (disk, edit)) in disks.iter().zip(EDITS).enumerate() {
            let witness = disk.named("bot").unwrap().witness;
            assert!(witness.still_holds());
            // Four files, four directories and two places where no `main.bot` was.
            while settle && witness.cost() > 10 {
                assert!(witness.still_holds());
            }
            edit(disk);
            assert!(!witness.still_holds(), "edit {index}, settled: {settle}");
        }
    }
}

#[test]
fn edits_to_what_does_not_travel_keep_it() {
    let disk = catalog();
    let witness = disk.named("bot").unwrap().witness;
    for path in ["other/main.bot", "scripts/other.bot", "bot/__pycache__/b"] {
        disk.write(path, "");
        assert!(std::thread::scope(|scope| scope.spawn(|| witness.still_holds()).join().unwrap()));
    }
}

#[test]
fn a_missing_child_that_appears_is_noticed() {
    let disk = Disk::with_bot();
    let witness = freeze_inline(&disk.catalog(), &calling("../late/main.bot")).unwrap().witness;
    assert!(witness.still_holds());
    disk.write("late/main.bot", leaf("late"));
    assert!(!witness.still_holds());
}

#[test]
fn a_swapped_catalog_link_is_noticed() {
    let disk = Disk::with(&[("v1/bot/main.bot", &leaf("one")), ("v2/bot/main.bot", &leaf("two"))]);
    disk.link("current", "v1");
    disk.link("next", "v2");
    let catalog = Catalog::new(Some(disk.at("current")));
    let witness = freeze_named(&catalog, "bot").unwrap().witness;
    assert!(witness.still_holds());
    disk.rename("next", "current");
    assert!(!witness.still_holds());
    assert!(plan(&freeze_named(&catalog, "bot").unwrap()).contains("two"));
}

#[test]
fn a_path_is_always_frozen_again() {
    assert!(!Disk::with_bot().path("bot").unwrap().witness.still_holds());
}
