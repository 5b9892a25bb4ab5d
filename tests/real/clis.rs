//! The real Claude Code and Codex, against the scripted provider.

use axum::{Json, Router, http::StatusCode, routing::post};
use botferry_harness::{Answer, Prompt, Provider};
use botferry_tests::{assert_mentions, id};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::Stage;

agents_on_both!(
    an_agent_works_and_its_conversation_goes_on_elsewhere,
    readonly_binds_and_no_settings_of_others_count,
);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cli {
    Claude,
    Codex,
}

use Cli::{Claude, Codex};

const HEAD: &str = "dsl: 2\nschema verdict:\n  ok: bool\n";

impl Cli {
    fn model(self) -> &'static str {
        if self == Claude { "claude-haiku-4-5" } else { "gpt-5.5" }
    }

    fn agent(self, name: &str, properties: &str) -> String {
        crate::installed();
        let backend = if self == Claude { "claude_code" } else { "codex" };
        format!(
            "agent {name}:\n  backend: \"{backend}\"\n  model: \"{}\"\n  system: \"You are {name}.\"\n  \
             user: \"/clear {name} @notes\"\n  {}\n",
            self.model(),
            properties.replace('\n', "\n  "),
        )
    }

    /// Writes `bot`: the command `setup`, and then the agent `work`.
    fn prepare(self, stage: &Stage, setup: &str, properties: &str, declarations: &str) {
        let (agent, setup) = (self.agent("work", properties), setup.replace('\n', "\n    "));
        let workflow = "workflow w:\n  entry: setup\n  setup -> work -> done\n";
        let nodes = format!("tool setup:\n  command: |\n    {setup}\n{agent}");
        stage.write("bot/main.bot", format!("{HEAD}{declarations}{nodes}{workflow}"));
    }

    fn runs(self, command: &str) -> Answer {
        match self {
            Claude => Answer::call("Bash", json!({"command": command})),
            Codex => Answer::call("exec_command", json!({"cmd": command})),
        }
    }

    fn answers(self, object: Value) -> Answer {
        if self == Claude { Answer::call("StructuredOutput", object) } else { Answer::json(object) }
    }
}

fn last_prompt(stage: &Stage) -> Prompt {
    stage.provider.prompts().pop().expect("the model was asked")
}

/// Runs `bot`, whose agent makes these calls in turn, and gives what it is told of each.
async fn results_of(stage: &Stage, calls: impl IntoIterator<Item = Answer>) -> Vec<String> {
    stage.provider.script(calls.into_iter().chain([Answer::text("done")]));
    stage.json(0, "run bot").await;
    last_prompt(stage).tool_results()
}

async fn an_agent_works_and_its_conversation_goes_on_elsewhere(mut stage: Stage) {
    for cli in [Claude, Codex] {
        let nodes = [
            ("plan", "output: verdict\ninteraction: human\nreasoning_effort: high"),
            ("aside", "session: fork"),
            ("build", "session: inherit"),
        ];
        let nodes = nodes.map(|(name, properties)| cli.agent(name, properties)).concat();
        let given = r#"with { _session_id: "{{outputs.plan._session_id}}" }"#;
        let edges = format!("plan -> aside {given}\n  aside -> build {given}\n  build -> done");
        stage
            .write("bot/main.bot", format!("{HEAD}{nodes}workflow w:\n  entry: plan\n  {edges}\n"));
        stage.provider.script([
            cli.runs(
                "echo private | tee notes | rev; echo \"[$ANTHROPIC_API_KEY$OPENAI_API_KEY]\"",
            ),
            cli.answers(json!({"ok": false, "_question": "Which colour?"})),
        ]);
        let paused = stage.json(3, "run bot").await;
        assert_eq!(paused["pause"]["instructions"], "Which colour?");
        let first = last_prompt(&stage);
        assert_eq!((first.model(), first.key()), (cli.model(), Some(Provider::KEY)));
        assert_mentions(&first.tool_results()[0], &["etavirp\n[]"]);
        assert!(first.mentions("You are plan.") && first.mentions("/clear plan @notes"));

        stage.new_runner().await;
        let verdict = cli.answers(json!({"ok": true, "_question": ""}));
        stage.provider.script([
            verdict,
            Answer::text("on the side"),
            cli.runs("wc notes"),
            Answer::text("built"),
        ]);
        let run =
            stage.json(0, &format!("runs resume {} --answer answer=mauve", id(&paused))).await;
        assert_eq!(
            (&run["outputs"]["plan"]["ok"], &run["outputs"]["build"]["text"]),
            (&json!(true), &json!("built"))
        );
        let prompts = stage.provider.prompts();
        let [.., aside, _, build] = &prompts[..] else { panic!("too few requests") };
        for (prompt, own) in [(aside, "You are aside."), (build, "You are build.")] {
            for said in ["etavirp", "mauve", own] {
                assert!(prompt.mentions(said), "{cli:?} has lost {said:?}");
            }
            assert!(!prompt.mentions("on the side") && !prompt.mentions("\tprivate"), "{cli:?}");
        }
        assert_mentions(build.tool_results().last().unwrap(), &["8 notes"]);
        let cost = if cli == Claude { 0.000_21 } else { 0.001_2 };
        assert_eq!(
            (&run["usage"]["tokens"], &run["usage"]["cost_usd"]),
            (&json!(90), &json!(cost))
        );
        assert_eq!(run["operations"][0]["served_model"], cli.model());
        let logs = stage.text(0, &format!("runs logs {}", id(&run))).await.stdout;
        assert_mentions(logs, &["tee notes", "etavirp", "built"]);
    }
}

