//! Runs rendered text through the real `bash` and `sh`. In these tests' templates, `§` is a reference.

mod contexts;
mod direct;
mod limits;
mod refusals;
mod shapes;

use std::fs;
use std::process::{Command, Output, Stdio};

use botferry_shell::{Piece, Rendered, Site, render};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

const SITES: [Site; 3] = [Site::Command, Site::BashScript, Site::ShScript];

fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(7);
    Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    }
}

/// Text made of everything that means something to a shell. Run, it would create `canary`.
fn hostile() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const FRAGMENTS: &[&str] = &[
        "$(touch canary)", "`touch canary`", "; touch canary;", "'; touch canary; '",
        "\"; touch canary; \"", "\ntouch canary\n", "a[$(touch canary)]", "<(touch canary)",
        "\nEOF\ntouch canary\n", "\n$BOTFERRY_END\n", "\n\tEOF\n", "EOF", "${IFS#??}", "$HOME",
        "'", "\"", "\\", "\\\n", "\\'", "\\n", "\\047", "`", "$", "$'", "${", "}", "(", ")", "[", "]",
        "*", "?", "~", "#", "!", "&", "|", ">", "%s", "{a,b}", "-n", "=", " ", "  ", "\t", "\n", "\r",
        "\u{1}", "\u{7f}", "\u{81}", "\u{88}", "é", "丁", "🦀", "a", "7",
    ];
    prop::collection::vec(prop::sample::select(FRAGMENTS), 0..7).prop_map(|parts| parts.concat())
}

/// Puts `values` in turn, and over again, where `template` has `§`.
fn pieces<'a>(template: &'a str, values: &'a [Value]) -> Vec<Piece<'a>> {
    let references =
        values.iter().cycle().map(|value| Piece::Value { name: "vars.x", value, whole: false });
    let mut code = template.split('§').map(|code| Piece::Code(code.into()));
    let first = code.next();
    first.into_iter().chain(references.zip(code).flat_map(<[Piece; 2]>::from)).collect()
}

/// Executes in a fresh directory, and fails if that leaves a canary.
fn execute(site: Site, rendered: &Rendered, locale: &str) -> Output {
    let directory = tempfile::tempdir().unwrap();
    let argv = match rendered {
        Rendered::Direct(argv) => argv.clone(),
        Rendered::Shell(text) => {
            fs::write(directory.path().join("script"), text).unwrap();
            vec![if site == Site::ShScript { "sh" } else { "bash" }.into(), "script".into()]
        }
    };
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(&directory).env("LC_ALL", locale).stdin(Stdio::null());
    let output = command.output().unwrap();
    assert!(!directory.path().join("canary").exists(), "a value was run: {rendered:?}");
    output
}

fn run(site: Site, template: &str, values: &[Value]) -> Output {
    let rendered = render(site, &pieces(template, values));
    execute(site, &rendered.unwrap_or_else(|error| panic!("{template}: {error}")), "C.UTF-8")
}

fn stdout(site: Site, template: &str, values: &[Value]) -> String {
    String::from_utf8(run(site, template, values).stdout).unwrap()
}
