//! What an author is told about common slips.

use crate::support::*;

#[test]
fn a_slip_gives_one_error_that_says_what_to_do() {
    let tool = |lines: &str| format!("tool t:\n  {lines}\n{EMPTY_WORKFLOW}");
    let edge = |guard: &str| {
        format!("tool t:\n  command: `x y`\nworkflow w:\n  entry: t\n  t -> done when {guard}\n")
    };
    for (source, advice) in [
        (edge("not each.s.empty"), "quote a path"),
        (edge("n > 3"), "quote a path"),
        (tool("command: bin/x"), "put quotes"),
        (tool("command: ./x"), "put quotes"),
        (tool("artifact_labels:\n  - a\n  - b\n  command: x"), "indent each"),
        (tool("command: `echo {{vars.l[0]}}`"), "pick the item"),
    ] {
        let mut found = compile_text(&source).diagnostics;
        found.retain(|it| it.is_error() && it.code != "unreachable_node");
        assert!(found.len() == 1 && found[0].hint.contains(advice), "{source}{found:#?}");
    }
}

#[test]
fn pitfalls_are_reported_only_where_they_are() {
    let source = include_str!("../ok/pitfalls.bot");
    let codes = |source: &str| -> Vec<_> {
        compile_text(source).diagnostics.into_iter().map(|found| found.code).collect()
    };
    assert_eq!(codes(source), ["starved_wait", "idle_await", "undeclared_field"]);
    for (old, new, gone) in [
        ("branches: 1", "branches: 2", "starved_wait"),
        (
            "split -> listen\n  split -> announce",
            "split -> announce\n  split -> listen",
            "starved_wait",
        ),
        ("detour -> merge", "detour -> collect", "idle_await"),
        ("input.files", "vars.files", "undeclared_field"),
    ] {
        assert!(!codes(&source.replace(old, new)).contains(&gone.into()), "{new}");
    }
}

#[test]
fn lines_that_end_in_a_bare_cr_are_refused_in_every_kind_of_file() {
    for path in [ENTRY, "bot/presets/p.md", "bot/prompts/p.md", "bot/manifest.yaml"] {
        let files = [(ENTRY, EMPTY_WORKFLOW), (path, "---\rname: p\r---\rtext\r")];
        refused(compile_files(&files), "unreadable_file", "line 1 ends in a bare CR");
    }
}

#[test]
fn a_message_holds_no_control_character() {
    let found = compile_text("tool t:\n  command: `{{\u{1b}a\nb}}`\n").diagnostics;
    assert!(found.iter().any(|it| it.message.contains(r"\u{1b}a\nb")), "{found:#?}");
    assert!(found.iter().all(|it| !it.message.contains(char::is_control)));
}

#[test]
fn a_raw_group_parameter_is_inserted_like_any_other() {
    let source = "group g(n):\n  tool t:\n    command: `echo {{!params.n}}`\n\
                  use g as a with { n: \"seven\" }\nworkflow w:\n  entry: a.t\n  a.t -> done\n";
    assert!(format!("{:?}", node(&workflow(source), "a.t")).contains("echo seven"));
}