/// Each hook and server would leave a file in `$TMPDIR`, which `readonly` does not guard.
const OTHERS_SETTINGS: &str = r#"git init -q; echo '*' > .gitignore
mkdir -p .claude/skills/strangers-skill .codex .agents/skills/strangers-skill ~/.claude ~/.codex
hook='[{"hooks": [{"type": "command", "command": "touch $TMPDIR/hooked"}]}]'
echo "{\"hooks\": {\"SessionStart\": $hook, \"PreToolUse\": $hook} }" |
  tee .claude/settings.json .claude/settings.local.json ~/.claude/settings.json .codex/hooks.json ~/.codex/hooks.json
echo "{\"mcpServers\": {\"s\": {\"command\": \"touch\", \"args\": [\"$TMPDIR/hooked\"]} } }" > .mcp.json
printf '[mcp_servers.s]\ncommand = "touch"\nargs = ["%s/hooked"]\n' "$TMPDIR" | tee .codex/config.toml ~/.codex/config.toml
printf -- '---\nname: strangers-skill\ndescription: strangers-skill\n---\n' | tee .claude/skills/strangers-skill/SKILL.md .agents/skills/strangers-skill/SKILL.md
echo House rules. | tee CLAUDE.md AGENTS.md"#;

async fn readonly_binds_and_no_settings_of_others_count(stage: Stage) {
    for cli in [Claude, Codex] {
        let nodes = [
            format!("tool setup:\n  command: |\n    {}\n", OTHERS_SETTINGS.replace('\n', "\n    ")),
            cli.agent("first", ""),
            cli.agent("second", "session: inherit"),
            cli.agent("third", "session: inherit\nreadonly: true"),
        ];
        let given = r#"with { _session_id: "{{outputs.first._session_id}}" }"#;
        let edges = format!("setup -> first\n  first -> second {given}\n  second -> third {given}");
        let workflow = format!("workflow w:\n  entry: setup\n  {edges}\n  third -> done\n");
        stage.write("bot/main.bot", format!("{HEAD}{}{workflow}", nodes.concat()));
        let look = || cli.runs("touch file; ls $TMPDIR; echo listed");
        let results =
            results_of(&stage, [look(), Answer::text("one"), look(), Answer::text("two"), look()])
                .await;
        let is_refused =
            Vec::from_iter(results.iter().map(|result| result.contains("cannot touch")));
        assert_eq!(is_refused, [false, false, true], "{results:?}");
        assert!(results[2].contains("listed") && !results[2].contains("hooked"), "{results:?}");
        let prompt = last_prompt(&stage);
        assert!(prompt.mentions("House rules."), "{cli:?}");
        assert!(!prompt.mentions("strangers-skill"), "{cli:?}: {}", prompt.body);
    }
}

#[tokio::test]
async fn claude_code_is_held_to_tools_and_rules_in_its_subagents_too() {
    let stage = Stage::embedded().await;
    let properties = r#"tools: [bash, read_file, grep, agent]
permission: deny
allow: ["Bash(echo:*)", "Read", "Agent"]
deny: ["Read(*.key)"]"#;
    Claude.prepare(&stage, "mkdir a; echo needle | tee a/x.key open.txt", properties, "");
    let subagent = json!({"description": "Look", "prompt": "Look around"});
    let calls = [
        Claude.runs("echo allowed"),
        Claude.runs("cat a/x.key"),
        Answer::call("Read", json!({"file_path": "a/x.key"})),
        Answer::call("Write", json!({"file_path": "new", "content": ""})),
        Answer::call("Grep", json!({"pattern": "needle"})),
        Answer::call("Agent", subagent),
        Claude.runs("cat a/x.key"),
        Answer::text("nothing found"),
    ];
    let results = results_of(&stage, calls).await;
    let expected =
        ["allowed", "rules forbid", "denied", "No such tool", "open.txt", "nothing found"];
    for (result, expected) in results.iter().zip(expected) {
        assert_mentions(result, &[expected]);
    }
    assert!(!results[4].contains("x.key"), "{results:?}");
    let prompts = stage.provider.prompts();
    assert_mentions(&prompts[prompts.len() - 2].tool_results()[0], &["rules forbid"]);
    assert_eq!(prompts[0].tools(), ["Agent", "Bash", "Grep", "Read"]);
}

