//! How tenants and runs share the fleet.

use botferry_harness::{Api, Cluster, Reply, Server, until};
use botferry_tests::{Gate, Site, assert_mentions, column, id, on_both, one_tool};
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::callers::{admin_of_new, assert_refused, done};

on_both!(
    a_paused_run_keeps_its_key_and_each_policy_meets_it,
    a_pause_ends_at_its_deadline_and_frees_its_key,
    limits_and_pools_are_set_and_obeyed,
);

const ASKS: &str = "schema reply:\n  go: bool\nhuman gate:\n  output: reply\n\
                    workflow w:\n  entry: gate\n  gate -> done\n";

/// A cluster without a runner, whose bot `job` says its var `name` at the gate.
async fn gated() -> (Site, Gate) {
    let (site, gate) = (Site::without_runner().await, Gate::open().await);
    let source = one_tool(&gate.visit("{{vars.name}}")) + "vars:\n  name: string = \"x\"\n";
    site.write("job/main.bot", source);
    site.write("quick/main.bot", one_tool("true"));
    site.write("asks/main.bot", ASKS);
    (site, gate)
}

async fn runner(site: &Site, slots: &str) -> Server {
    let runner = site.settings().runner().unwrap().env("BOTFERRY_SLOTS", slots);
    runner.env("BOTFERRY_LEASE", "5s").start().await.unwrap()
}

fn job(name: &str) -> Value {
    json!({"bot": "job", "vars": {"name": name}})
}

fn with(mut launch: Value, field: &str, value: impl Into<Value>) -> Value {
    launch[field] = value.into();
    launch
}

fn keyed(launch: Value, policy: &str) -> Value {
    with(launch, "concurrency", json!({"key": "nächtlich $x", "policy": policy}))
}

async fn at_once(apis: [&Api; 2], count: usize, launch: &Value) -> Vec<Reply> {
    let replies = join_all((0..count).map(|n| apis[n % 2].post("/api/runs", launch))).await;
    replies.into_iter().map(Result::unwrap).collect()
}

async fn runs(api: &Api, status: &str) -> Vec<Value> {
    let page = done(api.get(&format!("/api/runs?status={status}&limit=1000")).await);
    page["runs"].as_array().unwrap().clone()
}

/// Waits until this many runs have a message, and this many are kept back.
async fn backlog_comes_to(site: &Site, dispatched: u64, kept_back: u64) {
    until(&format!("{dispatched} runs dispatched and {kept_back} kept back"), || async {
        let queue = &done(site.api().get("/api/rollout").await)["queued"][0];
        (queue["runs"] == dispatched && queue["kept_back"] == kept_back).then_some(())
    })
    .await
    .unwrap();
}

/// The most runs that were under way at one time, by the one runner's clock.
fn most_at_once(runs: &[Value]) -> usize {
    let time = |run: &Value, field: &str| run[field].as_str().unwrap().to_owned();
    let spans = Vec::from_iter(runs.iter().map(|r| time(r, "started_at")..time(r, "ended_at")));
    let at_start = spans.iter().map(|one| spans.iter().filter(|s| s.contains(&one.start)).count());
    at_start.max().unwrap()
}

