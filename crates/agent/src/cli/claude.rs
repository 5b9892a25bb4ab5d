//! Claude Code, in its `stream-json` protocol.
//!
//! It prompts nobody and reads no settings but ours. Before each tool call, its subagents' too, it
//! asks through a hook, and it gets its prompt only once it has agreed to that.

use botferry_engine::graph::{Cause, McpServer, McpTransport};
use serde_json::{Map, Value, json};

use super::{
    claude_tools::{ANSWER_TOOL, ClaudeTools},
    dialogue::{
        Brief, Dialogue, Finish, Launch, Move, Vendor, content_text, counts, items, text, usage_of,
    },
    transcript::Transcript,
};
use crate::{Halt, provider::Fault};

pub const VENDOR: Vendor = Vendor {
    program: "claude",
    package: "@anthropic-ai/claude-code",
    provider: "anthropic",
    base_url: "https://api.anthropic.com",
    paths: ["/v1/messages", "/v1/messages/count_tokens"],
};

const ARGUMENTS: [&str; 9] = [
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    // They carry each reply's usage, and show that a long reply is alive.
    "--include-partial-messages",
    "--permission-mode=bypassPermissions",
    "--setting-sources=",
    "--strict-mcp-config",
    // Or else an inherited conversation would keep the system text of its first node.
    "--system-prompt-snapshot=off",
];

const SWITCHES: [&str; 6] = [
    // Without it, root may not bypass the prompts.
    "IS_SANDBOX",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    // Another model is for the node's `fallbacks` to choose.
    "CLAUDE_CODE_NO_MODEL_FALLBACK",
];

const REPLY_COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
const TOTAL_COUNTS: [&str; 4] =
    ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];

pub struct Claude<'a> {
    brief: &'a Brief<'a>,
    tools: ClaudeTools<'a>,
    last_words: String,
    /// Its last call was of the tool that takes the answer.
    is_answering: bool,
    served_model: Option<String>,
    /// What has been reported of the reply that is streaming.
    reply_counts: [u64; 4],
    /// What has been reported of the whole call.
    reported_counts: [u64; 4],
    reported_cost: f64,
}

fn server_settings(server: &McpServer) -> (String, Value) {
    let settings = match &server.transport {
        McpTransport::Stdio { command, args } => {
            json!({"command": command, "args": args, "env": {"ANTHROPIC_API_KEY": ""}})
        }
        McpTransport::Http { url } => json!({"type": "http", "url": url}),
        McpTransport::Sse { url } => json!({"type": "sse", "url": url}),
    };
    (server.name.clone(), settings)
}

fn difference(all: [u64; 4], part: [u64; 4]) -> [u64; 4] {
    std::array::from_fn(|index| all[index].saturating_sub(part[index]))
}

fn sum(one: [u64; 4], other: [u64; 4]) -> [u64; 4] {
    std::array::from_fn(|index| one[index].saturating_add(other[index]))
}

