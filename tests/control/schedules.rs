//! Schedules fire once, and say why when they make no run.

use std::{collections::BTreeSet, process::Stdio};

use botferry_harness::{Api, Cluster, Process, Proxy, until};
use botferry_tests::{Gate, Site, assert_mentions, column, on_both, one_tool, result, write_file};
use serde_json::{Value, json};

use crate::callbacks::ASKS;

on_both!(a_schedule_is_checked_kept_changed_and_removed, overlap_skips_replaces_or_allows);

const EVERY_SECOND: &str = "* * * * * *";

fn dated_bot() -> String {
    one_tool("echo {{vars.at}}") + "vars:\n  at: string = \"\"\n  n: int = 0\n"
}

async fn create(api: &Api, mut schedule: Value) {
    (schedule["name"], schedule["launch"]) = ("s".into(), json!({"bot": "job"}));
    api.post("/api/schedules", &schedule).await.unwrap().success().unwrap();
}

async fn act(api: &Api, action: &str, body: Value) -> Value {
    api.post(&format!("/api/schedules/s/{action}"), &body).await.unwrap().success().unwrap()
}

/// The oldest first, once they are as wanted.
async fn occurrences(api: &Api, wanted: impl Fn(&[Value]) -> bool) -> Vec<Value> {
    let probe = || async {
        let page = api.get("/api/schedules/s/occurrences?limit=1000").await.ok()?.success().ok()?;
        let list: Vec<_> = page["occurrences"].as_array()?.iter().rev().cloned().collect();
        wanted(&list).then_some(list)
    };
    until("the occurrences", probe).await.unwrap()
}

fn all_decided(occurrences: &[Value]) -> bool {
    occurrences.iter().all(|occurrence| occurrence["status"] != "pending")
}

fn run_of(occurrence: &Value) -> &str {
    occurrence["runs"][0]["run_id"].as_str().unwrap_or_else(|| panic!("{occurrence:#}"))
}

