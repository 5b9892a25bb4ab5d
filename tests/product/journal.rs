//! What a run tells of itself and of its children.

use botferry_harness::Api;
use botferry_tests::{
    Gate, Site, assert_mentions, column, id, on_both, one_tool, operations, result,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::snapshots::parent_of;

on_both!(a_child_is_a_run_with_a_lineage, a_child_is_listed_under_its_bots_name);

async fn all_pages(api: &Api, run_id: &str, list: &str, limit: usize) -> Vec<Value> {
    let (mut items, mut cursor) = (Vec::new(), Value::from(""));
    while let Some(from) = cursor.as_str() {
        let path = format!("/api/runs/{run_id}/{list}?limit={limit}&cursor={from}");
        let page = api.get(&path).await.unwrap().success().unwrap();
        assert!(page[list].as_array().unwrap().len() <= limit);
        items.extend_from_slice(page[list].as_array().unwrap());
        cursor = page["next_cursor"].clone();
    }
    items
}

fn streamed_events(stream: &str) -> Vec<Value> {
    let data = stream.lines().filter_map(|line| line.strip_prefix("data:"));
    data.map(|data| serde_json::from_str(data).unwrap()).collect()
}

async fn a_child_is_a_run_with_a_lineage(site: Site) {
    site.write("parent/main.bot", parent_of("middle"));
    site.write("middle/main.bot", parent_of("leaf"));
    site.write("leaf/main.bot", one_tool("echo from the leaf; echo a warning >&2"));
    let mut parent = site.json(0, "run parent").await;
    let root_id = id(&parent).to_owned();
    for _generation in 0..2 {
        let child = site.child_of(&parent).await;
        let lineage = json!({"parent_run_id": id(&parent), "relation": "delegation"});
        assert_eq!((&child["lineage"], &child["snapshot"]), (&lineage, &parent["snapshot"]));
        parent = child;
    }
    let leaf = parent;
    assert_eq!((operations(&leaf), result(&leaf, "step")), (vec!["step"], "from the leaf"));
    for run_id in [&root_id, id(&leaf)] {
        let logs = site.text(0, &format!("runs logs {run_id}")).await.stdout;
        assert_mentions(logs, &["step | from the leaf", "step | a warning"]);
    }
    let cancel = format!("runs cancel {}", id(&leaf));
    assert_mentions(site.refused("run_is_child", &cancel).await, &[&root_id]);

    site.write("leaf/main.bot", one_tool("echo no disk >&2; exit 7"));
    let failed = site.json(1, "run parent").await;
    assert_mentions(&failed["reason"], &["SUBBOT_FAILED", "TOOL_FAILED", "no disk"]);
    let listed = site.json(0, "runs list --status failed").await;
    assert_eq!(listed["runs"].as_array().unwrap().len(), 3);
}

async fn a_child_is_listed_under_its_bots_name(site: Site) {
    site.write("parent/main.bot", parent_of("leaf"));
    site.write("leaf/main.bot", one_tool("echo ran"));
    let child = site.child_of(&site.json(0, "run parent").await).await;
    assert_eq!(child["bot"], "leaf");
    assert_eq!(column(&site.json(0, "runs list --bot leaf").await["runs"], "run_id"), [id(&child)]);
}

#[tokio::test]
async fn events_stream_while_a_run_lives_and_page_the_same_afterwards() {
    let (site, gate) = (Site::cluster().await, Gate::open().await);
    let api = site.api();
    let source = one_tool(&format!("echo under way; {}", gate.visit("here")));
    let run_id = api.launch(&json!({"source": source})).await.unwrap();
    let stream = || {
        let request = api.request(Method::GET, &format!("/api/runs/{run_id}/events"));
        request.header("Accept", "text/event-stream")
    };
    let (mut response, mut text) = (stream().send().await.unwrap(), String::new());
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let tool = gate.visitor().await;
    while !text.contains("under way") {
        text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    let held = api.get(&format!("/api/runs/{run_id}?wait=50ms")).await.unwrap().body;
    assert_eq!(column(&held["operations"], "status"), ["running"]);
    tool.release(0).await;
    let events = streamed_events(&(text + &response.text().await.unwrap()));

    let types = [
        "run_queued",
        "run_started",
        "operation_started",
        "log",
        "operation_ended",
        "run_completed",
    ];
    assert_eq!(column(&json!(events), "type"), types);
    assert_eq!(all_pages(api, &run_id, "events", 4).await, events);
    let rest = stream().header("Last-Event-ID", "4").send().await.unwrap().text().await.unwrap();
    assert_eq!(streamed_events(&rest), events[4..]);
}

#[tokio::test]
async fn a_long_run_shows_its_newest_operations_and_pages_them_all() {
    let site = Site::cluster().await;
    let source = "schema count:\n  n: int\n\
                  compute tick:\n  output: count\n  expr:\n    n: \"loop.again.iteration\"\n\
                  tool last:\n  command: `echo {{outputs.tick.n}}`\n\
                  workflow w:\n  entry: tick\n  tick -> tick as again(2499)\n  tick -> last\n  last -> done\n";
    let run = site.api().run(&json!({"source": source})).await.unwrap();
    assert_eq!(result(&run, "last"), "2499");

    let all = all_pages(site.api(), id(&run), "operations", 1000).await;
    let shown = run["operations"].as_array().unwrap();
    assert!((1..=1000).contains(&shown.len()) && all.ends_with(shown), "{} shown", shown.len());
    let keys = std::collections::BTreeSet::from_iter(all.iter().map(|item| item["key"].as_str()));
    assert_eq!((all.len(), keys.len()), (2501, 2501));

    let events = site.json(0, &format!("runs events {}", id(&run))).await;
    let events = events["events"].as_array().unwrap();
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(events.last().unwrap()["type"], "run_completed");
}
