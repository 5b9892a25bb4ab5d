//! Each limit at its boundary, on a test thread's 2 MiB of stack.

use botferry_lang::{Compilation, compile, limits::*, plan::EXPR_DEPTH_MAX};

use crate::{support::*, text::computing};

#[track_caller]
fn boundary(limit: usize, code: &str, message: &str, compile: impl Fn(usize) -> Compilation) {
    valid(compile(limit));
    refused(compile(limit + 1), code, message);
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn file_size() {
    boundary(FILE_BYTES_MAX, "limit_exceeded", "for a source file", |bytes| {
        compile_text(&("#".repeat(bytes - EMPTY_WORKFLOW.len()) + EMPTY_WORKFLOW))
    });
}

#[test]
fn nesting_of_brackets_and_blocks() {
    let above = "contract c:\n  criteria:\n    k:\n      params: ";
    boundary(NESTING_MAX - 3, "limit_exceeded", "nest", |depth| {
        compile_text(&format!(
            "{above}{}1{}{EMPTY_WORKFLOW}",
            "{a: ".repeat(depth),
            "}".repeat(depth)
        ))
    });
    refused(
        compile_text(&format!("{above}{}", "[".repeat(100_000) + EMPTY_WORKFLOW)),
        "limit_exceeded",
        "nest",
    );
    let stairs = lines(2_000, |depth| format!("{} a:\n", " ".repeat(depth)));
    let found = compile_text(&format!("vars:\n{stairs}")).diagnostics;
    assert!(
        found.iter().any(|it| it.code == "limit_exceeded" && it.line as usize == NESTING_MAX + 2)
    );
}

#[test]
fn nesting_of_expressions() {
    let shapes = [
        ("(", ")"),
        ("!", ""),
        ("-", ""),
        ("length(", ")"),
        ("map(l, x => ", ")"),
        ("l[", "]"),
        ("", "[0]"),
    ];
    for (open, close) in shapes {
        let nested = |depth| {
            compile_text(&computing(&format!("{}x{}", open.repeat(depth), close.repeat(depth))))
        };
        boundary(EXPR_DEPTH_MAX - 1, "bad_expression", "nests", nested);
        refused(nested(100_000), "bad_expression", "nests");
    }
}

#[test]
fn a_chain_of_operators_is_flat() {
    for operator in [" + ", " * ", " && ", " or "] {
        valid(compile_text(&computing(&vec!["1"; 20_000].join(operator))));
    }
}

#[test]
fn nesting_of_a_json_default() {
    boundary(VALUE_DEPTH_MAX, "bad_value", "nested", |depth| {
        let value = "[".repeat(depth) + &"]".repeat(depth);
        compile_text(&format!(
            "vars:\n  v: json = `{value}`\npresets:\n  p:\n    v: `{value}`{EMPTY_WORKFLOW}"
        ))
    });
}

#[test]
fn nesting_of_yaml() {
    for open in ["[", "{a: "] {
        for (path, head) in
            [("bot/manifest.yaml", "compat: "), ("bot/presets/p.md", "---\nvars:\n  v: ")]
        {
            let close = if open == "[" { "]" } else { "}" };
            let yaml = format!("{head}{}{}\n---\n", open.repeat(5_000), close.repeat(5_000));
            refused(compile_files(&[(ENTRY, EMPTY_WORKFLOW), (path, &yaml)]), "bad_manifest", "");
        }
    }
}

#[test]
fn yaml_that_is_empty_or_deep_in_blocks() {
    let with = |path, yaml: &str| compile_files(&[(ENTRY, EMPTY_WORKFLOW), (path, yaml)]);
    valid(with("bot/manifest.yaml", "# nothing yet\n"));
    valid(with("bot/presets/p.md", "---\n---\n"));
    let nested = |depth| {
        with("bot/presets/p.md", &format!("---\nvars:\n  v:\n    {}x\n---\n", "- ".repeat(depth)))
    };
    boundary(62, "bad_manifest", "", nested);
}

#[test]
fn length_of_a_name() {
    boundary(NAME_BYTES_MAX, "limit_exceeded", "name", |bytes| {
        compile_text(&format!("schema {}:{EMPTY_WORKFLOW}", "n".repeat(bytes)))
    });
}

#[test]
fn number_of_edges() {
    // The unknown entry spares the analysis.
    let with_edges = |count: usize| {
        let group = format!("group g:\n  a{}\n", "->a".repeat(1_000));
        let uses = lines(count / 1_000, |n| format!("use g as a{n}\n"));
        let own = "  a -> a\n".repeat(count % 1_000);
        compile_text(&format!("{group}{uses}human a:\nworkflow w:\n  entry: none\n{own}"))
    };
    assert_eq!(with_edges(EDGES_MAX).edges, EDGES_MAX);
    refused(with_edges(EDGES_MAX + 1), "limit_exceeded", "edges");
}

/// `main` names file 1, and each file `links` to the next, down to `last`.
fn chain(main: &str, depth: usize, links: impl Fn(usize) -> String, last: &str) -> Compilation {
    let mut files = files(&[(ENTRY, &format!("{main}{EMPTY_WORKFLOW}"))]);
    files.extend((1..depth).map(|n| (format!("bot/lib/{n}"), links(n + 1).into())));
    files.insert(format!("bot/lib/{depth}"), last.to_owned().into());
    compile(&mut files, ENTRY)
}

const INCLUDING: &str = "prompt p:\n  {{include \"lib/1\"}}";

#[test]
fn depth_of_imports() {
    boundary(IMPORT_DEPTH_MAX, "limit_exceeded", "imports nest", |depth| {
        chain("import \"lib/1\"", depth, |next| format!("import \"{next}\""), "")
    });
}

#[test]
fn depth_size_and_expansion_of_includes() {
    let link = |next| format!("{{{{include \"{next}\"}}}}");
    boundary(INCLUDE_DEPTH_MAX, "limit_exceeded", "includes nest", |n| {
        chain(INCLUDING, n, link, "")
    });
    boundary(INCLUDE_BYTES_MAX, "limit_exceeded", "bytes", |n| {
        chain(INCLUDING, 1, link, &"x".repeat(n))
    });
    let bomb =
        chain(INCLUDING, INCLUDE_DEPTH_MAX, |next| link(next).repeat(50), &"x".repeat(10_000));
    refused(bomb, "limit_exceeded", "expands to over");
}

#[test]
fn expansion_of_parameters() {
    let megabyte = "x".repeat(1 << 20);
    boundary((EXPANDED_BYTES_MAX >> 20) - 2, "limit_exceeded", "expands to over", |copies| {
        compile_text(&format!(
            "group g(p):\n  fail f:\n    description: \"{}\"\nuse g as a with {{ p: \"{megabyte}\" }}\n\
             workflow w:\n  entry: a.f",
            "{{params.p}}".repeat(copies)
        ))
    });
}

#[test]
fn number_of_nodes() {
    let with_nodes = |count: usize| {
        let members = lines(1_000, |n| format!("  human n{n}:\n"));
        let uses = lines(count / 1_000, |n| format!("use g as a{n}\n"));
        let single = lines(count % 1_000, |n| format!("human n{n}:\n"));
        compile_text(&format!("group g:\n{members}{uses}{single}{EMPTY_WORKFLOW}"))
    };
    assert_eq!(with_nodes(NODES_MAX).nodes, NODES_MAX + 2);
    refused(with_nodes(NODES_MAX + 1), "limit_exceeded", "nodes");
}

#[test]
fn a_long_graph_with_loops_fan_outs_and_far_references_compiles() {
    const STAGES: usize = 2_500;
    let nodes = lines(STAGES, |n| {
        format!(
            "router r{n}:\nhuman a{n}:\nhuman b{n}:\ncompute j{n}:\n  expr:\n    x: `outputs.b{}`\n",
            n / 2
        )
    });
    let edges = lines(STAGES, |n| {
        let next = if n + 1 == STAGES { "done".into() } else { format!("r{}", n + 1) };
        format!(
            "  r{n} -> a{n} -> j{n} -> {next}\n  r{n} -> b{n} -> j{n}\n  j{n} -> r{n} as l{n}(2)\n"
        )
    });
    let compilation = compile_text(&format!("{nodes}workflow w:\n  entry: r0\n{edges}"));
    assert_eq!((compilation.nodes, compilation.diagnostics.len()), (4 * STAGES + 2, 0));
}

#[test]
fn overlap_of_loops() {
    const NODES: usize = 6_000;
    let nodes = lines(NODES + 1, |n| format!("human n{n}:\n"));
    let edges = lines(NODES, |n| format!("  n{n} -> n{}\n  n{NODES} -> n{n} as l{n}(1)\n", n + 1));
    let text = format!("{nodes}workflow w:\n  entry: n0\n{edges}");
    refused(compile_text(&text), "limit_exceeded", "overlap");
}

#[test]
fn number_of_patterns() {
    boundary(PATTERNS_MAX, "limit_exceeded", "patterns", |count| {
        let vars = lines(count, |n| format!("  v{n}: string [matching: \"a\"]\n"));
        compile_text(&format!("vars:\n{vars}{EMPTY_WORKFLOW}"))
    });
}

#[test]
fn number_of_diagnostics() {
    let found = |count| compile_text(&("?\n".repeat(count) + EMPTY_WORKFLOW)).diagnostics;
    assert_eq!(found(DIAGNOSTICS_MAX).len(), DIAGNOSTICS_MAX);
    let capped = found(50_000);
    assert_eq!(
        (capped.len(), &*capped[DIAGNOSTICS_MAX].code),
        (DIAGNOSTICS_MAX + 1, "too_many_diagnostics")
    );
}
