//! A request to the provider, read alike in every wire format.

use std::time::Instant;

use axum::http::HeaderMap;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
}

#[derive(Clone, Debug)]
pub struct Prompt {
    pub wire: Wire,
    pub headers: HeaderMap,
    pub body: Value,
    pub received_at: Instant,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Content is a string, or a list of blocks.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        blocks => items(blocks).filter_map(|block| block["text"].as_str()).collect(),
    }
}

impl Prompt {
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    pub fn is_streaming(&self) -> bool {
        self.body["stream"] == true
    }

    pub fn key(&self) -> Option<&str> {
        let header = |name| self.headers.get(name)?.to_str().ok();
        header("x-api-key").or_else(|| header("authorization")?.strip_prefix("Bearer "))
    }

    fn messages(&self) -> impl Iterator<Item = &Value> {
        items(&self.body["messages"]).chain(items(&self.body["input"]))
    }

    pub fn system(&self) -> String {
        let instructs =
            |message: &&Value| matches!(message["role"].as_str(), Some("system" | "developer"));
        let messages = self.messages().filter(instructs).map(|message| &message["content"]);
        let fields = [&self.body["system"], &self.body["instructions"]];
        fields.into_iter().chain(messages).map(text_of).collect()
    }

    /// The names of the tools that are offered. One that has no name goes by its type.
    pub fn tools(&self) -> Vec<&str> {
        let tools = items(&self.body["tools"]).map(|tool| tool.get("function").unwrap_or(tool));
        tools.filter_map(|tool| tool["name"].as_str().or(tool["type"].as_str())).collect()
    }

    /// What each tool call of the conversation gave, oldest first.
    pub fn tool_results(&self) -> Vec<String> {
        let results_in = |message: &Value| -> Vec<String> {
            if message["role"] == "tool" {
                return vec![text_of(&message["content"])];
            }
            if let Some(output) = message.get("output") {
                return vec![text_of(output)];
            }
            let results = items(&message["content"]).filter(|block| block["type"] == "tool_result");
            results.map(|block| text_of(&block["content"])).collect()
        };
        self.messages().flat_map(results_in).collect()
    }

    /// Whether any string of the body holds this text.
    pub fn mentions(&self, text: &str) -> bool {
        let quoted = Value::from(text).to_string();
        self.body.to_string().contains(&quoted[1..quoted.len() - 1])
    }
}
