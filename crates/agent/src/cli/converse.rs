//! Carries a dialogue to its program and back, within bounds of silence, size and time.

use std::time::Duration;

use botferry_engine::{
    graph::{Cause, ModelNews},
    lifecycle::Stream,
};
use botferry_warden::{Exit, Output, Process, SpawnError};
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt as _,
    net::unix::pipe,
    time::{Instant, sleep_until, timeout},
};

use super::dialogue::{Brief, Dialogue, Finish, Launch, Move};
use crate::{Halt, Host, capture::Tail, claw::LOGGED_BYTES_MAX, provider::Fault, tools::shorten};

/// An event is held in memory. One that carries a picture or a PDF carries it twice.
const LINE_BYTES_MAX: usize = 32 << 20;
/// Of both streams. A token costs about 300 bytes of events, so this is over a million of them.
const OUTPUT_BYTES_MAX: usize = 512 << 20;
/// Ends a program that would drip for ever in a node without a deadline.
const TIME_MAX: Duration = Duration::from_secs(12 * 3600);
/// For a program to write its transcript out and end its commands, once it has answered.
const EXIT_TIME_MAX: Duration = Duration::from_secs(10);

struct Talk<'a> {
    program: &'a str,
    host: &'a dyn Host,
    process: Process,
    stdin: pipe::Sender,
    unsent: Vec<u8>,
    sent_bytes: usize,
    stderr: Tail,
}

pub async fn converse(
    brief: &Brief<'_>,
    launch: Launch,
    dialogue: &mut impl Dialogue,
    host: &dyn Host,
    silence_max: Duration,
) -> Result<Finish, Halt> {
    let program = brief.program();
    let argv = [vec![program.into()], launch.arguments].concat();
    let environment = launch.environment.into_iter().map(|(name, value)| (name.into(), value));
    let spawned = host.spawn(argv, environment.collect()).await;
    let (process, stdin) = spawned.map_err(|error| not_started(brief, &error))?;
    let unsent = format!("{}\n", launch.first_line).into();
    let mut talk =
        Talk { program, host, process, stdin, unsent, sent_bytes: 0, stderr: Tail::default() };
    let finish = timeout(TIME_MAX, talk.follow(dialogue, silence_max)).await;
    let finish =
        finish.map_err(|_| talk.endless(format!("{} hours", TIME_MAX.as_secs() / 3600)))??;
    let Talk { mut process, stdin, .. } = talk;
    drop(stdin);
    let exit = async { while !matches!(process.next().await, Output::Exited(_)) {} };
    // One that lingers is killed, and its answer stands.
    let _ = timeout(EXIT_TIME_MAX, exit).await;
    Ok(finish)
}

fn not_started(brief: &Brief, error: &SpawnError) -> Halt {
    Halt::of_spawn(error).unwrap_or_else(|| {
        let (backend, package) = (brief.call.route.backend, brief.vendor.package);
        let message = format!(
            "{error}, and `{backend}` needs it; install it where runs execute, on the PATH: \
             npm install -g {package}"
        );
        Halt::failed(Cause::Unavailable, "AGENT_PROGRAM_MISSING", message)
    })
}

impl Talk<'_> {
    async fn follow(
        &mut self,
        dialogue: &mut impl Dialogue,
        silence_max: Duration,
    ) -> Result<Finish, Halt> {
        let (mut line, mut output_bytes, mut heard_at) = (Vec::new(), 0, Instant::now());
        while output_bytes <= OUTPUT_BYTES_MAX {
            let output = tokio::select! {
                biased;
                // A program that has stopped reading says why by its end.
                sent = self.stdin.write(&self.unsent[self.sent_bytes..]), if !self.unsent.is_empty() => {
                    self.sent_bytes += sent.unwrap_or(self.unsent.len());
                    if self.sent_bytes >= self.unsent.len() {
                        (self.unsent, self.sent_bytes) = (Vec::new(), 0);
                    }
                    continue;
                }
                output = self.process.next() => output,
                () = sleep_until(heard_at + silence_max.min(TIME_MAX)) => {
                    return Err(Fault::Silent(silence_max).into_halt(self.program));
                }
            };
            match output {
                Output::Exited(exit) => return Err(self.ended_early(exit)),
                Output::Stderr(bytes) => {
                    output_bytes += bytes.len();
                    self.stderr.push(&bytes);
                }
                Output::Stdout(bytes) => {
                    output_bytes += bytes.len();
                    for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                        line.extend_from_slice(piece);
                        if line.len() > LINE_BYTES_MAX {
                            return Err(
                                self.endless(format!("{} MiB a line", LINE_BYTES_MAX >> 20))
                            );
                        }
                        if line.ends_with(b"\n") {
                            if let Some(finish) = self.take(&line, dialogue).await? {
                                return Ok(finish);
                            }
                            line.clear();
                        }
                    }
                    heard_at = Instant::now();
                }
            }
        }
        Err(self.endless(format!("{} MiB", OUTPUT_BYTES_MAX >> 20)))
    }

    async fn take(
        &mut self,
        line: &[u8],
        dialogue: &mut impl Dialogue,
    ) -> Result<Option<Finish>, Halt> {
        let line = String::from_utf8_lossy(line);
        let moves = match serde_json::from_str(&line) {
            Ok(event @ Value::Object(_)) => dialogue.hear(&event),
            // A script that wraps the program may have something to say.
            _ => vec![Move::Noted(line.trim_end().into())],
        };
        for next in moves {
            match next {
                Move::Send(line) => self.unsent.extend_from_slice(format!("{line}\n").as_bytes()),
                Move::Said(text) => self.host.log(Stream::Assistant, text + "\n").await,
                Move::Called { tool, arguments } => {
                    self.log_briefly(Stream::ToolCall, format!("{tool} {arguments}")).await;
                }
                Move::Returned(text) => self.log_briefly(Stream::ToolResult, text).await,
                Move::Noted(text) => self.log_briefly(Stream::Stderr, text).await,
                Move::Used { usage, served_model } => {
                    self.host.report(ModelNews::Used { usage, served_model }).await;
                }
                Move::GoesOn => self.host.report(ModelNews::GoesOn).await,
                Move::Finish(finish) => return Ok(Some(finish)),
                Move::Fail(halt) => return Err(halt),
            }
        }
        Ok(None)
    }

    /// Masks before it shortens, because half a secret cannot be recognized.
    async fn log_briefly(&self, stream: Stream, text: String) {
        let text = shorten(self.host.mask(text).trim_end(), LOGGED_BYTES_MAX);
        self.host.log(stream, text + "\n").await;
    }

    fn endless(&self, bound: String) -> Halt {
        Fault::Endless(bound).into_halt(self.program)
    }

    fn ended_early(&self, exit: Exit) -> Halt {
        let how = match exit {
            Exit::Lapsed => return Halt::lapsed(),
            Exit::Code(code) => format!("exited with status {code}"),
            Exit::Signal(signal) => format!("was killed by signal {signal}"),
        };
        let stderr = self.stderr.quote(self.host);
        let message = format!("`{}` {how} before it answered\n{stderr}", self.program);
        Halt::failed(Cause::TransientExhausted, "AGENT_PROGRAM_FAILED", message.trim_end())
    }
}
