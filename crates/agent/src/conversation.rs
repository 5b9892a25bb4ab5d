//! A conversation of `claw`, and how it is stored.
//!
//! It is a short list of blobs, each a stretch of messages. Saving adds one, and merges it with
//! those before it that are not at least twice as long. So `n` messages lie in about `log n` blobs,
//! and each is written about `log n` times. No blob ever changes, so a fork needs no copy.

use botferry_engine::graph::Cause;
use botferry_types::Digest;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Halt, Host};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Message {
    User {
        text: String,
        images: Vec<Image>,
    },
    /// Stands for the messages that compaction removed.
    Summary(String),
    Assistant(Speech),
    /// Results follow the message that made the calls, in the order of the calls.
    Result {
        call_id: String,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Speech {
    pub text: String,
    pub calls: Vec<Call>,
    /// The model that spoke wants these back with the results, and no other can read them.
    pub thoughts: Vec<Thought>,
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub id: String,
    pub tool: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thought {
    Text(String),
    Signature(String),
    /// A block of JSON.
    Sealed(String),
}

impl Thought {
    pub fn text(&self) -> &str {
        let (Self::Text(text) | Self::Signature(text) | Self::Sealed(text)) = self;
        text
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    version: u32,
    blobs: Vec<Digest>,
    rounds: u64,
    context_tokens: u64,
}

#[derive(Default)]
pub struct Conversation {
    messages: Vec<Message>,
    /// The blobs that hold the first messages, and how many each has.
    blobs: Vec<(Digest, usize)>,
    /// Turns that called tools, since the last prompt.
    pub rounds: u64,
    /// The provider's count at the last turn, and an estimate for what came since.
    pub context_tokens: u64,
}

pub fn unreadable(why: impl std::fmt::Display) -> Halt {
    Halt::failed(Cause::Other, "RECORD_UNREADABLE", format!("cannot read the conversation: {why}"))
}

impl Conversation {
    pub async fn load(host: &dyn Host, saved: &Value) -> Result<Self, Halt> {
        let Saved { version, blobs, rounds, context_tokens } =
            Saved::deserialize(saved).map_err(unreadable)?;
        if version != VERSION {
            return Err(unreadable(format!("it has version {version}")));
        }
        let contents = try_join_all(blobs.iter().map(|digest| host.load(digest))).await?;
        let mut conversation = Self { rounds, context_tokens, ..Self::default() };
        for (digest, content) in blobs.into_iter().zip(contents) {
            let messages: Vec<Message> = serde_json::from_slice(&content).map_err(unreadable)?;
            conversation.blobs.push((digest, messages.len()));
            conversation.messages.extend(messages);
        }
        Ok(conversation)
    }

    pub async fn save(&mut self, host: &dyn Host) -> Result<Value, Halt> {
        let mut count = self.messages.len() - self.blobs.iter().map(|blob| blob.1).sum::<usize>();
        if count > 0 {
            while let Some((_, merged)) = self.blobs.pop_if(|(_, held)| *held < 2 * count) {
                count += merged;
            }
            let newest = &self.messages[self.messages.len() - count..];
            let content = serde_json::to_vec(newest).expect("plain data");
            self.blobs.push((host.store(content).await?, count));
        }
        let saved = Saved {
            version: VERSION,
            blobs: self.blobs.iter().map(|blob| blob.0).collect(),
            rounds: self.rounds,
            context_tokens: self.context_tokens,
        };
        Ok(serde_json::to_value(saved).expect("plain data"))
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn push(&mut self, message: Message) {
        let bytes = match &message {
            Message::User { text, .. } | Message::Summary(text) | Message::Result { text, .. } => {
                text.len()
            }
            Message::Assistant(Speech { text, calls, .. }) => {
                text.len() + calls.iter().map(|call| call.arguments.len()).sum::<usize>()
            }
        };
        // Text and code come to about four bytes a token.
        self.context_tokens += bytes as u64 / 4;
        self.messages.push(message);
    }

    /// Puts `start` in place of the first `count` messages.
    pub fn replace_start(&mut self, count: usize, start: Vec<Message>) {
        let kept = self.messages.split_off(count);
        *self = Self { rounds: self.rounds, ..Self::default() };
        start.into_iter().chain(kept).for_each(|message| self.push(message));
    }

    /// The first call that has no result yet.
    pub fn open_call(&self) -> Option<&Call> {
        let mut newest_first = self.messages.iter().rev().enumerate();
        match newest_first.find(|(_, message)| !matches!(message, Message::Result { .. }))? {
            (results, Message::Assistant(speech)) => speech.calls.get(results),
            _ => None,
        }
    }

    /// What the model said last, if it called no tool with it.
    pub fn answer(&self) -> Option<&str> {
        match self.messages.last()? {
            Message::Assistant(speech) if speech.calls.is_empty() => Some(&speech.text),
            _ => None,
        }
    }
}
