//! Which bots use something that is not executed.

use crate::support::*;

/// The features of a bot whose one node is `n`, in a bundle with these other files.
fn listed(declarations: &str, others: &[(&str, &str)]) -> String {
    let source = format!("{declarations}\nworkflow w:\n  entry: n\n  n -> done\n");
    let plan = valid(compile_files(&[&[(ENTRY, source.as_str())], others].concat()));
    plan.unsupported().iter().map(|it| format!("{:?} {}", it.effect, it.name)).collect()
}

fn command(text: &str) -> String {
    format!("tool n:\n  command: `{text}`")
}

fn agent(properties: &str) -> String {
    format!("agent n:\n  {properties}")
}

#[test]
fn each_feature_is_listed_with_its_effect() {
    let plain = command("true");
    for (declarations, expected) in [
        (format!("vars:\n  m: string = \"${{PROJECT_MEMORY_DIR}}/x\"\n{plain}"), "Waivable memory"),
        (command("ls $PROJECT_MEMORY_DIR"), "Waivable memory"),
        (command("ls $MY_PROJECT_MEMORY_DIR"), ""),
        (format!("{plain}\n  postcondition: `true`\n  policy: recover"), ""),
        (agent("backend: claw\n  permission: ask\n  tools: [read_file]"), ""),
        (agent("backend: claude_code\n  permission: deny\n  tools: [read_file]"), ""),
        (agent("backend: codex\n  readonly: true\n  tools: [bash, grep]"), ""),
        (agent("backend: \"${B}\"\n  permission: ask"), ""),
        (agent("backend: claude_code\n  ask: [Bash]"), "Refused restrictions"),
        (agent("backend: \"${B:-codex}\"\n  tools: [read_file]"), "Refused restrictions"),
        (agent("deny: [Bash]\n  fallbacks:\n    b:\n      backend: codex"), "Refused restrictions"),
        (agent("tools: [Read, tree, git_diff, mcp.a.b]"), ""),
        (agent("tools: [Read, lsp]"), "Waivable missing-tools"),
        (
            agent("tools: [mcp.a.b]\nmcp_server a:\n  transport: sse\n  url: \"u\""),
            "Refused backends",
        ),
        (agent("backend: kimi"), "Refused backends"),
        (agent("interaction: async"), "Waivable async-questions"),
        ("schema s:\n  f: file\nhuman n:\n  output: s".into(), "Waivable file-answers"),
        ("subbot n:\n  source: \"bot://shared/review\"".into(), "Refused bot-sources"),
    ] {
        assert_eq!(listed(&declarations, &[]), expected, "{declarations}");
    }
}

#[test]
fn a_script_is_not_taken_for_a_built_in_tool() {
    for name in ["read_file", "task_create", "mcp.git-hub.search"] {
        assert_eq!(listed(&command(name), &[]), "Refused builtin-tools", "{name}");
    }
    for name in ["task_build.sh", "cron_x-y", "mcp.sh", "mcp.start.py", "read_files"] {
        assert_eq!(listed(&command(name), &[]), "", "{name}");
    }
}

#[test]
fn a_fallback_for_a_cause_that_does_not_exist_is_pointed_out() {
    let node = agent("fallbacks:\n    b:\n      on: [auth, unavailible]");
    let source = format!("{node}\nworkflow w:\n  entry: n\n  n -> done\n");
    let diagnostics = compile_files(&[(ENTRY, source.as_str())]).diagnostics;
    let [only] = &diagnostics[..] else { panic!("{diagnostics:?}") };
    assert!(only.to_string().contains("`unavailable`"), "{only}");
}
