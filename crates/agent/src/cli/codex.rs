//! Codex, in the JSON-RPC of its `app-server`, which unlike `exec` reports usage as it goes.
//!
//! Its own sandbox needs mounts, which a tool may not make, so only ours confines its commands.
//! It loads a repository's settings once told to trust it, and is never told.

use botferry_engine::graph::{Cause, McpServer, McpTransport};
use serde_json::{Map, Value, json};

use super::{
    dialogue::{
        Brief, Dialogue, Finish, Launch, Move, Vendor, content_text, counts, items, text, usage_of,
    },
    transcript::Transcript,
};
use crate::{Halt, provider::Fault};

pub const VENDOR: Vendor = Vendor {
    program: "codex",
    package: "@openai/codex",
    provider: "openai",
    base_url: "https://api.openai.com/v1",
    paths: ["/responses", "/responses/compact"],
};

/// They would reach its vendor, run what the node does not list, or outlast the node.
const SWITCHED_OFF: [&str; 12] = [
    "agents.enabled",
    "allow_login_shell",
    "analytics.enabled",
    "features.apps",
    "features.goals",
    "features.hooks",
    "features.image_generation",
    "features.plugins",
    "features.shell_snapshot",
    "features.unbounded_connection_retries",
    "skills.bundled.enabled",
    "skills.include_instructions",
];

/// The ids of our requests, in their order.
const INITIALIZE: u64 = 1;
const OPEN_THREAD: u64 = 2;
const START_TURN: u64 = 3;
const INTERRUPT: u64 = 4;

const COUNTS: [&str; 4] =
    ["inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens"];

pub struct Codex<'a> {
    brief: &'a Brief<'a>,
    thread_id: String,
    turn_id: Option<Value>,
    /// The one that it asks for, until the provider says that another serves.
    model: String,
    last_words: String,
    /// The last thing that it did, since its last usage, was to speak.
    may_have_answered: bool,
    thread_usage: Value,
    replies: u64,
}

fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"id": id, "method": method, "params": params})
}

/// Codex asks for strict output, which OpenAI refuses for a field that is optional or has no type.
fn is_strict(schema: &Value) -> bool {
    schema["properties"].as_object().into_iter().flatten().all(|(name, field)| {
        field.get("type").is_some() && items(&schema["required"]).any(|required| required == name)
    })
}

impl Dialogue for Codex<'_> {
    fn launch(&self) -> Launch {
        let settings: String = SWITCHED_OFF.map(|name| format!("{name} = false\n")).concat();
        let client = json!({"name": "botferry", "version": env!("CARGO_PKG_VERSION")});
        Launch {
            arguments: vec!["app-server".into()],
            environment: vec![
                ("OPENAI_API_KEY", self.brief.gateway.pass.clone()),
                ("CODEX_HOME", self.brief.home.into()),
            ],
            files: vec![(format!("{}/config.toml", self.brief.home), settings.into())],
            first_line: request(INITIALIZE, "initialize", json!({"clientInfo": client})),
        }
    }

    fn place_of(&self, earlier: &Transcript) -> String {
        // The name must hold a time, and any will do.
        format!("{}/sessions/rollout-2000-01-01T00-00-00-{}.jsonl", self.brief.home, earlier.id)
    }

    fn hear(&mut self, event: &Value) -> Vec<Move> {
        let params = &event["params"];
        match (event["method"].as_str(), event.get("id")) {
            (None, _) => self.go_on(event),
            (Some(_), Some(id)) => {
                let error = json!({"code": -32601, "message": "nobody is here to ask"});
                vec![Move::Send(json!({"id": id, "error": error}))]
            }
            (Some("turn/started"), _) => {
                self.turn_id = Some(params["turn"]["id"].clone());
                Vec::new()
            }
            (Some("model/rerouted"), _) => {
                self.model = text(&params["toModel"]).into();
                Vec::new()
            }
            (Some("item/started"), _) => Vec::from_iter(call_of(&params["item"])),
            (Some("item/completed"), _) => Vec::from_iter(self.outcome_of(&params["item"])),
            (Some("thread/tokenUsage/updated"), _) => self.count(&params["tokenUsage"]),
            (Some("error"), _) => vec![Move::Noted(text(&params["error"]["message"]).into())],
            (Some("turn/completed"), _) => vec![self.end(&params["turn"])],
            _ => Vec::new(),
        }
    }
}

