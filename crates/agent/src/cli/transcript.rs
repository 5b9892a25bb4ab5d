//! The file in which a program keeps a conversation, stored as a blob so that any runner can go on.

use botferry_engine::lifecycle::Stream;
use botferry_types::Digest;
use botferry_warden::{Exit, Output};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CHORE_TIME_MAX, dialogue::Brief};
use crate::{Halt, Host, conversation::unreadable};

const VERSION: u32 = 1;
/// It is held in memory. A million tokens of conversation come to about 10 MiB.
const BYTES_MAX: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transcript {
    version: u32,
    pub id: String,
    pub blob: Digest,
    /// Of the system text that it last ran under. It is bare hex, because it names no blob.
    system_sha256: String,
}

fn fingerprint(system: &str) -> String {
    Digest::of(system.as_bytes()).hex()
}

impl Transcript {
    pub fn read(saved: &Value) -> Result<Self, Halt> {
        match Self::deserialize(saved).map_err(unreadable)? {
            transcript if transcript.version == VERSION => Ok(transcript),
            other => Err(unreadable(format!("it has version {}", other.version))),
        }
    }

    pub fn ran_under(&self, system: &str) -> bool {
        self.system_sha256 == fingerprint(system)
    }

    /// An answer that has been paid for stands even if its conversation cannot be kept.
    pub async fn save(
        brief: &Brief<'_>,
        id: String,
        host: &dyn Host,
    ) -> Result<Option<Value>, Halt> {
        let fetched = tokio::time::timeout(CHORE_TIME_MAX, fetch(brief.home, &id, host)).await;
        let Some(content) = fetched.unwrap_or(Ok(None))? else {
            let note = format!(
                "the conversation is not kept: its file is missing, or over {} MiB\n",
                BYTES_MAX >> 20
            );
            host.log(Stream::Stderr, note).await;
            return Ok(None);
        };
        let masked = host.mask(String::from_utf8_lossy(&content).into());
        let (blob, system_sha256) = (host.store(masked.into()).await?, fingerprint(&brief.system));
        let transcript = Self { version: VERSION, id, blob, system_sha256 };
        Ok(Some(serde_json::to_value(transcript).expect("plain data")))
    }
}

/// A program in the attempt's isolation reads it, so no link leads where a tool could not go.
async fn fetch(home: &str, id: &str, host: &dyn Host) -> Result<Option<Vec<u8>>, Halt> {
    // The id becomes part of a pattern here, and of a path later.
    if !(1..=64).contains(&id.len())
        || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    {
        return Ok(None);
    }
    let name = format!("*{id}.jsonl");
    let argv = ["find", home, "-type", "f", "-name", &name, "-exec", "cat", "{}", ";", "-quit"];
    let mut process = match host.spawn(argv.map(String::from).into(), Vec::new()).await {
        Ok((process, _)) => process,
        Err(error) => return Halt::of_spawn(&error).map_or(Ok(None), Err),
    };
    let mut content = Vec::new();
    while content.len() <= BYTES_MAX {
        match process.next().await {
            Output::Stdout(bytes) => content.extend_from_slice(&bytes),
            Output::Stderr(_) => {}
            Output::Exited(Exit::Lapsed) => return Err(Halt::lapsed()),
            Output::Exited(_) => return Ok(Some(content).filter(|content| !content.is_empty())),
        }
    }
    Ok(None)
}
