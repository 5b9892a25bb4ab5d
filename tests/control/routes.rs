//! What holds for every route. The cases are made from the served OpenAPI document.

use botferry_harness::{Api, Reply};
use botferry_tests::{Site, one_tool};
use futures::TryStreamExt as _;
use mongodb::bson::{Document, doc};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::callbacks::{callback, cancelled_run};
use crate::callers::{admin_of_new, done, holder};

/// The name of everything that the owner has.
pub const NAME: &str = "owned-thing";
const ROLES: [&str; 4] = ["view", "launch", "admin", "platform"];
/// The routes without a role. Adding one is a decision.
const OPEN: &[&str] = &[
    "GET /api/openapi.json",
    "POST /api/hooks/{tenant}/{name}",
    "GET /api/sign-in",
    "POST /api/sign-in",
    "POST /api/sign-out",
];
/// Beside those under a run, the routes that serve a token that is limited to bots.
const LIMITED: &[&str] = &[
    "GET /api/whoami",
    "GET /api/runs",
    "GET /api/invocations",
    "POST /api/runs",
    "POST /api/runs/batch",
];
/// Above the limit of any JSON body.
const OVERSIZED_BYTES: usize = (16 << 20) + 1;

/// Gives a tenant one of each thing that a path can name, and returns its run, which is cancelled.
pub async fn furnish(site: &Site, owner: &Api) -> String {
    site.write_local(&format!("{NAME}/main.bot"), one_tool("true"));
    let tenant = done(owner.get("/api/whoami").await)["tenant"].take();
    site.json(0, &format!("--tenant {} bots push {NAME}", tenant.as_str().unwrap())).await;
    let launch = json!({"bot": NAME});
    let things = [
        ("tokens", json!({"name": NAME, "role": "view"})),
        ("schedules", json!({"name": NAME, "cron": "@yearly", "launch": launch})),
        ("webhooks", json!({"name": NAME, "format": "github", "launch": launch})),
    ];
    for (collection, body) in things {
        done(owner.post(&format!("/api/{collection}"), &body).await);
    }
    // The address rule ends its callback at the first attempt.
    let run =
        cancelled_run(owner, NAME, &site.publisher().url().replace("127.0.0.1", "localhost")).await;
    callback(owner, &run, "failed").await;
    run
}

async fn documents(site: &Site, collection: &str, fields: Document) -> Vec<Document> {
    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    let collection = client.default_database().unwrap().collection(collection);
    // A publisher writes these by itself.
    let asked_for = doc! {"kind": {"$nin": ["bucket", "gc"]}};
    let found = collection.find(asked_for).projection(fields).sort(doc! {"_id": 1}).await.unwrap();
    found.try_collect().await.unwrap()
}

/// All that a request can change in the run store, as text with a line for each document.
pub async fn stored(site: &Site) -> String {
    let mut lines = Vec::new();
    for (collection, fields) in [
        ("records", doc! {}),
        ("meta", doc! {}),
        ("runs", doc! {"body": 1}),
        ("blobs", doc! {"_id": 1}),
    ] {
        lines.extend(documents(site, collection, fields).await.iter().map(Document::to_string));
    }
    lines.join("\n")
}

struct Route {
    method: Method,
    /// Such as `GET /api/runs/{id}`.
    name: String,
    /// With the owner's names filled in.
    path: String,
    operation: Value,
}

impl Route {
    /// Its place in `ROLES`.
    fn rank(&self) -> Option<usize> {
        ROLES.iter().position(|role| self.operation["security"][0]["token"][0] == *role)
    }

    fn request(&self, api: &Api, query: &str) -> RequestBuilder {
        let required = format!("?path={NAME}&sha256={}", "0".repeat(64));
        let needs_one = query.is_empty() && self.path.ends_with("/provenance");
        let query = if needs_one { &required } else { query };
        api.request(self.method.clone(), &format!("{}{query}", self.path))
    }

    /// Returns the error's message.
    async fn refuses(&self, request: RequestBuilder, status: u16, case: &str) -> String {
        let Reply { status: given, body } = Reply::to(request).await.unwrap();
        let is_typed = body["error_code"].is_string() && body["error"].is_string();
        assert!(given == status && is_typed, "{} with {case}: {given} {body}", self.name);
        body["error"].as_str().unwrap().to_owned()
    }
}

struct Stage {
    site: Site,
    owner: Api,
    run: String,
    /// Those with a role.
    routes: Vec<Route>,
}

impl Stage {
    async fn new() -> Self {
        let site = Site::without_runner().await;
        let owner = admin_of_new(&site, "owner").await;
        let run = furnish(&site, &owner).await;
        let document = done(site.api().get("/api/openapi.json").await);
        let mut routes = Vec::new();
        for (template, methods) in document["paths"].as_object().unwrap() {
            let filled = template.split('/').map(|part| match part {
                "{id}" => run.clone(),
                "{digest}" => format!("sha256:{}", "0".repeat(64)),
                "{version}" | "{seq}" => "1".into(),
                "{name}" if template.starts_with("/api/callbacks/") => format!("{run}-0000000001"),
                _ if part.starts_with('{') => NAME.into(),
                _ => part.into(),
            });
            let path = filled.collect::<Vec<_>>().join("/");
            for (method, operation) in methods.as_object().unwrap().clone() {
                let method: Method = method.to_uppercase().parse().unwrap();
                let name = format!("{method} {template}");
                routes.push(Route { method, name, path: path.clone(), operation });
            }
        }
        routes.retain(|route| {
            assert_eq!(route.rank().is_none(), OPEN.contains(&&*route.name), "{}", route.name);
            route.rank().is_some()
        });
        assert!(routes.len() > 30);
        Self { site, owner, run, routes }
    }
}

