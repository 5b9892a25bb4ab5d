//! What the two programs have in common: each takes and prints one JSON object a line.

use botferry_engine::{
    Usage,
    graph::{Cause, McpServer, ModelCall},
};
use serde_json::Value;

use super::{gateway::Gateway, transcript::Transcript};
use crate::{Halt, Prices, conversation::Image, provider::Fault};

pub struct Vendor {
    pub program: &'static str,
    /// Of npm.
    pub package: &'static str,
    pub provider: &'static str,
    pub base_url: &'static str,
    /// What the program may ask of its provider, below the base URL.
    pub paths: [&'static str; 2],
}

/// All that is known of a call before its program starts.
pub struct Brief<'a> {
    pub call: &'a ModelCall,
    pub vendor: &'a Vendor,
    pub prices: &'a Prices,
    pub workspace: &'a str,
    /// None if the bot has no skills.
    pub skills_dir: Option<&'a str>,
    /// An empty directory for the program's settings and transcripts.
    pub home: &'a str,
    /// None leaves the choice to the program.
    pub model: Option<&'a str>,
    pub gateway: &'a Gateway,
    pub servers: Vec<&'a McpServer>,
    pub system: String,
    pub prompt: String,
    pub images: Vec<Image>,
    pub earlier: Option<Transcript>,
}

impl Brief<'_> {
    pub fn program(&self) -> &str {
        self.call.command.as_deref().unwrap_or(self.vendor.program)
    }

    /// The provider's last word to the program was this status.
    pub fn refused(&self, status: u64, why: &str) -> Halt {
        let status = status.try_into().unwrap_or(u16::MAX);
        Fault::Status { status, body: why.into(), retry_after: None }.into_halt(self.program())
    }

    pub fn program_failed(&self, why: &str) -> Halt {
        let message = format!("`{}` failed: {why}", self.program());
        Halt::failed(Cause::Other, "AGENT_PROGRAM_FAILED", message)
    }
}

/// Prompts and passes go in files, lines and variables, because any process can read arguments.
pub struct Launch {
    pub arguments: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    pub files: Vec<(String, Vec<u8>)>,
    pub first_line: Value,
}

pub enum Move {
    /// To the program.
    Send(Value),
    Said(String),
    Called {
        tool: String,
        arguments: Value,
    },
    Returned(String),
    /// A retry, or something else that the node's author should see.
    Noted(String),
    Used {
        usage: Usage,
        served_model: Option<String>,
    },
    /// The last reply was not the answer.
    GoesOn,
    Finish(Finish),
    Fail(Halt),
}

pub struct Finish {
    /// The program's name for the conversation, with which the name of its transcript ends.
    pub id: String,
    pub text: String,
    pub structured: Option<Value>,
}

pub trait Dialogue: Send {
    fn launch(&self) -> Launch;

    /// Where the program looks for a conversation to go on from.
    fn place_of(&self, earlier: &Transcript) -> String;

    /// Events that it does not know change nothing, because vendors add them often.
    fn hear(&mut self, event: &Value) -> Vec<Move>;
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A string, or a list of blocks of which some are text.
pub fn content_text(content: &Value) -> String {
    let blocks = items(content).filter_map(|block| block["text"].as_str());
    Vec::from_iter(content.as_str().into_iter().chain(blocks)).join("\n")
}

/// Input, output, cache reads and cache writes, from the fields of these names.
pub fn counts(object: &Value, names: [&str; 4]) -> [u64; 4] {
    names.map(|name| object[name].as_u64().unwrap_or(0))
}

pub fn usage_of(
    [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens]: [u64; 4],
) -> Usage {
    Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd: None }
}
