//! Commands, scripts, postconditions, and what they are given.

use botferry_engine::{Reason, graph::ToolResult};
use serde_json::json;

use crate::driver::{Bot, bot, exited};

/// One tool `t` with these properties.
pub fn tool(properties: &str) -> Bot {
    bot(&format!(
        "vars:\n  x: string\n  list: string[]\n  data: json\n\ntool t:\n  {properties}\n\n\
         workflow w:\n  entry: t\n  t -> done\n"
    ))
}

const HOSTILE: &str = "a'b\"c $(touch hit) `touch hit` ${PATH} {{vars.x}} \\ é\n*";

#[test]
fn a_value_is_data_in_every_language() {
    for properties in [
        "command: `printf %s {{vars.x}}`",
        "command: `printf %s \"{{vars.x}}\"`",
        "command: `printf %s '{{vars.x}}'`",
        "script: `printf %s {{vars.x}}`",
        "language: bash\n  script: `[[ 1 ]] && printf %s \"{{vars.x}}\"`",
        "language: py\n  script: `print({{vars.x}})`",
        "language: js\n  script: `console.log({{vars.x}})`",
    ] {
        let run = tool(properties).var("x", HOSTILE).run_once();
        assert_eq!(run.result("t"), HOSTILE, "{properties}");
        assert!(!std::fs::exists(run.path_of("work/hit")).unwrap());
    }
}

#[test]
fn a_script_gets_literals_and_raw_text() {
    let script = "language: node\n  script: `console.log(JSON.stringify(\
                  {a: {{vars.data}}, b: {{input.absent}}, c: {{!vars.x}}}))`";
    let run = tool(script).var("data", json!({"k": [1, true]})).var("x", "1 + 1").run();
    assert_eq!(run.outputs()["t"], json!({"a": {"k": [1, true]}, "b": null, "c": 2}));
}

#[test]
fn a_structure_is_one_word_a_list_is_many_and_a_missing_value_keeps_its_braces() {
    let run = tool("command: `printf '<%s>' {{vars.list}} {{vars.data}} {{vars.x}} {{!vars.x}}`")
        .var("list", "a b, c")
        .var("data", "[2500000, [2.0]]")
        .run();
    assert_eq!(run.result("t"), "<a b><c><[2500000,[2]]><{{vars.x}}><{{!vars.x}}>");
}

#[test]
fn a_value_that_cannot_stay_data_is_refused() {
    let sum = tool("command: `echo $(( {{vars.x}} + 1 ))`");
    assert_eq!(sum.clone().var("x", "41").run().result("t"), "42");
    let run = sum.var("x", "a[$(touch hit)]").run();
    run.expect_failure("UNSAFE_REFERENCE", "vars.x");
    assert!(run.log.executed.is_empty());
}

#[test]
fn the_engine_expands_only_what_it_knows() {
    for (word, expected) in [
        ("${SET}", "v"),
        ("$SET", "$SET"),
        ("${UNSET}", "${UNSET}"),
        ("${SET:-d}", "v"),
        ("${EMPTY:-d}", ""),
        ("${UNSET:-${UNSET:-${SET}}}!", "v!"),
        ("${SET:-${UNSET:-d}}!", "v!"),
        ("${UNSET:-${other%x}}", "${other%x}"),
        ("${UNSET:-{{vars.x}}}", "given"),
        ("${SET:-{{vars.x}}}", "v"),
        ("${1:-d} ${#SET} ${UNSET:-open", "${1:-d} ${#SET} ${UNSET:-open"),
        ("${TRICKY}", "${SET} {{vars.x}}"),
        ("${BOTFERRY_NODE}", "t"),
    ] {
        let run = tool(&format!("command: `printf %s '{word}'`"))
            .var("x", "given")
            .env("SET", "v")
            .env("EMPTY", "")
            .env("TRICKY", "${SET} {{vars.x}}")
            .run_once();
        assert_eq!(run.result("t"), expected, "{word}");
    }
}

#[test]
fn a_tool_knows_its_run_its_operation_and_its_bundle() {
    let command = "command: `echo $BOTFERRY_RUN_ID $BOTFERRY_NODE $BOTFERRY_OPERATION_KEY \
                   $(cat $BUNDLE_DIR/note) $(basename $BUNDLE_SKILLS_DIR)`";
    let run = tool(command).file("note", "one\n").run();
    assert_eq!(run.result("t"), format!("run-1 t {} one skills", run.log.started[0].key));
}

