//! Cancelling, resuming and retrying by filter.

use std::collections::BTreeSet;

use botferry_harness::until;
use botferry_tests::{Gate, Site, assert_mentions, column, id, on_both, one_tool, result};
use futures::{StreamExt as _, stream};
use serde_json::{Value, json};

on_both!(
    a_filter_picks_its_runs_and_a_dry_run_changes_none,
    an_ended_run_is_continued_once,
    a_resume_chooses_its_code_and_answers_no_question,
);

fn run_ids(report: &Value) -> Vec<&str> {
    column(&report["runs"], "run_id")
}

async fn a_filter_picks_its_runs_and_a_dry_run_changes_none(site: Site) {
    site.write("one/main.bot", one_tool("echo one"));
    site.write("two/main.bot", one_tool("echo two"));
    site.write("one/side.bot", one_tool("echo side"));
    let done = site.json(0, "run one").await;
    let old = site.json(0, "launch one --pool idle").await;
    let other = site.json(0, "launch two --pool idle").await;
    let new = site.json(0, "launch one/side.bot --pool idle").await;
    // A run's id is made a moment before its `created_at`.
    let millis = u64::from_str_radix(&id(&other)[..13].replace('-', ""), 16).unwrap();
    let middle =
        mongodb::bson::DateTime::from_millis(millis as i64).try_to_rfc3339_string().unwrap();
    let picks = [
        ("--bot one".into(), vec![&new, &old]),
        ("--bot one/side.bot".into(), vec![&new]),
        (format!("--snapshot {}", other["snapshot"].as_str().unwrap()), vec![&other]),
        (format!("--since {middle}"), vec![&new, &other]),
        (format!("--until {middle}"), vec![&old]),
        ("--since 2h --status queued --reason no_runner".into(), vec![&new, &other, &old]),
        ("--until 2h".into(), vec![]),
        ("--reason parked".into(), vec![]),
        ("--epoch 0".into(), vec![]),
    ];
    for (filter, runs) in picks {
        let report = site.json(0, &format!("runs cancel {filter} --dry-run")).await;
        assert_eq!(run_ids(&report), Vec::from_iter(runs.into_iter().map(id)), "{filter}");
    }
    let refused = site.json(1, "runs cancel --status completed --epoch 0").await;
    assert_eq!(run_ids(&refused), [id(&done)]);
    assert_eq!(refused["runs"][0]["refusal"]["error_code"], "run_ended");

    let printed = site.text(0, "runs cancel --bot one").await;
    assert_mentions(printed.stdout, &[id(&old), id(&new), "cancelled"]);
    let runs = site.json(0, "runs list").await;
    assert_eq!(column(&runs["runs"], "status"), ["cancelled", "queued", "cancelled", "completed"]);

    for words in ["cancel", "resume --force", "retry --dry-run", "cancel --since 1h --until 2h"] {
        site.refused("invalid_request", &format!("runs {words}")).await;
    }
    assert_mentions(site.refused("invalid_request", "runs cancel --since soon").await, &["since"]);
    let one = id(&other);
    for words in [format!("cancel {one} --bot one"), format!("cancel {one} --dry-run")] {
        site.refused("invalid_usage", &format!("runs {words}")).await;
    }
    site.refused("invalid_usage", "runs resume --bot one --answer ok=true").await;
}

