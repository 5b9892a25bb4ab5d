//! Operators, functions and namespaces.

use serde_json::{Value, json};

use crate::driver::{Bot, bot};

pub fn computing(expression: &str) -> Bot {
    let data = json!({
        "nums": [3, 1, 2], "words": ["b", "a", "B"], "mixed": [1, "a"], "none": [], "half": 2.5,
        "nested": [[1, [2]], 3, []], "obj": {"z": 1, "a": 2}, "rows": [{"n": 1}, {"n": 5}],
        "big": 9007199254740993_i64, "whole": 4.0,
    });
    let source = format!(
        "vars:\n  d: json\n  unset: string\n\ncompute c:\n  expr:\n    v: `{expression}`\n\n\
         workflow w:\n  entry: c\n  c -> done\n"
    );
    bot(&source).var("d", data)
}

#[track_caller]
fn gives(cases: &[(&str, Value)]) {
    for (expression, expected) in cases {
        let run = computing(expression).run_once();
        assert_eq!(run.outputs()["c"].get("v"), Some(expected), "{expression}: {:?}", run.standing);
    }
}

#[test]
fn whole_numbers_stay_exact() {
    gives(&[
        ("d.big + 2", json!(9007199254740995_i64)),
        ("d.big == 9007199254740992", json!(false)),
        ("d.big > 9007199254740992", json!(true)),
        ("9223372036854775806 + 1", json!(i64::MAX)),
        ("d.whole / 3", json!(1)),
        ("1.5 + 1.5", json!(3)),
        ("(1.5 + 1.5) / 2", json!(1)),
        ("d.half * 3", json!(7.5)),
        ("-d.half", json!(-2.5)),
        ("10 - 3 - 2", json!(5)),
        ("7 % -2", json!(1)),
        ("'' + 2500000", json!("2500000")),
        ("1 + 2 + 'x' + 0.5 + 2.0", json!("3x0.52")),
    ]);
}

#[test]
fn comparisons_and_truth_follow_the_language() {
    gives(&[
        ("d.nums == d.nums", json!(false)),
        ("d.obj != d.obj", json!(true)),
        ("vars.unset == d.absent", json!(true)),
        ("vars.unset == ''", json!(false)),
        ("true == 1", json!(false)),
        ("'B' < 'a'", json!(true)),
        ("'10' < '9'", json!(true)),
        ("2 <= 2.0 and 2.5 >= 2", json!(true)),
        ("d.none or d.absent or 0.0 or ' NO ' or ''", json!(false)),
        ("d.obj and d.nums and 'null' and -1 and '0.0'", json!(true)),
        ("false and 1 / 0", json!(false)),
        ("true or 1 / 0", json!(true)),
        ("d.half.deeper.still", json!(null)),
    ]);
}

#[test]
fn functions_work_on_lists_and_read_null_as_empty() {
    gives(&[
        ("length(d.obj) + length(d.nums)", json!(5)),
        ("sort(d.nums)", json!([1, 2, 3])),
        ("sort(d.words)", json!(["B", "a", "b"])),
        ("keys(d.obj)", json!(["a", "z"])),
        ("values(d.obj)", json!([2, 1])),
        ("flatten(d.nested)", json!([1, [2], 3])),
        ("sum(d.nums)", json!(6)),
        ("sum(d.absent)", json!(0)),
        ("slice(d.nums, 1, 99)", json!([1, 2])),
        ("slice(d.nums, -2, -1)", json!([1])),
        ("slice(d.nums, 2, 1)", json!([])),
        ("tail(d.nums, 0)", json!([])),
        ("tail(d.nums, 9)", json!([3, 1, 2])),
        ("join(d.absent, ',')", json!("")),
        ("contains(d.absent, 1)", json!(false)),
        ("concat(unique(d.absent), sort(d.absent), keys(d.absent), flatten(d.absent))", json!([])),
        ("min(d.nums)", json!(1)),
        ("max(1, 2.5, 2)", json!(2.5)),
        ("max(7)", json!(7)),
        ("min(d.none)", json!(null)),
        ("floor(-2.5)", json!(-3)),
        ("round(2.5) - round(-2.5)", json!(6)),
        ("round(d.big)", json!(9007199254740993_i64)),
        ("d.nums[0] + d.rows[1].n + d.obj['a']", json!(10)),
        ("d.nums[3]", json!(null)),
        ("d.nums[-1]", json!(null)),
        ("d.absent[0]", json!(null)),
        ("sort(d.nums)[0]", json!(1)),
    ]);
}

