//! A conversation and its files outlive their runner.

use botferry_harness::{Answer, Server, Signal, until};
use botferry_tests::{Bucket, Gate, assert_mentions, id};
use serde_json::{Value, json};

use super::{MODEL, one_agent};
use crate::support::Stage;

agents_on_both!(a_question_pauses_the_run_and_its_answer_joins_the_conversation);

fn bash(command: &str) -> Answer {
    Answer::call("bash", json!({"command": command}))
}

fn answer(value: Value) -> Answer {
    Answer::call("structured_output", value)
}

impl Stage {
    /// Takes the place of the stage's own.
    async fn runner_with(&mut self, settings: &[(&str, &str)]) -> Server {
        self.stop_runner();
        let mut runner = self.settings().runner().unwrap();
        runner.command().envs(self.provider.env()).envs(settings.iter().copied());
        runner.start().await.unwrap()
    }

    async fn launch(&self) -> String {
        id(&self.json(0, "launch bot").await).to_owned()
    }
}

fn attempts(run: &Value) -> usize {
    run["attempts"].as_array().unwrap().len()
}

#[tokio::test]
async fn the_example_loses_its_runner_halfway_and_finishes_elsewhere() {
    let mut stage = Stage::cluster().await;
    let mut first = stage.runner_with(&[("BOTFERRY_LEASE", "4s")]).await;
    stage.write("bot/main.bot", include_str!("../../../examples/feature/main.bot"));
    let gate = Gate::open().await;
    let draft = json!({"path": "greet.sh", "content": "echo Helo $1\n"});
    let mend = json!({"file_path": "greet.sh", "old_string": "Helo", "new_string": "Hello"});
    let committed = format!("echo committed >> tries; {}", gate.visit("committed"));
    let halfway =
        format!("echo once >> tries; ({}); cat tries", gate.visit("$BOTFERRY_OPERATION_KEY"));
    stage.provider.script([
        answer(json!({"steps": ["Write the script"]})),
        Answer::call("write_file", draft)
            .and_call("bash", json!({"command": committed}))
            .and_call("bash", json!({"command": halfway})),
        answer(json!({"summary": "Drafted"})),
        bash("sh greet.sh Ada"),
        answer(json!({"approved": false, "findings": "Helo is misspelt"})),
        Answer::call("file_edit", mend),
        answer(json!({"summary": "Mended"})),
        bash("sh greet.sh Ada"),
        answer(json!({"approved": true, "findings": ""})),
    ]);
    let run_id = stage.launch().await;

    gate.visitor().await.release(0).await;
    let interrupted = gate.visitor().await;
    first.kill();
    let _second = stage.runner_with(&[]).await;
    let repeated = gate.visitor().await;
    assert_eq!(repeated.said, interrupted.said);
    repeated.release(0).await;

    let paused = stage.json(3, &format!("runs wait {run_id}")).await;
    assert_mentions(&paused["pause"]["instructions"], &["Mended"]);
    assert_eq!(attempts(&paused), 2);
    stage.json(0, &format!("runs resume {run_id} --answer accepted=true")).await;
    let prompts = stage.provider.prompts();
    assert_eq!(prompts.len(), 9);
    assert_eq!(prompts[2].tool_results()[2], "committed\nonce\n");
    assert!(prompts[5].mentions("Write the script") && prompts[5].mentions("Helo is misspelt"));
    assert_eq!(prompts[5].tool_results(), prompts[2].tool_results());
    assert_eq!(
        [&prompts[4], &prompts[8]].map(|to| to.tool_results()),
        [["Helo Ada\n"], ["Hello Ada\n"]]
    );
}

#[tokio::test]
async fn a_runner_that_has_lost_its_run_cannot_write_the_session() {
    let mut stage = Stage::cluster().await;
    let mut stale = stage.runner_with(&[("BOTFERRY_LEASE", "4s")]).await;
    let agent = "agent work:\n  model: \"claude-test\"\n  user: \"Go.\"\n  session: persist\n";
    let flow = "entry: work\n  work -> gate\n  gate -> work as again(1)\n  gate -> done";
    let gate = "human gate:\n  instructions: \"More?\"\n";
    stage.write("bot/main.bot", format!("dsl: 2\n{agent}{gate}workflow w:\n  {flow}\n"));
    stage.provider.script([
        Answer::text("stale").held(),
        Answer::text("sound"),
        Answer::text("end"),
    ]);
    let run_id = stage.launch().await;
    let turn = stage.provider.held().await.unwrap();
    stale.freeze();
    turn.release();

    let _heir = stage.runner_with(&[]).await;
    stage.json(3, &format!("runs wait {run_id}")).await;
    stale.thaw();
    stale.signal(Signal::TERM);
    stale.exited().await.unwrap();
    stage.json(3, &format!("runs resume {run_id} --answer ok=yes")).await;
    assert!(stage.last_prompt().mentions("sound") && !stage.last_prompt().mentions("stale"));
    assert_eq!(
        stage.json(0, &format!("runs sessions {run_id}")).await["sessions"][0]["revision"],
        2
    );
}