async fn an_ended_run_is_continued_once(site: Site) {
    site.write("broken/main.bot", one_tool("exit 1"));
    let automatic = site.json(1, "run broken --retries 1 --backoff 1ms").await;
    let by_hand = site.json(1, "run broken").await;
    let last = site.json(1, &format!("runs retry {}", id(&by_hand))).await;
    // The runs made below must not fail, and so become matches, while the commands race.
    site.text(0, "hold --bot broken").await;

    let dry = site.json(0, "runs retry --bot broken --dry-run").await;
    assert_eq!(dry["counts"], json!({"eligible": 2, "already_continued": 2}));
    let (retry, resume) = tokio::join!(
        site.json(0, "runs retry --bot broken"),
        site.json(0, "runs resume --status failed")
    );
    assert_eq!(column(&retry["runs"], "continued_as"), column(&resume["runs"], "continued_as"));
    let again = site.json(0, "runs retry --bot broken").await;
    assert_eq!(again["counts"], json!({"already_continued": 4}));

    let queued = site.json(0, "runs list --status queued").await;
    let parents = queued["runs"].as_array().unwrap().iter();
    let parents = parents.map(|run| run["lineage"]["parent_run_id"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(parents), [id(&automatic), id(&last)].into());
    assert_eq!(site.run_count().await, 6);
}

async fn a_resume_chooses_its_code_and_answers_no_question(site: Site) {
    for bot in ["kept", "fixed"] {
        site.write(&format!("{bot}/main.bot"), one_tool("exit 1"));
        site.json(1, &format!("run {bot}")).await;
        site.write(&format!("{bot}/main.bot"), one_tool("echo mended"));
    }
    let asks =
        "dsl: 2\nhuman ask:\n  instructions: \"Go?\"\nworkflow w:\n  entry: ask\n  ask -> done\n";
    site.write("asks/main.bot", asks);
    site.json(3, "run asks").await;

    for words in ["runs resume --since 1h --dry-run", "runs resume --since 1h"] {
        let report = site.json(1, words).await;
        let runs = report["runs"].as_array().unwrap().iter();
        let codes = Vec::from_iter(runs.map(|run| &run["refusal"]["error_code"]));
        assert_eq!(codes, ["run_asks", "workflow_changed", "workflow_changed"]);
    }
    let continued = async |status, words| {
        let report = site.json(0, words).await;
        site.json(status, &format!("runs wait {}", column(&report["runs"], "continued_as")[0]))
            .await
    };
    assert_eq!(continued(1, "runs resume --bot kept --frozen").await["status"], "failed");
    assert_eq!(result(&continued(0, "runs resume --bot fixed --force").await, "step"), "mended");
}

#[tokio::test]
async fn many_runs_take_pages_and_none_is_missed_or_repeated() {
    const RUNS: usize = 501;
    let site = Site::without_runner().await;
    let (api, launch) = (site.api(), json!({"source": one_tool("echo ran")}));
    let launches = stream::iter(0..RUNS).map(|_| async { api.launch(&launch).await.unwrap() });
    let launched: BTreeSet<_> = launches.buffer_unordered(32).collect().await;

    let request = json!({"filter": {"status": "queued"}, "dry_run": true});
    let page = api.post("/api/bulk/cancel", &request).await.unwrap().body;
    assert_eq!((run_ids(&page).len(), page["next_cursor"].is_string()), (RUNS - 1, true));
    let cancelled = site.json(0, "runs cancel --since 1h").await;
    assert_eq!(run_ids(&cancelled), Vec::from_iter(launched.iter().rev()));
    for outcome in ["continued", "already_continued"] {
        assert_eq!(site.json(0, "runs retry --since 1h").await["counts"], json!({outcome: RUNS}));
    }
    for wrong in
        [json!({"cursor": "x.y"}), json!({"force": true}), json!({"filter": {"pool": "a"}})]
    {
        let mut request = request.clone();
        request.as_object_mut().unwrap().extend(wrong.as_object().unwrap().clone());
        assert_eq!(api.post("/api/bulk/cancel", &request).await.unwrap().status, 400, "{wrong}");
    }
}

#[tokio::test]
async fn a_running_run_is_cancelled_and_its_child_is_not_listed() {
    let (site, gate) = (Site::cluster().await, Gate::open().await);
    site.write("kit/child.bot", one_tool(&gate.visit("here")));
    let parent = "dsl: 2\nsubbot part:\n  source: \"child.bot\"\nworkflow w:\n  entry: part\n  part -> done\n";
    site.write("kit/main.bot", parent);
    let run = site.json(0, "launch kit").await;
    let _visitor = gate.visitor().await;
    until("the child's row", || async { (site.run_count().await == 2).then_some(()) })
        .await
        .unwrap();

    let report = site.json(0, "runs cancel --epoch 0").await;
    assert_eq!((run_ids(&report), &report["counts"]), (vec![id(&run)], &json!({"cancelling": 1})));
    assert_eq!(site.api().wait(id(&run)).await.unwrap()["status"], "cancelled");
}
