//! What travels, and that the layers alone give the same plan.

use std::{fs, time::SystemTime};

use botferry_bundle::*;

use crate::support::*;

fn family() -> Disk {
    let disk = Disk::with(&[
        ("parent/main.bot", &calling("../child/main.bot")),
        ("parent/skills/review.md", "Review."),
        ("parent/devbox.json", "{}"),
        ("parent/bin/run", "#!/bin/sh\n"),
        ("child/main.bot", &calling("../grandchild/main.bot")),
        ("grandchild/main.bot", &leaf("original")),
        ("unrelated/main.bot", &leaf("unrelated")),
    ]);
    disk.chmod("parent/bin/run", 0o755);
    disk.write("child/data.bin", noise(3000));
    disk
}

#[test]
fn a_collection_survives_storage_and_later_edits_byte_for_byte() {
    let disk = family();
    let frozen = disk.named("parent").unwrap();
    let mut expected = files_below(&disk.at(""));
    expected.remove("unrelated/main.bot");
    for (path, (_, mode)) in &mut expected {
        *mode = if path == "parent/bin/run" { 0o555 } else { 0o444 };
    }
    disk.write("parent/skills/review.md", "Edited.");
    fs::remove_dir_all(disk.at("grandchild")).unwrap();

    let runner = Disk::with(&[]);
    for (listed, layer) in frozen.snapshot.layers.iter().zip(&frozen.layers) {
        let into = runner.at(&listed.name);
        unpack_stored(&compress(&layer.tar)[..], listed, &into, std::io::sink()).unwrap();
    }
    assert_eq!(files_below(&runner.at("")), expected);
    assert!(plan(&frozen).contains("original"));
}

#[test]
fn editing_one_child_changes_one_layer() {
    let disk = family();
    let before = disk.named("parent").unwrap();
    disk.write("grandchild/main.bot", leaf("edited"));
    let after = disk.named("parent").unwrap();
    let same: Vec<_> = before.layers.iter().zip(&after.layers).map(|(a, b)| a == b).collect();
    assert_eq!(same, [true, false, true]);
    assert_ne!(before.snapshot.digest(), after.snapshot.digest());
    assert!(plan(&after).contains("edited") && plan(&before).contains("original"));
}

