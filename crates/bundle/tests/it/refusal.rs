//! What a freeze refuses, with each limit at its boundary.

use std::{fs, os::unix::net::UnixListener, process::Command};

use botferry_bundle::*;

use crate::support::*;

#[test]
fn a_name_never_leaves_the_catalog() {
    let disk = Disk::with(&[("main.bot", ""), ("out/main.bot", ""), ("in/.hidden/main.bot", "")]);
    let catalog = Catalog::new(Some(disk.at("in")));
    let (absolute, long) = (disk.at("out").display().to_string(), "a".repeat(256));
    for name in [
        "",
        ".",
        "..",
        "../out",
        "../main.bot",
        "../out/main.bot",
        &absolute,
        "a/b/c.bot",
        "a/",
        "a/notes.md",
        "..\\out",
        "a\0",
        ".hidden",
        &long,
    ] {
        assert_refused(freeze_named(&catalog, name), "invalid_bot_name", "NAME/FILE.bot");
    }
}

#[test]
fn what_is_not_a_bot_says_so() {
    let disk = Disk::with(&[("bot/main.bot", ""), ("notes/a.md", ""), ("file", "")]);
    for name in ["gone", "notes", "file", "bot/gone.bot"] {
        assert_refused(disk.named(name), "bot_not_found", name);
    }
    assert_refused(freeze_named(&Catalog::new(None), "bot"), "bot_not_found", "bot");
    assert_refused(disk.path("gone.bot"), "bot_not_found", "gone.bot");
    assert_refused(disk.path("notes"), "not_a_bot", "main.bot");
    assert_refused(disk.path("notes/a.md"), "not_a_bot", "a.md");
    let unmounted = Catalog::new(Some(disk.at("unmounted")));
    assert_refused(freeze_named(&unmounted, "bot"), "bundle_unreadable", "unmounted");
}

#[test]
fn a_symlink_is_refused_wherever_it_stands() {
    for (link, target) in [("bot/a", "bot/main.bot"), ("bot/a", "bot"), ("bot/a", "nowhere")] {
        let disk = Disk::with_bot();
        disk.link(link, target);
        assert_refused(disk.path("bot"), "bundle_symlink", link);
    }
    let disk = Disk::with(&[
        ("real/main.bot", &leaf("real")),
        ("real/ask.md", "Secret."),
        ("parent/main.bot", &calling("../alias/main.bot")),
        ("loose/by_file.bot", &including("ask.md")),
        ("loose/by_directory.bot", &including("text/ask.md")),
    ]);
    disk.link("alias", "real");
    disk.link("loose/ask.md", "real/ask.md");
    disk.link("loose/text", "real");
    disk.link("loose/entry.bot", "real/main.bot");
    for (name, link) in [
        ("alias", "alias"),
        ("parent", "alias"),
        ("loose/by_file.bot", "loose/ask.md"),
        ("loose/by_directory.bot", "loose/text"),
        ("loose/entry.bot", "loose/entry.bot"),
    ] {
        assert_refused(disk.named(name), "bundle_symlink", link);
    }
}

#[test]
fn a_fifo_or_a_socket_is_refused_without_waiting() {
    let disk = Disk::with(&[("bot/main.bot", ""), ("other/main.bot", "")]);
    let fifos = ["bot/pipe.bot", "pipe.botz", "pipe"].map(|path| disk.at(path));
    assert!(Command::new("mkfifo").args(fifos).status().unwrap().success());
    assert_refused(disk.path("bot"), "bundle_special_file", "bot/pipe.bot");
    assert_refused(disk.path("bot/pipe.bot"), "bundle_special_file", "bot/pipe.bot");
    assert_refused(disk.path("pipe.botz"), "bundle_special_file", "pipe.botz");
    assert_refused(disk.named("pipe"), "bot_not_found", "pipe");
    let _listener = UnixListener::bind(disk.at("other/socket")).unwrap();
    assert_refused(disk.named("other"), "bundle_special_file", "other/socket");
}