#[tokio::test]
async fn every_route_refuses_no_token_a_lower_role_and_a_limited_token() {
    let Stage { site, routes, .. } = &Stage::new().await;
    let mut ranks = Vec::new();
    for role in &ROLES[..3] {
        ranks.push(holder(site, "owner", json!({"name": role, "role": role})).await);
    }
    let limited = json!({"name": "limited", "role": "launch", "bots": ["another"]});
    let limited = holder(site, "owner", limited).await;
    let (url, before) = (site.publisher().url(), stored(site).await);
    let (client, stranger) = (
        reqwest::Client::builder().no_proxy().build().unwrap(),
        Api::new(url, "bft.owner.boss.guess"),
    );
    for route in routes {
        let bare = client.request(route.method.clone(), format!("{url}{}", route.path));
        route.refuses(bare, 401, "no token").await;
        route.refuses(route.request(&stranger, ""), 401, "a wrong token").await;
        let rank = route.rank().unwrap();
        assert!(rank > 0 || route.method == Method::GET, "a viewer may {}", route.name);
        for lower in &ranks[..rank] {
            route.refuses(route.request(lower, ""), 403, "a lower role").await;
        }
        if !LIMITED.contains(&&*route.name) {
            let hides_run = route.name.contains(" /api/runs/{id}") && rank < 2;
            let status = if hides_run { 404 } else { 403 };
            route.refuses(route.request(&limited, ""), status, "a limited token").await;
        }
    }
    assert_eq!(stored(site).await, before);
}

#[tokio::test]
async fn no_route_shows_or_changes_what_is_another_tenants() {
    let Stage { site, owner, run, routes } = &Stage::new().await;
    let rival = admin_of_new(site, "rival").await;
    let owned = async || {
        let all = stored(site).await;
        let lines = all.lines().filter(|line| line.starts_with(r#"{ "_id": "owner/"#));
        Vec::from_iter(lines.map(String::from))
    };
    let before = owned().await;
    assert!(before.len() > 5);
    for route in routes {
        let intruding = route.request(&rival, "").header("Botferry-Tenant", "owner");
        route.refuses(intruding, 403, "another tenant's name").await;
        if route.rank() == Some(3) {
            continue;
        }
        // A PUT makes the caller's own thing of that name.
        if route.name.contains('{') && route.method != Method::PUT {
            let reply = Reply::to(route.request(&rival, "")).await.unwrap();
            let is_absent = reply.status == 404 && reply.body["error_code"] != "route_not_found";
            // One that needs a body refuses its lack first.
            let lacks_body = reply.status == 400 && route.operation.get("requestBody").is_some();
            assert!(is_absent || lacks_body, "{}: {reply:?}", route.name);
            if route.method == Method::GET && !route.name.contains("{path}") {
                let own = Reply::to(route.request(owner, "")).await.unwrap();
                // No runner has given the run any work, which only its owner may learn.
                let codes = [&own, &reply].map(|reply| reply.body["error_code"].as_str());
                let lacks_work = codes == [Some("work_not_found"), Some("run_not_found")];
                assert!(
                    own.status == 200 || lacks_work,
                    "`furnish` must make what {} shows",
                    route.name
                );
            }
        } else if route.method == Method::GET {
            let shown = Reply::to(route.request(&rival, "")).await.unwrap().body.to_string();
            assert!(!shown.contains(run) && !shown.contains("owner"), "{}: {shown}", route.name);
            assert!(!shown.contains(NAME), "{}: {shown}", route.name);
        }
    }
    assert_eq!(owned().await, before);
}

#[tokio::test]
async fn every_route_refuses_bad_input_and_changes_nothing() {
    let Stage { site, routes, .. } = &Stage::new().await;
    let root = holder(site, "owner", json!({"name": "root", "role": "platform"})).await;
    let oversized = bytes::Bytes::from(vec![b' '; OVERSIZED_BYTES]);
    let deep = format!("{{\"vars\": {{\"a\": {}", "[".repeat(100_000));
    let before = stored(site).await;
    for route in routes {
        let asking = |query: &str| route.request(&root, query);
        let message = route.refuses(asking("?colour=red"), 400, "an unknown parameter").await;
        assert!(message.contains("colour"), "{}: {message}", route.name);
        let long = format!("?cursor={}", "x".repeat(32 << 10));
        route.refuses(asking(&long), 413, "an oversized query").await;
        let nameless = asking("").header("Botferry-Tenant", "Not/a name");
        route.refuses(nameless, 400, "a malformed tenant").await;
        for parameter in route.operation["parameters"].as_array().unwrap() {
            let (name, schema) = (parameter["name"].as_str().unwrap(), &parameter["schema"]);
            if parameter["in"] != "query" {
                continue;
            }
            let mut wrong = vec![format!("?{name}=1&{name}=1")];
            wrong.extend((schema["type"] != "string").then(|| format!("?{name}=%20%2F")));
            wrong.extend(schema["maximum"].as_u64().map(|most| format!("?{name}={}", most + 1)));
            for query in wrong {
                route.refuses(asking(&query), 400, &query).await;
            }
        }
        if route.operation["requestBody"]["content"].get("application/json").is_none() {
            continue;
        }
        let sending = |body: &[u8]| asking("").body(body.to_vec());
        for body in [&b"{"[..], b"[]", b"null", b"{} {}", b"{\"\xff\": 1}", deep.as_bytes()] {
            route.refuses(sending(body), 400, "a malformed body").await;
        }
        let message = route.refuses(sending(br#"{"colour": 1}"#), 400, "an unknown field").await;
        assert!(message.contains("colour"), "{}: {message}", route.name);
        route.refuses(asking("").body(oversized.clone()), 413, "an oversized body").await;
    }
    assert_eq!(stored(site).await, before);
}
