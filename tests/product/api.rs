//! The HTTP interface, as a scheduler or a script uses it.

use std::collections::BTreeSet;

use botferry_harness::{Api, Reply};
use botferry_tests::{Site, assert_mentions, column, id, one_tool};
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

#[track_caller]
fn assert_refusal(reply: &Reply, status: u16, code: &str, mention: &str) {
    assert_eq!((reply.status, &reply.body["error_code"]), (status, &json!(code)), "{reply:?}");
    assert_mentions(&reply.body["error"], &[mention]);
}

fn routes_of(run_id: &str) -> Vec<(Method, String)> {
    let reads = ["", "/events", "/operations", "/logs", "/files", "/files/a"];
    let writes = ["/cancel", "/pause", "/resume", "/retry", "/replay", "/fork"];
    let routes =
        reads.map(|r| (Method::GET, r)).into_iter().chain(writes.map(|w| (Method::POST, w)));
    routes.map(|(method, rest)| (method, format!("/api/runs/{run_id}{rest}"))).collect()
}

async fn launch_with_key(api: &Api, key: &str, body: &str) -> Reply {
    let request = api.request(Method::POST, "/api/runs").header("Idempotency-Key", key);
    Reply::to(request.body(body.to_owned())).await.unwrap()
}

#[tokio::test]
async fn every_route_refuses_a_missing_or_wrong_token() {
    let site = Site::without_runner().await;
    let launch = json!({"source": one_tool("echo ran")});
    let run_id = site.api().launch(&launch).await.unwrap();
    let mut routes = routes_of(&run_id);
    routes.extend([Method::GET, Method::POST].map(|method| (method, "/api/runs".into())));
    routes.push((Method::PUT, format!("/api/layers/sha256:{}", "0".repeat(64))));
    let writes = ["bulk/cancel", "bulk/resume", "bulk/retry", "dlq/replay", "dlq/drop", "doctor"];
    routes.extend(writes.map(|route| (Method::POST, format!("/api/{route}"))));
    routes.extend(["dlq", "dlq/letters/0"].map(|route| (Method::GET, format!("/api/{route}"))));
    let token = &site.settings().admin_token;
    let wrong =
        ["Bearer".into(), format!("Bearer {token}x"), format!("Basic {token}"), token.clone()];
    for (method, path) in routes {
        for header in wrong.iter().map(Some).chain([None]) {
            let (client, request) =
                site.api().request(method.clone(), &path).json(&launch).build_split();
            let mut request = request.unwrap();
            request.headers_mut().remove("authorization");
            if let Some(header) = header {
                request.headers_mut().insert("authorization", header.parse().unwrap());
            }
            let reply = Reply::to(reqwest::RequestBuilder::from_parts(client, request)).await;
            assert_refusal(&reply.unwrap(), 401, "unauthorized", "token");
        }
    }
    let runs = site.api().get("/api/runs").await.unwrap().body;
    assert_eq!(column(&runs["runs"], "status"), ["queued"]);
}

