//! Edge selection, inputs, loops, foreach and the routers that choose one edge.

use serde_json::json;

use crate::driver::{Bot, bot};

/// Computes `a`, `b`, `c` and `d`, as far as the edges name them, each giving these fields.
fn graph(fields: &str, edges: &str) -> Bot {
    let mut source = String::from("vars:\n  v: json\n\n");
    for node in ["a", "b", "c", "d"] {
        if edges.split_whitespace().any(|word| word == node) {
            source +=
                &format!("compute {node}:\n  expr:\n    {}\n\n", fields.replace("; ", "\n    "));
        }
    }
    bot(&format!("{source}workflow w:\n  entry: a\n  {}\n", edges.replace("; ", "\n  ")))
}

#[test]
fn a_field_guard_needs_a_real_bool() {
    let guarded = graph("ok: `vars.v`", "a -> b when ok; a -> c when not ok; b -> done; c -> done");
    assert_eq!(guarded.clone().var("v", true).run().path(), "a b");
    assert_eq!(guarded.clone().var("v", false).run().path(), "a c");
    guarded
        .var("v", "\"true\"")
        .run()
        .expect_failure("NO_OUTGOING_EDGE", "`ok` is \"true\", not a bool");
}

#[test]
fn a_guard_beats_a_live_loop_which_beats_else() {
    let edges = "a -> b else; a -> a as l(2); a -> c when `vars.v == loop.l.iteration`; b -> done; c -> done";
    assert_eq!(graph("n: `1`", edges).var("v", 1).run().path(), "a a c");
    assert_eq!(graph("n: `1`", edges).var("v", 9).run().path(), "a a a b");
}

#[test]
fn a_spent_loop_is_blamed_only_if_it_would_have_matched() {
    let edges = "a -> done when ok; a -> a when not ok as l(1)";
    let run = graph("ok: `false`", edges).run();
    run.expect_failure("LOOP_EXHAUSTED", "loop `l` has reached its cap of 1");
    graph("ok: `if(loop.l.iteration, vars.v, false)`", edges).run().expect("NO_OUTGOING_EDGE");
}

#[test]
fn edges_with_one_name_share_a_counter() {
    let edges = "a -> b when odd; a -> c when not odd; b -> a as l(3); c -> a as l(3); b -> done; c -> done";
    assert_eq!(graph("odd: `loop.l.iteration % 2 == 1`", edges).run().path(), "a c a b a c a b");
}

#[test]
fn an_inner_loop_starts_afresh_in_each_outer_pass() {
    let edges = "a -> b; b -> b as inner(2); b -> c; c -> a as outer(1); c -> done";
    let run = graph("n: `loop.inner.iteration`; seen: `loop.inner.previous_output.n`", edges).run();
    assert_eq!(run.path(), "a b b b c a b b b c");
    assert_eq!(run.outputs()["b"], json!({"n": 2, "seen": 0}));
}

#[test]
fn a_cap_is_read_at_each_selection_and_must_be_a_count() {
    let moving =
        graph("n: `if(loop.l.iteration < 2, 9, 0)`", "a -> a as l(`{{outputs.a.n}}`); a -> done");
    assert_eq!(moving.run().path(), "a a a");
    let capped = graph("n: `1`", "a -> a as l(`{{vars.v}}`); a -> done");
    assert_eq!(capped.clone().var("v", 0).run().path(), "a");
    assert_eq!(capped.clone().var("v", "\"1\"").run().path(), "a a");
    for bad in [json!(-1), json!(1.5), json!("many"), json!([1])] {
        capped.clone().var("v", bad).run().expect_failure("INVALID_LOOP_CAP", "loop `l`");
    }
    capped.run().expect_failure("INVALID_LOOP_CAP", "not null");
}

#[test]
fn an_unbounded_loop_stops_at_its_fuel_or_when_nothing_changes() {
    let edges = "a -> a as l(unbounded 6); a -> done";
    assert_eq!(graph("n: `loop.l.iteration`", edges).run().log.started.len(), 7);
    assert_eq!(graph("n: `1`", edges).run().log.started.len(), 4);
    let by_budget = "budget:;   max_iterations: 5; a -> a as l(unbounded); a -> done";
    let run = graph("n: `loop.l.iteration`; cap: `loop.l.max`", by_budget).run();
    assert_eq!(run.outputs()["a"], json!({"n": 5, "cap": 5}));
}

