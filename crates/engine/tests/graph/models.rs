//! What models are asked, and what their answers do.

use botferry_engine::graph::*;
use serde_json::json;

use crate::{backend::*, driver::bot};

#[test]
fn a_call_holds_the_nodes_settings_and_texts() {
    let source = r#"dsl: 2
vars:
  who: string = "Ada"
  none: string
cursor depth:
  bands:
    "0..0.5": "Skim."
    "0.5..1": "Dig."
cursor tone:
  values:
    dry: "Be dry."
    warm: "Be warm."
mcp_server files:
  transport: stdio
  command: "${SERVER:-serve}"
  args: ["$LEVEL"]
mcp_server unused:
  transport: http
  url: "http://localhost"
agent a:
  model: "${MODEL:-openai/small}"
  system: "Help {{vars.who}}{{vars.none}} with {{input.absent}}."
  tools: [bash, lsp, mcp.files.list]
  deny: ["Bash(rm:*)"]
  reasoning_effort: ultracode
  images: ["{{vars.who}}.png"]
  timeout: "5m"
  cursors:
    depth: "$LEVEL"
    tone: warm
workflow w:
  entry: a
  deny: [web_fetch]
  a -> done
"#;
    let mut launch = bot(source).env("LEVEL", "0.7").model(|call| says(call, " Hello. "));
    launch = launch.file("presets/p.md", "---\nskills: [tidy]\n---\nMind {{vars.who}}.");
    launch.inputs.preset = Some("p".into());
    let run = launch.run();
    let [call] = &run.log.calls[..] else { panic!("{:?}", run.log.calls) };
    assert_eq!(
        call.system,
        "Help Ada with {{input.absent}}.\n\n## Calibration\n\n- depth: Dig.\n- tone: Be warm.\n\n\
         ## Focus\n\nMind Ada.\n\nThese skills apply: tidy."
    );
    assert_eq!(call.prompt, Prompt::User(r#"{"who":"Ada"}"#.into()));
    assert_eq!(
        (call.route.backend, call.route.model.as_deref()),
        (Backend::Claw, Some("openai/small"))
    );
    assert_eq!(call.access.tools.as_deref().unwrap(), ["bash", "mcp.files.list"]);
    assert_eq!(call.access.permission.deny, ["web_fetch", "Bash(rm:*)"]);
    let transport = McpTransport::Stdio { command: "serve".into(), args: vec!["0.7".into()] };
    assert_eq!(call.access.mcp_servers, [McpServer { name: "files".into(), transport }]);
    assert_eq!(
        (call.reasoning_effort.as_deref(), &call.images[..]),
        (Some("xhigh"), &["Ada.png".into()][..])
    );
    assert_eq!(call.limits.time_left.unwrap().as_secs(), 300);
    let expected = json!({
        "_backend": "claw", "_cost_usd": 0.01, "_model": "served", "_session_fingerprint": "claw",
        "_session_id": call.session_id, "_tokens": 10, "text": "Hello.",
    });
    assert_eq!(run.outputs()["a"].to_string(), expected.to_string());
}

#[test]
fn an_answer_is_found_in_the_last_fence_and_cannot_charge_the_budget() {
    let run = agent("output: verdict").model(|call| {
        let last = json!({"ok": true, "level": "low", "note": "```", "_tokens": 9999});
        says(call, format!("First ```{{\"ok\": false}}``` then\n```json\n{last}\n```\nDone."))
    });
    let run = run.run();
    let output = &run.expect("completed").outputs()["a"];
    assert_eq!((&output["ok"], &output["_tokens"]), (&json!(true), &json!(10)));
    let schema = run.log.calls[0].schema.as_ref().unwrap();
    assert_eq!(schema["required"], json!(["ok", "level"]));
    assert_eq!(schema["properties"]["level"], json!({"type": "string", "enum": ["low", "high"]}));
}

#[test]
fn a_misfit_earns_one_repair_without_tools() {
    let launch = agent("output: verdict\n  tools: [bash]");
    let run = launch.clone().model(|call| match call.conversation {
        None => says(call, json!({"level": "mid"})),
        Some(_) => says(call, json!({"ok": false, "level": "high"})),
    });
    let run = run.run();
    assert_eq!(run.expect("completed").outputs()["a"]["_tokens"], 20);
    let repair = &run.log.calls[1];
    assert_eq!(repair.access.tools, Some(vec![]));
    let request = heard(repair)[1].to_string();
    assert!(request.contains("`ok` is missing; `level` must be one of"), "{request}");

    let run = launch.model(|call| says(call, "no")).run();
    run.expect_failure("SCHEMA_MISMATCH", "even after a repair");
    assert_eq!(run.log.calls.len(), 2);
}

#[test]
fn each_step_is_an_operation_and_a_recovery_goes_on_after_the_last() {
    let run = agent("").model(works).run();
    assert_eq!(run.outputs()["a"]["heard"], json!(["go", "turn", "turn", "turn", "turn"]));
    assert_eq!(run.path(), "a a/turn a/turn a/turn a/turn");
    assert_eq!(run.log.usage.tokens(), 40);
    let second = &run.log.calls[1];
    assert_eq!(
        (&second.prompt, second.step_key(0)),
        (&Prompt::Continue, run.log.started[2].key.clone())
    );
}

const FALLBACKS: &str = "model: m\n  provider: \"p, q\"\n  fallbacks:\n    \
    keyed:\n      model: keyed\n      on: [auth]\n    cli:\n      backend: codex\n    \
    none:\n      action: skip\n      on: [any]\n  output: verdict";

#[test]
fn providers_and_fallbacks_are_tried_by_the_cause() {
    let tried = |model| {
        let run = agent(FALLBACKS).model(model).run();
        let routes = run.log.calls.iter().map(|call| call.route.to_string());
        (routes.collect::<Vec<_>>(), run)
    };
    let (routes, run) = tried(|call| match call.route.backend {
        Backend::Claw => fails(Cause::UsageWindow),
        _ => says(call, json!({"ok": true, "level": "low"})),
    });
    let own = |provider| format!("backend `claw`, model `m`, provider `{provider}`");
    assert_eq!(routes, [own("p"), own("q"), "backend `codex`".into()]);
    assert_eq!(run.expect("completed").outputs()["a"]["_backend"], "codex");

    let (routes, run) = tried(|_| fails(Cause::Other));
    assert_eq!(routes, [own("p")]);
    let output = &run.expect("degraded").outputs()["a"];
    assert_eq!((&output["_skipped"], &output["ok"]), (&json!(true), &json!(false)));
}

#[test]
fn a_resume_after_an_outage_keeps_the_conversation() {
    let outage = |call: &ModelCall| [&works(call)[..6], &fails(Cause::Unavailable)].concat();
    let mut run = agent("").model(outage).run_once();
    run.expect_failure("DOWN", "agent `a`: no reply");
    run.bot = run.bot.clone().model(works);
    assert_eq!(run.resume().expect("completed").log.usage.tokens(), 20);
}

#[test]
fn a_timeout_stops_the_call() {
    let run = agent("timeout: \"25s\"").model(works).tool_seconds(10).run_once();
    run.expect_failure("MODEL_TIMEOUT", "agent `a`");
    assert_eq!((run.log.usage.tokens(), &run.log.stopped[..]), (20, &["a".into()][..]));
}

#[test]
fn a_backend_that_only_the_run_knows_is_checked_too() {
    let launch = agent("backend: \"$B\"\n  permission: deny");
    launch.clone().env("B", "codex").run().expect_failure("INVALID_SETTING", "cannot enforce");
    launch.env("B", "kimi").run().expect_failure("INVALID_SETTING", "no backend \"kimi\"");
}

#[test]
fn a_router_takes_the_edges_that_its_model_chooses() {
    let source = |multi: bool| {
        let nodes = ["x", "y", "z"]
            .map(|name| format!("compute {name}:\n  expr:\n    why: \"outputs.r.reasoning\"\n"));
        let edges = "  r -> x -> done\n  r -> y -> done\n  r -> z -> done\n";
        let router = format!("router r:\n  mode: llm\n  multi: {multi}\n");
        bot(&format!("{router}{}workflow w:\n  entry: r\n{edges}", nodes.concat()))
    };
    let run = source(false).model(|it| says(it, json!({"selected_route": "y", "reasoning": "so"})));
    let run = run.run();
    assert_eq!((run.path().as_str(), &run.outputs()["y"]["why"]), ("r y", &json!("so")));
    let run = source(true).model(|call| {
        let routes = if call.conversation.is_none() { json!(["w"]) } else { json!(["z", "x"]) };
        says(call, json!({"selected_routes": routes, "reasoning": "so"}))
    });
    assert_eq!(run.run().expect("completed").path(), "r x z");
}

#[test]
fn recovery_rewrites_the_command_and_then_lets_an_agent_try() {
    let tool = |recovery: &str| {
        bot(&format!(
            "tool t:\n  command: `echo broken >&2; exit 3`\n  postcondition: `test -f made`\n  \
             policy: recover\n  recovery:\n    model: m\n    {recovery}\n\
             workflow w:\n  entry: t\n  t -> done\n"
        ))
    };
    let run = tool("").model(|call| says(call, json!({"command": "touch made; echo fixed"}))).run();
    assert_eq!(run.result("t"), "fixed");
    let request = heard(&run.log.calls[0])[0].to_string();
    assert!(request.contains("test -f made") && request.contains("status 3: broken"), "{request}");

    let run =
        tool("max_agent_attempts: 1").model(|call| says(call, json!({"command": "true"}))).run();
    run.expect_failure("POSTCONDITION_FAILED", "attempts to recover (2) failed");
    let tools = run.log.calls.iter().map(|call| call.access.tools.as_ref().unwrap().len());
    assert_eq!(tools.collect::<Vec<_>>(), [0, 6]);
}