#[tokio::test]
async fn malformed_requests_are_refused_by_name() {
    let site = Site::without_runner().await;
    let api = site.api();
    site.write("kit/main.bot", one_tool("echo ran"));
    site.write_local("outside/main.bot", one_tool("echo outside"));
    let nested = format!(r#"{{"bot": "kit", "vars": {{"a": {}}}}}"#, "[".repeat(100_000));
    let bodies: [(&[u8], &str); 13] = [
        (b"", "`bot`"),
        (b"bot=kit", "JSON"),
        (b"[]", "JSON"),
        (br#"{"bot": "kit""#, "EOF"),
        (br#"{"bot": "kit"} {}"#, "trailing"),
        (b"{\"bot\": \"\xff\"}", "bot"),
        (br#"{"bot": 7}"#, "bot"),
        (br#"{"bot": "kit", "priority": 1}"#, "priority"),
        (br#"{"bot": "kit", "source": "x"}"#, "only one"),
        (br#"{"bot": "kit", "vars": []}"#, "vars"),
        (br#"{"bot": "kit", "pool": "a b"}"#, "pool"),
        (br#"{"bot": "kit", "retry": {"retries": 1, "jitter": 1}}"#, "jitter"),
        (nested.as_bytes(), "recursion"),
    ];
    let post = |body: Vec<u8>| Reply::to(api.request(Method::POST, "/api/runs").body(body));
    for (body, mention) in bodies {
        assert_refusal(&post(body.into()).await.unwrap(), 400, "invalid_request", mention);
    }
    assert_refusal(&post(vec![b' '; 16 << 20]).await.unwrap(), 400, "invalid_request", "`bot`");
    for bytes in [(16 << 20) + 1, 40 << 20] {
        let oversized = post(vec![b' '; bytes]).await.unwrap();
        assert_refusal(&oversized, 413, "request_too_large", &format!("is {bytes} bytes"));
    }
    let outside = site.directory.join("outside");
    for name in ["../outside", "kit/../../outside/main.bot", outside.to_str().unwrap(), ""] {
        let reply = api.post("/api/runs", &json!({"bot": name})).await.unwrap();
        assert_refusal(&reply, 422, "invalid_bot_name", name);
    }
    for (query, mention) in
        [("limit=0", "limit"), ("limit=1001", "limit"), ("status=done", "done"), ("sort=a", "sort")]
    {
        let reply = api.get(&format!("/api/runs?{query}")).await.unwrap();
        assert_refusal(&reply, 400, "invalid_request", mention);
    }
    for (method, path) in routes_of("0190a000-0000-7000-8000-000000000000") {
        let reply = Reply::to(api.request(method, &path)).await.unwrap();
        assert_refusal(&reply, 404, "run_not_found", "0190a000");
    }
    assert_refusal(&api.get("/api/nothing").await.unwrap(), 404, "route_not_found", "route");
    let layer = api.request(Method::PUT, &format!("/api/layers/sha256:{}", "0".repeat(64)));
    assert_refusal(&Reply::to(layer.body("no tar")).await.unwrap(), 422, "layer_invalid", "layer");
    assert_eq!(site.run_count().await, 0);

    let run_id = api.launch(&json!({"bot": "kit"})).await.unwrap();
    for (_, path) in routes_of(&run_id).iter().filter(|(method, _)| method == Method::POST) {
        let reply = api.post(path, &json!({"now": true})).await.unwrap();
        assert_refusal(&reply, 400, "invalid_request", "now");
    }
    let reply = api.get(&format!("/api/runs/{run_id}?wait=soon")).await.unwrap();
    assert_refusal(&reply, 400, "invalid_request", "wait");
}

#[tokio::test]
async fn an_idempotency_key_gives_one_run() {
    let site = Site::without_runner().await;
    let (api, replica) = (site.api(), site.settings().start_publisher().await.unwrap());
    site.write("kit/main.bot", one_tool("echo ran"));
    let body = r#"{"bot": "kit", "labels": {"a": "1", "b": "2"}}"#;

    let racing = [api, replica.api()].into_iter().cycle().take(20);
    let replies = join_all(racing.map(|api| launch_with_key(api, "nightly", body))).await;
    let statuses = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!((statuses(202), statuses(200)), (1, 19), "{replies:?}");
    let run_id = id(&replies[0].body);
    assert!(replies.iter().all(|reply| id(&reply.body) == run_id));

    let conflict = launch_with_key(api, "nightly", r#"{"bot": "kit"}"#).await;
    assert_refusal(&conflict, 409, "idempotency_conflict", "key");
    assert_eq!(launch_with_key(api, "weekly", body).await.status, 202);
    assert_refusal(
        &launch_with_key(api, &"k".repeat(257), body).await,
        400,
        "invalid_request",
        "256",
    );

    std::fs::remove_dir_all(site.in_catalog("kit")).unwrap();
    let repeat =
        launch_with_key(api, "nightly", r#"{"labels":{"b":"2","a":"1"},"bot":"kit"}"#).await;
    assert_eq!((repeat.status, id(&repeat.body)), (200, run_id));
    assert_eq!(site.run_count().await, 2);
}

#[tokio::test]
async fn a_run_has_the_documented_shape() {
    let site = Site::cluster().await;
    site.write("kit/main.bot", one_tool("echo hello"));
    let accepted = site.api().post("/api/runs", &json!({"bot": "kit"})).await.unwrap();
    assert_eq!((accepted.status, &accepted.body["status"]), (202, &json!("queued")));
    let mut run = site.api().wait(id(&accepted.body)).await.unwrap();

    let expected = json!({
        "bot": "kit", "status": "completed", "reason": null, "lineage": null, "pause": null,
        "quality": "full", "without": [], "outputs": {"step": {"result": "hello"}},
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(run.get(field), Some(value), "{field}");
    }
    assert_eq!(column(&run["operations"], "status"), ["completed"]);
    let times = ["created_at", "started_at", "ended_at"].map(|field| run[field].as_str().unwrap());
    assert!(times.is_sorted() && times[0].len() >= "2027-01-01T00:00:00.000Z".len(), "{times:?}");
    let attempt = &run["attempts"][0];
    assert!(
        attempt["id"].as_str().unwrap().starts_with("sha256:") && attempt["runner"].is_string()
    );
    assert_eq!((&attempt["epoch"], &attempt["snapshot"]), (&json!(0), &run["snapshot"]));

    for field in ["attempts", "operations", "outputs"] {
        run.as_object_mut().unwrap().remove(field);
    }
    let list = site.api().get("/api/runs").await.unwrap().body;
    assert_eq!(list, json!({"runs": [run], "next_cursor": null}));
}

#[tokio::test]
async fn lists_are_filtered_and_paged_newest_first() {
    let site = Site::without_runner().await;
    let (api, mut launched) = (site.api(), Vec::new());
    for number in 0..12 {
        let bot = ["a", "b"][number % 2];
        site.write(&format!("{bot}/main.bot"), one_tool("echo ran"));
        let run_id = api.launch(&json!({"bot": bot})).await.unwrap();
        let status = if number % 3 == 0 { "cancelled" } else { "queued" };
        if status == "cancelled" {
            let reply = api.post(&format!("/api/runs/{run_id}/cancel"), &json!({})).await.unwrap();
            assert_eq!((reply.status, &reply.body["status"]), (200, &json!("cancelled")));
        }
        launched.insert(0, (run_id, BTreeSet::from([bot, status, ""])));
    }
    for (bot, status) in [("", ""), ("a", ""), ("", "queued"), ("b", "cancelled"), ("c", "")] {
        let (mut listed, mut cursor) = (Vec::new(), Value::from(""));
        while let Some(from) = cursor.as_str() {
            let path = format!("/api/runs?bot={bot}&status={status}&limit=4&cursor={from}");
            let page = api.get(&path).await.unwrap().success().unwrap();
            let run_ids = column(&page["runs"], "run_id");
            assert!(run_ids.len() == 4 || page["next_cursor"].is_null());
            listed.extend(run_ids.into_iter().map(String::from));
            cursor = page["next_cursor"].clone();
        }
        let matching = launched.iter().filter(|(_, has)| has.contains(bot) && has.contains(status));
        assert_eq!(listed, Vec::from_iter(matching.map(|(run_id, _)| run_id.clone())));
    }
}
