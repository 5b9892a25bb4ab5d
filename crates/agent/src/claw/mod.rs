//! The in-process backend: model turns and tool calls, one step at a time.
//!
//! What comes next follows from the conversation alone, and each step ends by saving it. So a call
//! that is cut short anywhere goes on, on any runner, after its last step.

mod compaction;

use botferry_engine::{
    Reason,
    graph::{ModelCall, ModelEnd, ModelNews, Prompt, Step},
    lifecycle::Stream,
};
use serde_json::{Map, Value, json};

use crate::{
    Agents, Halt, Host,
    conversation::{Call, Conversation, Message, Speech, Thought},
    prices::context_tokens_max,
    provider::{Model, Request},
    tools::{ANSWER_TOOL, Course, Outcome, Toolbox, read_images, shorten},
};

/// The language's default for `tool_max_steps`.
const ROUNDS_DEFAULT: u64 = 5;
/// Of a call or a result in the log. The conversation has all of it.
pub const LOGGED_BYTES_MAX: usize = 8 << 10;
/// Of a step's own record.
const RECORDED_BYTES_MAX: usize = 256;

struct Agent<'a> {
    call: &'a ModelCall,
    host: &'a dyn Host,
    model: Model<'a>,
    toolbox: Toolbox<'a>,
    conversation: Conversation,
    system: String,
    /// The answer's schema, where the server holds the reply to it and no tool does.
    format: Option<&'a Value>,
    steps: u64,
}

pub async fn run(agents: &Agents, call: &ModelCall, host: &dyn Host) -> Result<ModelEnd, Halt> {
    let model = Model::new(agents, call, host)?;
    let mut toolbox = Toolbox::open(agents, call, host).await?;
    let format = call.schema.as_ref().filter(|_| model.takes_format() && toolbox.offers.is_empty());
    let mut system = call.system.clone();
    if let Some(schema) = &call.schema {
        let manner = if format.is_some() {
            "Reply with nothing but".to_owned()
        } else {
            toolbox.offer_answer(schema);
            format!("When you are done, call `{ANSWER_TOOL}` with")
        };
        let note = format!("{manner} your answer, as one JSON object of this schema:\n{schema}");
        system = format!("{system}\n\n{note}").trim_start().into();
    }
    let conversation = match &call.conversation {
        Some(saved) => Conversation::load(host, saved).await?,
        None => Conversation::default(),
    };
    Agent { call, host, model, toolbox, conversation, system, format, steps: 0 }.work().await
}

