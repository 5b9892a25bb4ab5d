//! What keeps a large fleet and a long run cheap, counted and not timed.

use std::collections::BTreeMap;

use botferry_harness::{Cluster, Witness};
use botferry_tests::{Profile, Site, id, on_both, one_tool, operations};
use futures::future::try_join_all;
use mongodb::bson::{Document, doc};
use serde_json::json;

on_both!(an_audit_filter_finds_a_row_behind_any_number_of_launches);

#[tokio::test]
async fn a_run_is_three_writes_of_its_own_document_and_no_other() {
    const RUNS: usize = 60;
    let site = Site::cluster().await;
    site.write("job/main.bot", one_tool("/bin/true"));
    let launch = |n: usize| json!({"bot": "job", "idempotency_key": n.to_string()});
    site.api().run(&launch(RUNS)).await.unwrap();

    let (profile, began) = (Profile::start(site.settings()).await, std::time::Instant::now());
    let mut expected = BTreeMap::new();
    for n in 0..RUNS {
        let run = site.api().run(&launch(n)).await.unwrap();
        assert_eq!(run["status"], "completed");
        expected.insert(format!("runs default/{}", id(&run)), 3);
    }
    let mut counts = BTreeMap::<_, u64>::new();
    for write in profile.writes().await.iter().filter(|write| write.is_applied) {
        *counts.entry(format!("{} {}", write.collection, write.id)).or_default() += 1;
    }

    // A process renews and describes its own lease by the clock, however many runs it has.
    let by_the_clock = 2 * (began.elapsed().as_secs() + 1);
    counts.retain(|document, count| !document.starts_with("leases ") || *count > by_the_clock);
    counts.retain(|document, count| document != "records _platform/bucket/use" || *count > 1);
    assert!(counts.keys().eq(expected.keys()), "{counts:#?}");
    // A run that waits or lasts gets one more: for its message's confirm, or for its progress.
    let plain = counts.values().filter(|count| **count == 3).count();
    assert!(
        plain > RUNS / 2 && counts.values().all(|count| (3..=5).contains(count)),
        "{counts:#?}"
    );
}

#[tokio::test]
async fn operations_are_listed_without_reading_long_logs() {
    let site = Site::cluster().await;
    let talk = "  command: `head -c 100000 /dev/zero | tr -c x x >&2`\n";
    let source = format!(
        "tool one:\n{talk}tool two:\n{talk}tool three:\n  command: `true`\n\
         workflow w:\n  entry: one\n  one -> two -> three -> done\n"
    );
    let run = site.api().run(&json!({"source": source})).await.unwrap();

    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    let segments = client.default_database().unwrap().collection::<Document>("segments");
    let removal = segments.delete_many(doc! {"body": {"$regex": "x{20000}"}});
    assert!(removal.await.unwrap().deleted_count >= 2);

    let list =
        async |name| site.api().get(&format!("/api/runs/{}/{name}", id(&run))).await.unwrap();
    assert_eq!(operations(&site.api().show(id(&run)).await.unwrap()), ["one", "two", "three"]);
    assert_eq!(operations(&list("operations").await.body), ["one", "two", "three"]);
    assert_eq!(list("logs").await.body["error_code"], "record_unreadable");
}

async fn an_audit_filter_finds_a_row_behind_any_number_of_launches(site: Site) {
    for bot in ["rare", "common"] {
        site.write(&format!("{bot}/main.bot"), one_tool("true"));
    }
    site.json(0, "hold --bot other").await;
    site.refused("bot_not_found", "launch absent").await;
    let old = site.json(0, "launch rare").await;
    let launch = json!({"bot": "common", "pool": "nobody"});
    site.write_local("batch.json", json!({"launches": vec![launch; 420]}).to_string());
    for _ in 0..5 {
        site.json(0, "batch batch.json").await;
    }

    for (command, list, field, value) in [
        ("list --action hold.set", "audit", "action", "hold.set"),
        (&format!("list --target {}", id(&old)), "audit", "id", id(&old)),
        ("invocations --outcome refused", "invocations", "bot", "absent"),
        ("invocations --bot rare", "invocations", "run_id", id(&old)),
    ] {
        let page = site.json(0, &format!("audit {command}")).await;
        assert_eq!(botferry_tests::column(&page[list], field), [value], "{command}");
        assert!(page["next_cursor"].is_null(), "{command}");
    }
    let past = site.json(0, &format!("audit list --target {0} --cursor {0}", id(&old))).await;
    assert_eq!(past["audit"], json!([]));
}

#[tokio::test]
async fn a_runner_is_not_held_to_its_soft_limit_on_open_files() {
    const RUNS: usize = 24;
    let (cluster, witness) = (Cluster::shared().await.unwrap(), Witness::start().await.unwrap());
    let publisher = cluster.start_publisher().await.unwrap();
    let mut settings = cluster.runner().unwrap().env("BOTFERRY_SLOTS", RUNS.to_string());
    let settings = settings.command();
    let mut shell = std::process::Command::new("bash");
    shell.args(["-c", "ulimit -Sn 64 && exec \"$0\""]).arg(settings.get_program()).env_clear();
    shell.envs(settings.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let log = cluster.directory.join("runner.log");
    let _runner = botferry_harness::Process::spawn_logged(&mut shell, &log).unwrap();

    let launch = json!({"source": one_tool(&format!("{}\nask live", witness.script()))});
    let launches = (0..RUNS).map(|_| publisher.api().launch(&launch));
    let run_ids = try_join_all(launches).await.unwrap();
    for tool in try_join_all((0..RUNS).map(|_| witness.held("live"))).await.unwrap() {
        tool.release().await;
    }
    for run_id in run_ids {
        let run = publisher.api().wait(&run_id).await.unwrap();
        assert_eq!(run["status"], "completed");
        assert_eq!(run["attempts"].as_array().unwrap().len(), 1);
    }
}
