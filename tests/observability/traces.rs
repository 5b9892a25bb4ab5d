//! Traces, from a caller's `traceparent` to each operation.

use botferry_harness::{Cluster, Reply, Server, ServerBuilder, until};
use botferry_tests::{Gate, id, one_tool, result, write_file};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    collector::{Collector, Span},
    stop,
};

const TRACE: &str = "5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e";
const CALLER: &str = "00000000c0ffee00";
const PRINT: &str = "printenv TRACEPARENT || echo none";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-{CALLER}-{flags}")
}

/// Its spans leave only when it stops.
fn traced(server: anyhow::Result<ServerBuilder>, endpoint: &str) -> ServerBuilder {
    let server = server.unwrap().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    server.env("OTEL_BSP_SCHEDULE_DELAY", "3600000")
}

async fn start(cluster: &Cluster, endpoint: &str) -> [Server; 2] {
    let [publisher, runner] =
        [cluster.publisher(), cluster.runner()].map(|server| traced(server, endpoint).start());
    tokio::try_join!(publisher, runner).unwrap().into()
}

async fn launch(publisher: &Server, traceparent: &str, launch: Value) -> Value {
    let request = publisher.api().request(Method::POST, "/api/runs").json(&launch);
    Reply::to(request.header("traceparent", traceparent)).await.unwrap().success().unwrap()
}

async fn run(publisher: &Server, traceparent: &str, request: Value) -> Value {
    publisher.api().wait(id(&launch(publisher, traceparent, request).await)).await.unwrap()
}

async fn resume(publisher: &Server, run: &Value, request: Value) -> Value {
    let reply = publisher.api().post(&format!("/api/runs/{}/resume", id(run)), &request).await;
    reply.unwrap().success().unwrap()
}

fn named(collector: &Collector, name: &str) -> Vec<Span> {
    collector.spans().into_iter().filter(|span| span.name == name).collect()
}

#[track_caller]
fn assert_below_caller(collector: &Collector, span: &Span, names: &str) {
    assert_eq!(span.trace, TRACE);
    assert_eq!(collector.ancestry(span), (names.into(), CALLER.into()));
}

#[tokio::test]
async fn a_trace_goes_from_the_caller_to_the_tool_of_a_child_run_and_across_a_pause() {
    let (cluster, collector) = (Cluster::shared().await.unwrap(), Collector::start().await);
    let outer = format!(
        "dsl: 2\nschema reply:\n  ok: bool\nprompt ask:\n  Go on?\n\
         human review:\n  instructions: ask\n  output: reply\n\
         subbot inner:\n  source: \"../inner/main.bot\"\n\
         tool last:\n  command: |\n    {PRINT}\n\
         workflow w:\n  entry: review\n  review -> inner\n  inner -> last\n  last -> done\n"
    );
    write_file(&cluster.catalog.join("outer/main.bot"), outer);
    write_file(&cluster.catalog.join("inner/main.bot"), one_tool(PRINT));
    let [mut publisher, mut runner] = start(&cluster, &collector.url).await;
    let paused = run(&publisher, &traceparent("01"), json!({"bot": "outer"})).await;
    resume(&publisher, &paused, json!({"answers": {"ok": true}})).await;
    let ended = publisher.api().wait(id(&paused)).await.unwrap();
    tokio::join!(stop(&mut publisher), stop(&mut runner));

    let [launch, inner, step, last] = ["launch", "subbot inner", "tool step", "tool last"]
        .map(|name| named(&collector, name).remove(0));
    assert_below_caller(&collector, &step, "launch > queue > attempt > subbot inner > tool step");
    assert_below_caller(&collector, &last, "launch > queue > attempt > tool last");
    assert_eq!(result(&ended, "inner"), format!("00-{TRACE}-{}-01", step.id));
    assert_eq!(result(&ended, "last"), format!("00-{TRACE}-{}-01", last.id));
    assert_eq!([&launch.service, &step.service], ["botferry-publisher", "botferry-runner"]);
    assert_eq!([launch.get("botferry.run_id"), launch.get("botferry.bot")], [id(&ended), "outer"]);
    assert_eq!(inner.get("botferry.child.run_id"), step.get("botferry.run_id"));
    let attempts = named(&collector, "attempt");
    let ends =
        attempts.iter().map(|span| [span.get("botferry.attempt"), span.get("botferry.status")]);
    let mut ends = Vec::from_iter(ends);
    ends.sort();
    assert_eq!(ends, [["1", "paused"], ["2", "completed"]]);
}

