//! Questions that agents ask, and human nodes that models answer.

use botferry_engine::graph::*;
use serde_json::json;

use crate::{
    backend::*,
    driver::{bot, fields},
};

fn asks_twice(call: &ModelCall) -> Vec<ModelNews> {
    match heard(call).len() {
        1 => asks(call, "Which?", false),
        2 => asks(call, "May I?", true),
        _ => recites(call),
    }
}

#[test]
fn a_question_pauses_the_run_and_its_answer_joins_the_conversation() {
    let mut run = agent("interaction: human").model(asks_twice).run();
    let first = run.questions()[0].clone();
    assert!(run.log.calls[0].access.may_ask && first.instructions == "Which?");
    run.answer(json!({"answer": "this"}));
    assert_eq!(run.questions()[0].fields[0].choices, ["allow", "deny"]);

    let mut machine = run.machine().unwrap();
    machine.answer(&first.operation_key, fields(json!({"answer": "allow"})));
    assert!(matches!(machine.advance(run.clock).1, Standing::Asking(_)), "a stale answer counted");

    run.answer(json!({"answer": "deny"})).expect("completed");
    assert_eq!(run.outputs()["a"]["heard"], json!(["go", "this", "deny"]));
    assert_eq!(run.log.calls[1].prompt, Prompt::Answer("this".into()));
}

#[test]
fn a_cli_asks_in_its_answer() {
    let launch = agent("backend: claude_code\n  interaction: human\n  output: verdict");
    let launch = launch.model(|call| {
        let question = if call.conversation.is_none() { "Which?" } else { "" };
        says(call, json!({"ok": true, "level": "low", "_question": question}))
    });
    let mut run = launch.run();
    assert_eq!(run.log.calls[0].schema.as_ref().unwrap()["required"][2], "_question");
    run.answer(json!({"answer": "this"})).expect("completed");
    assert!(matches!(&run.log.calls[1].prompt, Prompt::User(text) if text.ends_with("this")));
    assert_eq!(run.outputs()["a"].get("_question"), None);
}

#[test]
fn a_second_model_answers_questions_and_never_gives_permission() {
    let launch = agent("interaction: llm_or_human\n  interaction_model: wise");
    let run = launch.clone().model(|call| match call.route.model {
        Some(_) => says(call, json!({"answer": "that", "needs_human_input": false})),
        None => asks_twice(call),
    });
    let mut run = run.run();
    assert_eq!(run.questions()[0].instructions, "May I?");
    assert_eq!(run.answer(json!({"answer": "allow"})).outputs()["a"]["heard"][1], "that");

    let run = launch.model(|call| match call.route.model {
        Some(_) => says(call, json!({"answer": "", "needs_human_input": true})),
        None => asks_twice(call),
    });
    assert_eq!(run.run().questions()[0].instructions, "Which?");
}

#[test]
fn two_models_cannot_talk_forever() {
    let run = agent("interaction: llm").model(|call| match call.schema {
        Some(_) => says(call, json!({"answer": "again"})),
        None => asks(call, "And?", false),
    });
    assert_eq!(run.run().expect("asking").log.calls.len(), 41);
}

#[test]
fn a_model_fills_a_human_node_or_leaves_it_to_a_person() {
    let launch =
        bot("schema s:\n  ok: bool\nhuman h:\n  interaction: llm_or_human\n  model: m\n  \
                      output: s\nworkflow w:\n  entry: h\n  h -> done\n");
    let run = launch.clone().model(|it| says(it, json!({"ok": true, "needs_human_input": false})));
    assert_eq!(run.run().expect("completed").outputs()["h"]["ok"], true);
    let mut run = launch.model(|it| says(it, json!({"ok": true, "needs_human_input": true}))).run();
    assert_eq!(run.answer(json!({"ok": false})).outputs()["h"], json!({"ok": false}));
    assert_eq!(run.log.calls.len(), 1);
}
