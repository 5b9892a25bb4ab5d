//! Dependencies point inward, and no crate can reach what it must know nothing of.

use std::{collections::BTreeSet, fs};

use crate::{Crate, crates, root};

type Names = &'static [&'static str];

const FILES: Names = &["dirs", "libc", "rustix", "tar", "tempfile", "zip"];
const TOKIO: Names = &["tokio", "tokio-util"];
const STORES: Names = &["botferry-store"];
const QUEUES: Names = &["botferry-broker", "botferry-queue-schema"];
const TOOLS: Names = &["botferry-warden", "botferry-agent"];
const HTTP_SERVING: Names = &["axum"];
/// The meaning of a run's record, or of a message.
const MEANING: Names = &["botferry-engine", "botferry-lang", "botferry-queue-schema"];
const DRIVING_RUNS: Names = &["botferry-ledger", "botferry-store", "botferry-broker"];

/// The last column of the map, as crates. It holds through other crates of the workspace too.
const UNKNOWN_TO: [(&str, &[Names]); 18] = [
    ("crates/types", &[FILES, TOKIO]),
    ("queue-schema", &[FILES, TOKIO]),
    ("crates/shell", &[FILES, TOKIO]),
    ("crates/secrets", &[STORES, MEANING, DRIVING_RUNS]),
    ("crates/lang", &[FILES, TOKIO]),
    ("crates/engine", &[FILES, TOKIO, STORES, TOOLS]),
    ("crates/bundle", &[QUEUES, STORES]),
    ("crates/workspace", &[QUEUES, STORES]),
    ("crates/warden", &[MEANING, DRIVING_RUNS]),
    ("crates/egress", &[MEANING, DRIVING_RUNS]),
    ("crates/git", &[STORES, TOOLS]),
    ("crates/agent", &[DRIVING_RUNS, QUEUES]),
    ("crates/attest", &[STORES, QUEUES]),
    ("crates/store", &[MEANING, &["botferry-bundle", "botferry-workspace"]]),
    ("crates/broker", &[MEANING, STORES]),
    ("crates/ledger", &[HTTP_SERVING, TOOLS]),
    ("publisher", &[TOOLS]),
    ("runner", &[&["botferry-publisher"]]),
];

/// Libraries that only these crates may name.
const CONFINED: [(Names, Names); 6] = [
    (&["mongodb", "rusqlite", "aws-config", "aws-sdk-s3"], &["crates/store"]),
    (&["lapin"], &["crates/broker"]),
    (&["genai", "rmcp"], &["crates/agent"]),
    (&["landlock"], &["crates/warden"]),
    (&["axum"], &["crates/agent", "crates/server", "publisher", "crates/cli"]),
    (&["reqwest"], &["crates/egress", "crates/git", "crates/agent", "publisher", "crates/cli"]),
];

/// The rows of the table of crates, in order: a directory, and what it knows nothing of.
fn map() -> Vec<(String, String)> {
    let page = fs::read_to_string(root().join("ARCHITECTURE.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `")).map(|row| {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim_matches([' ', '`'])));
        (cells[1].to_owned(), cells[3].to_owned())
    });
    rows.collect()
}

fn at<'a>(crates: &'a [Crate], directory: &str) -> &'a Crate {
    let found = crates.iter().find(|it| it.directory() == root().join(directory));
    found.unwrap_or_else(|| panic!("no crate is at {directory}"))
}

/// Without what only its tests use.
fn named_by(user: &Crate) -> impl Iterator<Item = &crate::Dependency> {
    user.dependencies.iter().filter(|dependency| dependency.kind.as_deref() != Some("dev"))
}

/// What it names, and what the workspace's crates among those name in turn.
fn reach<'a>(crates: &'a [Crate], user: &'a Crate) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::from_iter(named_by(user).map(|it| it.name.as_str()));
    let inner = Vec::from_iter(crates.iter().filter(|it| reached.contains(&*it.name)));
    reached.extend(inner.into_iter().flat_map(|inner| reach(crates, inner)));
    reached
}

#[test]
fn the_map_has_every_crate_and_each_depends_only_on_those_above_it() {
    let (crates, mut above) = (crates(), BTreeSet::new());
    for (directory, _) in map() {
        let user = at(&crates, &directory);
        for used in named_by(user).filter(|used| used.path.is_some()) {
            assert!(above.contains(&used.name), "{} is not above {directory}", used.name);
        }
        above.insert(&user.name);
    }
    let product = crates.iter().filter(|it| it.is_product());
    assert_eq!(above, product.map(|it| &it.name).collect());
}

#[test]
fn no_crate_reaches_what_it_must_know_nothing_of() {
    let crates = crates();
    for (directory, unknown) in map() {
        let rule = UNKNOWN_TO.iter().find(|(ruled, _)| *ruled == directory);
        assert!(rule.is_some() || unknown.is_empty(), "no rule keeps {directory} from: {unknown}");
        let reached = reach(&crates, at(&crates, &directory));
        for name in rule.iter().flat_map(|(_, groups)| groups.concat()) {
            assert!(!reached.contains(name), "{directory} reaches {name}");
        }
    }
}

#[test]
fn the_libraries_of_services_stay_in_their_crates() {
    let crates = crates();
    for (directory, _) in map() {
        for used in named_by(at(&crates, &directory)) {
            let rule = CONFINED.iter().find(|(libraries, _)| libraries.contains(&&*used.name));
            let is_allowed = rule.is_none_or(|(_, owners)| owners.contains(&&*directory));
            assert!(is_allowed, "{directory} names {}", used.name);
        }
    }
}

#[test]
fn the_pure_crates_use_no_file_socket_process_or_clock_of_the_standard_library() {
    let crates = crates();
    for directory in ["queue-schema", "crates/shell", "crates/lang", "crates/engine"] {
        let uses = at(&crates, directory).grep(r"\b(fs|net|process|thread|env)::|::now\b");
        assert_eq!(uses, [""; 0]);
    }
}

#[test]
fn the_black_box_tests_use_no_crate_of_the_product() {
    let crates = crates();
    for user in crates.iter().filter(|it| !it.is_product()) {
        for used in user.dependencies.iter().filter_map(|used| used.path.as_ref()) {
            assert!(used.starts_with(root().join("tests")), "{} uses {used:?}", user.name);
        }
    }
}
