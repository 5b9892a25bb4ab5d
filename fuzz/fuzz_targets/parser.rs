//! Any bytes give diagnostics or a plan that decodes again, never a panic or a hang.
//!
//! NUL bytes split the input into the files of a small collection, so a `.bot` file is a seed.

#![no_main]

use std::collections::BTreeMap;

use botferry_lang::{Diagnostic, Plan, compile};
use bytes::Bytes;

const PATHS: [&str; 6] = [
    "bot/main.bot",
    "bot/lib/a.bot",
    "child/main.bot",
    "bot/prompts/a.md",
    "bot/presets/a.md",
    "bot/manifest.yaml",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let contents = input.splitn(PATHS.len(), |&byte| byte == 0).map(Bytes::copy_from_slice);
    let mut source: BTreeMap<_, _> = PATHS.map(String::from).into_iter().zip(contents).collect();
    let compilation = compile(&mut source, PATHS[0]);

    assert_eq!(
        compilation.plan.is_none(),
        compilation.diagnostics.iter().any(Diagnostic::is_error)
    );
    for diagnostic in &compilation.diagnostics {
        assert!(diagnostic.to_string().contains(&diagnostic.code));
    }
    if let Some(plan) = compilation.plan {
        assert_eq!(Plan::from_bytes(&plan.to_bytes()).expect("a compiled plan decodes"), plan);
    }
});
