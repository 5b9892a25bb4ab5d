//! What a command prints: its result on stdout, and everything else on stderr.

use std::{
    io::{self, IsTerminal as _, Write as _},
    sync::atomic::{AtomicBool, Ordering},
};

use botferry_engine::lifecycle::Status;
use botferry_lang::Diagnostic;
use botferry_publisher::ApiError;
use botferry_types::steers_terminal;
use serde::Serialize;

use crate::terminal::{above_line, printable, shown};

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
    closed: AtomicBool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, closed: false.into() }
    }

    /// Whether stdout's reader has gone. A command that only reads then stops.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// The command's result, in the form that was asked for.
    pub fn result(&self, document: &impl Serialize, text: impl FnOnce() -> String) {
        if self.json { self.document(document) } else { self.text(&text()) }
    }

    pub fn document(&self, document: &impl Serialize) {
        let json = serde_json::to_string_pretty(document).expect("plain data");
        self.json_text(&(json + "\n"));
    }

    /// JSON escapes only some of the characters that steer a terminal.
    pub fn json_text(&self, json: &str) {
        let mut escaped = String::with_capacity(json.len());
        for character in json.chars() {
            match character {
                '\x7f'.. if steers_terminal(character) => {
                    escaped += &format!("\\u{:04x}", u32::from(character));
                }
                _ => escaped.push(character),
            }
        }
        self.write(escaped.as_bytes());
    }

    pub fn text(&self, text: &str) {
        self.write(shown(text, console::colors_enabled()).as_bytes());
    }

    /// Part of a file: exact in a pipe, and as text on a terminal.
    pub fn bytes(&self, bytes: &[u8]) {
        if io::stdout().is_terminal() {
            let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
            self.write(printable(&text).as_bytes());
        } else {
            self.write(bytes);
        }
    }

    /// A reader that has gone away has all that it wanted. Any other failure must not pass for
    /// a complete result.
    fn write(&self, bytes: &[u8]) {
        let mut stdout = io::stdout();
        match above_line(|| stdout.write_all(bytes).and_then(|()| stdout.flush())) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.closed.store(true, Ordering::Relaxed);
            }
            Err(error) => {
                self.note(&format!("error: cannot write the result: {error}"));
                std::process::exit(Exit::Refused as i32);
            }
        }
    }

    pub fn note(&self, line: &str) {
        let line = shown(line, console::colors_enabled_stderr()) + "\n";
        let _ = above_line(|| io::stderr().write_all(line.as_bytes()));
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
        let named_run = error.details.get("run_id").and_then(|id| id.as_str());
        let show = named_run.map(|id| format!("`botferry runs show {id}` shows that run"));
        if let Some(hint) = error.hint.clone().or(show).filter(|_| diagnostics.is_empty()) {
            self.note(&format!("hint: {hint}"));
        }
        Exit::Refused
    }
}

/// A failure of this machine, as opposed to a refusal by the publisher.
pub fn local(what: impl std::fmt::Display, error: impl std::fmt::Display) -> ApiError {
    ApiError::new("local_failure", format!("{what}: {error:#}"))
}