impl Dialogue for Claude<'_> {
    fn launch(&self) -> Launch {
        let Brief { call, home, .. } = self.brief;
        let servers: Map<_, _> = self.brief.servers.iter().copied().map(server_settings).collect();
        // The hook judges a search by where it starts. These keep its results clean too.
        let rules = self.tools.rules();
        let hidden = rules.hidden_patterns().map(|pattern| {
            format!("Read({}{pattern})", if pattern.starts_with('/') { "/" } else { "" })
        });
        let permissions = json!({"deny": Vec::from_iter(hidden)});
        let settings = json!({"permissions": permissions, "disableSkillShellExecution": true});
        let files = [
            ("--append-system-prompt-file", "system.md", self.brief.system.clone()),
            ("--mcp-config", "servers.json", json!({"mcpServers": servers}).to_string()),
            ("--settings", "given.json", settings.to_string()),
        ];
        let plugin = self.brief.skills_dir.and_then(|skills| skills.strip_suffix("/skills"));
        let options = [
            ("--tools", Some(self.tools.offered().join(","))),
            ("--model", self.brief.model.map(String::from)),
            ("--effort", call.reasoning_effort.clone()),
            ("--max-turns", call.limits.tool_max_steps.map(|steps| steps.max(1).to_string())),
            ("--json-schema", call.schema.as_ref().map(Value::to_string)),
            ("--plugin-dir", plugin.map(String::from)),
            ("--resume", self.brief.earlier.as_ref().map(|earlier| self.place_of(earlier))),
        ];
        let mut arguments = Vec::from(ARGUMENTS.map(String::from));
        arguments.extend(files.iter().map(|(flag, name, _)| format!("{flag}={home}/{name}")));
        arguments.extend(
            options.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?))),
        );
        // Only a fork writes the whole conversation to a transcript of its own.
        arguments.extend(self.brief.earlier.as_ref().map(|_| "--fork-session".into()));

        let mut environment = vec![
            ("ANTHROPIC_API_KEY", self.brief.gateway.pass.clone()),
            ("ANTHROPIC_BASE_URL", self.brief.gateway.server.url.clone()),
            ("CLAUDE_CONFIG_DIR", (*home).into()),
            ("CLAUDE_ENV_FILE", format!("{home}/before-commands.sh")),
            ("ENABLE_TOOL_SEARCH", "false".into()),
        ];
        environment.extend(SWITCHES.map(|name| (name, "1".into())));
        let max_tokens = call.limits.max_tokens.map(|tokens| tokens.to_string());
        environment.extend(max_tokens.map(|tokens| ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", tokens)));

        let files = files.into_iter().map(|(_, name, content)| (name, content));
        let files = files.chain([("before-commands.sh", "unset ANTHROPIC_API_KEY\n".into())]);
        let hooks = json!({"PreToolUse": [{"hookCallbackIds": ["rules"]}]});
        let request = json!({"subtype": "initialize", "hooks": hooks});
        Launch {
            arguments,
            environment,
            files: files
                .map(|(name, content)| (format!("{home}/{name}"), content.into()))
                .collect(),
            first_line: json!({"type": "control_request", "request_id": "start", "request": request}),
        }
    }

    fn place_of(&self, _: &Transcript) -> String {
        format!("{}/earlier.jsonl", self.brief.home)
    }

    fn hear(&mut self, event: &Value) -> Vec<Move> {
        let blocks = items(&event["message"]["content"]);
        match (text(&event["type"]), text(&event["subtype"])) {
            ("control_response", _) => self.begin(&event["response"]),
            ("control_request", _) => vec![Move::Send(self.judge(event))],
            ("system", "init") => Vec::from_iter(broken_server(event).map(Move::Fail)),
            ("system", "api_retry") => vec![self.retry(event)],
            ("stream_event", _) => {
                let goes_on =
                    event["event"]["delta"]["stop_reason"] == "tool_use" && !self.is_answering;
                self.count(&event["event"])
                    .into_iter()
                    .chain(goes_on.then_some(Move::GoesOn))
                    .collect()
            }
            ("assistant", _) => blocks.filter_map(|block| self.speech(event, block)).collect(),
            ("user", _) => {
                let results = blocks.filter(|block| block["type"] == "tool_result");
                results.map(|result| Move::Returned(content_text(&result["content"]))).collect()
            }
            ("result", _) => self.settle(event).into_iter().chain([self.end(event)]).collect(),
            _ => Vec::new(),
        }
    }
}

fn broken_server(init: &Value) -> Option<Halt> {
    let is_broken = |server: &&Value| matches!(text(&server["status"]), "failed" | "needs-auth");
    let name = text(&items(&init["mcp_servers"]).find(is_broken)?["name"]);
    let message = format!("Claude Code cannot connect to the MCP server `{name}`");
    Some(Halt::failed(Cause::Unavailable, "MCP_FAILED", message))
}

impl<'a> Claude<'a> {
    pub fn new(brief: &'a Brief<'a>) -> Self {
        let (last_words, served_model, reply_counts, reported_counts) = Default::default();
        let tools = ClaudeTools::new(&brief.call.access, brief.workspace);
        Self {
            brief,
            tools,
            last_words,
            is_answering: false,
            served_model,
            reply_counts,
            reported_counts,
            reported_cost: 0.0,
        }
    }

    fn begin(&self, response: &Value) -> Vec<Move> {
        if response["subtype"] != "success" {
            return vec![Move::Fail(self.brief.program_failed(text(&response["error"])))];
        }
        let images = self.brief.images.iter().map(|image| {
            let source =
                json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
            json!({"type": "image", "source": source})
        });
        let content: Value =
            images.chain([json!({"type": "text", "text": self.brief.prompt})]).collect();
        // Without `client_composed`, a leading `/` would be a command, and `@path` would read a file.
        let message = json!({"role": "user", "content": content});
        let prompt = json!({"type": "user", "message": message, "client_composed": true});
        let lacking = self.tools.lacking().join(", ");
        let note =
            (!lacking.is_empty()).then(|| format!("`claude_code` has no tool for: {lacking}"));
        note.map(Move::Noted).into_iter().chain([Move::Send(prompt)]).collect()
    }

