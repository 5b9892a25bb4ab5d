//! What the compiler works out about loops, fan-outs and the order of nodes.

use std::collections::BTreeSet;

use botferry_lang::plan::{NodeKind, Repeat, Workflow};

use crate::support::*;

/// Declares each node that `edges` names and `declared` does not, as a `condition` router.
pub fn bot(declared: &str, edges: &str) -> String {
    let edges: Vec<_> = edges.split(';').map(str::trim).collect();
    let names =
        edges.iter().flat_map(|edge| edge.split(" -> ").filter_map(|end| end.split(' ').next()));
    let mut text = declared.to_owned();
    for name in names.collect::<BTreeSet<_>>() {
        if !matches!(name, "done" | "fail") && !declared.contains(&format!(" {name}:")) {
            text += &format!("\nrouter {name}:\n  mode: condition");
        }
    }
    let entry = edges[0].split(' ').next().unwrap();
    format!("{text}\nworkflow w:\n  entry: {entry}\n  {}\n", edges.join("\n  "))
}

fn resets(edges: &str) -> Vec<String> {
    let workflow = &workflow(&bot("", edges));
    let described = workflow.edges.iter().flat_map(|edge| {
        edge.resets.iter().map(move |repeat| {
            let name = match *repeat {
                Repeat::Loop(id) => &workflow[id].name,
                Repeat::Foreach(id) => &workflow[id].name,
            };
            format!("{}>{} {name}", workflow[edge.from].name, workflow[edge.to].name)
        })
    });
    described.collect()
}

#[test]
fn only_edges_from_outside_a_body_reset_its_loop() {
    let nested = "s -> a -> b -> c -> d -> done; c -> b as inner(2); d -> a as outer(2)";
    assert_eq!(resets(nested), ["s>a outer", "a>b inner"]);
    let two_targets = "s -> a -> m -> b -> c -> done; c -> a when x as l(2); c -> b when y as l(2)";
    assert_eq!(resets(two_targets), ["s>a l"]);
    let foreach = r#"s -> a -> done; a -> a as foreach f(x in "[1]")"#;
    assert_eq!(resets(foreach), ["s>a f"]);
}

/// The collector, the members, and which branches write.
fn fan_out(workflow: &Workflow, router: &str) -> (String, String, Vec<bool>) {
    let NodeKind::Router(router) = &node(workflow, router).kind else { panic!() };
    let fan_out = router.fan_out().unwrap();
    let members: BTreeSet<_> = fan_out.members.iter().map(|id| &*workflow[*id].name).collect();
    (
        fan_out.collector.map_or("", |id| &workflow[id].name).into(),
        Vec::from_iter(members).join(" "),
        fan_out.branches.iter().map(|branch| branch.mutates).collect(),
    )
}

#[test]
fn branches_meet_at_the_first_join() {
    for (edges, collector, members) in [
        ("r -> a -> a2 -> j -> done; r -> b -> j", "j", "a a2 b"),
        ("r -> j -> done; r -> b -> j", "j", "b"),
        ("r -> a -> a2 -> j -> done; a2 -> a as l(2); r -> b -> j", "j", "a a2 b"),
        ("r -> a; a -> fail when x; a -> j; r -> b; b -> fail when x; b -> j -> done", "j", "a b"),
        ("r -> a -> done; r -> b -> done", "done", "a b"),
        ("r -> a -> done; r -> b -> fail", "", "a b"),
    ] {
        let found = fan_out(&workflow(&bot("router r:", edges)), "r");
        assert_eq!((&*found.0, &*found.1), (collector, members), "{edges}");
    }
}

#[test]
fn an_inner_fan_out_keeps_its_collector_unless_there_is_no_other() {
    let routers = "router r:\nrouter i:";
    let apart = workflow(&bot(routers, "r -> i -> a -> k -> j -> done; i -> b -> k; r -> c -> j"));
    assert_eq!([fan_out(&apart, "r").0, fan_out(&apart, "i").0], ["j", "k"]);
    let together = workflow(&bot(routers, "r -> i -> a -> j -> done; i -> b -> j; r -> c -> j"));
    assert_eq!([fan_out(&together, "r").0, fan_out(&together, "i").0], ["j", "j"]);
    let edges = "r -> i -> a -> k -> m -> done; i -> b -> k; k -> n when x; n -> m";
    assert_eq!(fan_out(&workflow(&bot(routers, edges)), "r").0, "k");
}

#[test]
fn tools_writing_agents_and_shared_subbots_mutate() {
    let each = "router r:\n  mode: fan_out_each\n  over: \"[]\"";
    for (declared, under_all, under_each) in [
        ("tool n:\n  command: x", true, true),
        ("tool n:\n  command: x\n  parallel_safe: true", true, false),
        ("agent n:\n  tools: [read_file, tree]", false, false),
        ("judge n:\n  tools: [read_file, bash]", true, true),
        ("agent n:\n  tools: [bash]\n  readonly: true", false, false),
        ("subbot n:\n  source: main.bot", true, true),
        ("subbot n:\n  source: main.bot\n  isolated: true", false, false),
    ] {
        for (router, mutates) in [("router r:", under_all), (each, under_each)] {
            let workflow = workflow(&bot(&format!("{router}\n{declared}"), "r -> a -> n -> done"));
            assert_eq!(fan_out(&workflow, "r").2, [mutates], "{declared}");
        }
    }
}
