//! The tools of one call: which are offered, which calls may be made, and making them.
//!
//! Only an offered tool can be called. A call that goes wrong tells the model why, and the agent
//! goes on.

pub mod action;
pub mod builtin;
mod files;
mod git;
mod html;
mod mcp;
pub mod permission;
mod web;

use std::{collections::BTreeMap, time::Duration};

use botferry_engine::graph::{Cause, McpTransport, ModelCall};
use serde_json::{Map, Value, json};

use self::{
    action::Action,
    builtin::{BUILTINS, Builtin},
    mcp::Connection,
    permission::{Rules, Verdict, is_granted, is_named_by, reaches_server},
};
pub use self::{files::read_images, web::read_body};
use crate::{Agents, Halt, Host, capture, conversation::Call};

/// Takes the answer of a node that has a schema.
pub const ANSWER_TOOL: &str = "structured_output";
/// About 8,000 tokens, which every later turn pays for again.
const RESULT_BYTES_MAX: usize = 30 << 10;
/// Of the arguments that a person is asked to allow. A question has a limit of its own.
const ASKED_BYTES_MAX: usize = 64 << 10;
const COMMAND_SECONDS_DEFAULT: u64 = 120;
const COMMAND_SECONDS_MAX: u64 = 3600;
/// Providers take no longer name.
const NAME_BYTES_MAX: usize = 64;

