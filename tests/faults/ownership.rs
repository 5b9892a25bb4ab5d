//! A run outlives its runner, and only its present owner can change it.

use std::fs;

use botferry_harness::{Proxy, Signal, until};
use rustix::process::{Pid, kill_process};

use crate::stage::*;

#[tokio::test]
async fn another_runner_finishes_a_chain_after_kill_9() {
    let stage = Stage::new().await;
    let mut doomed = stage.short_lived_runner().await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    let interrupted = stage.held("second").await;
    let heir = stage.runner().await;

    doomed.kill();
    let repeated = stage.held("second").await;

    assert!(interrupted.is_gone());
    assert_eq!(repeated.call.operation_key, interrupted.call.operation_key);
    assert_eq!(attempt_directories(heir.scratch()).len(), 1);
    let run = stage.finishes_three_steps(&run_id, repeated).await;
    assert_eq!(stage.witness.notes(), ["first", "second", "second", "third"]);
    let mut keys: Vec<_> = stage.witness.calls().into_iter().map(|c| c.operation_key).collect();
    keys.dedup();
    let operations = run["operations"].as_array().unwrap();
    assert_eq!(keys, Vec::from_iter(operations.iter().map(|operation| text(&operation["key"]))));
    assert_eq!(attempts(&run), 2);
    assert_ne!(run["attempts"][0]["runner"], run["attempts"][1]["runner"]);
    assert!(attempt_directories(heir.scratch()).is_empty());
}

#[tokio::test]
async fn a_branch_and_a_child_continue_after_kill_9() {
    let stage = Stage::new().await;
    let mut doomed = stage.short_lived_runner().await;
    stage.parallel_bot(
        "both",
        &[("b1", "tell b1; echo b1 >> branch"), ("b2", "ask b2; echo b2 >> branch")],
        &[("c1", "tell c1; echo c1 >> child"), ("c2", "ask c2; echo c2 >> child")],
    );
    let run_id = stage.launch("both").await;
    let interrupted = [stage.held("b2").await, stage.held("c2").await];
    let _heir = stage.runner().await;

    doomed.kill();
    for before in &interrupted {
        let again = stage.held(&before.call.note).await;
        assert!(before.is_gone());
        assert_eq!(again.call.operation_key, before.call.operation_key);
        assert_eq!(again.call.run_id, before.call.run_id);
        again.release().await;
    }

    let run = stage.settles(&run_id, "completed").await;
    assert_eq!(result(&run, "join"), "b1\nb2\nc1\nc2");
    assert_eq!(sorted(stage.witness.notes()), ["b1", "b2", "b2", "c1", "c2", "c2"]);
    let child = stage.settles(&interrupted[1].call.run_id, "completed").await;
    assert_eq!(child["lineage"]["parent_run_id"], run_id);
    assert_eq!(child["lineage"]["relation"], "delegation");
}

#[tokio::test]
async fn tools_and_all_that_they_started_die_with_their_runner() {
    let stage = Stage::new().await;
    // With this lease, nothing but the runner's death can be what kills them.
    let mut runner = stage.runner_with(&[("BOTFERRY_LEASE", "1h")]).await;
    let detach = r#"export -f call ask; (setsid bash -c 'trap "" TERM HUP; ask daemon' &)"#;
    stage.launch_chain(&[("detach", detach), ("stay", "ask job & ask tool")]).await;
    let processes = [stage.held("daemon").await, stage.held("job").await, stage.held("tool").await];
    assert!(!processes.iter().any(|process| process.is_gone()));

    runner.kill();

    for process in processes {
        process.gone().await.unwrap();
    }
}

#[tokio::test]
async fn a_run_continues_from_its_checkpoint_when_its_warden_is_killed() {
    let stage = Stage::new().await;
    let _runner = stage.runner_with(&[("BOTFERRY_LEASE", "1h")]).await;
    let [first, _, third] = THREE_STEPS;
    let second = ("second", "echo second >> trail; ask second $PPID");
    let run_id = stage.launch_chain(&[first, second, third]).await;
    let interrupted = stage.held("second").await;

    let warden = interrupted.call.note.trim_start_matches("second ").parse().unwrap();
    kill_process(Pid::from_raw(warden).unwrap(), Signal::KILL).unwrap();

    let repeated = stage.held("second").await;
    assert!(interrupted.is_gone());
    assert_eq!(attempts(&stage.finishes_three_steps(&run_id, repeated).await), 2);
}

#[tokio::test]
async fn a_restarted_runner_clears_what_a_dead_one_left_and_only_that() {
    let stage = Stage::new().await;
    let scratch = stage.cluster.directory.join("shared scratch");
    let settings = [
        ("BOTFERRY_SCRATCH", scratch.to_str().unwrap()),
        ("BOTFERRY_LEASE", "1h"),
        ("BOTFERRY_SLOTS", "1"),
    ];
    let mut doomed = stage.runner_with(&settings).await;
    stage.launch_chain(&[("lost", "mkdir -p a/b; touch a/b/c; chmod 0 a/b a; ask lost")]).await;
    let lost = stage.held("lost").await;
    let leftover = attempt_directories(&scratch).remove(0);
    let _neighbour = stage.runner_with(&settings).await;
    let live_id = stage.launch_chain(&THREE_STEPS).await;
    let live = stage.held("second").await;
    let foreign = [scratch.join("notes.txt"), scratch.join("runs/notes.txt")];
    foreign.iter().for_each(|path| fs::write(path, "mine").unwrap());

    doomed.kill();
    lost.gone().await.unwrap();
    let _restarted = stage.runner_with(&settings).await;

    until("the leftover to go", || async { (!leftover.exists()).then_some(()) }).await.unwrap();
    assert_eq!(attempts(&stage.finishes_three_steps(&live_id, live).await), 1);
    assert!(foreign.iter().all(|path| path.exists()));
}