#[tokio::test]
async fn limits_hold_exactly_under_concurrent_launches_on_two_publishers() {
    let (site, gate) = gated().await;
    let second = site.settings().start_publisher().await.unwrap();
    let (api, apis) = (site.api(), [site.api(), second.api()]);
    site.json(0, "limits set --running 3 --queued 20").await;
    let first = with(job("x"), "idempotency_key", "k");
    let first_id = api.launch(&first).await.unwrap();

    let replies = at_once(apis, 60, &job("x")).await;
    let with_status = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!((with_status(202), with_status(429)), (19, 41));
    let refusal = api.request(Method::POST, "/api/runs").json(&job("x")).send().await.unwrap();
    assert_eq!(refusal.status(), 429);
    assert_eq!(refusal.headers()["retry-after"], "5");
    assert_eq!(id(&done(second.api().post("/api/runs", &first).await)), first_id);
    backlog_comes_to(&site, 3, 17).await;
    let queued = runs(api, "queued").await;
    assert_eq!(queued.iter().filter(|run| run["reason"]["code"] == "tenant_limit").count(), 17);
    let metrics = done(api.get("/metrics").await);
    let gauges = [r#"state="queued"} 3"#, r#"state="kept_back"} 17"#];
    assert_mentions(metrics.as_str().unwrap(), &gauges);

    let _runner = runner(&site, "16").await;
    let mut inside = vec![gate.visitor().await, gate.visitor().await];
    for _ in 2..20 {
        inside.push(gate.visitor().await);
        inside.remove(0).release(0).await;
    }
    join_all(inside.into_iter().map(|visitor| visitor.release(0))).await;
    let ended = join_all(queued.iter().map(async |run| api.wait(id(run)).await.unwrap())).await;
    assert!(ended.iter().all(|run| run["status"] == "completed"));
    assert_eq!(most_at_once(&ended), 3);
}

#[tokio::test]
async fn a_tenants_backlog_delays_no_other_even_if_it_came_before_the_limit() {
    let (site, gate) = gated().await;
    let (red, blue) = (admin_of_new(&site, "red").await, admin_of_new(&site, "blue").await);
    site.json(0, "--tenant red limits set --running unlimited").await;
    let batch = json!({"launches": vec![job("red"); 150]});
    done(red.post("/api/runs/batch", &batch).await);
    site.json(0, "--tenant red limits set --running 2").await;
    done(red.post("/api/runs/batch", &batch).await);

    let _runner = runner(&site, "3").await;
    let _stuck = [gate.visitor().await, gate.visitor().await];
    assert_eq!(blue.run(&json!({"bot": "quick"})).await.unwrap()["status"], "completed");
    backlog_comes_to(&site, 0, 298).await;
    assert_eq!(runs(&red, "running").await.len(), 2);
}

#[tokio::test]
async fn priority_orders_the_line_and_resumes_and_releases_join_it() {
    let (site, gate) = gated().await;
    let (api, _runner) = (site.api(), runner(&site, "4").await);
    site.json(0, "limits set --running 1").await;
    let paused = api.run(&json!({"bot": "asks"})).await.unwrap();
    site.json(0, "hold --bot quick").await;
    let held = api.launch(&json!({"bot": "quick"})).await.unwrap();
    api.launch(&job("first")).await.unwrap();
    let mut inside = gate.visitor().await;

    for priority in ["low", "normal", "high"] {
        api.launch(&with(job(priority), "priority", priority)).await.unwrap();
    }
    site.json(0, "release --bot quick").await;
    site.json(0, "limits set --queued 4").await;
    let resume = format!("runs resume {} --answer go=true --detach", id(&paused));
    site.refused("queue_full", &resume).await;
    site.json(0, "limits set --queued 5").await;
    assert_eq!(site.json(0, &resume).await["reason"]["code"], "tenant_limit");
    let is_in_line = || async {
        (api.show(&held).await.unwrap()["reason"]["code"] == "tenant_limit").then_some(())
    };
    until("the released run to join the line", is_in_line).await.unwrap();

    for priority in ["high", "normal", "low"] {
        inside.release(0).await;
        inside = gate.visitor().await;
        assert_eq!(inside.said, priority);
    }
    assert_eq!(runs(api, "completed").await.len(), 5);
}

#[tokio::test]
async fn a_recovered_run_and_an_urgent_one_pass_the_backlog() {
    let (site, gate) = gated().await;
    let (api, lost) = (site.api(), runner(&site, "1").await);
    let recovered = api.launch(&job("recovered")).await.unwrap();
    let _killed = gate.visitor().await;
    drop(lost);
    done(api.post("/api/runs/batch", &json!({"launches": vec![job("backlog"); 20]})).await);
    api.launch(&with(job("urgent"), "priority", "high")).await.unwrap();
    let is_queued =
        || async { (api.show(&recovered).await.unwrap()["status"] == "queued").then_some(()) };
    until("the run to be recovered", is_queued).await.unwrap();

    let (_runner, mut first) = (runner(&site, "1").await, Vec::new());
    for _ in 0..5 {
        let visitor = gate.visitor().await;
        first.push(visitor.said.clone());
        visitor.release(0).await;
    }
    assert_mentions(first.join(" "), &["recovered", "urgent"]);
}

#[tokio::test]
async fn a_key_is_exact_on_two_publishers_under_each_policy() {
    let (site, gate) = gated().await;
    let mut second = site.settings().start_publisher().await.unwrap();
    let (api, _runner) = (site.api(), runner(&site, "8").await);
    let apis = [api, second.api()];

    let skipping = at_once(apis, 12, &keyed(job("old"), "skip")).await;
    let (made, skipped): (Vec<_>, Vec<_>) = skipping.iter().partition(|reply| reply.status == 202);
    assert_eq!(made.len(), 1);
    assert!(
        skipped.iter().all(|reply| reply.status == 409 && id(&reply.body) == id(&made[0].body))
    );
    let _old = gate.visitor().await;

    let replacing = at_once(apis, 12, &keyed(json!({"bot": "asks"}), "replace")).await;
    let newest = replacing.iter().map(|reply| id(&reply.body)).max().unwrap();
    assert_eq!(api.wait(newest).await.unwrap()["status"], "paused");
    let replaced = || async { Some(runs(api, "cancelled").await).filter(|runs| runs.len() == 12) };
    let replaced = until("all the others to be cancelled", replaced).await.unwrap();
    assert!(replaced.iter().all(|run| run["reason"]["code"] == "REPLACED"));

    let queueing = at_once(apis, 12, &keyed(json!({"bot": "quick"}), "queue")).await;
    site.json(0, &format!("runs cancel {newest}")).await;
    second.kill();
    let ended = join_all(queueing.iter().map(async |r| api.wait(id(&r.body)).await.unwrap())).await;
    assert!(ended.iter().all(|run| run["status"] == "completed"));
    assert_eq!(most_at_once(&ended), 1);
}

#[tokio::test]
async fn an_automatic_retry_goes_before_those_that_wait_for_its_key() {
    let (site, gate) = gated().await;
    let (api, _runner) = (site.api(), runner(&site, "4").await);
    let retried = with(keyed(job("retried"), "queue"), "retry", json!({"retries": 1}));
    api.launch(&retried).await.unwrap();
    let failing = gate.visitor().await;
    let next = api.launch(&keyed(job("next"), "queue")).await.unwrap();
    // Lets the look that follows its launch pass.
    api.run(&json!({"bot": "quick"})).await.unwrap();
    failing.release(1).await;
    let again = gate.visitor().await;
    assert_eq!(again.said, "retried");
    assert_eq!(api.show(&next).await.unwrap()["reason"]["code"], "concurrency_key");
    again.release(0).await;
    assert_eq!(gate.visitor().await.said, "next");
}

#[tokio::test]
async fn a_deadline_outlives_every_publisher() {
    let cluster = Cluster::shared().await.unwrap();
    let (first, _runner) =
        tokio::try_join!(cluster.start_publisher(), cluster.start_runner()).unwrap();
    let asks = |timeout: &str| json!({"source": ASKS, "pause_timeout": timeout});
    let patient = first.api().run(&asks("3days")).await.unwrap();
    let forgotten = first.api().run(&keyed(asks("3s"), "queue")).await.unwrap();
    let next =
        first.api().launch(&keyed(json!({"source": one_tool("true")}), "queue")).await.unwrap();
    drop(first);

    let publisher = cluster.start_publisher().await.unwrap();
    assert_eq!(publisher.api().wait(&next).await.unwrap()["status"], "completed");
    assert_eq!(publisher.api().show(id(&forgotten)).await.unwrap()["status"], "timed_out");
    assert_eq!(publisher.api().show(id(&patient)).await.unwrap()["status"], "paused");
}

#[tokio::test]
async fn bad_limits_and_launch_options_are_refused_by_name() {
    let (site, _gate) = gated().await;
    let set = |body: Value| Reply::to(site.api().request(Method::PATCH, "/api/limits").json(&body));
    let pools = |count| Vec::from_iter((0..count).map(|n| format!("p{n}")));
    for (field, value) in [
        ("running", json!(10_001)),
        ("running", json!(-1)),
        ("queued", json!(1_000_001)),
        ("queued", json!("many")),
        ("pools", json!([])),
        ("pools", json!(pools(33))),
    ] {
        let message = assert_refused(set(json!({field: value})).await, 400, "invalid_request");
        assert_mentions(message, &[field]);
    }
    done(set(json!({"running": 10_000, "queued": 1_000_000, "pools": pools(32)})).await);
    for (field, value) in [
        ("priority", json!("top")),
        ("pause_timeout", json!("0s")),
        ("pause_timeout", json!("soon")),
        ("concurrency", json!({"key": ""})),
        ("concurrency", json!({"key": "a\nb"})),
        ("concurrency", json!({"key": "k".repeat(257)})),
    ] {
        let reply = site.api().post("/api/runs", &with(job("x"), field, value)).await;
        assert_mentions(assert_refused(reply, 400, "invalid_request"), &[field]);
    }
    let longest = with(job("x"), "concurrency", json!({"key": "k".repeat(256)}));
    site.api().launch(&longest).await.unwrap();
}

async fn a_paused_run_keeps_its_key_and_each_policy_meets_it(site: Site) {
    site.write("asks/main.bot", ASKS);
    site.write("quick/main.bot", one_tool("true"));
    let paused = site.json(3, "run asks --concurrency-key k").await;
    let skip = "run quick --concurrency-key k --concurrency-policy skip";
    assert_mentions(site.refused("concurrency_key_busy", skip).await, &[id(&paused)]);
    site.json(0, "run quick --concurrency-key other").await;

    let waiting = site.json(0, "launch quick --concurrency-key k").await;
    let shown = site.json(0, &format!("runs show {}", id(&waiting))).await;
    assert_mentions(&shown["reason"], &["concurrency_key", id(&paused)]);
    site.json(0, &format!("runs resume {} --answer go=true", id(&paused))).await;
    site.json(0, &format!("runs wait {}", id(&waiting))).await;

    let replacing =
        site.json(0, "run quick --concurrency-key k --concurrency-policy replace").await;
    let paused = site.json(3, "run asks --concurrency-key k").await;
    let replay = site.json(0, &format!("runs replay {} --detach", id(&replacing))).await;
    assert_eq!(replay["reason"]["code"], "concurrency_key");
    let newest = site.json(0, "run quick --concurrency-key k --concurrency-policy replace").await;
    for replaced in [paused, replay] {
        let shown = site.json(0, &format!("runs show {}", id(&replaced))).await;
        assert_mentions(&shown["reason"], &["REPLACED", id(&newest)]);
    }
}

async fn a_pause_ends_at_its_deadline_and_frees_its_key(site: Site) {
    site.write("asks/main.bot", ASKS);
    site.write("quick/main.bot", one_tool("true"));
    let asked = site.json(3, "run asks --concurrency-key k --pause-timeout 3s --retries 2").await;
    site.json(0, "run quick --concurrency-key k").await;
    let ended = site.json(0, &format!("runs show {}", id(&asked))).await;
    assert_eq!((&ended["status"], &ended["retried_as"]), (&json!("timed_out"), &Value::Null));
    assert_mentions(&ended["reason"], &["PAUSE_TIMEOUT", "3s"]);
}

async fn limits_and_pools_are_set_and_obeyed(site: Site) {
    site.write("quick/main.bot", one_tool("true"));
    site.json(0, "tenants create red").await;
    assert_eq!(site.json(0, "limits show").await["running"], "unlimited");
    let defaults = json!({
        "tenant": "red", "running": 32, "queued": 10_000, "pools": ["default"],
        "daily_cost_usd": "unlimited",
    });
    assert_eq!(site.json(0, "--tenant red limits show").await, defaults);
    site.refused("pool_forbidden", "--tenant red launch quick --pool gpu").await;
    let ran = site.json(0, "--tenant red run quick").await;

    site.json(0, "limits set --defaults --queued 1").await;
    site.json(0, "--tenant red limits set --pools red,gpu").await;
    assert_mentions(site.text(0, "limits list").await.stdout, &["(defaults)", "red,gpu"]);
    site.refused("pool_forbidden", &format!("--tenant red runs replay {}", id(&ran))).await;
    let queued = site.json(0, "--tenant red launch quick").await;
    assert_eq!(queued["pool"], "red");
    site.refused("queue_full", "--tenant red launch quick --pool gpu").await;
    site.json(0, &format!("--tenant red runs cancel {}", id(&queued))).await;
    site.json(0, "--tenant red launch quick --pool gpu").await;

    assert_eq!(site.json(0, "--tenant red limits reset").await["pools"], json!(["default"]));
    let audit = site.json(0, "--tenant red audit list --target red").await;
    assert_eq!(column(&audit["audit"], "action")[..2], ["limits.reset", "limits.set"]);
}
