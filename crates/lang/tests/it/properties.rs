//! Seeded property tests. `PROPTEST_CASES` raises their number.

use std::collections::BTreeSet;

use botferry_lang::{Diagnostic, compile};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use crate::{cases::cases, graph::bot, support::*, text::computing};

const PIECES: &[&str] = &[
    "\n",
    "\n  ",
    "\n    ",
    "\t",
    "\r",
    " ",
    ":",
    ",",
    ".",
    "#",
    "\"",
    "`",
    "'",
    "\\",
    "|",
    "[",
    "]",
    "{",
    "}",
    "{{",
    "}}",
    "(",
    ")",
    "->",
    "=>",
    "=",
    "==",
    "!",
    "-",
    "+",
    "$",
    "0",
    "1.5",
    "é",
    "\u{feff}",
    "\0",
    "---",
    "99999999999999999999",
    "x",
    "done",
    "fail",
    "when ",
    "not ",
    "else",
    " as ",
    "with ",
    "foreach ",
    "unbounded",
    "vars",
    "outputs.",
    "loop.",
    "each.",
    "params.",
    "include ",
    "map(",
    "dsl: 2",
    "tool ",
    "group ",
    "use ",
    "prompt ",
    "workflow ",
    "import ",
    "entry: ",
    "string",
    "../",
];

fn soup(length: usize) -> impl Strategy<Value = String> {
    vec(prop::sample::select(PIECES), 0..length).prop_map(|pieces| pieces.concat())
}

/// A plan that decodes and draws, or an error; and every diagnostic points into its file.
fn check(mut files: Files) {
    let compilation = compile(&mut files, ENTRY);
    for found in &compilation.diagnostics {
        let text = String::from_utf8_lossy(&files[&found.file]);
        let line = text.split('\n').nth(found.line as usize - 1).unwrap();
        assert!(found.column as usize <= line.chars().count() + 1, "{found}");
        assert!(!found.to_string().contains(|c: char| c.is_control() && c != '\n'));
    }
    if compilation.diagnostics.iter().any(Diagnostic::is_error) {
        assert!(compilation.plan.is_none());
    } else {
        let plan = valid(compilation);
        assert!(plan.to_dot().contains("start") && plan.to_mermaid().contains("start"));
    }
}

fn mutate(text: &str, edits: &[(Index, usize, String, Option<Index>)]) -> String {
    let mut text = text.to_owned();
    for (at, removed, inserted, copied_line) in edits {
        let start = text.floor_char_boundary(at.index(text.len() + 1));
        let lines: Vec<_> = text.split_inclusive('\n').chain([""]).collect();
        let (start, removed, inserted) = match copied_line {
            Some(line) => {
                (text[..start].rfind('\n').map_or(0, |n| n + 1), 0, line.get(&lines).to_string())
            }
            None => (start, *removed, inserted.clone()),
        };
        text.replace_range(start..text.floor_char_boundary(start + removed), &inserted);
    }
    text
}

fn config() -> ProptestConfig {
    let seeded = ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() };
    ProptestConfig { cases: seeded.cases * 2, failure_persistence: None, ..seeded }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn random_text_compiles_or_is_refused(text in prop_oneof![soup(60), "\\PC{0,80}"]) {
        check(files(&[(ENTRY, &text)]));
        check(files(&[(ENTRY, &computing(&text))]));
    }

    #[test]
    fn an_edited_bot_compiles_or_is_refused(
        mut files in prop::sample::select([cases("ok"), cases("err")].concat()).prop_map(|case| case.1),
        file in any::<Index>(),
        edits in vec((any::<Index>(), 0..12_usize, soup(3), prop::option::of(any::<Index>())), 1..4),
    ) {
        let index = file.index(files.len());
        let bytes = files.values_mut().nth(index).unwrap();
        *bytes = mutate(str::from_utf8(bytes).unwrap(), &edits).into();
        check(files);
    }

    /// Large enough for several batches of sources.
    #[test]
    fn a_reference_is_too_early_exactly_when_no_path_leads_from_it(
        graph in vec((any::<Index>(), vec(any::<Index>(), 0..3), any::<Index>(), 0..40), 2..200),
    ) {
        let count = graph.len();
        let (mut next, mut edges) = (vec![Vec::new(); count], vec!["n0 -> done".to_owned()]);
        for (node, (parent, others, _, loops_back)) in graph.iter().enumerate().skip(1) {
            let parents = others.iter().chain([parent]).map(|from| (from.index(node), node));
            let back = (*loops_back == 0).then(|| (node, parent.index(node + 1)));
            for (from, to) in parents.chain(back) {
                next[from].push(to);
                edges.push(format!("n{from} -> n{to} as l{}(1)", edges.len()));
            }
        }
        let read = |node: usize| graph[node].2.index(count);
        let declare = |node| format!("compute n{node}:\n  expr:\n    x: `outputs.n{}`\n", read(node));
        let text = bot(&(0..count).map(declare).collect::<String>(), &edges.join(";"));

        let leads = |from: usize, to| {
            let (mut met, mut pending) = (BTreeSet::new(), next[from].clone());
            while let Some(node) = pending.pop() {
                pending.extend(if met.insert(node) { &next[node][..] } else { &[] });
            }
            met.contains(&to)
        };
        let expected: Vec<_> = (0..count).filter(|&node| !leads(read(node), node)).collect();
        let errors = compile_text(&text).diagnostics.into_iter().filter(Diagnostic::is_error);
        let found: Vec<_> = errors.map(|error| (error.line as usize - 1) / 3).collect();
        prop_assert_eq!(found, expected);
    }
}
