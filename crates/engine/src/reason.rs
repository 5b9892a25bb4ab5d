//! Why something stopped.

#[derive(
    Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Reason {
    /// UPPER_SNAKE, from the engine or from a named `fail` node.
    pub code: String,
    pub message: String,
}

impl Reason {
    /// Reasons are copied into summaries and events, so they stay short.
    const MESSAGE_BYTES_MAX: usize = 4096;

    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > Self::MESSAGE_BYTES_MAX {
            message.truncate(message.floor_char_boundary(Self::MESSAGE_BYTES_MAX));
            message.push('…');
        }
        Self { code: code.into(), message }
    }

    /// For an error that stops a run.
    pub fn of(error: &impl botferry_types::Coded) -> Self {
        Self::new(error.code().to_uppercase(), error.explained())
    }
}
