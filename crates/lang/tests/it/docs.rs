use std::fs;

use botferry_lang::Code;

use crate::support::*;

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

#[test]
fn the_diagnostics_page_lists_each_code_under_its_severity() {
    let page = page("diagnostics.md");
    let mut listed = Vec::new();
    for (heading, severity) in [("## Errors", "Error"), ("## Warnings", "Warning")] {
        let section = page.split_once(heading).unwrap().1.split("\n## ").next().unwrap();
        let names = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        listed.extend(names.map(|name| format!("{severity} {name}")));
    }
    let codes = Code::ALL.iter().map(|code| format!("{:?} {}", code.severity(), code.name()));
    assert_eq!(listed, codes.collect::<Vec<_>>());
}

#[test]
fn the_language_page_has_examples_that_compile_cleanly() {
    let page = page("language.md");
    let examples: Vec<_> = page.split("```bot\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let compilation = compile_text(example.split("```").next().unwrap());
        assert_eq!(compilation.diagnostics, []);
    }
}