#[tokio::test]
async fn a_trace_goes_on_after_a_recovery_and_in_the_run_that_resumes_a_failed_one() {
    let (cluster, collector) = (Cluster::shared().await.unwrap(), Collector::start().await);
    let gate = Gate::open().await;
    let publisher = traced(cluster.publisher(), &collector.url).start();
    let lost = traced(cluster.runner(), &collector.url).env("BOTFERRY_LEASE", "3s").start();
    let (mut publisher, mut lost) = tokio::try_join!(publisher, lost).unwrap();
    let source = json!({"source": one_tool(&gate.visit("$TRACEPARENT"))});
    let first = launch(&publisher, &traceparent("01"), source).await;
    let _killed = gate.visitor().await;
    lost.kill();
    let mut runner = traced(cluster.runner(), &collector.url).start().await.unwrap();
    let recovered = gate.visitor().await;
    let recovered_in = recovered.said.clone();
    recovered.release(1).await;
    let failed = publisher.api().wait(id(&first)).await.unwrap();
    let second = resume(&publisher, &failed, json!({})).await;
    gate.visitor().await.release(0).await;
    publisher.api().wait(id(&second)).await.unwrap();
    tokio::join!(stop(&mut publisher), stop(&mut runner));

    let [recovered, resumed] = &named(&collector, "tool step")[..] else {
        panic!("{:#?}", collector.spans())
    };
    assert_below_caller(&collector, recovered, "launch > queue > attempt > tool step");
    assert_eq!(recovered_in, format!("00-{TRACE}-{}-01", recovered.id));
    assert_eq!(recovered.error, failed["reason"]["code"]);
    assert_below_caller(&collector, resumed, "launch > launch > queue > attempt > tool step");
    assert_eq!([resumed.get("botferry.run_id"), &resumed.error], [id(&second), ""]);
}

#[tokio::test]
async fn an_invalid_context_starts_a_new_trace_and_an_unsampled_one_records_nothing() {
    let (cluster, collector) = (Cluster::shared().await.unwrap(), Collector::start().await);
    let [mut publisher, mut runner] = start(&cluster, &collector.url).await;
    let source = json!({"source": one_tool(PRINT)});
    let invalid = run(&publisher, &traceparent("01 and more"), source.clone()).await;
    let unsampled = run(&publisher, &traceparent("00"), source).await;
    tokio::join!(stop(&mut publisher), stop(&mut runner));

    let step = named(&collector, "tool step").remove(0);
    assert_eq!(
        collector.ancestry(&step),
        ("launch > queue > attempt > tool step".into(), "".into())
    );
    assert_eq!(result(&invalid, "step"), format!("00-{}-{}-01", step.trace, step.id));
    assert!(result(&unsampled, "step").starts_with(&format!("00-{TRACE}-")));
    assert!(collector.spans().iter().all(|span| span.trace != TRACE));
}

#[tokio::test]
async fn without_a_collector_tools_get_the_callers_context_or_none() {
    let cluster = Cluster::shared().await.unwrap();
    let [publisher, _runner] = start(&cluster, "").await;
    let source = json!({"source": one_tool(PRINT)});
    assert_eq!(result(&publisher.api().run(&source).await.unwrap(), "step"), "none");
    let ended = run(&publisher, &traceparent("01"), source).await;
    assert_eq!(result(&ended, "step"), traceparent("01"));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_run_and_no_shutdown() {
    let cluster = Cluster::shared().await.unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    // An export that hangs for longer than the test waits, with a queue that overflows behind it.
    let [publisher, runner] = [cluster.publisher(), cluster.runner()].map(|server| {
        let server = traced(server, &endpoint).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        server.env("OTEL_BSP_SCHEDULE_DELAY", "1").env("OTEL_BSP_MAX_QUEUE_SIZE", "2").start()
    });
    let (mut publisher, mut runner) = tokio::try_join!(publisher, runner).unwrap();
    let source = json!({"source": one_tool("echo ran")});
    publisher.api().run(&source).await.unwrap();
    let mut exports = Vec::new();
    for _ in 0..2 {
        exports.push(until("an export", || async { silent.accept().await.ok() }).await.unwrap());
    }
    for _ in 0..4 {
        assert_eq!(result(&publisher.api().run(&source).await.unwrap(), "step"), "ran");
    }
    tokio::join!(stop(&mut publisher), stop(&mut runner));
}