/// A tool as the model sees it.
pub struct Offer {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

/// What the model is told: a result, or why there is none.
pub type Outcome = Result<String, String>;

enum Trouble {
    Told(String),
    Halt(Halt),
}

impl From<String> for Trouble {
    fn from(why: String) -> Self {
        Self::Told(why)
    }
}

impl From<Halt> for Trouble {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

pub enum Course {
    Execute,
    Settled(Outcome),
    Ask { text: String, is_permission: bool },
}

struct ServedTool {
    /// `mcp.SERVER.TOOL`.
    known_as: String,
    connection: usize,
    name: String,
}

enum Parsed<'a> {
    Builtin(Action),
    Served(&'a ServedTool, Map<String, Value>),
}

pub struct Toolbox<'a> {
    agents: &'a Agents,
    call: &'a ModelCall,
    host: &'a dyn Host,
    pub offers: Vec<Offer>,
    connections: Vec<Connection>,
    /// By the name in their offer.
    served: BTreeMap<String, ServedTool>,
}

/// Keeps the start and the end, which is where errors are.
pub fn shorten(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.into();
    }
    let head = text.floor_char_boundary(bytes_max / 2);
    let tail = text.ceil_char_boundary(text.len() - bytes_max / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

fn unknown_tool(message: String) -> Halt {
    Halt::failed(Cause::Unavailable, "TOOL_UNKNOWN", message)
}

/// The name of a skill, from the path of its main file.
pub fn skill_name(path: &str) -> Option<&str> {
    let name = path.strip_suffix("/SKILL.md").or(path.strip_suffix(".md"))?;
    (!name.contains('/')).then_some(name)
}

impl<'a> Toolbox<'a> {
    pub async fn open(
        agents: &'a Agents,
        call: &'a ModelCall,
        host: &'a dyn Host,
    ) -> Result<Self, Halt> {
        let (offers, connections, served) = Default::default();
        let mut toolbox = Self { agents, call, host, offers, connections, served };
        let listed = call.access.tools.as_deref().unwrap_or_default();
        let (served, builtins): (Vec<&str>, _) =
            listed.iter().map(String::as_str).partition(|name| name.starts_with("mcp."));
        toolbox.offer_builtins(&builtins)?;
        toolbox.offer_served(&served).await?;
        Ok(toolbox)
    }

    fn offer_builtins(&mut self, listed: &[&str]) -> Result<(), Halt> {
        let is_unknown = |name: &&&str| **name != ANSWER_TOOL && Builtin::named(name).is_none();
        if let Some(name) = listed.iter().find(is_unknown) {
            let known = BUILTINS.map(|(_, name, _)| name).join(", ");
            return Err(unknown_tool(format!("`claw` has no tool `{name}`; it has {known}")));
        }
        let access = &self.call.access;
        for (tool, name, _) in BUILTINS {
            let is_offered = match tool {
                Builtin::AskUser => access.may_ask,
                _ => access.tools.is_some() && is_granted(access, name),
            };
            if is_offered {
                let mut offer = tool.offer(name);
                if tool == Builtin::Skill {
                    let names = self.call.skills.iter().filter_map(|path| skill_name(path));
                    offer.description += &format!(" It has: {}", Vec::from_iter(names).join(", "));
                }
                self.offers.push(offer);
            }
        }
        Ok(())
    }

    /// Starts only the servers that the list names.
    async fn offer_served(&mut self, listed: &[&str]) -> Result<(), Halt> {
        let mut unmatched = listed.to_vec();
        for server in &self.call.access.mcp_servers {
            let prefix = format!("mcp.{}.", server.name);
            if !listed.iter().any(|name| reaches_server(name, &server.name)) {
                continue;
            }
            let connection = Connection::open(server, &self.agents.egress, self.host).await?;
            let is_confined = matches!(server.transport, McpTransport::Stdio { .. });
            for tool in &connection.tools {
                let known_as = format!("{prefix}{}", tool.name);
                unmatched.retain(|name| !is_named_by(name, &known_as));
                let only_reads = tool.annotations.as_ref().and_then(|notes| notes.read_only_hint);
                if is_granted(&self.call.access, &known_as)
                    && (!self.call.access.readonly || is_confined || only_reads == Some(true))
                {
                    let name = self.free_name(&format!("mcp__{}__{}", server.name, tool.name));
                    self.offers.push(Offer {
                        name: name.clone(),
                        description: tool.description.as_deref().unwrap_or_default().into(),
                        schema: Value::Object((*tool.input_schema).clone()),
                    });
                    let connection = self.connections.len();
                    let tool = ServedTool { known_as, connection, name: tool.name.to_string() };
                    self.served.insert(name, tool);
                }
            }
            self.connections.push(connection);
        }
        match unmatched.first() {
            Some(name) => Err(unknown_tool(format!("none of the node's MCP servers has `{name}`"))),
            None => Ok(()),
        }
    }

    /// A name that providers take, and that no other tool has.
    fn free_name(&self, wanted: &str) -> String {
        let name = wanted.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        if name.len() <= NAME_BYTES_MAX && !self.served.contains_key(&name) {
            return name;
        }
        format!("{name:.*}_{}", NAME_BYTES_MAX - 8, self.served.len())
    }

    pub fn offer_answer(&mut self, schema: &Value) {
        let description = "Give your final answer. Call it alone, and last.".into();
        self.offers.push(Offer { name: ANSWER_TOOL.into(), description, schema: schema.clone() });
    }

    /// The name that a bot knows a called tool by.
    pub fn known_name(&self, called: &str) -> String {
        let cut = || called[..called.floor_char_boundary(NAME_BYTES_MAX)].to_owned();
        self.served.get(called).map_or_else(cut, |tool| tool.known_as.clone())
    }

    fn rules(&self) -> Rules<'_> {
        let workspace = self.host.variable("PROJECT_DIR").unwrap_or("/");
        Rules { permission: &self.call.access.permission, workspace }
    }

    fn parse(&self, call: &Call) -> Result<Parsed<'_>, String> {
        let tool = call.tool.as_str();
        if !self.offers.iter().any(|offer| offer.name == tool) {
            return Err(format!("you have no tool `{}`", self.known_name(tool)));
        }
        let invalid = |error| format!("the arguments are invalid: {error}");
        let arguments: Map<_, _> = serde_json::from_str(&call.arguments).map_err(invalid)?;
        match self.served.get(tool) {
            Some(tool) => Ok(Parsed::Served(tool, arguments)),
            None if tool == ANSWER_TOOL => Err("call it alone, once you have all results".into()),
            None => serde_json::from_value(json!({tool: arguments}))
                .map(Parsed::Builtin)
                .map_err(invalid),
        }
    }

    /// `reply` is the user's, if this call has been put to them.
    pub fn decide(&self, call: &Call, reply: Option<&str>) -> Course {
        let name = self.known_name(&call.tool);
        let verdict = match (self.parse(call), reply) {
            (Err(why), _) => return Course::Settled(Err(why)),
            (Ok(Parsed::Builtin(Action::AskUser { question })), None) => {
                return Course::Ask { text: question, is_permission: false };
            }
            (Ok(Parsed::Builtin(Action::AskUser { .. })), Some(reply)) => {
                return Course::Settled(Ok(reply.into()));
            }
            (Ok(Parsed::Builtin(action)), _) => self.rules().judge(&name, Some(&action)),
            (Ok(Parsed::Served(..)), _) => self.rules().judge(&name, None),
        };
        match (verdict, reply) {
            (Verdict::Deny, _) => Course::Settled(Err("the bot's rules forbid this call".into())),
            (Verdict::Ask, None) => {
                let arguments = shorten(&self.host.mask(call.arguments.clone()), ASKED_BYTES_MAX);
                let text = format!("May the agent call `{name}` with {arguments}?");
                Course::Ask { text, is_permission: true }
            }
            (_, None | Some("allow")) => Course::Execute,
            (_, Some(_)) => Course::Settled(Err("the user did not allow this call".into())),
        }
    }

