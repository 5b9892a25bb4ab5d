//! Makes room in a conversation: a summary takes the place of its older messages.

use crate::{conversation::Message, tools::shorten};

pub const THRESHOLD_DEFAULT: f64 = 0.85;
pub const PRESERVE_RECENT_DEFAULT: u64 = 4;
/// Of one message in the transcript. A summary needs the gist of a result, not all of it.
const EXCERPT_BYTES_MAX: usize = 4 << 10;

pub const INSTRUCTIONS: &str = "Summarize this transcript of an agent at work. The agent will go \
    on with nothing but your summary, so keep what was asked, what was learned and decided, which \
    files were changed, and what remains to do. Reply with the summary alone.";

/// How many messages from the start can go, if that would gain anything.
pub fn removable(messages: &[Message], preserve_recent: u64) -> Option<usize> {
    let preserved = usize::try_from(preserve_recent).unwrap_or(usize::MAX);
    let mut count = messages.len().saturating_sub(preserved);
    // A result cannot do without its call.
    while matches!(messages.get(count), Some(Message::Result { .. })) {
        count -= 1;
    }
    messages[..count]
        .iter()
        .any(|message| matches!(message, Message::Assistant(_)))
        .then_some(count)
}

pub fn transcript(messages: &[Message], bytes_max: usize) -> String {
    let excerpt = |text: &str| shorten(text, EXCERPT_BYTES_MAX);
    let entry = |message: &Message| match message {
        Message::User { text, .. } => format!("[user]\n{}\n", excerpt(text)),
        Message::Summary(text) => format!("[summary of what came before]\n{text}\n"),
        Message::Result { text, .. } => format!("[result]\n{}\n", excerpt(text)),
        Message::Assistant(speech) => {
            let calls = speech.calls.iter();
            let calls =
                calls.map(|call| format!("[call] {} {}\n", call.tool, excerpt(&call.arguments)));
            format!("[agent]\n{}\n{}", excerpt(&speech.text), calls.collect::<String>())
        }
    };
    shorten(&messages.iter().map(entry).collect::<String>(), bytes_max)
}

/// What takes the place of the first `count` messages. The prompt at hand stays word for word.
pub fn new_start(messages: &[Message], count: usize, summary: String) -> Vec<Message> {
    let prompt = messages.iter().rposition(|message| matches!(message, Message::User { .. }));
    let prompt = prompt.filter(|&at| at < count).map(|at| messages[at].clone());
    prompt.into_iter().chain([Message::Summary(summary)]).collect()
}
