//! Tells operators what one attempt does, in metrics, spans and a line of the log.
//!
//! It decides nothing, and sees work as it is done, which may be before that is committed.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use botferry_engine::{
    graph::{Effect, Ending, Operation, ToolCall},
    lifecycle::{Run, Status},
};
use botferry_server::Span;
use botferry_types::RunId;

use crate::metrics::Metrics;

pub struct Observer {
    metrics: Arc<Metrics>,
    began: Instant,
    /// By key.
    operations: HashMap<String, (Instant, Span)>,
    /// The span of the operation that runs each child.
    children: HashMap<RunId, Span>,
    attempt: Span,
}

impl Observer {
    pub fn begin(metrics: Arc<Metrics>, run: &Run, queue_wait: Duration) -> Self {
        metrics.attempts.inc();
        metrics.runs_active.inc();
        metrics.queue_wait.observe(queue_wait.as_secs_f64());
        let launch = Span::remote(run.invocation.traceparent.as_deref());
        let queue = launch.child_since("queue", queue_wait);
        let attempt = queue.set("botferry.pool", &run.launch.pool).child("attempt");
        attempt.describe(run).set("botferry.attempt", run.attempts.len());
        let (operations, children) = Default::default();
        Self { metrics, began: Instant::now(), operations, children, attempt }
    }

    pub fn see(&mut self, effect: &mut Effect) {
        match effect {
            Effect::OperationStarted(operation) => self.open(operation),
            Effect::OperationEnded(operation, ending) => self.close(operation, ending),
            Effect::ChildStarted { run_id, bot, .. } => {
                if let Some(span) = self.children.get(run_id) {
                    span.set("botferry.child.run_id", run_id).set("botferry.child.bot", bot);
                }
            }
            Effect::StartTool(ToolCall { operation, environment, .. }) => {
                let open = self.operations.get(&operation.key);
                let traceparent = open.and_then(|(_, span)| span.traceparent());
                environment.extend(traceparent.map(|value| ("TRACEPARENT".into(), value)));
            }
            _ => {}
        }
    }

    fn open(&mut self, operation: &Operation) {
        let Operation { run_id, node, kind, key } = operation;
        let parent = self.children.get(run_id).unwrap_or(&self.attempt);
        let span = parent.child(format_args!("{kind} {node}"));
        span.set("botferry.run_id", run_id).set("botferry.operation_key", key);
        if let Some(child) = child_of(operation) {
            self.children.insert(child, span.clone());
        }
        self.operations.insert(key.clone(), (Instant::now(), span));
    }

    fn close(&mut self, operation: &Operation, ending: &Ending) {
        child_of(operation).and_then(|child| self.children.remove(&child));
        let Some((began, span)) = self.operations.remove(&operation.key) else { return };
        let status = match ending {
            Ending::Completed(_) => "completed",
            Ending::Cancelled => "cancelled",
            Ending::Failed(reason) => {
                span.fail(&reason.code);
                "failed"
            }
        };
        span.set("botferry.status", status);
        let labels = [("kind", operation.kind.clone()), ("status", status.into())];
        self.metrics.operation_time.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
    }

    /// `run` is as the attempt's last commit left it, so still running if the attempt lost it.
    pub fn end(self, run: &Run) {
        self.metrics.runs_active.dec();
        let status = match run.status() {
            Status::Running => "abandoned".into(),
            status => status.to_string(),
        };
        let reason = run.end().and_then(|end| end.reason.as_ref()).map(|reason| &*reason.code);
        if let Some(code) = reason.filter(|_| run.status() != Status::Cancelled) {
            self.attempt.fail(code);
        }
        self.attempt.set("botferry.status", &status);
        tracing::info!(
            run_id = %run.run_id,
            tenant = %run.tenant,
            bot = run.launch.bot,
            attempt = run.attempts.len(),
            %status,
            reason,
            milliseconds = self.began.elapsed().as_millis() as u64,
            "the attempt has ended"
        );
        if run.end().is_some() {
            let time = run.progress.clock.saturating_sub(run.progress.clock_inherited);
            self.metrics.run_time.get_or_create(&[("status", status)]).observe(time.as_secs_f64());
        }
    }
}

fn child_of(operation: &Operation) -> Option<RunId> {
    (operation.kind == "subbot").then(|| operation.run_id.child(&operation.key))
}
