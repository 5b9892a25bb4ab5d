//! An ended run never reopens. It is continued by a new one, which repeats no committed work.

use std::fs;

use serde_json::{Value, json};

use crate::stage::*;

const FLAKY: [Step; 2] = [
    ("build", "tell build; echo built >> trail"),
    ("ship", "ask ship && cat trail \"$BUNDLE_DIR/version\" && echo {{vars.to}}"),
];

fn write_flaky(stage: &Stage, version: &str) {
    let directory = stage.bot("flaky", &format!("vars:\n  to: string\n\n{}", chain(&FLAKY)));
    fs::write(directory.join("version"), format!("{version}\n")).unwrap();
}

async fn failed_run(stage: &Stage) -> Value {
    write_flaky(stage, "v1");
    let launch = json!({"bot": "flaky", "vars": {"to": "staging"}, "labels": {"team": "a"}});
    let run_id = stage.launch_with(launch).await;
    stage.held("ship").await.fail().await;
    stage.settles(&run_id, "failed").await
}

/// Continues `parent` through the CLI, and checks what every continuation shares.
async fn continued(stage: &Stage, parent: &Value, verb: &str, flags: &[&str]) -> Value {
    let parent_id = id_of(parent);
    let arguments = [&["runs", verb, &parent_id, "--json"], flags].concat();
    let run = tokio::select! {
        output = stage.cli(&arguments) => document(&output, 0),
        () = async {
            stage.held("ship").await.release().await;
            std::future::pending().await
        } => unreachable!(),
    };
    assert_ne!(id_of(&run), parent_id);
    assert_eq!(run["lineage"], json!({"parent_run_id": parent_id, "relation": verb}));
    assert_eq!(run["labels"], parent["labels"]);
    assert_eq!(stage.show(&parent_id).await, *parent);
    run
}

#[tokio::test]
async fn each_kind_of_continuation_is_a_new_run_on_the_bytes_that_it_records() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let failed = failed_run(&stage).await;
    write_flaky(&stage, "v2");

    let cases: [(&str, &[&str], &str, &str); 4] = [
        ("retry", &[], "v1", "staging"),
        ("resume", &["--frozen"], "v1", "staging"),
        ("resume", &["--force"], "v2", "staging"),
        ("fork", &["--var", "to=production"], "v1", "production"),
    ];
    for (verb, flags, version, to) in cases {
        let run = continued(&stage, &failed, verb, flags).await;
        assert_eq!(result(&run, "ship"), format!("built\n{version}\n{to}"), "{verb} {flags:?}");
        assert_eq!(run["snapshot"] == failed["snapshot"], version == "v1");
        assert_eq!(run["attempts"][0]["snapshot"], run["snapshot"]);
    }
    assert_eq!(stage.witness.notes(), ["build", "ship", "ship", "ship", "ship", "ship"]);

    let replay = continued(&stage, &failed, "replay", &[]).await;
    assert_eq!(result(&replay, "ship"), "built\nv1\nstaging");
    assert_eq!(stage.witness.notes()[6..], ["build", "ship"]);
}

#[tokio::test]
async fn a_changed_workflow_is_resumed_only_by_force() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    let failed = failed_run(&stage).await;
    let fixed = chain(&[FLAKY[0], ("ship", "ask ship; cat trail; echo fixed")]);
    stage.bot("flaky", &format!("vars:\n  to: string\n\n{fixed}"));

    let refusal = document(&stage.cli(&["runs", "resume", &id_of(&failed), "--json"]).await, 2);
    assert_eq!(refusal["error_code"], "workflow_changed");

    let forced = continued(&stage, &failed, "resume", &["--force"]).await;
    assert_eq!(result(&forced, "ship"), "built\nfixed");
    assert_eq!(stage.witness.notes(), ["build", "ship", "ship"]);
}

#[tokio::test]
async fn a_cancelled_run_is_resumed_inside_its_branch_and_its_child() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    stage.parallel_bot(
        "both",
        &[("b1", "tell b1; echo b1 >> branch"), ("b2", "ask b2; echo b2 >> branch")],
        &[("c1", "tell c1; echo c1 >> child"), ("c2", "ask c2; echo c2 >> child")],
    );
    let run_id = stage.launch("both").await;
    let stopped = [stage.held("b2").await, stage.held("c2").await];
    stage.steer(&run_id, "cancel").await;
    stage.settles(&run_id, "cancelled").await;

    let resumed = stage.steer(&run_id, "resume").await;
    stage.held("b2").await.release().await;
    let in_child = stage.held("c2").await;
    let child_id = in_child.call.run_id.clone();
    in_child.release().await;

    assert_eq!(result(&stage.settles(&resumed, "completed").await, "join"), "b1\nb2\nc1\nc2");
    assert_eq!(sorted(stage.witness.notes()), ["b1", "b2", "b2", "c1", "c2", "c2"]);
    assert_eq!(stage.settles(&child_id, "completed").await["lineage"]["parent_run_id"], resumed);
    stage.settles(&stopped[1].call.run_id, "cancelled").await;
}

#[tokio::test]
async fn automatic_retries_resume_from_the_checkpoint_once_each_and_then_stop() {
    let mut stage = Stage::new().await;
    let replica = stage.cluster.start_publisher().await.unwrap();
    let _runner = stage.runner().await;
    write_flaky(&stage, "v1");
    let retry = json!({"retries": 2, "backoff": "100ms"});
    let first =
        stage.launch_with(json!({"bot": "flaky", "vars": {"to": "x"}, "retry": retry})).await;

    // Both replicas owe the first retry. The second is left to the one that never saw the launch.
    stage.held("ship").await.fail().await;
    let second = stage.held("ship").await;
    stage.publisher = replica;
    let second_id = second.call.run_id.clone();
    second.fail().await;
    let third = stage.held("ship").await;
    let third_id = third.call.run_id.clone();
    third.fail().await;

    for (parent, child) in [(&first, &second_id), (&second_id, &third_id)] {
        assert_eq!(stage.settles(parent, "failed").await["retried_as"], *child);
        let lineage = json!({"parent_run_id": parent, "relation": "resume"});
        assert_eq!(stage.show(child).await["lineage"], lineage);
    }
    assert_eq!(stage.settles(&third_id, "failed").await["retried_as"], Value::Null);
    assert_eq!(stage.witness.notes(), ["build", "ship", "ship", "ship"]);
    let listed = stage.api().get("/api/runs").await.unwrap().body;
    assert_eq!(listed["runs"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_retry_waits_out_its_backoff_and_can_be_cancelled_meanwhile() {
    let stage = Stage::new().await;
    let _runner = stage.runner().await;
    write_flaky(&stage, "v1");
    let launch = |backoff| {
        let retry = json!({"retries": 1, "backoff": backoff});
        stage.launch_with(json!({"bot": "flaky", "vars": {"to": "x"}, "retry": retry}))
    };
    let retry_of = async |run_id: String| {
        stage.held("ship").await.fail().await;
        text(&stage.settles(&run_id, "failed").await["retried_as"]).to_owned()
    };
    let patient = retry_of(launch("1h").await).await;
    let prompt = retry_of(launch("1s").await).await;

    stage.held("ship").await.release().await;

    assert_eq!(result(&stage.settles(&prompt, "completed").await, "ship"), "built\nv1\nx");
    assert_eq!(stage.show(&patient).await["status"], "queued");
    stage.steer(&patient, "cancel").await;
    assert_eq!(attempts(&stage.settles(&patient, "cancelled").await), 0);
}
