//! Which conversation an agent goes on with, and who may write it.

use botferry_engine::graph::*;
use serde_json::{Value, json};

use crate::{
    backend::*,
    driver::{Bot, Run, bot},
};

const PASS: &str = r#"with { _session_id: "{{outputs.a._session_id}}" }"#;

/// `a`, then `b` with these properties, then `c`, which inherits from `a`.
fn chain(b: &str) -> Bot {
    let agents = format!(
        "agent a:\n  user: \"a\"\nagent b:\n  user: \"b\"\n  {b}\n\
         agent c:\n  user: \"c\"\n  session: inherit\n"
    );
    bot(&format!(
        "{agents}workflow w:\n  entry: a\n  a -> b {PASS}\n  b -> c {PASS}\n  c -> done\n"
    ))
    .model(recites)
}

/// Role, node and revision of each, by ordinal.
fn sessions(run: &Run) -> Value {
    let records = run.entries.iter().filter(|(key, _)| is_session(key));
    let view =
        |(_, text): (_, &String)| serde_json::from_str::<Session>(text).unwrap().view(&run.id);
    let mut views: Vec<_> = records.filter_map(view).collect();
    views.sort_by_key(|view| view.ordinal);
    assert!(views.iter().map(|view| view.ordinal).eq(0..views.len() as u64));
    views.iter().map(|view| json!([view.role, view.node, view.revision])).collect()
}

#[test]
fn each_mode_goes_on_from_what_it_names() {
    for (mode, b, c) in [
        ("session: fresh", json!(["b"]), json!(["a", "c"])),
        ("session: artifacts_only", json!(["b"]), json!(["a", "c"])),
        ("session: inherit", json!(["a", "b"]), json!(["a", "b", "c"])),
        ("session: inherit_if_available", json!(["a", "b"]), json!(["a", "b", "c"])),
        ("session: fork", json!(["a", "b"]), json!(["a", "c"])),
        ("session: inherit\n  backend: codex", json!(["b"]), json!(["a", "c"])),
    ] {
        let outputs = chain(mode).run().outputs();
        assert_eq!((&outputs["b"]["heard"], &outputs["c"]["heard"]), (&b, &c), "{mode}");
    }
    let run = chain("session: fork").run();
    assert_eq!(sessions(&run), json!([["primary", "a", 2], ["worker", "b", 1]]));
}

#[test]
fn a_persistent_node_remembers_its_earlier_passes() {
    let source = "agent a:\n  user: \"{{loop.l.iteration}}\"\n  session: persist\n\
                  workflow w:\n  entry: a\n  a -> a as l(2)\n  a -> done\n";
    assert_eq!(bot(source).model(recites).run().outputs()["a"]["heard"], json!(["0", "1", "2"]));
}

#[test]
fn an_unknown_session_fails_unless_it_is_optional() {
    let launch = |mode: &str| {
        let source = format!(
            "compute s:\n  expr:\n    x: \"1\"\nagent a:\n  session: {mode}\n\
             workflow w:\n  entry: s\n  s -> a with {{ _session_id: \"gone\" }}\n  a -> done\n"
        );
        bot(&source).model(recites).run()
    };
    launch("inherit").expect_failure("SESSION_NOT_FOUND", "\"gone\"");
    launch("inherit_if_available").expect("completed");
}

#[test]
fn two_branches_cannot_write_one_session() {
    let launch = |mode: &str| {
        let source = format!(
            "agent a:\n  user: \"a\"\nrouter r:\n  mode: fan_out_all\n\
             agent b:\n  session: inherit\nagent c:\n  session: {mode}\n\
             workflow w:\n  entry: a\n  a -> r\n  r -> b {PASS}\n  r -> c {PASS}\n  b -> done\n  c -> done\n"
        );
        bot(&source).model(recites).run()
    };
    launch("inherit").expect_failure("SESSION_CONFLICT", "`b` is writing");
    launch("fork").expect("completed");
}

#[test]
fn only_the_heir_of_a_run_writes_its_sessions() {
    let stopped = || {
        let fail_at_b = |it: &ModelCall| {
            if it.operation.node == "b" { fails(Cause::Other) } else { recites(it) }
        };
        let mut run = chain("session: inherit").model(fail_at_b).run();
        run.bot = run.bot.clone().model(recites);
        run
    };
    let mut heir = stopped();
    let outputs = heir.resume().outputs();
    assert_eq!(outputs["a"]["_session_id"], outputs["c"]["_session_id"]);
    assert_eq!(sessions(&heir), json!([["primary", "a", 3]]));

    let mut other = stopped();
    other.session_owner = "run-1-next".parse().unwrap();
    let outputs = other.resume().outputs();
    assert_ne!(outputs["a"]["_session_id"], outputs["c"]["_session_id"]);
    assert_eq!(outputs["c"]["heard"], json!(["a", "b", "c"]));
    assert_eq!(sessions(&other), json!([["primary", "b", 2], ["context", "a", 1]]));
}