fn call_of(item: &Value) -> Option<Move> {
    let (tool, arguments) = match text(&item["type"]) {
        "commandExecution" => ("bash".into(), json!({"command": item["command"]})),
        "fileChange" => ("apply_patch".into(), json!({"changes": item["changes"]})),
        "webSearch" => ("web_search".into(), json!({"query": item["query"]})),
        "mcpToolCall" => {
            let tool = format!("mcp.{}.{}", text(&item["server"]), text(&item["tool"]));
            (tool, item["arguments"].clone())
        }
        _ => return None,
    };
    Some(Move::Called { tool, arguments })
}

impl<'a> Codex<'a> {
    pub fn new(brief: &'a Brief<'a>) -> Self {
        let (thread_id, turn_id, model, last_words, thread_usage, replies) = Default::default();
        Self {
            brief,
            thread_id,
            turn_id,
            model,
            last_words,
            may_have_answered: false,
            thread_usage,
            replies,
        }
    }

    /// Takes the reply to a request, and makes the next.
    fn go_on(&mut self, reply: &Value) -> Vec<Move> {
        match (reply["id"].as_u64(), reply["error"]["message"].as_str()) {
            // The turn may have ended by itself.
            (Some(INTERRUPT), _) => Vec::new(),
            (_, Some(why)) if why.contains("MCP servers failed") => {
                vec![Move::Fail(Halt::failed(Cause::Unavailable, "MCP_FAILED", why))]
            }
            (_, Some(why)) => vec![Move::Fail(self.brief.program_failed(why))],
            (Some(INITIALIZE), None) => {
                vec![Move::Send(json!({"method": "initialized"})), Move::Send(self.open_thread())]
            }
            (Some(OPEN_THREAD), None) => {
                self.thread_id = text(&reply["result"]["thread"]["id"]).into();
                self.model = text(&reply["result"]["model"]).into();
                vec![Move::Send(self.start_turn())]
            }
            _ => Vec::new(),
        }
    }

    fn has_tool(&self, names: &[&str]) -> bool {
        let listed = self.brief.call.access.tools.as_ref();
        listed.is_none_or(|listed| listed.iter().any(|name| names.contains(&name.as_str())))
    }

    fn server_settings(&self, server: &McpServer) -> (String, Value) {
        let mut settings = match &server.transport {
            McpTransport::Stdio { command, args } => {
                // It passes on only `PATH`, `HOME` and a few more by itself.
                let names = self.brief.call.environment.iter().map(|(name, _)| name.as_str());
                let names = Vec::from_iter(names.chain(["PROJECT_DIR", "PROJECT_SCRATCH_DIR"]));
                json!({"command": command, "args": args, "env_vars": names})
            }
            McpTransport::Http { url } | McpTransport::Sse { url } => json!({"url": url}),
        };
        settings["required"] = true.into();
        if let Some(listed) = &self.brief.call.access.tools {
            let prefix = format!("mcp.{}.", server.name);
            let named = Vec::from_iter(listed.iter().filter_map(|name| name.strip_prefix(&prefix)));
            if !named.is_empty() && !named.contains(&"*") {
                settings["enabled_tools"] = named.into();
            }
        }
        (server.name.clone(), settings)
    }

    fn open_thread(&self) -> Value {
        let has_shell = self.has_tool(&["bash", "Bash", "run_command"]);
        let servers: Map<_, _> =
            self.brief.servers.iter().map(|it| self.server_settings(it)).collect();
        let provider = json!({"name": "botferry", "base_url": self.brief.gateway.server.url, "env_key": "OPENAI_API_KEY"});
        let mut config = json!({
            "model_provider": "botferry",
            "model_providers": {"botferry": provider},
            "mcp_servers": servers,
            "features": {"shell_tool": has_shell, "view_image": has_shell},
            "shell_environment_policy": {"exclude": ["OPENAI_API_KEY"]},
        });
        if !self.has_tool(&["web_search", "WebSearch"]) {
            config["web_search"] = "disabled".into();
        }
        let mut params = json!({
            "model": self.brief.model,
            "developerInstructions": self.brief.system,
            "approvalPolicy": "never",
            // No setting takes its patch tool away, but this makes it refuse every patch.
            "sandbox": if has_shell { "danger-full-access" } else { "read-only" },
            "config": config,
        });
        let Some(earlier) = &self.brief.earlier else {
            return request(OPEN_THREAD, "thread/start", params);
        };
        params["threadId"] = earlier.id.as_str().into();
        // A runner with other scratch has the workspace elsewhere.
        params["cwd"] = self.brief.workspace.into();
        params["excludeTurns"] = true.into();
        request(OPEN_THREAD, "thread/resume", params)
    }

