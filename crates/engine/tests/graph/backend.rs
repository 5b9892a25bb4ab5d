//! Pieces of a stand-in backend, whose conversation is the list of all that it was told.

use botferry_engine::{Reason, Usage, graph::*};
use serde_json::{Value, json};

/// The conversation once the call's prompt has joined it.
pub fn heard(call: &ModelCall) -> Vec<Value> {
    let mut all = call.conversation.as_ref().and_then(Value::as_array).cloned().unwrap_or_default();
    if let Prompt::User(text) | Prompt::Answer(text) = &call.prompt {
        all.push(text.as_str().into());
    }
    all
}

pub fn used(tokens: u64, cost_usd: Option<f64>) -> ModelNews {
    let usage = Usage { input_tokens: tokens, cost_usd, ..Usage::default() };
    ModelNews::Used { usage, served_model: Some("served".into()) }
}

pub fn ended(call: &ModelCall, text: impl ToString) -> ModelNews {
    let (text, conversation) = (text.to_string(), Some(heard(call).into()));
    ModelNews::Ended(ModelEnd::Answer { structured: None, text, conversation })
}

/// A whole call, for 10 tokens and a cent.
pub fn says(call: &ModelCall, text: impl ToString) -> Vec<ModelNews> {
    vec![used(10, Some(0.01)), ended(call, text)]
}

/// Answers with its conversation.
pub fn recites(call: &ModelCall) -> Vec<ModelNews> {
    says(call, json!({"heard": heard(call)}))
}

pub fn fails(cause: Cause) -> Vec<ModelNews> {
    vec![ModelNews::Ended(ModelEnd::Failed { cause, reason: Reason::new("DOWN", "no reply") })]
}

pub fn asks(call: &ModelCall, text: &str, is_permission: bool) -> Vec<ModelNews> {
    let (text, conversation) = (text.into(), heard(call).into());
    vec![ModelNews::Ended(ModelEnd::Question { text, is_permission, conversation })]
}

/// Takes turns of 10 tokens until its conversation holds four of them, and then recites it.
pub fn works(call: &ModelCall) -> Vec<ModelNews> {
    let (mut all, mut news) = (heard(call), Vec::new());
    while all.len() < 5 {
        all.push("turn".into());
        let end = ModelNews::StepEnded { result: Ok(json!({})), conversation: all.clone().into() };
        news.extend([ModelNews::StepStarted(Step::Turn), used(10, None), end]);
    }
    let (structured, conversation) = (Some(json!({"heard": all})), Some(all.into()));
    news.push(ModelNews::Ended(ModelEnd::Answer { structured, text: String::new(), conversation }));
    news
}

/// A bot whose one node is the agent `a`. Declarations may follow its properties.
pub fn agent(properties: &str) -> crate::driver::Bot {
    crate::driver::bot(&format!(
        "dsl: 2\nschema verdict:\n  ok: bool\n  level: string [enum: \"low\", \"high\"]\n\
         agent a:\n  user: \"go\"\n  {properties}\nworkflow w:\n  entry: a\n  a -> done\n"
    ))
}
