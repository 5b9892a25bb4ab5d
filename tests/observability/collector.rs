//! An OTLP collector on loopback, which keeps what it is sent.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
};
use prost::Message as _;
use tokio::net::TcpListener;

#[derive(Clone, Debug)]
pub struct Span {
    pub service: String,
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    /// Empty unless it failed.
    pub error: String,
    attributes: Vec<KeyValue>,
}

impl Span {
    pub fn get(&self, key: &str) -> &str {
        attribute(&self.attributes, key)
    }
}

fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> &'a str {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.as_ref()?.value.as_ref()) {
        Some(Value::StringValue(text)) => text,
        _ => "",
    }
}

fn decode(body: Bytes) -> Vec<Span> {
    let mut spans = Vec::new();
    for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
        let service = attribute(&batch.resource.unwrap().attributes, "service.name").to_owned();
        let sent = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
        spans.extend(sent.map(|span| Span {
            service: service.clone(),
            name: span.name,
            trace: hex::encode(span.trace_id),
            id: hex::encode(span.span_id),
            parent: hex::encode(span.parent_span_id),
            error: span.status.unwrap_or_default().message,
            attributes: span.attributes,
        }));
    }
    spans
}

pub struct Collector {
    pub url: String,
    spans: Arc<Mutex<Vec<Span>>>,
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let spans = Arc::<Mutex<Vec<Span>>>::default();
        let kept = spans.clone();
        let keep = async move |body: Bytes| kept.lock().unwrap().extend(decode(body));
        tokio::spawn(
            axum::serve(listener, Router::new().route("/v1/traces", post(keep))).into_future(),
        );
        Self { url, spans }
    }

    pub fn spans(&self) -> Vec<Span> {
        self.spans.lock().unwrap().clone()
    }

    /// The names from a span's oldest ancestor that is here down to itself, and that one's parent.
    pub fn ancestry(&self, span: &Span) -> (String, String) {
        let spans = self.spans();
        let parent = |child: &&Span| spans.iter().find(|span| span.id == child.parent);
        let line = Vec::from_iter(std::iter::successors(Some(span), parent));
        let names = Vec::from_iter(line.iter().rev().map(|span| span.name.as_str()));
        (names.join(" > "), line.last().unwrap().parent.clone())
    }
}
