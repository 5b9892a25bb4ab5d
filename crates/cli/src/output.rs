//! What a command prints: its result on stdout, and everything else on stderr.

use std::io::{self, Write as _};

use botferry_engine::lifecycle::Status;
use botferry_lang::Diagnostic;
use botferry_publisher::ApiError;
use botferry_types::steers_terminal;
use serde::Serialize;

#[derive(Clone, Copy)]
pub enum Exit {
    Done = 0,
    /// The run did not complete, part of the work was refused, or a check found a problem.
    Failed = 1,
    Refused = 2,
    RunPaused = 3,
    Interrupted = 130,
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Paused => Self::RunPaused,
            Status::Failed | Status::Cancelled | Status::TimedOut => Self::Failed,
            Status::Queued | Status::Running | Status::Completed => Self::Done,
        }
    }
}

pub struct Output {
    pub json: bool,
}

/// Bots and their tools write much of what is shown, so nothing in it may steer the terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if steers_terminal(character) => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    /// The command's result, in the form that was asked for.
    pub fn result(&self, document: &impl Serialize, text: impl FnOnce() -> String) {
        if self.json { self.document(document) } else { self.text(&text()) }
    }

    pub fn document(&self, document: &impl Serialize) {
        let json = serde_json::to_string_pretty(document).expect("plain data");
        self.bytes(format!("{json}\n").as_bytes());
    }

    pub fn text(&self, text: &str) {
        self.bytes(printable(text).as_bytes());
    }

    /// A reader that has gone away has all that it wanted. Any other failure must not pass for
    /// a complete result.
    pub fn bytes(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                self.note(&format!("error: cannot write the result: {error}"));
                std::process::exit(Exit::Refused as i32);
            }
            _ => {}
        }
    }

    pub fn note(&self, line: &str) {
        let _ = io::stderr().write_all(format!("{}\n", printable(line)).as_bytes());
    }

    pub fn refusal(&self, error: &ApiError) -> Exit {
        if self.json {
            self.document(error);
        }
        let diagnostics = error.details.get("diagnostics").cloned();
        let diagnostics = diagnostics.and_then(|list| serde_json::from_value(list).ok());
        let diagnostics: Vec<Diagnostic> = diagnostics.unwrap_or_default();
        for diagnostic in &diagnostics {
            self.note(&format!("{diagnostic}\n"));
        }
        self.note(&format!("error: {error}"));
        if let Some(hint) = error.hint.as_ref().filter(|_| diagnostics.is_empty()) {
            self.note(&format!("hint: {hint}"));
        }
        Exit::Refused
    }
}

/// A failure of this machine, as opposed to a refusal by the publisher.
pub fn local(what: impl std::fmt::Display, error: impl std::fmt::Display) -> ApiError {
    ApiError::new("local_failure", format!("{what}: {error:#}"))
}
