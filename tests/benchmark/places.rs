//! The two places in which a command can work, timed as a whole process.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::command;
use crate::stage::Stage;

#[derive(Clone, Copy)]
pub enum Place {
    Embedded,
    Remote,
}

impl Place {
    pub const BOTH: [Self; 2] = [Self::Embedded, Self::Remote];

    pub fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Remote => "remote",
        }
    }

    /// `botferry WORDS --json`, which must succeed, with what it printed.
    pub async fn time(self, stage: &Stage, words: &str) -> Result<(Duration, Value)> {
        let mut cli = match self {
            Self::Embedded => stage.cluster.embedded_cli()?,
            Self::Remote => stage.cluster.remote_cli(&stage.publisher)?,
        };
        let (time, printed) = command::time(cli.args(words.split(' ')).arg("--json")).await?;
        Ok((time, serde_json::from_slice(&printed)?))
    }
}