    fn start_turn(&self) -> Value {
        let Brief { call, system, prompt, images, earlier, .. } = self.brief;
        let mut texts = vec![prompt.clone()];
        // A thread keeps the instructions that it began with.
        if earlier.as_ref().is_some_and(|earlier| !earlier.ran_under(system)) {
            texts.insert(0, format!("These instructions replace your earlier ones:\n{system}\n\n"));
        }
        let strict_schema = call.schema.as_ref().filter(|schema| is_strict(schema));
        if let (Some(schema), None) = (&call.schema, strict_schema) {
            texts.push(format!(
                "\n\nEnd with nothing but one JSON object of this schema:\n{schema}"
            ));
        }
        let images = images.iter().map(|image| {
            json!({"type": "image", "url": format!("data:{};base64,{}", image.media_type, image.base64)})
        });
        let input: Value =
            images.chain([json!({"type": "text", "text": texts.concat()})]).collect();
        let params = json!({
            "threadId": self.thread_id,
            "input": input,
            "effort": call.reasoning_effort,
            "outputSchema": strict_schema,
        });
        request(START_TURN, "turn/start", params)
    }

    fn outcome_of(&mut self, item: &Value) -> Option<Move> {
        self.may_have_answered = item["type"] == "agentMessage";
        Some(Move::Returned(match text(&item["type"]) {
            "agentMessage" => {
                self.last_words = text(&item["text"]).into();
                return Some(Move::Said(self.last_words.clone()));
            }
            "commandExecution" => {
                match (item["exitCode"].as_i64(), text(&item["aggregatedOutput"])) {
                    (None | Some(0), printed) => printed.into(),
                    (Some(code), printed) => format!("exit status {code}\n{printed}"),
                }
            }
            "fileChange" => text(&item["status"]).into(),
            "mcpToolCall" => {
                content_text(&item["result"]["content"]) + text(&item["error"]["message"])
            }
            _ => return None,
        }))
    }

    fn count(&mut self, usage: &Value) -> Vec<Move> {
        // It says its last figures again when a thread is resumed, and after a failed request.
        let is_new =
            std::mem::replace(&mut self.thread_usage, usage["total"].clone()) != usage["total"];
        let Some(turn_id) = self.turn_id.as_ref().filter(|_| is_new) else { return Vec::new() };
        let [input, output, read, written] = counts(&usage["last"], COUNTS);
        let uncached = input.saturating_sub(read).saturating_sub(written);
        let mut usage = usage_of([uncached, output, read, written]);
        let requested = self.brief.model.unwrap_or_default();
        usage.cost_usd = self.brief.prices.cost(requested, Some(&self.model), &usage);
        let mut moves = vec![Move::Used { usage, served_model: Some(self.model.clone()) }];
        if !std::mem::take(&mut self.may_have_answered) {
            moves.push(Move::GoesOn);
        }
        self.replies += 1;
        if self.brief.call.limits.tool_max_steps.map(|steps| steps.max(1)) == Some(self.replies) {
            let turn = json!({"threadId": self.thread_id, "turnId": turn_id});
            moves.push(Move::Send(request(INTERRUPT, "turn/interrupt", turn)));
        }
        moves
    }

    fn end(&mut self, turn: &Value) -> Move {
        if turn["status"] != "failed" {
            let (id, text) = (self.thread_id.clone(), std::mem::take(&mut self.last_words));
            return Move::Finish(Finish { id, text, structured: None });
        }
        // The kind is a name, or an object of one field that may hold a status.
        let (kind, why) = (&turn["error"]["codexErrorInfo"], text(&turn["error"]["message"]));
        let details = kind.as_object().and_then(|kind| kind.values().next());
        let status = details.and_then(|details| details["httpStatusCode"].as_u64());
        Move::Fail(match (status, text(kind)) {
            (Some(status), _) => self.brief.refused(status, why),
            (_, "usageLimitExceeded") => self.brief.refused(429, why),
            (_, "unauthorized") => self.brief.refused(401, why),
            (_, "other" | "badRequest") => self.brief.program_failed(why),
            _ => Fault::Reported(why.into()).into_halt(self.brief.program()),
        })
    }
}