#[test]
fn an_attachment_is_the_bundles_file() {
    let run = bot(r#"
attachments:
  notes: file

tool t:
  command: `cat {{attachments.notes}}; echo {{attachments.notes.size}} {{attachments.notes.sha256}}`

workflow w:
  entry: t
  t -> done
"#)
    .file("manifest.yaml", "attachments:\n  notes: n.txt\n")
    .file("attachments/n.txt", "abc")
    .run();
    let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(run.result("t"), format!("abc3 {digest}"));
}

#[test]
fn a_failed_command_runs_once_whatever_it_prints() {
    let run =
        tool("command: `echo x >> ran; echo 'invalid api key: connection reset' >&2; exit 3`")
            .run();
    run.expect_failure("TOOL_FAILED", "tool `t`: it exited with status 3: invalid api key");
    assert_eq!(run.read("ran"), "x\n");
}

#[test]
fn a_reason_keeps_the_end_of_a_long_stderr() {
    let run = tool("command: `printf 'é%.0s' $(seq 5000) >&2; echo the cause >&2; exit 1`").run();
    run.expect_failure("TOOL_FAILED", "éthe cause");
}

#[test]
fn output_does_not_charge_the_budget() {
    let spender = tool(r#"command: `echo '{"_tokens": 900, "_cost_usd": 9}'`"#);
    spender.budget("max_tokens", 10).budget("max_cost_usd", 1).run().expect("completed");
}

#[test]
fn odd_output_is_kept_as_text() {
    for (printed, expected) in [
        (r#"{"a":1}{"b":2}"#, json!({"result": r#"{"a":1}{"b":2}"#})),
        ("null", json!({"result": "null"})),
        (r"a\377b\r\n", json!({"result": "a\u{fffd}b"})),
        (r#"{"n":18446744073709551615}\r\n"#, json!({"n": u64::MAX})),
    ] {
        let run = tool(&format!("command: `printf '{printed}'`")).run_once();
        assert_eq!(run.outputs()["t"], expected);
    }
}

#[test]
fn the_policy_decides_what_an_unmet_postcondition_does() {
    let unmet = |policy: &str| {
        let properties = "command: `echo x >> ran; echo tried`\n  \
                          postcondition: `echo absent >&2; exit 4`\n  policy: ";
        tool(&format!("{properties}{policy}")).run()
    };
    unmet("required").expect_failure("POSTCONDITION_FAILED", "status 4: absent");
    let run = unmet("best_effort");
    assert_eq!(run.expect("degraded").outputs()["t"], json!({"result": "tried"}));
    assert_eq!(run.read("ran"), "x\n");
}

#[test]
fn a_silent_postcondition_keeps_the_scripts_output() {
    let properties = "language: py\n  script: `open('made', 'w'); print('built')`\n  \
                      postcondition: `test -f {{vars.x}}`";
    let run = tool(properties).var("x", "made").run();
    assert_eq!((run.result("t").as_str(), run.log.started.len()), ("built", 1));
}

#[test]
fn no_policy_excuses_an_aborted_tool() {
    let run = tool("command: `echo`\n  postcondition: `exit 1`\n  policy: best_effort")
        .fake(|call| match format!("{:?}", call.program).contains("echo") {
            true => ToolResult::Aborted(Reason::new("OUTPUT_TOO_LARGE", "too much")),
            false => exited(1, ""),
        })
        .run();
    run.expect_failure("OUTPUT_TOO_LARGE", "too much");
}

#[test]
fn recovery_needs_no_model_when_the_command_meets_its_postcondition() {
    tool("command: `touch f`\n  postcondition: `test -f f`\n  policy: recover")
        .run()
        .expect("completed");
}

#[test]
fn a_tool_that_outlasts_its_timeout_is_stopped() {
    for more in ["", "\n  postcondition: `exit 1`\n  policy: best_effort"] {
        let slow = tool(&format!("command: `echo x`\n  timeout: \"5s\"{more}")).tool_seconds(6);
        let mut run = slow.run();
        run.expect_failure("TOOL_TIMEOUT", "tool `t`: it did not end within its timeout");
        assert_eq!(slow.run_once().log.stopped, ["t"]);
        run.bot = slow.tool_seconds(4);
        run.resume().expect(if more.is_empty() { "completed" } else { "degraded" });
    }
}

#[test]
fn the_memory_directory_is_the_scratch_directory() {
    let source = "vars:\n  m: string = \"${PROJECT_MEMORY_DIR}/notes\"\n\ntool t:\n  \
                  command: `echo {{vars.m}} $PROJECT_MEMORY_DIR`\n\n\
                  workflow w:\n  entry: t\n  t -> done\n";
    assert_eq!(bot(source).env("PROJECT_SCRATCH_DIR", "/s").run().result("t"), "/s/notes /s");
}