#[test]
fn the_digest_depends_only_on_paths_bytes_and_the_executable_bit() {
    let digest = family().named("parent").unwrap().snapshot.digest();
    let disk = family();
    disk.chmod("parent/bin/run", 0o700);
    disk.chmod("parent/devbox.json", 0o600);
    let file = fs::File::open(disk.at("parent/main.bot")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    disk.write("parent/.git/HEAD", "ref");
    disk.link("alias", "parent");
    for path in ["parent", "parent/", "parent/.", "parent/bin/..", "parent/main.bot", "alias"] {
        assert_eq!(disk.path(path).unwrap().snapshot.digest(), digest, "{path}");
    }
    disk.chmod("parent/bin/run", 0o600);
    assert_ne!(disk.path("parent").unwrap().snapshot.digest(), digest);
}

#[test]
fn relative_paths_spaces_and_accents_work() {
    let disk = Disk::with(&[
        ("mon café/main.bot", &calling("../l'été/main.bot")),
        ("l'été/main.bot", &leaf("hello")),
        ("l'été/reçu 1.txt", ""),
    ]);
    let up = "../".repeat(std::env::current_dir().unwrap().components().count());
    let frozen = freeze_path(format!("{up}{}", disk.at("mon café").display()).as_ref()).unwrap();
    assert_eq!(paths(&frozen), ["l'été/main.bot", "l'été/reçu 1.txt", "mon café/main.bot"]);
    assert_eq!(frozen.bot, "mon café");
    assert_eq!(plan(&frozen), plan(&disk.named("mon café").unwrap()));
}

#[test]
fn every_exclusion_is_listed_with_its_rule() {
    let disk = Disk::with_bot();
    for path in [".devbox/a", ".iterion/a", "a/__pycache__/b", "a/.git", "a/x_test.go", "a/x.go"] {
        disk.write(&format!("bot/{path}"), "");
    }
    disk.write("bot/main.bot.yaml", "");
    disk.link("bot/node_modules", "elsewhere");
    fs::create_dir(disk.at("bot/out")).unwrap();
    let frozen = disk.path("bot").unwrap();
    assert_eq!(paths(&frozen), ["bot/a/x.go", "bot/main.bot"]);
    let expected = serde_json::json!([
        {"path": "bot/.devbox", "rule": "generated_directory"},
        {"path": "bot/.iterion", "rule": "generated_directory"},
        {"path": "bot/a/.git", "rule": "generated_directory"},
        {"path": "bot/a/__pycache__", "rule": "generated_directory"},
        {"path": "bot/a/x_test.go", "rule": "go_test"},
        {"path": "bot/main.bot.yaml", "rule": "author_document"},
        {"path": "bot/node_modules", "rule": "generated_directory"},
        {"path": "bot/out", "rule": "empty_directory"},
    ]);
    assert_eq!(serde_json::to_value(&frozen.excluded).unwrap(), expected);
}

#[test]
fn a_loose_entry_takes_only_what_it_reaches() {
    let entry = format!("dsl: 2\n\nimport \"lib/used.bot\"\n\n{}", including("text/ask.md"));
    let disk = Disk::with(&[
        ("smoke/board.bot", &entry),
        ("smoke/lib/used.bot", "schema extra:\n  n: int\n"),
        ("smoke/lib/unused.bot", ""),
        ("smoke/text/ask.md", "Is it ready?"),
        ("smoke/.env", "KEY=1"),
        ("smoke/devbox.json", "{}"),
        ("smoke/skills/other.md", ""),
    ]);
    disk.link("smoke/link", "nowhere");
    for frozen in [disk.named("smoke/board.bot").unwrap(), disk.path("smoke/board.bot").unwrap()] {
        assert_eq!(paths(&frozen), ["smoke/board.bot", "smoke/lib/used.bot", "smoke/text/ask.md"]);
        assert_eq!((&*frozen.snapshot.entry, &*frozen.bot), ("board.bot", "smoke/board.bot"));
        assert!(plan(&frozen).contains("Is it ready?"));
    }
}

#[test]
fn a_bare_main_named_as_a_file_is_loose_until_its_directory_is_marked() {
    for marker in ["bot/manifest.yaml", "bot/skills/a.md"] {
        let disk = Disk::with(&[
            ("bot/main.bot", &calling("step.bot")),
            ("bot/step.bot", &leaf("step")),
            ("bot/.env", "KEY=1"),
        ]);
        let bare = disk.path("bot/main.bot").unwrap();
        assert_eq!(paths(&bare), ["bot/main.bot", "bot/step.bot"]);
        plan(&bare);
        assert_eq!(disk.path("bot").unwrap().files.len(), 3);
        assert_eq!(disk.named("bot/step.bot").unwrap().files.len(), 3);

        disk.write(marker, "name: bot\n");
        for entry in ["bot/main.bot", "bot/step.bot"] {
            let frozen = disk.path(entry).unwrap();
            assert_eq!((frozen.files.len(), &*frozen.snapshot.entry_path()), (4, entry));
            plan(&frozen);
        }
    }
}

#[test]
fn a_subbot_brings_the_bundle_around_it_and_nothing_around_a_loose_file() {
    let disk = Disk::with(&[
        ("work/start.bot", &calling("inner/main.bot")),
        ("work/.env", ""),
        ("work/inner/main.bot", &calling("../../scripts/one.bot")),
        ("work/inner/helper.py", ""),
        ("scripts/one.bot", &calling("../whole/steps/two.bot")),
        ("scripts/.env", ""),
        ("whole/main.bot", &leaf("unused")),
        ("whole/steps/two.bot", &leaf("deepest")),
    ]);
    let frozen = disk.path("work/start.bot").unwrap();
    let expected = [
        "scripts/one.bot",
        "whole/main.bot",
        "whole/steps/two.bot",
        "work/inner/helper.py",
        "work/inner/main.bot",
        "work/start.bot",
    ];
    assert_eq!(paths(&frozen), expected);
    assert!(plan(&frozen).contains("deepest"));
}

#[test]
fn a_bundles_prompts_and_their_includes_are_in_the_plan() {
    let main = including("x").replace("prompt ask:\n  {{include \"x\"}}\n\n", "");
    let disk = Disk::with(&[
        ("bot/main.bot", &main),
        ("bot/prompts/ask.md", "Read {{include \"parts/rules.txt\"}}"),
        ("bot/prompts/parts/rules.txt", "the house rules"),
    ]);
    assert!(plan(&disk.named("bot").unwrap()).contains("Read the house rules"));
}

#[test]
fn inline_source_takes_its_children_from_the_catalog() {
    let disk = family();
    let frozen = freeze_inline(&disk.catalog(), &calling("../grandchild/main.bot")).unwrap();
    assert_eq!(paths(&frozen), [".inline/main.bot", "grandchild/main.bot"]);
    assert_eq!(frozen.bot, "inline");
    assert!(plan(&frozen).contains("original"));

    let other = freeze_inline(&disk.catalog(), &calling("../unrelated/main.bot")).unwrap();
    assert_eq!(paths(&other), [".inline/main.bot", "unrelated/main.bot"]);
    plan(&freeze_inline(&Catalog::new(None), &leaf("alone")).unwrap());
}

#[test]
fn inline_source_cannot_include() {
    let disk = Disk::with(&[(".inline/ask.md", "Planted.")]);
    let frozen = freeze_inline(&disk.catalog(), &including("ask.md")).unwrap();
    assert_does_not_compile(&frozen, "include");
    assert_eq!(paths(&frozen), [".inline/main.bot"]);
}

#[test]
fn a_child_that_is_missing_excluded_or_outside_does_not_compile() {
    for (source, mentioning) in [
        ("../gone/main.bot", "gone/main.bot"),
        ("../../outside/main.bot", "outside/main.bot"),
        ("../top.bot", "top.bot"),
        ("node_modules/main.bot", "excluded"),
        ("../.git/main.bot", "excluded"),
    ] {
        let disk = Disk::with(&[("bots/bot/main.bot", &calling(source))]);
        for directory in ["outside", "bots/bot/node_modules", "bots/.git"] {
            disk.write(&format!("{directory}/main.bot"), leaf("no"));
        }
        disk.write("bots/top.bot", leaf("no"));
        for path in ["bots/bot", "bots/bot/main.bot"] {
            let frozen = disk.path(path).unwrap();
            assert_does_not_compile(&frozen, mentioning);
            assert_eq!(paths(&frozen), ["bot/main.bot"]);
        }
    }
}

#[test]
fn the_catalog_lists_its_bundles() {
    let disk =
        Disk::with(&[("b/main.bot", ""), ("a/main.bot", ""), (".c/main.bot", ""), ("d/x", "")]);
    disk.link("e", "a");
    assert_eq!(disk.catalog().names(), ["a", "b"]);
    assert!(Catalog::new(None).names().is_empty());
}
