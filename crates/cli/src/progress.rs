//! Turns a run's events into lines, with each child's indented under its parent's.

use std::collections::{BTreeMap, HashMap};

use botferry_engine::lifecycle::{Event, EventKind, OperationStatus, Stream};
use botferry_types::RunId;

use crate::render::{indented, metered, took};

/// `runs logs` has the whole of an agent's tool call.
const TOOL_CALL_CHARS_SHOWN: usize = 100;

pub struct Progress {
    depths: HashMap<RunId, usize>,
    /// The nodes at work, by the key of their operation.
    working: BTreeMap<String, String>,
    is_queued: bool,
    /// A terminal shows the nodes at work on its last line, so they get no lines of their own.
    is_live: bool,
}

impl Progress {
    pub fn new(is_live: bool) -> Self {
        Self { depths: HashMap::new(), working: BTreeMap::new(), is_queued: true, is_live }
    }

    /// What the run is doing now.
    pub fn activity(&self) -> String {
        let mut counts = BTreeMap::<&str, usize>::new();
        for node in self.working.values() {
            *counts.entry(node).or_default() += 1;
        }
        let shown = |(node, count): (&str, _)| match count {
            1 => node.to_owned(),
            _ => format!("{node} ×{count}"),
        };
        match Vec::from_iter(counts.into_iter().map(shown)).join(", ") {
            _ if self.is_queued => "queued".into(),
            none if none.is_empty() => "running".into(),
            nodes => nodes,
        }
    }

    pub fn line(&mut self, event: Event) -> Option<String> {
        let depth = self.depths.get(&event.run_id).copied().unwrap_or(1);
        let line = match event.kind {
            EventKind::OperationStarted { node, kind, key }
                if matches!(&*kind, "tool" | "agent" | "judge") =>
            {
                let line = (!self.is_live).then(|| format!("· {node}"));
                self.working.insert(key, node);
                line?
            }
            EventKind::OperationEnded(step) if matches!(&*step.kind, "turn" | "tool_call") => {
                return None;
            }
            EventKind::OperationEnded(operation) => {
                self.working.remove(&operation.key);
                let mark =
                    if operation.status == OperationStatus::Completed { '✓' } else { '✗' };
                let used =
                    operation.used.map(|used| format!(", {}", metered(&used))).unwrap_or_default();
                let time = took(event.at.since(operation.started_at));
                format!("{mark} {} ({time}{used})", operation.node)
            }
            EventKind::ChildStarted { child_run_id, bot }
            | EventKind::SubbotAttached { child_run_id, bot } => {
                self.depths.insert(child_run_id, depth + 1);
                format!("↳ {bot}")
            }
            EventKind::Log(log) if log.stream == Stream::Stderr => {
                indented(&log.text, &format!("  {} | ", log.node))
            }
            EventKind::Log(log) if log.stream == Stream::ToolCall => {
                let shown = |call| format!("  {} → {call:.TOOL_CALL_CHARS_SHOWN$}\n", log.node);
                log.text.lines().map(shown).collect()
            }
            EventKind::RunStarted { .. } | EventKind::RunResumed { .. } => {
                self.is_queued = false;
                return None;
            }
            EventKind::RunQueued { note } => {
                self.is_queued |= event.run_id.is_root();
                format!("queued: {}", note?)
            }
            EventKind::Notice(notice) => format!("note: {}", notice.message),
            _ => return None,
        };
        Some(indented(&line, &"  ".repeat(depth)).trim_end().to_owned())
    }
}
