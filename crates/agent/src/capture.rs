//! Runs a program to its end on the host, within a time and a size.

use std::time::Duration;

use botferry_warden::{Exit, Output};
use tokio::io::AsyncWriteExt as _;

use crate::{Halt, Host};

/// Of both streams together, which are held in memory. As much as a tool node may print.
pub const CAPTURE_BYTES_MAX: usize = 16 << 20;
/// Kept to be masked, which comes before it is cut for a quotation.
const TAIL_KEPT_BYTES_MAX: usize = 256 << 10;
const TAIL_QUOTED_BYTES_MAX: usize = 2048;

/// The end of what a program that lives long has printed to stderr.
#[derive(Default)]
pub(crate) struct Tail(Vec<u8>);

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        if self.0.len() > 2 * TAIL_KEPT_BYTES_MAX {
            self.0.drain(..self.0.len() - TAIL_KEPT_BYTES_MAX);
        }
    }

    pub fn quote(&self, host: &dyn Host) -> String {
        let text = host.mask(String::from_utf8_lossy(&self.0).into());
        botferry_types::tail(&text, TAIL_QUOTED_BYTES_MAX).into()
    }
}

#[derive(Debug, Default)]
pub struct Captured {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Why it did not end with status 0.
    pub trouble: Option<String>,
    /// It started, and no limit stopped it.
    pub has_exited: bool,
}

impl Captured {
    /// Its output, or what it complained of.
    pub fn into_stdout(self) -> Result<Vec<u8>, String> {
        let Some(trouble) = self.trouble else { return Ok(self.stdout) };
        let complaint = String::from_utf8_lossy(&self.stderr).trim().to_owned();
        Err(if complaint.is_empty() { trouble } else { complaint })
    }
}

pub async fn capture(
    host: &dyn Host,
    argv: &[&str],
    environment: Vec<(String, String)>,
    input: &[u8],
    time_max: Duration,
) -> Result<Captured, Halt> {
    let mut captured = Captured::default();
    let argv = argv.iter().map(|&word| word.to_owned()).collect();
    let (mut process, mut stdin) = match host.spawn(argv, environment).await {
        Ok(started) => started,
        Err(error) => {
            captured.trouble = Some(error.to_string());
            return Halt::of_spawn(&error).map_or(Ok(captured), Err);
        }
    };
    let feed = async move {
        // A program need not read its input.
        let _ = stdin.write_all(input).await;
        drop(stdin);
        std::future::pending().await
    };
    let follow = async {
        while captured.stdout.len() + captured.stderr.len() <= CAPTURE_BYTES_MAX {
            let output = process.next().await;
            captured.has_exited = matches!(output, Output::Exited(_));
            match output {
                Output::Stdout(bytes) => captured.stdout.extend_from_slice(&bytes),
                Output::Stderr(bytes) => captured.stderr.extend_from_slice(&bytes),
                Output::Exited(Exit::Code(0)) => return Ok(None),
                Output::Exited(Exit::Code(code)) => return Ok(Some(format!("exit status {code}"))),
                Output::Exited(Exit::Signal(signal)) => {
                    return Ok(Some(format!("killed by signal {signal}")));
                }
                Output::Exited(Exit::Lapsed) => return Err(Halt::lapsed()),
            }
        }
        Ok(Some(format!("stopped after {} MiB of output", CAPTURE_BYTES_MAX >> 20)))
    };
    let trouble = tokio::select! {
        trouble = follow => trouble?,
        () = feed => unreachable!("feeding never ends"),
        () = tokio::time::sleep(time_max) => Some(format!("stopped after {time_max:?}")),
    };
    Ok(Captured { trouble, ..captured })
}