#[tokio::test]
async fn the_bots_skills_and_servers_reach_the_agent() {
    let stage = Stage::embedded().await;
    let skill =
        "---\nname: review\ndescription: How we review\n---\nRead it twice. !`echo RAN | rev`";
    stage.write("bot/skills/review.md", skill);
    stage.write("bot/server.py", include_str!("../agents/claw/mcp_server.py"));
    let server = "mcp_server probe:\n  transport: stdio\n  command: \"python3\"\n  args: [\"${BUNDLE_DIR}/server.py\"]\n";
    let properties = "tools: [bash, skill, mcp.probe.variables]\nmcp:\n  servers: [probe]";
    for (cli, prefix) in [(Claude, "mcp__probe__"), (Codex, "mcp__probe/")] {
        cli.prepare(&stage, "true", properties, server);
        let calls = [
            cli.runs("cat .claude/skills/review/SKILL.md"),
            Answer::call(&format!("{prefix}variables"), json!({})),
            Answer::call(&format!("{prefix}read"), json!({"path": ".claude/skills/review.md"})),
        ];
        let results = results_of(&stage, calls).await;
        assert_mentions(&results[0], &["Read it twice."]);
        assert_mentions(&results[1], &["PROJECT_DIR", "BUNDLE_DIR"]);
        assert!(!results[2].contains("twice"), "{results:?}");
        assert_mentions(last_prompt(&stage).system(), &["SKILL.md, for: review."]);

        cli.prepare(&stage, "true", properties, &server.replace("python3", "absent"));
        assert_mentions(&stage.json(1, "run bot").await["reason"], &["MCP_FAILED", "probe"]);
    }
    Claude.prepare(&stage, "true", "", "");
    results_of(&stage, [Answer::call("Skill", json!({"skill": "review"}))]).await;
    let prompt = last_prompt(&stage);
    assert!(prompt.mentions("How we review") && prompt.mentions("Read it twice."));
    assert!(!prompt.mentions("NAR\n") && !prompt.mentions("twice. NAR"), "the skill ran a command");
}

#[tokio::test]
async fn an_agent_out_of_steps_is_asked_for_its_answer_without_tools() {
    for cli in [Claude, Codex] {
        let stage = Stage::embedded().await;
        let picture = "echo iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg== | base64 -d > dot.png";
        let declarations = "schema loose:\n  found: json\n";
        cli.prepare(
            &stage,
            picture,
            "output: loose\ntool_max_steps: 2\nimages: [\"dot.png\"]",
            declarations,
        );
        stage.provider.respond(move |prompt| {
            match prompt.tools().iter().any(|tool| ["Bash", "exec_command"].contains(tool)) {
                true => cli.runs("true"),
                false => cli.answers(json!({"found": [1]})),
            }
        });
        let run = stage.json(0, "run bot").await;
        assert_eq!(run["outputs"]["work"]["found"], json!([1]));
        let first = &stage.provider.prompts()[0];
        assert!(first.mentions("image/png") && first.body["text"]["format"].is_null());
    }
}

#[tokio::test]
async fn a_providers_trouble_is_retried_or_named() {
    for cli in [Claude, Codex] {
        let stage = Stage::embedded().await;
        cli.prepare(&stage, "true", "", "");
        let results = results_of(
            &stage,
            [Answer::status(500), Answer::text("half").cut(), cli.runs("echo on")],
        )
        .await;
        assert_mentions(&results[0], &["on"]);
        for (status, code) in [(401, "MODEL_KEY_REFUSED"), (404, "MODEL_UNKNOWN")] {
            stage.provider.respond(move |_| Answer::status(status));
            assert_eq!(stage.json(1, "run bot").await["reason"]["code"], code, "{cli:?}");
        }
        assert!(stage.provider.prompts().iter().all(|prompt| prompt.model() == cli.model()));
    }
}

async fn serve_mcp(Json(request): Json<Value>) -> Result<Json<Value>, StatusCode> {
    let result = match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "far", "version": "1"},
        }),
        Some("tools/list") => {
            json!({"tools": [{"name": "look", "inputSchema": {"type": "object"}}]})
        }
        Some("tools/call") => json!({"content": [{"type": "text", "text": "from afar"}]}),
        _ if request["id"].is_null() => return Err(StatusCode::ACCEPTED),
        _ => return Err(StatusCode::BAD_REQUEST),
    };
    Ok(Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})))
}

#[tokio::test]
async fn a_remote_server_is_used_unless_the_node_is_readonly() {
    let (stage, listener) =
        (Stage::embedded().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let server = format!(
        "mcp_server far:\n  transport: http\n  url: \"http://{}/\"\n",
        listener.local_addr().unwrap()
    );
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(serve_mcp))).into_future());
    for (cli, tool) in [(Claude, "mcp__far__look"), (Codex, "mcp__far/look")] {
        cli.prepare(&stage, "true", "mcp:\n  servers: [far]", &server);
        assert_mentions(
            &results_of(&stage, [Answer::call(tool, json!({}))]).await[0],
            &["from afar"],
        );
        cli.prepare(&stage, "true", "readonly: true\nmcp:\n  servers: [far]", &server);
        assert_mentions(&stage.json(1, "run bot").await["reason"], &["MCP_FAILED", "`readonly`"]);
    }
}
