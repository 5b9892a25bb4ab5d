//! Schedulers that call at least once, and batches.

use std::collections::BTreeSet;

use botferry_harness::{Api, Reply};
use botferry_tests::{Site, id, one_tool};
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

async fn send(api: &Api, path: &str, headers: &[(&str, &str)], body: &Value) -> Reply {
    let request = api.request(Method::POST, path).json(body);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    Reply::to(request).await.unwrap()
}

async fn site() -> Site {
    let site = Site::without_runner().await;
    site.write("job/main.bot", one_tool("true"));
    site
}

#[tokio::test]
async fn fifty_calls_with_one_key_on_two_publishers_make_one_run_and_one_row() {
    let site = site().await;
    let second = site.settings().start_publisher().await.unwrap();
    let (apis, body) = ([site.api(), second.api()], json!({"bot": "job"}));
    let calls = (0..50).map(|n| send(apis[n % 2], "/api/runs", &[("idempotency-key", "k")], &body));
    let replies = join_all(calls).await;
    let with_status = |status| replies.iter().filter(|reply| reply.status == status).count();
    assert_eq!((with_status(202), with_status(200)), (1, 49));
    assert_eq!(replies.iter().map(|reply| id(&reply.body)).collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(site.run_count().await, 1);
    let audit = site.json(0, "audit list").await;
    let [row] = &audit["audit"].as_array().unwrap()[..] else { panic!("{audit:#}") };
    assert_eq!(
        (&row["action"], &row["target"]),
        (&json!("run.launched"), &replies[0].body["run_id"])
    );
    let repeats = site.json(0, "audit invocations --outcome deduplicated --limit 99").await;
    assert_eq!(repeats["invocations"].as_array().unwrap().len(), 49);
}

#[tokio::test]
async fn a_key_in_the_body_is_the_header_s_and_the_order_of_fields_does_not_count() {
    let site = site().await;
    let first = json!({"bot": "job", "budget": {"max_duration": "1h", "max_iterations": 9}});
    let again = json!({
        "idempotency_key": "k", "budget": {"max_iterations": 9, "max_duration": "1h"}, "bot": "job",
    });
    let key = [("idempotency-key", "k")];
    assert_eq!(send(site.api(), "/api/runs", &key, &first).await.status, 202);
    assert_eq!(send(site.api(), "/api/runs", &[], &again).await.status, 200);
    assert_eq!(send(site.api(), "/api/runs", &key, &again).await.status, 400);
    let reserved = json!({"bot": "job", "idempotency_key": "batch\n0\nk"});
    assert_eq!(send(site.api(), "/api/runs", &[], &reserved).await.status, 400);
}

#[tokio::test]
async fn a_cloud_scheduler_firing_runs_once_and_a_forced_run_swallows_none() {
    let site = site().await;
    let fire = async |time: jiff::Timestamp| {
        let time = time.to_string();
        let headers =
            [("x-cloudscheduler-jobname", "job"), ("x-cloudscheduler-scheduletime", &time)];
        send(site.api(), "/api/runs", &headers, &json!({"bot": "job"})).await.status
    };
    let (now, hour) = (jiff::Timestamp::now(), jiff::SignedDuration::from_hours(1));
    assert_eq!([fire(now - hour).await, fire(now - hour).await, fire(now).await], [202, 200, 202]);
    // Had the first forced run taken the next firing's key, the second would be a repeat too.
    assert_eq!([fire(now + hour).await, fire(now + hour).await], [202, 202]);
}

#[tokio::test]
async fn a_batch_answers_for_each_launch_and_is_safe_to_repeat() {
    let site = site().await;
    let mut launches: Vec<_> = (0..200)
        .map(|n| json!({"bot": "job", "labels": {"n": format!("{n}"), "of": "a,b"}}))
        .collect();
    launches[7] = json!({"bot": "absent"});
    let (batch, key) = (json!({"launches": launches}), [("idempotency-key", "night")]);
    for made in [202, 200] {
        let reply = send(site.api(), "/api/runs/batch", &key, &batch).await.success().unwrap();
        for (n, result) in reply["results"].as_array().unwrap().iter().enumerate() {
            if n == 7 {
                assert_eq!(result["refusal"]["error_code"], "bot_not_found");
            } else {
                assert_eq!(result["status"], made);
                assert_eq!(result["run"]["labels"]["n"], n.to_string());
            }
        }
        assert_eq!(site.run_count().await, 199);
    }
    site.write_local("batch.json", format!("\u{feff}{batch:#}").replace('\n', "\r\n"));
    let repeated = site.text(1, "batch batch.json --idempotency-key night").await.stdout;
    assert_eq!(repeated.lines().filter(|line| line.contains(" 200 ")).count(), 199, "{repeated}");
    let listed = site.json(0, "runs list --label of=a,b --label n=12").await;
    let [run] = &listed["runs"].as_array().unwrap()[..] else { panic!("{listed:#}") };
    assert_eq!(run["labels"]["n"], "12");

    let oversized = json!({"launches": vec![json!({"bot": "job"}); 1001]});
    let misspelt = json!({"launches": [{"bot": "job"}, {"bot": "job", "varz": {}}]});
    for (batch, mention) in [(oversized, "1000"), (misspelt, "launches[1].varz")] {
        let reply = send(site.api(), "/api/runs/batch", &[], &batch).await;
        assert!(reply.status == 400 && reply.body.to_string().contains(mention), "{reply:?}");
    }
    assert_eq!(site.run_count().await, 199);
}