#[tokio::test]
async fn a_runner_frozen_past_its_lease_loses_its_tools_and_commits_nothing() {
    let stage = Stage::new().await;
    let mut frozen = stage.short_lived_runner().await;
    let steps = [("mark", "ask mark; echo call $CALL | tee mark"), ("read", "tell read; cat mark")];
    stage.bot("mark", &chain(&steps));
    let (busy_id, busy) = (stage.launch("mark").await, stage.held("mark").await);
    let (done_id, done) = (stage.launch("mark").await, stage.held("mark").await);

    frozen.freeze();
    // This result waits in the frozen runner's hands.
    done.release().await;
    let mut heir = stage.runner().await;
    let repeats = [stage.held("mark").await, stage.held("mark").await];
    assert!(busy.is_gone(), "two executions overlap");
    frozen.thaw();
    frozen.logged("the lease has lapsed").await.unwrap();
    let cleared = || async { attempt_directories(frozen.scratch()).is_empty().then_some(()) };
    until("the old attempts to end", cleared).await.unwrap();

    for repeat in repeats {
        let call = repeat.call.clone();
        assert!([&busy_id, &done_id].contains(&&call.run_id));
        repeat.release().await;
        let run = stage.settles(&call.run_id, "completed").await;
        let mark = format!("call {}", call.number);
        assert_eq!([result(&run, "mark"), result(&run, "read")], [&mark, &mark]);
        assert_eq!(attempts(&run), 2);
    }
    assert_eq!(sorted(stage.witness.notes()), ["mark", "mark", "mark", "mark", "read", "read"]);

    heir.kill();
    let later = stage.launch_chain(&[("later", "tell later")]).await;
    stage.settles(&later, "completed").await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_counts_once() {
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.mongo_url).await.unwrap();
    let settings = [("BOTFERRY_MONGO_URL", link.url()), ("BOTFERRY_LEASE", "1h")];
    let _runner = stage.runner_with(&settings).await;
    stage.bot("pair", &chain(&[("one", "tell one; echo 1 >> f"), ("two", "tell two; cat f")]));

    // The claim, a step's commit and the outcome.
    for event in ["run_started", "operation_ended", "run_completed"] {
        link.swallow_replies_from(event);
        let run_id = stage.launch("pair").await;
        link.swallowing().await.unwrap();
        let is_written = || async {
            stage.list(&run_id, "events").await.into_iter().find(|each| each["type"] == event)
        };
        until("the write to take effect", is_written).await.unwrap();
        link.restore();

        let run = stage.settles(&run_id, "completed").await;
        assert_eq!((attempts(&run), run["operations"].as_array().unwrap().len()), (1, 2));
    }
    assert_eq!(stage.witness.notes(), ["one", "two"].repeat(3));
}

#[tokio::test]
async fn a_claim_whose_reply_never_comes_orphans_no_run() {
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.mongo_url).await.unwrap();
    let settings = [("BOTFERRY_MONGO_URL", link.url()), ("BOTFERRY_LEASE", SHORT_LEASE)];
    let _deaf = stage.runner_with(&settings).await;
    link.swallow_replies_from("run_started");
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    stage.reaches(&run_id, "running").await;

    let _heir = stage.runner().await;

    let run = stage.finishes_three_steps(&run_id, stage.held("second").await).await;
    assert_eq!(attempts(&run), 2);
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
}

/// How many runners in a row a run may lose.
const LOSSES_MAX: usize = 5;

#[tokio::test]
async fn a_run_that_keeps_losing_its_runner_is_parked_until_it_is_resumed() {
    let stage = Stage::new().await;
    // Each replica sweeps, and a loss still counts once.
    let _replica = stage.cluster.start_publisher().await.unwrap();
    let run_id = stage.launch_chain(&THREE_STEPS).await;
    for _ in 0..LOSSES_MAX {
        let mut runner = stage.short_lived_runner().await;
        let _second = stage.held("second").await;
        runner.kill();
    }
    let _runner = stage.runner().await;

    let parked = stage.settles(&run_id, "paused").await;
    assert_eq!(parked["reason"]["code"], "parked");
    assert_eq!(attempts(&parked), LOSSES_MAX);

    assert_eq!(stage.steer(&run_id, "resume").await, run_id);
    stage.finishes_three_steps(&run_id, stage.held("second").await).await;
    assert_eq!(stage.witness.notes().iter().filter(|note| *note == "first").count(), 1);
}

#[tokio::test]
async fn outages_never_park_a_run() {
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.mongo_url).await.unwrap();
    let settings = [("BOTFERRY_MONGO_URL", link.url()), ("BOTFERRY_LEASE", "3s")];
    let _runner = stage.runner_with(&settings).await;
    let run_id = stage.launch_chain(&THREE_STEPS).await;

    for _ in 0..LOSSES_MAX {
        let second = stage.held("second").await;
        link.cut();
        stage.reaches(&run_id, "queued").await;
        assert!(second.is_gone(), "the tool outlived its lease");
        link.restore();
    }

    stage.finishes_three_steps(&run_id, stage.held("second").await).await;
    assert!(stage.list(&run_id, "events").await.iter().all(|event| event["type"] != "run_paused"));
}
