//! Between our messages and the provider library's.

use botferry_engine::Usage;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatRole, ContentPart, MessageContent,
    Tool, ToolCall, ToolChoice, ToolResponse,
};
use serde_json::{Map, Value, json};

use super::{Request, route::Wire};
use crate::conversation::{Call, Message, Speech, Thought};

pub fn request(request: &Request, wire: Wire, model: &str) -> (ChatRequest, ChatOptions) {
    let mut messages: Vec<ChatMessage> = Vec::new();
    for message in request.messages {
        let (role, parts) = parts(message, model);
        // Some servers insist that speakers take turns.
        match messages.last_mut().filter(|last| last.role == role) {
            Some(last) => last.content.extend(parts),
            None => messages.push(ChatMessage::new(role, parts)),
        }
    }
    // Each turn sends the last one again, and only Anthropic must be asked to cache it.
    if let Some(last) = messages.last_mut().filter(|_| wire == Wire::Messages) {
        last.options = Some(CacheControl::Ephemeral.into());
    }
    let tools = request.tools.iter().map(|tool| {
        Tool::new(tool.name.as_str())
            .with_description(tool.description.as_str())
            .with_schema(tool.schema.clone())
    });
    let mut chat = ChatRequest::new(messages);
    chat.system = Some(request.system.to_owned()).filter(|system| !system.is_empty());
    chat.tools = (!request.tools.is_empty()).then(|| tools.collect());
    // The library's own form of this is strict, and then a `json` field cannot be expressed.
    let format = |schema| {
        let json_schema = json!({"name": "answer", "schema": schema});
        json!({"response_format": {"type": "json_schema", "json_schema": json_schema}})
    };
    let options = ChatOptions {
        max_tokens: request.max_tokens.map(|tokens| tokens.try_into().unwrap_or(u32::MAX)),
        reasoning_effort: request.effort.clone(),
        tool_choice: (chat.tools.is_some() && !request.may_call).then_some(ToolChoice::None),
        extra_body: request.format.map(format),
        capture_usage: Some(true),
        capture_content: Some(true),
        capture_tool_calls: Some(true),
        capture_reasoning_content: Some(wire == Wire::Messages),
        ..ChatOptions::default()
    };
    (chat, options)
}

fn parts(message: &Message, model: &str) -> (ChatRole, Vec<ContentPart>) {
    match message {
        Message::User { text, images } => {
            let images = images.iter().map(|image| {
                ContentPart::from_binary_base64(&image.media_type, image.base64.as_str(), None)
            });
            (ChatRole::User, images.chain([ContentPart::from_text(text)]).collect())
        }
        Message::Summary(text) => {
            let text = format!("This is a summary of the conversation so far:\n\n{text}");
            (ChatRole::User, vec![ContentPart::Text(text)])
        }
        Message::Result { call_id, text } => {
            (ChatRole::Tool, vec![ContentPart::ToolResponse(ToolResponse::new(call_id, text))])
        }
        Message::Assistant(speech) => (ChatRole::Assistant, spoken_parts(speech, model)),
    }
}

fn spoken_parts(speech: &Speech, model: &str) -> Vec<ContentPart> {
    let thoughts = speech.thoughts.iter().filter(|_| speech.model == model);
    let thoughts = thoughts.filter_map(|thought| {
        Some(match thought {
            Thought::Text(text) => ContentPart::ReasoningContent(text.clone()),
            Thought::Signature(signature) => ContentPart::ThoughtSignature(signature.clone()),
            Thought::Sealed(block) => ContentPart::from_custom(block.parse().ok()?, None),
        })
    });
    // Providers refuse an empty text, and arguments that are no object.
    let text = match speech.text.trim() {
        "" => speech.calls.is_empty().then_some("(no reply)"),
        _ => Some(speech.text.as_str()),
    };
    let calls = speech.calls.iter().map(|call| {
        let arguments: Map<_, _> = serde_json::from_str(&call.arguments).unwrap_or_default();
        ContentPart::ToolCall(ToolCall {
            call_id: call.id.clone(),
            fn_name: call.tool.clone(),
            fn_arguments: arguments.into(),
            thought_signatures: None,
        })
    });
    thoughts.chain(text.map(ContentPart::from_text)).chain(calls).collect()
}

pub fn speech(content: Option<MessageContent>, model: &str) -> Speech {
    let mut speech = Speech { model: model.into(), ..Speech::default() };
    for part in content.into_iter().flatten() {
        match part {
            ContentPart::Text(text) => speech.text.push_str(&text),
            ContentPart::ToolCall(call) => {
                let arguments = match call.fn_arguments {
                    Value::String(text) if text.is_empty() => "{}".into(),
                    Value::String(unparsed) => unparsed,
                    parsed => parsed.to_string(),
                };
                speech.calls.push(Call { id: call.call_id, tool: call.fn_name, arguments });
            }
            ContentPart::ReasoningContent(text) => speech.thoughts.push(Thought::Text(text)),
            ContentPart::ThoughtSignature(text) => speech.thoughts.push(Thought::Signature(text)),
            ContentPart::Custom(part) => {
                speech.thoughts.push(Thought::Sealed(part.data.to_string()))
            }
            ContentPart::Binary(_) | ContentPart::ToolResponse(_) => {}
        }
    }
    speech
}

pub fn usage(usage: &genai::chat::Usage) -> Usage {
    let count = |tokens: Option<i32>| tokens.and_then(|n| u64::try_from(n).ok()).unwrap_or(0);
    let details = usage.prompt_tokens_details.clone().unwrap_or_default();
    let [read, written] = [details.cached_tokens, details.cache_creation_tokens].map(count);
    Usage {
        input_tokens: count(usage.prompt_tokens).saturating_sub(read + written),
        output_tokens: count(usage.completion_tokens),
        cache_read_tokens: read,
        cache_write_tokens: written,
        cost_usd: None,
    }
}
