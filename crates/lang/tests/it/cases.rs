//! Each bot in `ok/` and `err/` gives the report beside it. `UPDATE_EXPECTED=1` rewrites those.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use botferry_lang::{Code, compile};

use crate::support::*;

/// Each case's path and its files. A case is a `.bot` file or a bundle.
pub fn cases(kind: &str) -> Vec<(PathBuf, Files)> {
    let paths = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(kind));
    let cases = paths.into_iter().filter(|path| path.extension().is_none_or(|end| end == "bot"));
    let read = |path: PathBuf| match path.is_dir() {
        true => (path.clone(), read_bundle(&path)),
        false => (path.clone(), files(&[(ENTRY, &fs::read_to_string(path).unwrap())])),
    };
    cases.map(read).collect()
}

fn check(kind: &str) {
    for (path, mut files) in cases(kind) {
        let compilation = compile(&mut files, ENTRY);
        let mut report = format!("{} nodes, {} edges\n", compilation.nodes, compilation.edges);
        for diagnostic in &compilation.diagnostics {
            writeln!(report, "\n{diagnostic}").unwrap();
        }
        assert_eq!(compilation.plan.is_some(), kind == "ok", "{}\n{report}", path.display());
        if kind == "ok" {
            for it in valid(compilation).unsupported() {
                writeln!(report, "{:?} {} at {}:{}", it.effect, it.name, it.file, it.line).unwrap();
            }
        }
        let expected = path.with_extension("expected");
        if std::env::var_os("UPDATE_EXPECTED").is_some() {
            fs::write(&expected, &report).unwrap();
        }
        assert!(fs::read_to_string(&expected).unwrap() == report, "{}\n{report}", path.display());
    }
}

#[test]
fn valid_bots_give_their_reports() {
    check("ok");
}

#[test]
fn invalid_bots_give_all_their_problems_at_once() {
    check("err");
}

#[test]
fn each_code_has_a_case() {
    let all = cases("ok").into_iter().chain(cases("err"));
    let found: Vec<_> =
        all.flat_map(|(_, mut files)| compile(&mut files, ENTRY).diagnostics).collect();
    let tested_elsewhere = [
        Code::LimitExceeded,
        Code::TooManyDiagnostics,
        Code::InlineSource,
        Code::UnreadableFile,
        Code::UnrunnableScript,
        Code::BadShebang,
    ];
    for code in Code::ALL.iter().filter(|code| !tested_elsewhere.contains(code)) {
        assert!(found.iter().any(|diagnostic| diagnostic.code == code.name()), "{code:?}");
    }
}
