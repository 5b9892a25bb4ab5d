//! Strings, prompts, templates and expressions.

use botferry_lang::{
    compile,
    plan::{Expr, NodeKind, Root, Term, TermId},
};
use serde_json::json;

use crate::{cases::cases, support::*};

fn default_of(head: &str, literal: &str) -> serde_json::Value {
    let mut workflow = workflow(&format!("{head}\nvars:\n  v: {literal}{EMPTY_WORKFLOW}"));
    workflow.vars.remove("v").unwrap().default.unwrap()
}

#[test]
fn escapes_depend_on_the_profile() {
    let literal = r#"string = "a\n\"b\\" # comment"#;
    assert_eq!(default_of("", literal), r#"a\n\"b\\"#);
    assert_eq!(default_of("dsl: 2", literal), "a\n\"b\\");
    assert_eq!(default_of("## about\n\n## strict-escape: on", literal), "a\n\"b\\");
    assert_eq!(default_of("schema s:\n## strict-escape: on", literal), r#"a\n\"b\\"#);
    assert_eq!(default_of("dsl: 2", "string = `a\\n\n# \"b`"), "a\\n\n# \"b");
}

#[test]
fn defaults_take_the_type_of_their_var() {
    assert_eq!(default_of("", r#"json = `{"b": [1], "a": null}`"#), json!({"a": null, "b": [1]}));
    assert_eq!(default_of("", r#"json = "not json""#), "not json");
    assert_eq!(default_of("", r#"string[] = "a, b c""#), json!(["a", "b c"]));
    assert_eq!(default_of("", r#"string[] = `["a,b"]`"#), json!(["a,b"]));
    assert_eq!(default_of("", "int = 9007199254740993"), 9007199254740993_i64);
    assert_eq!(default_of("", "string = plain"), "plain");
}

#[test]
fn a_patterns_classes_are_ascii_and_may_repeat_a_thousand_times() {
    let var = r"v: string [matching: `^[\w.-]{1,1000}\\d[^/]{0,1000}$`]";
    let var = &workflow(&format!("vars:\n  {var}{EMPTY_WORKFLOW}")).vars["v"];
    let accepted = [r"a.b\dé", r"é\d", r"a\1"].map(|text| var.check(&json!(text)).is_ok());
    assert_eq!(accepted, [true, false, false]);
}

#[test]
fn a_block_string_keeps_all_but_its_margin_and_leading_blank_lines() {
    let text = "fail f:\n  message: | # note\n\n      a # b\n\n        c\n\n  code: X\n";
    let workflow = workflow(&format!("{text}workflow w:\n  entry: f"));
    let NodeKind::Fail(fail) = &node(&workflow, "f").kind else { panic!() };
    assert_eq!(shown(fail.message.as_ref().unwrap()), "a # b\n\n  c\n\n");
    assert_eq!(fail.code.as_deref(), Some("X"));
}

#[test]
fn only_profile_2_keeps_a_prompts_blank_lines() {
    let text = "prompt p:\n  # Title\n\n    {{\"{{\"}}x}} {{{ run.id }}}\n\n\nhuman h:\n  instructions: p\n\
        workflow w:\n  entry: h\n  h -> done";
    assert_eq!(shown(&workflow(text).prompts[0]), "# Title\n  {{x}} {<run.id>}");
    let second = workflow(&format!("dsl: 2\n{text}"));
    assert_eq!(shown(&second.prompts[0]), "# Title\n\n  {{x}} {<run.id>}");
}

#[test]
fn crlf_and_a_bom_change_nothing() {
    for (path, mut files) in cases("ok").into_iter().chain(cases("err")) {
        let clean = compile(&mut files, ENTRY);
        for (_, bytes) in files.iter_mut().filter(|(path, _)| !path.contains("/attachments/")) {
            *bytes =
                format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into();
        }
        let saved = compile(&mut files, ENTRY);
        assert!(saved.plan == clean.plan, "{}", path.display());
        assert_eq!(saved.diagnostics, clean.diagnostics);
    }
}

#[test]
fn another_encoding_is_named_as_the_cause() {
    let mut files = Files::from([(ENTRY.into(), b"vars:\n  caf\xe9: int\n"[..].into())]);
    refused(compile(&mut files, ENTRY), "unreadable_file", "line 2 is not UTF-8");
    let mut files = Files::from([(ENTRY.into(), utf16(EMPTY_WORKFLOW))]);
    refused(compile(&mut files, ENTRY), "unreadable_file", "UTF-16");
}

fn utf16(text: &str) -> bytes::Bytes {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn utf16_and_separate_accents_change_nothing() {
    let text = format!("vars:\n  café: string = \"é\"{EMPTY_WORKFLOW}");
    for saved in [utf16(&format!("\u{feff}{text}")), text.replace('é', "e\u{301}").into()] {
        let saved = compile(&mut Files::from([(ENTRY.into(), saved)]), ENTRY);
        assert!(valid(saved) == valid(compile_text(&text)));
    }
}

#[test]
fn a_script_that_windows_saved_is_named() {
    for (name, content, expected) in [
        ("a.sh", "x=1\r\n".into(), Some(("unrunnable_script", "CRLF"))),
        ("a", "#!/usr/bin/env bash\r\n".into(), Some(("unrunnable_script", "CRLF"))),
        ("a", "\u{feff}#!/bin/sh -e\n".into(), Some(("unrunnable_script", "BOM"))),
        ("a.bash", utf16("\u{feff}x=1\n"), Some(("unrunnable_script", "UTF-16"))),
        ("a.py", "#!/usr/bin/python3\r\n".into(), Some(("bad_shebang", "CRLF"))),
        ("manifest.yml", "".into(), Some(("no_effect", "not read"))),
        ("a.py", "x = 1\r\n".into(), None),
        ("a.sh", "#!/bin/sh\nprintf '\r\n'".into(), None),
        ("presets/._a.md", bytes::Bytes::from_static(b"\0\x05\x16\x07\xff"), None),
    ] {
        let mut files = files(&[(ENTRY, EMPTY_WORKFLOW)]);
        files.insert(format!("bot/{name}"), content);
        let found = compile(&mut files, ENTRY).diagnostics;
        assert_eq!(found.len(), usize::from(expected.is_some()), "{name}: {found:?}");
        for (found, (code, cause)) in found.iter().zip(expected) {
            assert!(found.code == code && found.message.contains(cause), "{found}");
        }
    }
}

#[test]
fn aliases_add_a_fixed_amount_to_a_manifest() {
    let with_copies = |count: usize| {
        let (list, copies) = (["x"; 100].join(","), vec!["*a"; count].join(","));
        let manifest = format!("compat: [&a [{list}], {copies}]");
        compile_files(&[(ENTRY, EMPTY_WORKFLOW), ("bot/manifest.yaml", &manifest)])
    };
    valid(with_copies(19));
    refused(with_copies(30), "bad_manifest", "event count");
}

#[test]
fn a_diagnostic_prints_no_control_character_and_no_endless_line() {
    let padding = "é".repeat(5_000);
    let text =
        format!("fail f:\n  message: \"{padding}\x1b[2J{{{{nope}}}}{padding}\"{EMPTY_WORKFLOW}");
    let found =
        compile_text(&text).diagnostics.into_iter().find(|d| d.code == "bad_template").unwrap();
    assert_eq!((found.line, found.column), (2, 5_017));
    let printed = found.to_string();
    assert!(!printed.contains('\x1b') && printed.len() < 1_000, "{printed}");
    let lines: Vec<Vec<char>> = printed.lines().map(|line| line.chars().collect()).collect();
    assert_eq!(lines[2][lines[3].len() - 1..][..3], ['{', '{', 'n']);
}

fn tree(expr: &Expr, id: TermId) -> String {
    let operands =
        || expr[id].operands().iter().map(|id| tree(expr, *id)).collect::<Vec<_>>().join(" ");
    match &expr[id] {
        Term::Bool(value) => value.to_string(),
        Term::Int(value) => value.to_string(),
        Term::Float(value) => format!("{value:?}"),
        Term::Text(value) => format!("{value:?}"),
        Term::Path(path) if path.root == Root::Input => path.path.join("."),
        Term::Path(path) => format!("{:?}{:?}", path.root, path.path),
        Term::Not(_) => format!("(not {})", operands()),
        Term::Negate(_) => format!("(neg {})", operands()),
        Term::And(_) => format!("(and {})", operands()),
        Term::Or(_) => format!("(or {})", operands()),
        Term::Index(..) => format!("(at {})", operands()),
        Term::Compare(_, how, _) => format!("({how:?} {})", operands()),
        Term::Call(function, _) => format!("({} {})", function.name(), operands()),
        Term::Arithmetic(_, steps) => {
            format!("({:?} {})", steps.iter().map(|step| step.0).collect::<Vec<_>>(), operands())
        }
    }
}

pub fn computing(expression: &str) -> String {
    format!("compute c:\n  expr:\n    x: `{expression}`\nworkflow w:\n  entry: c\n  c -> done\n")
}

#[test]
fn expressions_bind_as_documented() {
    for (text, expected) in [
        ("a or b && !c == 1 || true", "(or a (and b (not (Equal c 1))) true)"),
        ("1 - 2 + 3 * -4.0 % 5", "([Subtract, Add] 1 2 ([Multiply, Remainder] 3 (neg 4.0) 5))"),
        ("-input.a.b[0].c <= (2)", r#"(LessOrEqual (neg (at (at a.b 0) "c")) 2)"#),
        (r#"'a\n\'\q' != "b""#, r#"(NotEqual "a\n'q" "b")"#),
        ("not nothing and order", "(and (not nothing) order)"),
        (
            "reduce(x, x, (sum, x) => sum + length(map(x.l, sum => sum.n)))",
            r#"(reduce x x ([Add] Local(0)[] (length (map Local(1)["l"] Local(2)["n"]))))"#,
        ),
    ] {
        let workflow = workflow(&computing(text));
        let NodeKind::Compute(fields) = &node(&workflow, "c").kind else { panic!() };
        assert_eq!(tree(&fields[0].1, fields[0].1.root()), expected);
    }
}