impl Agent<'_> {
    async fn work(mut self) -> Result<ModelEnd, Halt> {
        let mut reply = match &self.call.prompt {
            Prompt::Answer(reply) if self.conversation.open_call().is_some() => {
                Some(reply.as_str())
            }
            Prompt::User(text) | Prompt::Answer(text) => {
                self.hear(text).await?;
                None
            }
            Prompt::Continue => None,
        };
        loop {
            if let Some(call) = self.conversation.open_call().cloned() {
                match self.toolbox.decide(&call, reply.take()) {
                    Course::Ask { text, is_permission } => {
                        let conversation = self.conversation.save(self.host).await?;
                        return Ok(ModelEnd::Question { text, is_permission, conversation });
                    }
                    Course::Settled(outcome) => self.use_tool(call, Some(outcome)).await?,
                    Course::Execute => self.use_tool(call, None).await?,
                }
            } else if let Some(text) = self.conversation.answer().map(String::from) {
                let conversation = Some(self.conversation.save(self.host).await?);
                return Ok(ModelEnd::Answer { structured: None, text, conversation });
            } else {
                self.take_turn().await?;
            }
        }
    }

    async fn hear(&mut self, prompt: &str) -> Result<(), Halt> {
        while let Some(call) = self.conversation.open_call() {
            let (call_id, text) = (call.id.clone(), "Error: this call was not made".into());
            self.conversation.push(Message::Result { call_id, text });
        }
        let images = read_images(self.host, &self.call.images).await?;
        self.conversation.push(Message::User { text: self.host.mask(prompt.into()), images });
        self.conversation.rounds = 0;
        Ok(())
    }

    async fn end_step(&mut self, result: Result<Value, Reason>) -> Result<(), Halt> {
        let conversation = self.conversation.save(self.host).await?;
        self.host.report(ModelNews::StepEnded { result, conversation }).await;
        self.steps += 1;
        Ok(())
    }

    async fn use_tool(&mut self, call: Call, settled: Option<Outcome>) -> Result<(), Halt> {
        let tool = self.toolbox.known_name(&call.tool);
        let arguments = shorten(&call.arguments, LOGGED_BYTES_MAX);
        self.host.report(ModelNews::StepStarted(Step::ToolCall { tool: tool.clone() })).await;
        self.host.log(Stream::ToolCall, format!("{tool} {arguments}\n")).await;
        let outcome = match settled {
            Some(outcome) => outcome,
            None => self.toolbox.execute(&call, self.call.step_key(self.steps)).await?,
        };
        let (text, result) = match self.toolbox.for_the_model(&call, outcome) {
            Ok(text) => {
                let record = json!({"result": shorten(&text, RECORDED_BYTES_MAX)});
                (text, Ok(record))
            }
            Err(why) => {
                let reason = Reason::new("TOOL_FAILED", shorten(&why, RECORDED_BYTES_MAX));
                (format!("Error: {why}"), Err(reason))
            }
        };
        let logged = shorten(text.trim_end(), LOGGED_BYTES_MAX);
        self.host.log(Stream::ToolResult, format!("{logged}\n")).await;
        self.conversation.push(Message::Result { call_id: call.id, text });
        self.end_step(result).await
    }

    async fn take_turn(&mut self) -> Result<(), Halt> {
        let limits = &self.call.limits;
        let rounds_max = limits.tool_max_steps.filter(|&max| max > 0).unwrap_or(ROUNDS_DEFAULT);
        let may_call = self.conversation.rounds < rounds_max;
        let threshold = limits.compaction_threshold.unwrap_or(compaction::THRESHOLD_DEFAULT);
        let room = context_tokens_max(self.model.name()) as f64 * threshold;
        self.host.report(ModelNews::StepStarted(Step::Turn)).await;
        let is_full = self.conversation.context_tokens as f64 > room;
        let mut is_compacted = is_full && self.compact().await?;
        let mut system = self.system.clone();
        if !may_call {
            let note =
                format!("`tool_max_steps` ({rounds_max}) is reached; asking for the answer\n");
            self.host.log(Stream::Stderr, note).await;
            system += "\n\nYou can call no more tools. Write your final answer now, as your reply.";
        }
        let reply = loop {
            let request = Request {
                system: &system,
                messages: self.conversation.messages(),
                tools: &self.toolbox.offers,
                may_call,
                format: self.format,
                max_tokens: limits.max_tokens,
                effort: self.model.effort.clone(),
            };
            match self.model.ask(&request).await {
                Ok(reply) => break reply,
                Err(fault) if fault.is_overflow() && !is_compacted && self.compact().await? => {
                    is_compacted = true;
                }
                Err(fault) => return Err(fault.into_halt(self.model.name())),
            }
        };
        let mut speech = settle(reply.speech, may_call);
        let arguments = speech.calls.iter_mut().map(|call| &mut call.arguments);
        for text in arguments.chain([&mut speech.text]) {
            *text = self.host.mask(std::mem::take(text));
        }
        // A thought is signed, so it cannot be masked.
        let holds_secret =
            |thought: &Thought| self.host.mask(thought.text().into()) != thought.text();
        if speech.thoughts.iter().any(holds_secret) {
            speech.thoughts.clear();
        }
        let tools = speech.calls.iter().map(|call| self.toolbox.known_name(&call.tool));
        let text = shorten(&speech.text, RECORDED_BYTES_MAX);
        let record = json!({"text": text, "calls": tools.collect::<Vec<_>>()});
        self.conversation.rounds += u64::from(!speech.calls.is_empty());
        self.conversation.push(Message::Assistant(speech));
        if let Some(counted) = reply.context_tokens {
            self.conversation.context_tokens = counted;
        }
        self.end_step(Ok(record)).await
    }

    /// Spends the open turn on a summary and opens another, unless there is nothing to remove.
    async fn compact(&mut self) -> Result<bool, Halt> {
        let messages = self.conversation.messages();
        let preserved = self.call.limits.compaction_preserve_recent;
        let preserved = preserved.unwrap_or(compaction::PRESERVE_RECENT_DEFAULT);
        let Some(count) = compaction::removable(messages, preserved) else { return Ok(false) };
        // Two bytes a token is about half of what filled the context.
        let tokens = self.conversation.context_tokens.min(context_tokens_max(self.model.name()));
        let text = compaction::transcript(&messages[..count], 2 * tokens.max(1024) as usize);
        let request = Request {
            system: compaction::INSTRUCTIONS,
            messages: &[Message::User { text, images: Vec::new() }],
            tools: &[],
            may_call: false,
            format: None,
            max_tokens: None,
            effort: None,
        };
        let reply = self.model.ask(&request).await;
        let summary = reply.map_err(|fault| fault.into_halt(self.model.name()))?.speech.text;
        let start = compaction::new_start(messages, count, self.host.mask(summary));
        self.conversation.replace_start(count, start);
        self.end_step(Ok(json!({"compacted": count}))).await?;
        self.host.report(ModelNews::StepStarted(Step::Turn)).await;
        Ok(true)
    }
}

/// An answer that came through its tool is kept as text, so that no call is left open.
fn settle(mut speech: Speech, may_call: bool) -> Speech {
    if let [Call { tool, arguments, .. }] = &speech.calls[..]
        && tool == ANSWER_TOOL
        && serde_json::from_str::<Map<_, _>>(arguments).is_ok()
    {
        speech.text = arguments.clone();
        speech.calls.clear();
    }
    if !may_call {
        speech.calls.clear();
    }
    if speech.calls.is_empty() {
        speech.thoughts.clear();
    }
    speech
}
