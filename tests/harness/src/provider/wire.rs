//! Writes one turn of the model in each wire format, whole or as server-sent events.
//!
//! A stream splits every text and every call's arguments in two, so clients must join them.

use serde_json::{Value, json};

use super::{Answer, Prompt, Wire};

pub struct Turn<'a> {
    pub answer: &'a Answer,
    pub prompt: &'a Prompt,
    /// Keeps ids apart.
    pub number: usize,
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn event(kind: &str, fields: Value) -> String {
    format!("event: {kind}\ndata: {}\n\n", with(json!({"type": kind}), fields))
}

fn with(mut object: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
    object
}

impl Turn<'_> {
    pub fn whole(&self) -> Value {
        match self.prompt.wire {
            Wire::Messages => self.message(),
            Wire::Chat => self.completion(),
            Wire::Responses => self.response(),
        }
    }

    pub fn events(&self) -> Vec<String> {
        match self.prompt.wire {
            Wire::Messages => self.message_events(),
            Wire::Chat => self.completion_events(),
            Wire::Responses => self.response_events(),
        }
    }

    fn model(&self) -> &str {
        self.answer.model.as_deref().unwrap_or(self.prompt.model())
    }

    fn usage(&self) -> (u64, u64) {
        self.answer.usage.unwrap_or((10, 5))
    }

    fn text(&self) -> Option<&str> {
        let Answer { text, calls, .. } = self.answer;
        (calls.is_empty() || !text.is_empty()).then_some(text.as_str())
    }

    /// The id, name and arguments of each.
    fn calls(&self) -> impl Iterator<Item = (String, &str, &Value)> {
        self.answer.calls.iter().enumerate().map(|(index, (name, arguments))| {
            (format!("call_{}_{index}", self.number), name.as_str(), arguments)
        })
    }

    fn stop_reason<'a>(&self, [limit, calls, end]: [&'a str; 3]) -> &'a str {
        match self.answer {
            Answer { is_out_of_tokens: true, .. } => limit,
            answer if answer.calls.is_empty() => end,
            _ => calls,
        }
    }

    fn message(&self) -> Value {
        let text = self.text().map(|text| json!({"type": "text", "text": text}));
        let calls = self.calls().map(
            |(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}),
        );
        let (input, output) = self.usage();
        json!({
            "id": format!("msg_{}", self.number),
            "type": "message",
            "role": "assistant",
            "model": self.model(),
            "content": text.into_iter().chain(calls).collect::<Value>(),
            "stop_reason": self.stop_reason(["max_tokens", "tool_use", "end_turn"]),
            "stop_sequence": null,
            "usage": {"input_tokens": input, "output_tokens": output},
        })
    }

    fn message_events(&self) -> Vec<String> {
        let (whole, (input, output)) = (self.message(), self.usage());
        let usage = json!({"input_tokens": input, "output_tokens": 0});
        let start =
            with(whole.clone(), json!({"content": [], "stop_reason": null, "usage": usage}));
        let mut events = vec![event("message_start", json!({"message": start}))];
        for (index, block) in whole["content"].as_array().into_iter().flatten().enumerate() {
            let (emptied, kind, field, text) = match block["text"].as_str() {
                Some(text) => (json!({"text": ""}), "text_delta", "text", text.to_owned()),
                None => {
                    let input = block["input"].to_string();
                    (json!({"input": {}}), "input_json_delta", "partial_json", input)
                }
            };
            let start = json!({"index": index, "content_block": with(block.clone(), emptied)});
            events.push(event("content_block_start", start));
            events.extend(halves(&text).map(|half| {
                let delta = json!({"index": index, "delta": {"type": kind, field: half}});
                event("content_block_delta", delta)
            }));
            events.push(event("content_block_stop", json!({"index": index})));
        }
        let delta = json!({"stop_reason": whole["stop_reason"], "stop_sequence": null});
        let end = json!({"delta": delta, "usage": {"output_tokens": output}});
        events.extend([event("message_delta", end), event("message_stop", json!({}))]);
        events
    }

    fn completion(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.text()});
        if !self.answer.calls.is_empty() {
            let calls = self.calls().map(|(id, name, arguments)| {
                let function = json!({"name": name, "arguments": arguments.to_string()});
                json!({"id": id, "type": "function", "function": function})
            });
            message["tool_calls"] = calls.collect();
        }
        let finish_reason = self.stop_reason(["length", "tool_calls", "stop"]);
        let (input, output) = self.usage();
        json!({
            "id": format!("chatcmpl-{}", self.number),
            "object": "chat.completion",
            "created": 1,
            "model": self.model(),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": input,
                "completion_tokens": output,
                "total_tokens": input + output,
            },
        })
    }

    fn completion_events(&self) -> Vec<String> {
        let whole = self.completion();
        let mut deltas = vec![json!({"role": "assistant", "content": ""})];
        deltas
            .extend(self.text().into_iter().flat_map(halves).map(|half| json!({"content": half})));
        for (index, (id, name, arguments)) in self.calls().enumerate() {
            let function = json!({"name": name, "arguments": ""});
            let start = json!({"index": index, "id": id, "type": "function", "function": function});
            let rest = halves(&arguments.to_string())
                .map(|half| json!({"index": index, "function": {"arguments": half}}));
            deltas
                .extend([start].into_iter().chain(rest).map(|call| json!({"tool_calls": [call]})));
        }
        let choice = |delta, finish_reason: &Value| {
            let choices = [json!({"index": 0, "delta": delta, "finish_reason": finish_reason})];
            json!({"choices": choices, "usage": null})
        };
        let mut chunks: Vec<_> =
            deltas.into_iter().map(|delta| choice(delta, &Value::Null)).collect();
        chunks.push(choice(json!({}), &whole["choices"][0]["finish_reason"]));
        if self.prompt.body["stream_options"]["include_usage"] == true {
            chunks.push(json!({"choices": []}));
        }
        let frame = with(whole, json!({"object": "chat.completion.chunk"}));
        let data = chunks.into_iter().map(|chunk| with(frame.clone(), chunk).to_string());
        data.chain(["[DONE]".into()]).map(|data| format!("data: {data}\n\n")).collect()
    }

    fn response(&self) -> Value {
        let text = self.text().map(|text| {
            json!({
                "id": format!("msg_{}", self.number),
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            })
        });
        let calls = self.calls().map(|(id, name, arguments)| {
            let (namespace, name) =
                name.split_once('/').map_or((None, name), |(space, name)| (Some(space), name));
            json!({
                "id": format!("fc_{id}"),
                "type": "function_call",
                "status": "completed",
                "call_id": id,
                "namespace": namespace,
                "name": name,
                "arguments": arguments.to_string(),
            })
        });
        let (input, output) = self.usage();
        let shortfall =
            self.answer.is_out_of_tokens.then(|| json!({"reason": "max_output_tokens"}));
        json!({
            "id": format!("resp_{}", self.number),
            "object": "response",
            "created_at": 1,
            "model": self.model(),
            "status": self.stop_reason(["incomplete", "completed", "completed"]),
            "incomplete_details": shortfall,
            "output": text.into_iter().chain(calls).collect::<Value>(),
            "usage": {
                "input_tokens": input,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input + output,
            },
        })
    }

    fn response_events(&self) -> Vec<String> {
        let whole = self.response();
        let begun = json!({"status": "in_progress", "output": [], "usage": null});
        let mut events =
            vec![event("response.created", json!({"response": with(whole.clone(), begun)}))];
        for (index, item) in whole["output"].as_array().into_iter().flatten().enumerate() {
            let (emptied, kind, text) = match item["arguments"].as_str() {
                Some(text) => (json!({"arguments": ""}), "function_call_arguments", text),
                None => (json!({"content": []}), "output_text", self.answer.text.as_str()),
            };
            let added = json!({"output_index": index, "item": with(item.clone(), emptied)});
            events.push(event("response.output_item.added", added));
            events.extend(halves(text).map(|half| {
                let place =
                    json!({"item_id": item["id"], "output_index": index, "content_index": 0});
                event(&format!("response.{kind}.delta"), with(place, json!({"delta": half})))
            }));
            let done = json!({"output_index": index, "item": item});
            events.push(event("response.output_item.done", done));
        }
        let end = self.stop_reason(["incomplete", "completed", "completed"]);
        events.push(event(&format!("response.{end}"), json!({"response": whole})));
        events
    }
}