#[test]
fn lambdas_see_their_own_and_outer_parameters() {
    gives(&[
        ("map(d.rows, row => row.n * 2)", json!([2, 10])),
        ("filter(d.nums, n => n > 1)", json!([3, 2])),
        ("reduce(d.words, '>', (all, word) => all + word)", json!(">baB")),
        ("reduce(d.absent, 7, (all, n) => 0)", json!(7)),
        ("map(d.rows, r => sum(map(d.nums, n => n * r.n)))", json!([6, 30])),
        ("map(d.nums, d => d + 1)", json!([4, 2, 3])),
    ]);
}

#[test]
fn an_error_names_the_field_and_the_cause() {
    for (expression, cause) in [
        ("1 / 0", "division by zero"),
        ("1.5 / 0", "division by zero"),
        ("1 % 0", "division by zero"),
        ("1.5 % 2", "whole numbers"),
        ("9223372036854775807 + 1", "overflows"),
        ("(-9223372036854775807 - 1) / -1", "overflows"),
        ("d.absent + 1", "null and 1"),
        ("'a' + true", "\"a\" and true"),
        ("'a' * 2", "`*`"),
        ("-'a'", "negate"),
        ("d.absent < 1", "cannot order"),
        ("'1' < 2", "cannot order"),
        ("sort(d.mixed)", "cannot order"),
        ("sum(d.mixed)", "`sum` needs numbers"),
        ("length(3)", "`length`"),
        ("contains('abc', 'a')", "needs a list"),
        ("keys(d.nums)", "needs an object"),
        ("tail(d.nums, 1.5)", "whole number"),
        ("floor('1')", "needs a number"),
        ("d.nums['a']", "cannot index"),
    ] {
        let run = computing(expression).run_once();
        run.expect_failure("EXPRESSION_FAILED", cause);
        run.expect_failure("EXPRESSION_FAILED", "compute `c`: field `v`");
    }
}

#[test]
fn a_compute_must_fit_its_schema_but_may_miss_a_value() {
    let typed = |declared: &str, expression: &str| {
        let source = format!(
            "schema s:\n  v: {declared}\n\ncompute c:\n  output: s\n  expr:\n    v: `{expression}`\n\n\
             workflow w:\n  entry: c\n  c -> done\n"
        );
        bot(&source).run_once()
    };
    typed("int", "7.5 / 2").expect_failure("SCHEMA_MISMATCH", "`v` must be of type int, not 3.75");
    typed("string", "1").expect("SCHEMA_MISMATCH");
    typed("string [enum: \"a\"]", "'b'").expect("SCHEMA_MISMATCH");
    typed("float", "1").expect("completed");
    typed("int", "input.absent").expect("completed");
}

#[test]
fn fields_of_a_compute_do_not_see_each_other() {
    let run = bot(r#"
compute c:
  expr:
    a: "if(outputs.c.a, outputs.c.a, 0) + 1"
    b: "outputs.c.a"

workflow w:
  entry: c
  c -> c as again(1)
  c -> done
"#)
    .run();
    assert_eq!(run.outputs()["c"], json!({"a": 2, "b": 1}));
}

#[test]
fn the_run_namespace_and_durations_appear_only_on_demand() {
    let source = r#"
tool slow:
  command: `echo {{run.iterations}}`

compute facts:
  expr:
    id: "run.id"
    seconds: "run.elapsed_seconds"
    iterations: "run.iterations"
    caps: "run.max_iterations + run.max_duration_seconds + run.max_tokens"
    took: "outputs.slow._duration_ms"

workflow w:
  entry: slow
  budget:
    max_iterations: 50
    max_duration: "1m"
  slow -> facts
  facts -> done
"#;
    let run = bot(source).tool_seconds(2).run();
    let facts = json!({
        "id": "run-1", "seconds": 2, "iterations": 1, "caps": 110, "took": 2000, "_duration_ms": 0,
    });
    assert_eq!(run.outputs()["facts"], facts);
    let unread = bot(&source.replace("._duration_ms", "")).run();
    assert_eq!(unread.outputs()["slow"], json!({"result": "0"}));
}