    fn judge(&self, event: &Value) -> Value {
        let (id, request) = (&event["request_id"], &event["request"]);
        let response = if request["subtype"] == "hook_callback" {
            let (tool, input) =
                (text(&request["input"]["tool_name"]), &request["input"]["tool_input"]);
            let objection = self.tools.objection(tool, input);
            let verdict = objection.map_or(json!({}), |why| {
                json!({"hookSpecificOutput": {
                    "hookEventName": "PreToolUse",
                    "permissionDecision": "deny",
                    "permissionDecisionReason": why,
                }})
            });
            json!({"subtype": "success", "request_id": id, "response": verdict})
        } else {
            json!({"subtype": "error", "request_id": id, "error": "nobody is here to ask"})
        };
        json!({"type": "control_response", "response": response})
    }

    fn retry(&self, event: &Value) -> Move {
        match (event["error_status"].as_u64(), text(&event["error"])) {
            // It would try the same key for minutes.
            (Some(status @ 401), error) => Move::Fail(self.brief.refused(status, error)),
            (_, error) => Move::Noted(format!("retry {} after {error}", event["attempt"])),
        }
    }

    fn speech(&mut self, event: &Value, block: &Value) -> Option<Move> {
        match text(&block["type"]) {
            "text" => {
                if event["parent_tool_use_id"].is_null() {
                    self.last_words = text(&block["text"]).into();
                }
                Some(Move::Said(text(&block["text"]).into()))
            }
            "tool_use" => {
                self.is_answering = block["name"] == ANSWER_TOOL;
                let (tool, arguments) = (text(&block["name"]).into(), block["input"].clone());
                Some(Move::Called { tool, arguments })
            }
            _ => None,
        }
    }

    /// Charges a reply as it streams, at our own prices, so that a budget can stop the node.
    fn count(&mut self, event: &Value) -> Option<Move> {
        let so_far = match text(&event["type"]) {
            "message_start" => {
                self.served_model = event["message"]["model"].as_str().map(String::from);
                self.reply_counts = [0; 4];
                &event["message"]["usage"]
            }
            "message_delta" => &event["usage"],
            _ => return None,
        };
        let added = difference(counts(so_far, REPLY_COUNTS), self.reply_counts);
        self.reply_counts = sum(self.reply_counts, added);
        Some(self.charge(added, None))
    }

    /// Adds what no reply showed, such as subagents, and the rest of Claude Code's own cost.
    /// Its `total_cost_usd` would count the earlier calls of the conversation again.
    fn settle(&mut self, result: &Value) -> Option<Move> {
        let models = result["model_usage_since_last_result"].as_object();
        let models = models.filter(|models| !models.is_empty())?.values();
        let total = models.clone().map(|model| counts(model, TOTAL_COUNTS)).fold([0; 4], sum);
        // For a model that it does not know, it makes a price up.
        let cost =
            |model: &Value| model["costUSD"].as_f64().filter(|_| model["costBasis"] != "unknown");
        let cost = models.map(cost).sum::<Option<f64>>();
        let rest = cost.map(|cost| (cost - self.reported_cost).max(0.0));
        Some(self.charge(difference(total, self.reported_counts), rest))
    }

    fn charge(&mut self, added: [u64; 4], cost: Option<f64>) -> Move {
        let (mut usage, served_model) = (usage_of(added), self.served_model.clone());
        let requested = self.brief.model.unwrap_or_default();
        usage.cost_usd =
            cost.or_else(|| self.brief.prices.cost(requested, served_model.as_deref(), &usage));
        self.reported_counts = sum(self.reported_counts, added);
        self.reported_cost += usage.cost_usd.unwrap_or(0.0);
        Move::Used { usage, served_model }
    }

    fn end(&mut self, result: &Value) -> Move {
        let id = text(&result["session_id"]).into();
        // What an agent said before it ran out of tries is for the interpreter to check and repair.
        if matches!(
            text(&result["subtype"]),
            "error_max_turns" | "error_max_structured_output_retries"
        ) {
            return Move::Finish(Finish {
                id,
                text: std::mem::take(&mut self.last_words),
                structured: None,
            });
        }
        let words = text(&result["result"]);
        if result["is_error"] == false {
            let structured =
                result.get("structured_output").filter(|value| !value.is_null()).cloned();
            return Move::Finish(Finish { id, text: words.into(), structured });
        }
        Move::Fail(match result["api_error_status"].as_u64() {
            Some(status) => self.brief.refused(status, words),
            None if result["terminal_reason"] == "api_error" => {
                Fault::Reported(words.into()).into_halt(self.brief.program())
            }
            None => {
                let errors = Vec::from_iter(items(&result["errors"]).map(text).chain([words]));
                self.brief.program_failed(errors.join("\n").trim())
            }
        })
    }
}