fn second(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

async fn a_schedule_is_checked_kept_changed_and_removed(site: Site) {
    site.write_local("my/job/main.bot", dated_bot());
    let create = "schedules create s my/job --cron @daily";
    site.refused("bot_not_found", "schedules create s absent --cron @daily").await;
    for (code, flags, mention) in [
        ("invalid_var", "--var n=x", "`n`"),
        ("unknown_var", "--time-var day", "day"),
        ("invalid_request", "--time-zone Mars/Olympus", "Mars/Olympus"),
        ("invalid_request", "--grace 1s", "at least 2s"),
        ("invalid_request", "--idempotency-key k", "idempotency key"),
    ] {
        assert_mentions(site.refused(code, &format!("{create} {flags}")).await, &[mention]);
    }
    let flags = "--time-zone Europe/Paris --time-var at --var n=3";
    assert_mentions(site.text(0, &format!("{create} {flags}")).await.stdout, &["Europe/Paris"]);
    site.refused("schedule_exists", create).await;

    let preview = site.json(0, "schedules preview s --after 2027-03-27T12:00:00Z --limit 2").await;
    assert_eq!(preview["times"], json!(["2027-03-28T00:00:00+01:00", "2027-03-29T00:00:00+02:00"]));
    site.refused("invalid_request", "schedules preview --cron often").await;
    site.refused("invalid_usage", "schedules update s --var n=4").await;
    let updated = site.json(0, "schedules update s --cron @yearly").await;
    assert_mentions(&updated["next"], &["-12-31T23:00:00"]);
    assert_eq!(updated["launch"]["vars"]["n"], "3");
    assert_eq!(site.json(0, "schedules pause s").await["next"], Value::Null);

    // The bytes were frozen when it was saved, and a paused schedule can still be triggered.
    site.write_local("my/job/main.bot", one_tool("echo edited"));
    let fired = site.json(0, "schedules trigger s").await;
    let run = site.json(0, &format!("runs wait {}", run_of(&fired))).await;
    assert_eq!(second(&result(&run, "step").into()), second(&fired["scheduled_for"]));
    assert_eq!(site.json(0, "schedules resume s").await["next"], updated["next"]);

    assert_eq!(column(&site.json(0, "schedules list").await["schedules"], "name"), ["s"]);
    site.json(0, "schedules rm s").await;
    site.refused("schedule_not_found", "schedules show s").await;
    let audit = site.json(0, "audit list --target s").await;
    let actions = ["removed", "resumed", "triggered", "paused", "updated", "created"];
    assert_eq!(column(&audit["audit"], "action"), actions.map(|done| format!("schedule.{done}")));
    let launches = site.json(0, "audit list --action run.launched").await;
    assert_eq!(launches["audit"][0]["meta"]["occurrence"], fired["id"]);
}

async fn overlap_skips_replaces_or_allows(site: Site) {
    site.write("job/main.bot", ASKS);
    site.json(0, "schedules create s job --cron @yearly").await;
    let first = site.json(0, "schedules trigger s").await;
    site.json(3, &format!("runs wait {}", run_of(&first))).await;
    let skipped = site.json(1, "schedules trigger s").await;
    assert_eq!(skipped["status"], "skipped");
    assert_mentions(&skipped["reason"], &["concurrency_key_busy"]);

    site.json(0, "schedules update s --overlap allow").await;
    let beside = site.json(0, "schedules trigger s").await;
    site.json(3, &format!("runs wait {}", run_of(&beside))).await;

    site.json(0, "schedules update s --overlap replace").await;
    let replacing = site.json(0, "schedules trigger s").await;
    site.json(3, &format!("runs wait {}", run_of(&replacing))).await;
    assert_eq!(site.json(0, &format!("runs show {}", run_of(&first))).await["status"], "cancelled");

    std::fs::remove_dir_all(site.in_catalog("job")).unwrap();
    site.json(1, "schedules trigger s").await;
    let listed = &site.json(0, "schedules occurrences s").await["occurrences"];
    assert_eq!(
        column(listed, "status"),
        ["refused", "launched", "launched", "skipped", "launched"]
    );
    assert_eq!(listed[0]["reason"]["code"], "bot_not_found");
}

/// Kills a publisher once the store has taken the request that holds `text`, and before it hears so.
async fn every_time_fires_once_with_a_publisher_killed_at(text: &str) {
    let cluster = Cluster::shared().await.unwrap();
    write_file(&cluster.catalog.join("job/main.bot"), one_tool("true"));
    let link = Proxy::to(&cluster.mongo_url).await.unwrap();
    let doomed = cluster.publisher().unwrap().env("BOTFERRY_MONGO_URL", link.url()).start();
    let (mut doomed, mut other) = tokio::try_join!(doomed, cluster.start_publisher()).unwrap();
    other.freeze();
    create(doomed.api(), json!({"cron": EVERY_SECOND, "overlap": "allow", "missed": "all"})).await;
    link.swallow_replies_from(text);
    link.swallowing().await.unwrap();
    other.thaw();
    let before = occurrences(other.api(), |list| !list.is_empty()).await.len();
    doomed.kill();

    let _rival = cluster.start_publisher().await.unwrap();
    let api = other.api();
    let fired = before + 5;
    occurrences(api, |list| list.len() > fired && all_decided(&list[..fired])).await;
    act(api, "pause", json!({})).await;
    let list = occurrences(api, all_decided).await;
    let mut times: Vec<_> = list.iter().map(|one| second(&one["scheduled_for"])).collect();
    times.sort();
    assert!(times.windows(2).all(|pair| pair[1] == pair[0] + 1), "{times:?}");
    assert!(list[..fired].iter().all(|one| one["status"] == "launched"), "{list:#?}");
    let launched = list.iter().filter(|one| one["status"] == "launched");
    let runs = api.get("/api/runs?limit=1000").await.unwrap().success().unwrap();
    let runs = BTreeSet::from_iter(column(&runs["runs"], "run_id"));
    assert_eq!(runs, launched.map(run_of).collect());
}

#[tokio::test]
async fn a_publisher_killed_as_it_records_the_time_loses_and_doubles_nothing() {
    every_time_fires_once_with_a_publisher_killed_at("commitTransaction").await;
}

#[tokio::test]
async fn a_publisher_killed_as_it_makes_the_run_loses_and_doubles_nothing() {
    every_time_fires_once_with_a_publisher_killed_at("run_queued").await;
}

#[tokio::test]
async fn a_backfill_runs_each_time_in_turn_and_tells_the_bot_which() {
    let (site, gate) = (Site::cluster().await, Gate::open().await);
    let bot = one_tool(&gate.visit("{{vars.at}}")) + "vars:\n  at: string = \"\"\n";
    site.write("job/main.bot", bot);
    let schedule =
        json!({"cron": "30 2 24-26 10 *", "time_zone": "Europe/Paris", "time_var": "at"});
    create(site.api(), schedule).await;
    let range = "--from 2020-10-24T02:30:00+02:00 --to 2020-10-26T02:30:00+01:00";
    site.json(0, &format!("schedules backfill s {range}")).await;
    occurrences(site.api(), all_decided).await;
    for time in ["24T02:30:00+02:00", "25T02:30:00+02:00", "26T02:30:00+01:00"] {
        let visitor = gate.visitor().await;
        assert_eq!(visitor.said, format!("2020-10-{time}"));
        let running = site.json(0, "runs list --status running").await;
        assert_eq!(running["runs"].as_array().unwrap().len(), 1);
        visitor.release(0).await;
    }
    assert_eq!(site.run_count().await, 3);
    let refusal =
        site.refused("invalid_request", "schedules backfill s --from 1800-01-01T00:00:00Z");
    assert_mentions(refusal.await, &["over 500"]);
}

#[tokio::test]
async fn an_outage_is_waited_out_and_a_pause_drops_what_waits() {
    let cluster = Cluster::shared().await.unwrap();
    let link = Proxy::to(&cluster.s3_endpoint).await.unwrap();
    let publisher = cluster.publisher().unwrap().env("BOTFERRY_S3_ENDPOINT", link.url());
    let site = Site::of(cluster, publisher.start().await.unwrap());
    let api = site.api();
    site.write("job/main.bot", one_tool("true"));
    create(api, json!({"cron": "@yearly"})).await;
    site.write("job/main.bot", one_tool("echo to be uploaded"));
    link.cut();
    let waiting = act(api, "trigger", json!({})).await;
    assert_eq!(waiting["status"], "pending");
    assert_eq!(waiting["reason"]["code"], "service_unavailable");
    act(api, "pause", json!({})).await;
    assert_eq!(act(api, "trigger", json!({})).await["status"], "pending");
    occurrences(api, |list| all_decided(&list[..1])).await;
    link.restore();
    let list = Value::from(occurrences(api, all_decided).await);
    assert_eq!(column(&list, "status"), ["dropped", "launched"]);
    assert_eq!(site.run_count().await, 1);
}

#[tokio::test]
async fn dev_fires_the_embedded_schedules_and_records_the_times_that_it_missed() {
    let site = Site::embedded();
    site.write("job/main.bot", dated_bot());
    let mut create = site.command("schedules create s job --json --missed skip --grace 2s --cron");
    let created = botferry_tests::Printed::by(create.arg(EVERY_SECOND)).await.exited(0);
    assert_mentions(&created.stderr, &["botferry dev"]);
    let missed_by = second(&created.json()["next"]) + 3;
    let has_passed = || async { (jiff::Timestamp::now().as_second() >= missed_by).then_some(()) };
    until("the grace to pass", has_passed).await.unwrap();
    assert_eq!(site.run_count().await, 0);

    let stdout = site.directory.join("stdout");
    let mut dev = site.command("dev --json --listen 127.0.0.1:0").into_std();
    dev.stdout(std::fs::File::create(&stdout).unwrap()).stderr(Stdio::null());
    let _dev = Process::spawn(&mut dev).unwrap();
    let announced = || async { serde_json::from_slice(&std::fs::read(&stdout).unwrap()).ok() };
    let address: Value = until("the address of `dev`", announced).await.unwrap();
    let api = Api::new(address["url"].as_str().unwrap(), address["token"].as_str().unwrap());
    let is_launched = |one: &Value| one["status"] == "launched";
    let list = occurrences(&api, |list| list.iter().any(is_launched)).await;
    assert_eq!(
        (&list[0]["status"], &list[0]["reason"]["code"]),
        (&json!("missed"), &json!("missed"))
    );
    let run = api.wait(run_of(list.iter().find(|one| is_launched(one)).unwrap())).await.unwrap();
    assert_eq!((&run["status"], &run["labels"]["schedule"]), (&json!("completed"), &json!("s")));
}
