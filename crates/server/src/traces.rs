//! OpenTelemetry traces, which are off unless a collector is named.
//!
//! While they are off, a span stands for its parent, so a caller's context still reaches the tools.
//! Spans leave from a thread of their own, through a bounded queue that drops what does not fit.

use std::{
    collections::HashMap,
    env,
    fmt::Display,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use anyhow::{Context as _, ensure};
use botferry_engine::lifecycle::Run;
use botferry_ledger::BUILD;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator as _,
    trace::{SpanBuilder, Status, TraceContextExt as _, Tracer as _, TracerProvider as _},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider},
};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const HEADER: &str = "traceparent";
/// How long a collector that does not answer can hold up the exit of a process.
const FLUSH_TIME_MAX: Duration = Duration::from_secs(2);

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Sends the remaining spans when it is dropped.
pub(crate) struct Exporter(SdkTracerProvider);

impl Exporter {
    pub(crate) fn start(program: &'static str) -> anyhow::Result<Option<Self>> {
        let endpoint = env::var(ENDPOINT).unwrap_or_default();
        if endpoint.is_empty() {
            return Ok(None);
        }
        ensure!(
            endpoint.starts_with("http://") || endpoint.starts_with("https://"),
            "{ENDPOINT} must be an HTTP URL, such as http://collector:4318"
        );
        let exporter = SpanExporter::builder().with_http().build();
        let exporter = exporter.context("an OTEL_EXPORTER_OTLP setting is invalid")?;
        let resource = Resource::builder()
            .with_service_name(env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| program.into()))
            .with_attribute(KeyValue::new("service.version", BUILD));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        TRACER.get_or_init(|| provider.tracer("botferry"));
        Ok(Some(Self(provider)))
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        // The SDK logs a failure itself.
        let _ = self.0.shutdown_with_timeout(FLUSH_TIME_MAX);
    }
}

/// A span ends when its last clone is dropped.
#[derive(Clone, Debug, Default)]
pub struct Span(Context);

impl Span {
    /// A span of another process. A `traceparent` that is not valid counts as absent.
    pub fn remote(traceparent: Option<&str>) -> Self {
        let Some(traceparent) = traceparent else { return Self::default() };
        let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
        Self(TraceContextPropagator::new().extract_with_context(&Context::new(), &headers))
    }

    /// Written anew, so it is always valid.
    pub fn traceparent(&self) -> Option<String> {
        let mut headers = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut headers);
        headers.remove(HEADER)
    }

    #[must_use]
    pub fn child(&self, name: impl Display) -> Self {
        self.child_since(name, Duration::ZERO)
    }

    /// A child that began `age` ago.
    #[must_use]
    pub fn child_since(&self, name: impl Display, age: Duration) -> Self {
        let Some(tracer) = TRACER.get() else { return self.clone() };
        let span =
            SpanBuilder::from_name(name.to_string()).with_start_time(SystemTime::now() - age);
        Self(Context::new().with_span(tracer.build_with_context(span, &self.0)))
    }

    pub fn set(&self, key: &'static str, value: impl Display) -> &Self {
        let span = self.0.span();
        if span.is_recording() {
            span.set_attribute(KeyValue::new(key, value.to_string()));
        }
        self
    }

    pub fn describe(&self, run: &Run) -> &Self {
        self.set("botferry.run_id", &run.run_id)
            .set("botferry.tenant", &run.tenant)
            .set("botferry.bot", &run.launch.bot)
    }

    /// Takes a code, since a message may quote what a tool printed.
    pub fn fail(&self, code: &str) {
        self.0.span().set_status(Status::error(code.to_owned()));
    }
}
