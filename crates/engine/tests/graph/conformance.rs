//! The cases of `tests/conformance`.

use std::{fs, path::Path};

use serde_json::Value;

use crate::driver::{Bot, fields};

fn add_files(mut bot: Bot, case: &Path, directory: &Path) -> Bot {
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        bot = if path.is_dir() {
            add_files(bot, case, &path)
        } else {
            let name = path.strip_prefix(case).unwrap().to_str().unwrap();
            bot.file(name, &fs::read_to_string(&path).unwrap())
        };
    }
    bot
}

fn check(case: &Path) {
    let expected: Value =
        serde_json::from_slice(&fs::read(case.join("expect.json")).unwrap()).unwrap();
    let mut bot = add_files(Bot::default(), case, case);
    bot.inputs.vars = fields(expected["vars"].clone());
    let mut run = bot.run();
    if case.ends_with("tool_retried_once") {
        run.expect("TOOL_FAILED");
        assert_eq!(run.read("attempts"), "x\n");
        run.resume();
    }
    if let Some(answers) = expected.get("answers") {
        run.answer(answers.clone());
    }
    let (status, terminal) = match run.status() {
        "completed" | "degraded" => ("completed", " done"),
        "asking" | "halted" => ("paused", ""),
        "FAIL_NODE" if run.reason().message.contains("`fail`") => ("failed", " fail"),
        _ => ("failed", ""),
    };
    assert_eq!(expected["status"], status, "{:?}", run.standing);
    if let Some(path) = expected["path"].as_array() {
        let path: Vec<_> = path.iter().filter_map(Value::as_str).collect();
        assert_eq!(run.path() + terminal, path.join(" "));
    }
    for (node, output) in expected["outputs"].as_object().unwrap() {
        assert_eq!(run.outputs()[node], *output, "{node}");
    }
    if let Some(instructions) = expected.get("instructions") {
        assert_eq!(*instructions, run.questions()[0].instructions);
    }
    if let Some(failure) = expected.get("failure") {
        assert_eq!(serde_json::to_value(run.reason()).unwrap(), *failure);
    }
}

#[test]
fn every_case_gives_its_expected_result() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance");
    let cases = fs::read_dir(cases).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = cases.filter(|case| case.is_dir()).collect();
    assert!(cases.len() >= 33);
    let failed = cases.iter().filter(|case| std::panic::catch_unwind(|| check(case)).is_err());
    assert_eq!(failed.collect::<Vec<_>>(), [] as [&Path; 0]);
}
