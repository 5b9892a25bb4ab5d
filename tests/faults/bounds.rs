//! A tool without measure harms only its own run, and logs are live and bounded.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::stage::*;

/// Runs `command` beside another run, which must not notice.
async fn beside_a_bystander(stage: &Stage, command: &str, status: &str) -> Value {
    let runner = stage.runner().await;
    let bystander = stage.launch_chain(&THREE_STEPS).await;
    let second = stage.held("second").await;

    let run = stage.settles(&stage.launch_chain(&[("greedy", command)]).await, status).await;

    assert_eq!(attempts(&run), 1);
    assert_eq!(attempts(&stage.finishes_three_steps(&bystander, second).await), 1);
    assert!(attempt_directories(runner.scratch()).is_empty());
    run
}

#[tokio::test]
async fn a_tool_that_prints_without_end_fails_only_its_own_run() {
    for command in ["yes", "yes >&2"] {
        let stage = Stage::new().await;

        let run = beside_a_bystander(&stage, command, "failed").await;

        assert_eq!(run["reason"]["code"], "OUTPUT_TOO_LARGE");
        let logs = stage.list(&id_of(&run), "logs").await;
        let logged: String = logs.iter().map(|log| text(&log["text"])).collect();
        assert!((1 << 20..2 << 20).contains(&logged.len()), "{} bytes", logged.len());
        assert!(logged.contains("bytes left out"));
    }
}

#[tokio::test]
async fn a_tool_that_fills_its_workspace_fails_only_its_own_run() {
    // One is stopped while it runs, and the other is refused when it ends.
    for command in ["truncate -s 3G hoard; ask never", "truncate -s 3G hoard"] {
        let run = beside_a_bystander(&Stage::new().await, command, "failed").await;

        assert_eq!(run["reason"]["code"], "WORKSPACE_TOO_LARGE");
        assert!(text(&run["reason"]["message"]).contains("hoard"));
    }
}

#[tokio::test]
async fn processes_that_a_tool_forks_away_end_with_its_run() {
    const FORKS: usize = 100;
    let stage = Stage::new().await;
    let fork = format!(
        "export -f call ask; for n in $(seq {FORKS}); do (setsid bash -c 'ask fork' &); done; \
         ask parent"
    );
    let run = beside_a_bystander(&stage, &fork, "failed");
    let forks = async {
        let mut forks = Vec::new();
        for _ in 0..FORKS {
            forks.push(stage.held("fork").await);
        }
        stage.held("parent").await.fail().await;
        forks
    };

    let (_, forks) = tokio::join!(run, forks);

    assert!(forks.iter().all(|fork| fork.is_gone()));
}

#[tokio::test]
async fn logs_stop_at_their_limit_and_the_run_goes_on() {
    const LOG_MEBIBYTES_MAX: usize = 64;
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let nodes: Vec<String> = (0..LOG_MEBIBYTES_MAX + 2).map(|n| format!("talk{n}")).collect();
    let mebibyte = "head -c 1048576 /dev/zero | tr -c x x >&2";
    let steps: Vec<Step> = nodes.iter().map(|node| (node.as_str(), mebibyte)).collect();

    let run_id = stage.launch_chain(&steps).await;

    stage.settles(&run_id, "completed").await;
    let events = stage.list(&run_id, "events").await;
    let logged = events.iter().filter_map(|event| event["data"]["text"].as_str()).map(str::len);
    assert!((LOG_MEBIBYTES_MAX - 1..=LOG_MEBIBYTES_MAX).contains(&(logged.sum::<usize>() >> 20)));
    assert_eq!(events.iter().filter(|event| event["data"]["code"] == "LOGS_FULL").count(), 1);
}

#[tokio::test]
async fn logs_are_followed_live_and_outlive_the_runner() {
    let stage = Stage::new().await;
    let mut doomed = stage.short_lived_runner().await;
    let run_id = stage.launch_chain(&[("talk", "echo early; ask talk; echo late >&2")]).await;
    let mut follow = stage.cluster.remote_cli(&stage.publisher).unwrap();
    follow.args(["runs", "logs", &run_id, "--follow"]).stdout(Stdio::piped());
    let mut follow = follow.spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    let mut next = async || in_time(lines.next_line()).await;

    let interrupted = stage.held("talk").await;
    assert!(next().await.unwrap().ends_with("early"));
    assert!(!interrupted.is_gone());
    doomed.kill();
    let _heir = stage.runner().await;
    let repeated = stage.held("talk").await;
    assert!(next().await.unwrap().ends_with("early"));
    repeated.release().await;
    assert!(next().await.unwrap().ends_with("late"));

    assert_eq!(next().await, None);
    assert!(follow.wait().await.unwrap().success());
    let logs = stage.list(&run_id, "logs").await;
    assert_eq!(
        String::from_iter(logs.iter().map(|log| text(&log["text"]))),
        "early\nearly\nlate\n"
    );
}