#[tokio::test]
async fn a_drain_lets_the_step_finish_and_hands_the_conversation_over() {
    let mut stage = Stage::cluster().await;
    // Nothing here may wait for a lease or a drain to run out.
    let mut leaving =
        stage.runner_with(&[("BOTFERRY_LEASE", "1h"), ("BOTFERRY_DRAIN", "1h")]).await;
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash]"));
    stage.provider.script([
        bash("echo kept > file"),
        bash("cat file").held(),
        Answer::text("done"),
    ]);
    let run_id = stage.launch().await;
    let turn = stage.provider.held().await.unwrap();

    leaving.signal(Signal::TERM);
    let is_unready =
        async || (leaving.api().get("/readyz").await.ok()?.status == 503).then_some(());
    until("the drain to begin", is_unready).await.unwrap();
    turn.release();
    assert!(leaving.exited().await.unwrap().success());
    assert_eq!(stage.provider.prompts().len(), 2);

    let _heir = stage.runner_with(&[]).await;
    let run = stage.json(0, &format!("runs wait {run_id}")).await;
    assert_eq!((attempts(&run), &run["outputs"]["work"]["_tokens"]), (2, &json!(45)));
    assert_eq!(stage.last_prompt().tool_results(), ["(nothing)", "kept\n"]);
}

#[tokio::test]
async fn a_pause_and_a_cancel_hang_up_and_a_resume_repeats_only_that_turn() {
    let mut stage = Stage::cluster().await;
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash]"));
    let never = || Answer::text("never").held();
    stage.provider.script([bash("echo once >> file"), never(), never()]);
    stage.provider.script([bash("cat file"), Answer::text("done")]);
    let mut run_id = stage.launch().await;

    for (command, status) in [("pause", 3), ("cancel", 1)] {
        let turn = stage.provider.held().await.unwrap();
        stage.api().post(&format!("/api/runs/{run_id}/{command}"), &json!({})).await.unwrap();
        turn.gone().await.unwrap();
        stage.json(status, &format!("runs wait {run_id}")).await;
        stage.new_runner().await;
        run_id = id(&stage.json(0, &format!("runs resume {run_id} --detach")).await).to_owned();
    }
    stage.json(0, &format!("runs wait {run_id}")).await;
    let prompts = stage.provider.prompts();
    assert_eq!((&prompts[2].body, &prompts[3].body), (&prompts[1].body, &prompts[1].body));
    assert_eq!(prompts[4].tool_results(), ["(nothing)", "once\n"]);
}

async fn a_question_pauses_the_run_and_its_answer_joins_the_conversation(mut stage: Stage) {
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash]\ninteraction: human"));
    let turn = bash("echo kept > file")
        .and_call("ask_user", json!({"question": "Which colour?"}))
        .and_call("bash", json!({"command": "cat file"}));
    stage.provider.script([turn, Answer::text("done")]);
    let paused = stage.json(3, "run bot").await;
    assert_mentions(&paused["pause"]["instructions"], &["Which colour?"]);
    stage.new_runner().await;
    stage.json(0, &format!("runs resume {} --answer answer=teal", id(&paused))).await;
    assert_eq!(stage.last_prompt().tool_results(), ["(nothing)", "teal", "kept\n"]);
}

#[tokio::test]
async fn a_conversation_is_not_stored_whole_at_each_step() {
    const TURNS: i64 = 32;
    const RESULT_BYTES: i64 = 3000;
    let stage = Stage::cluster().await;
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [bash]\ntool_max_steps: 99"));
    let noise = bash(&format!("head -c {RESULT_BYTES} /dev/urandom | base64"));
    stage.provider.script((0..TURNS).map(|_| noise.clone()).chain([Answer::text("done")]));
    stage.json(0, "run bot").await;
    let objects = Bucket::of(stage.settings()).objects().await;
    let stored: i64 = objects.values().map(|(bytes, _)| bytes).sum();
    // Whole, it would take 32 times its size.
    assert!((1..10).contains(&(stored / (TURNS * RESULT_BYTES))), "{stored}");
}