#[test]
fn a_back_edge_overrides_the_forward_mapping_and_keeps_the_rest() {
    let edges = "a -> b with { kept: `k`, n: `first` }; b -> b as l(1) with { n: `{{loop.l.iteration}}` }; b -> done";
    assert_eq!(
        graph("got: `input`", edges).run().outputs()["b"]["got"],
        json!({"kept": "k", "n": 1})
    );
}

#[test]
fn the_entry_node_starts_from_the_vars_on_every_visit() {
    let run =
        graph("got: `input`", "a -> a as l(1) with { more: `x` }; a -> done").var("v", 1).run();
    assert_eq!(run.outputs()["a"]["got"], json!({"v": 1, "more": "x"}));
}

#[test]
fn a_mapping_keeps_a_lone_type_and_interpolates_the_rest() {
    let edges = "a -> b with { deep: `{{input.got.v.k}}`, gone: `{{input.v}}`, \
                 text: `{{vars.v}}|{{input.no}}|$HOME|{{\"{{\"}}` }; b -> done";
    let run = graph("got: `input`", edges).var("v", json!({"z": "{{vars.v}}", "k": [1]})).run();
    let text = r#"{"k":[1],"z":"{{vars.v}}"}||$HOME|{{"#;
    assert_eq!(run.outputs()["b"]["got"], json!({"deep": [1], "gone": null, "text": text}));
}

#[test]
fn a_foreach_visits_each_element_and_an_empty_list_once() {
    let each = graph("at: `each.e`", "a -> b; b -> b as foreach e(x in `{{vars.v}}`); b -> done");
    let run = each.clone().var("v", json!(["p", {"q": 1}])).run();
    assert_eq!(run.path(), "a b b");
    let at = |item, index: u64, count: u64| json!({"item": item, "index": index, "count": count, "first": index == 0, "last": index + 1 >= count, "empty": count == 0});
    assert_eq!(run.outputs()["a"]["at"], at(json!("p"), 0, 2));
    assert_eq!(run.outputs()["b"]["at"], at(json!({"q": 1}), 1, 2));
    assert_eq!(each.clone().var("v", "[]").run().outputs()["b"]["at"], at(json!(null), 0, 0));
    assert_eq!(each.clone().var("v", r#""[1, 2, 3]""#).run().path(), "a b b b");
    each.var("v", 7).run().expect_failure("INVALID_COLLECTION", "foreach `e`");
}

#[test]
fn foreaches_nest() {
    let run = bot(r#"
vars:
  rows: json = "[[1, 2], [3]]"

compute row:
  expr:
    at: "each.rows.index"

tool cell:
  command: `printf '%s:%s ' {{outputs.row.at}} {{each.cells.item}} >> trail`

compute next:
  expr:
    n: "1"

workflow w:
  entry: row
  row -> cell
  cell -> cell as foreach cells(c in "{{each.rows.item}}")
  cell -> next
  next -> row as foreach rows(r in "{{vars.rows}}")
  next -> done
"#)
    .run();
    assert_eq!(run.expect("completed").read("trail"), "0:1 0:2 1:3 ");
}

#[test]
fn round_robin_hides_the_outputs_of_the_other_targets() {
    let run = bot(r#"
router pick:
  mode: round_robin

compute left:
  publish: chosen
  expr:
    side: "'left'"

compute right:
  publish: chosen
  expr:
    side: "'right'"

compute look:
  expr:
    left: "outputs.left.side"
    chosen: "artifacts.chosen.side"

workflow w:
  entry: pick
  pick -> left
  pick -> right
  left -> look
  right -> look
  look -> pick as l(3)
  look -> done
"#)
    .run();
    assert_eq!(run.outputs()["look"], json!({"left": null, "chosen": "right"}));
    assert_eq!(run.outputs()["left"], json!({"side": "left"}), "the record keeps it");
}

#[test]
fn the_built_in_terminals_are_not_operations() {
    let run = graph("n: `1`", "a -> fail").run();
    assert_eq!(run.expect_failure("FAIL_NODE", "after `a`").path(), "a");
}
