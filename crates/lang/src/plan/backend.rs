//! The backends that execute model nodes, and what each cannot be held to.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Settings;

/// What a fallback's `on` may list.
pub const FALLBACK_CAUSES: [&str; 5] =
    ["usage_window", "unavailable", "auth", "transient_exhausted", "any"];
/// The feature under whose waiver an agent goes without the tools that its backend lacks.
pub const MISSING_TOOLS: &str = "missing-tools";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Claw,
    ClaudeCode,
    Codex,
}

impl Backend {
    /// Under the language's names, under the others that bots use, and under Claude Code's.
    pub const CLAW_TOOLS: &str = "bash read_file write_file file_edit glob grep web_fetch skill \
        ask_user git_diff git_log git_status structured_output list_files run_command \
        search_codebase tree Bash Read Write Edit Glob Grep WebFetch Skill AskUserQuestion";

    /// The backend of a node, given its `backend` and the workflow's `default_backend`. The error
    /// says that there is none of that name.
    pub fn choose(own: &str, default: &str) -> Result<Self, String> {
        let mut names = [own.trim(), default.trim()].into_iter();
        let Some(name) = names.find(|name| !matches!(*name, "" | "auto")) else {
            return Ok(Self::Claw);
        };
        Self::deserialize(Value::from(name)).map_err(|_| {
            format!("there is no backend {name:?}; use `claw`, `claude_code` or `codex`")
        })
    }

    /// What it starts, unless the node has a `command`.
    pub fn program(self) -> Option<&'static str> {
        match self {
            Self::Claw => None,
            Self::ClaudeCode => Some("claude"),
            Self::Codex => Some("codex"),
        }
    }

    /// Which tools a CLI has depends on its version, so only the run can tell.
    pub fn lacks_tool(self, tool: &str) -> bool {
        self == Self::Claw
            && !tool.starts_with("mcp.")
            && Self::CLAW_TOOLS.split(' ').all(|own| own != tool)
    }

    /// Refuses an agent that asks for a restriction which this backend would not enforce.
    pub fn check_restrictions(self, agent: ModelSettings) -> Result<(), String> {
        let mode = agent.get("permission");
        let is_set = |name| agent.both(name).next().is_some();
        let tools = agent.get("tools").as_array().map_or(&[][..], Vec::as_slice);
        let lacks_shell = !tools.is_empty()
            && !tools
                .iter()
                .any(|tool| matches!(tool.as_str(), Some("bash" | "Bash" | "run_command")));
        let restriction = match self {
            Self::ClaudeCode | Self::Codex if mode == "ask" || is_set("ask") => {
                "`permission: ask` or `ask` rules"
            }
            Self::Codex if mode == "deny" || is_set("deny") => "`permission: deny` or `deny` rules",
            Self::Codex if texts(agent.get("tool_policy")).any(|rule| rule != "*") => {
                "a `tool_policy`"
            }
            Self::Codex if lacks_shell => "a list of `tools` without `bash`",
            _ => return Ok(()),
        };
        Err(format!("backend `{self}` cannot enforce {restriction}; backend `claw` can"))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A model node's settings, over those that its workflow has for all such nodes.
#[derive(Clone, Copy)]
pub struct ModelSettings<'a> {
    pub node: &'a Settings,
    pub workflow: &'a Settings,
}

impl<'a> ModelSettings<'a> {
    pub fn get(self, name: &str) -> &'a Value {
        self.node.get(name).or_else(|| self.workflow.get(name)).unwrap_or(&Value::Null)
    }

    /// Empty if it is not set.
    pub fn text(self, name: &str) -> &'a str {
        self.get(name).as_str().unwrap_or_default()
    }

    /// The items of a list to which a node can only add.
    pub fn both(self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        [self.workflow.get(name), self.node.get(name)].into_iter().flatten().flat_map(texts)
    }

    /// The properties of each of the node's `fallbacks`, in order.
    pub fn fallbacks(self) -> impl Iterator<Item = &'a Value> {
        self.get("fallbacks").as_array().into_iter().flatten().map(|named| &named[1])
    }
}

/// The items of a setting that is a list.
pub fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// What a setting comes to if no variable is set, unless only the run can tell.
pub fn likely(written: &str) -> Option<&str> {
    let default = || written.strip_prefix("${")?.strip_suffix('}')?.split_once(":-");
    Some(default().map_or(written, |(_, default)| default)).filter(|text| !text.contains('$'))
}

/// The server in a tool's name such as `mcp.SERVER.TOOL`.
pub fn mcp_server_of(tool: &str) -> Option<&str> {
    Some(tool.strip_prefix("mcp.")?.split_once('.')?.0)
}