    pub async fn execute(&self, call: &Call, operation_key: String) -> Result<Outcome, Halt> {
        match self.parse(call) {
            Err(why) => Ok(Err(why)),
            Ok(Parsed::Served(tool, arguments)) => {
                Ok(self.connections[tool.connection].call(&tool.name, arguments).await)
            }
            Ok(Parsed::Builtin(action)) => match self.act(action, operation_key).await {
                Ok(text) => Ok(Ok(text)),
                Err(Trouble::Told(why)) => Ok(Err(why)),
                Err(Trouble::Halt(halt)) => Err(halt),
            },
        }
    }

    /// Masks before it shortens, because half a secret cannot be recognized.
    pub fn for_the_model(&self, call: &Call, outcome: Outcome) -> Outcome {
        let bytes_max = match Builtin::named(&call.tool) {
            // With room for the note that ends a page.
            Some(Builtin::ReadFile | Builtin::Skill) => files::PAGE_BYTES_MAX + 100,
            _ => RESULT_BYTES_MAX,
        };
        let fit = |text: String| match text.trim() {
            "" => "(nothing)".into(),
            _ => shorten(&self.host.mask(text), bytes_max),
        };
        outcome.map(fit).map_err(fit)
    }

    async fn act(&self, action: Action, operation_key: String) -> Result<String, Trouble> {
        let (host, rules) = (self.host, self.rules());
        match action {
            Action::Bash { command, timeout } => bash(host, &command, timeout, operation_key).await,
            Action::ReadFile { path, offset, limit } => {
                files::read(host, &path, offset, limit).await
            }
            Action::WriteFile { path, content } => files::write(host, &path, &content).await,
            Action::FileEdit { file_path, old_string, new_string, replace_all } => {
                let pieces = [old_string.as_str(), &new_string];
                files::edit(host, &file_path, pieces, replace_all == Some(true)).await
            }
            Action::Glob { pattern, path } => {
                files::glob(host, &rules, path.as_deref(), &pattern).await
            }
            Action::Grep { pattern, path, glob } => {
                files::grep(host, &rules, path.as_deref(), &pattern, glob.as_deref()).await
            }
            Action::WebFetch { url } => Ok(web::fetch(&self.agents.egress, &url).await?),
            Action::Skill { name } => {
                let path = self.call.skills.iter().find(|path| skill_name(path) == Some(&name));
                let found = path.zip(host.variable("BUNDLE_SKILLS_DIR"));
                let (path, directory) =
                    found.ok_or_else(|| format!("there is no skill `{name}`"))?;
                files::read(host, &format!("{directory}/{path}"), None, None).await
            }
            Action::GitDiff { revision, path } => {
                git::diff(host, &rules, revision.as_deref(), path.as_deref()).await
            }
            Action::GitLog { revision, path, limit } => {
                git::log(host, revision.as_deref(), path.as_deref(), limit).await
            }
            Action::GitStatus {} => git::status(host).await,
            Action::AskUser { .. } => unreachable!("`decide` settles every question"),
        }
    }
}

async fn bash(
    host: &dyn Host,
    command: &str,
    seconds: Option<u64>,
    operation_key: String,
) -> Result<String, Trouble> {
    let seconds = seconds.unwrap_or(COMMAND_SECONDS_DEFAULT).clamp(1, COMMAND_SECONDS_MAX);
    // Unlike an argument, input has no size limit and is not shown to other processes.
    let argv = ["bash", "-c", r#"exec 2>&1; eval "$(cat)""#];
    let environment = vec![("BOTFERRY_OPERATION_KEY".into(), operation_key)];
    let time_max = Duration::from_secs(seconds);
    let captured = capture(host, &argv, environment, command.as_bytes(), time_max).await?;
    let printed = String::from_utf8_lossy(&captured.stdout);
    match captured.trouble {
        None => Ok(printed.into()),
        Some(trouble) => Err(format!("{trouble}\n{printed}").into()),
    }
}