#[cfg(target_os = "linux")]
#[test]
fn what_cannot_be_read_is_not_taken_for_absent() {
    for locked in ["bot/data/a", "bot/data", "child"] {
        let disk = Disk::with(&[
            ("bot/main.bot", &calling("../child/main.bot")),
            ("bot/data/a", ""),
            ("child/main.bot", &leaf("child")),
        ]);
        disk.chmod("", 0o755);
        disk.chmod(locked, 0);
        let freeze = || {
            // Root reads everything, so this one thread gives root up.
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            }
            disk.named("bot")
        };
        let result = std::thread::scope(|scope| scope.spawn(freeze).join().unwrap());
        disk.chmod(locked, 0o755);
        assert_refused(result, "bundle_unreadable", &format!("{locked:?}"));
    }
}

#[test]
fn the_size_limit_counts_bytes_and_paths_across_bundles() {
    let disk = Disk::with(&[
        ("bot/main.bot", &calling("../child/main.bot")),
        ("bot/first", &"x".repeat(1000)),
        ("child/main.bot", &leaf("child")),
        ("child/big", ""),
    ]);
    let files = disk.named("bot").unwrap().files;
    let used: u64 = files.iter().map(|file| file.bytes + file.path.len() as u64).sum();
    let room = COLLECTION_BYTES_MAX - used;
    disk.write_sparse("child/big", room);
    plan(&disk.named("bot").unwrap());

    disk.write_sparse("child/big", room + 1);
    let expected = format!(
        "33554433 bytes of files and paths, over the limit of 32 MiB (33554432 bytes); the largest \
         files are \"child/big\" ({} bytes), \"bot/first\" (1000 bytes), ",
        room + 1
    );
    assert_refused(disk.named("bot"), "bundle_too_large", &expected);
}

#[test]
fn a_huge_file_is_refused_by_its_size_alone() {
    let disk = Disk::with(&[("bot/main.bot", &including("huge"))]);
    disk.write_sparse("bot/huge", 1 << 40);
    for path in ["bot", "bot/main.bot"] {
        assert_refused(disk.path(path), "bundle_too_large", "\"bot/huge\" (1099511627776 bytes)");
    }
    let source = " ".repeat(COLLECTION_BYTES_MAX as usize);
    assert_refused(freeze_inline(&disk.catalog(), &source), "bundle_too_large", "main.bot");
}

#[test]
fn the_file_limit_counts_across_bundles() {
    let disk = Disk::with(&[
        ("bot/main.bot", &calling("../child/main.bot")),
        ("child/main.bot", &leaf("child")),
        ("child/uncounted_test.go", ""),
    ]);
    (2..COLLECTION_FILES_MAX).for_each(|n| disk.write(&format!("child/{n}"), ""));
    plan(&disk.named("bot").unwrap());
    disk.write("child/one more", "");
    assert_refused(disk.named("bot"), "bundle_too_many_files", "4096");
    plan(&disk.named("child").unwrap());
    disk.write("child/two more", "");
    assert_refused(disk.named("child"), "bundle_too_many_files", "child/two more");
}

#[test]
fn a_scan_ends_even_if_nothing_travels() {
    let disk = Disk::with(&[("bot/main.bot", ""), ("original", "")]);
    let add = |n| fs::hard_link(disk.at("original"), disk.at(&format!("bot/{n}_test.go"))).unwrap();
    (1..SCANNED_ENTRIES_MAX).for_each(add);
    assert_eq!(disk.path("bot").unwrap().files.len(), 1);
    add(0);
    assert_refused(disk.path("bot"), "bundle_too_many_files", "32768");
}

#[cfg(target_os = "linux")]
#[test]
fn paths_have_limits() {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    let long = format!("bot/{}", format!("{}/", "d".repeat(199)).repeat(5));
    let long = format!("{long}{}", "f".repeat(PATH_BYTES_MAX - long.len()));
    let deep = format!("bot/{}f", "d/".repeat(PATH_DEPTH_MAX - 2));
    for (fits, over, rule) in [
        (&*long, format!("{long}f"), "1024 bytes"),
        (&deep, deep.replace("/f", "/d/f"), "64 segments"),
        ("bot/line\nbreak", "bot/back\\slash".into(), "backslash"),
    ] {
        let disk = Disk::with_bot();
        disk.write(fits, "");
        plan(&disk.path("bot").unwrap());
        disk.write(&over, "");
        assert_refused(disk.path("bot"), "bundle_invalid_path", rule);
    }
    let disk = Disk::with_bot();
    fs::write(disk.at("bot").join(OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    assert_refused(disk.path("bot"), "bundle_invalid_path", "UTF-8");
}
