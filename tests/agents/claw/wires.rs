//! Each provider's protocol, and each way in which a reply goes wrong.

use std::time::Duration;

use botferry_harness::{Answer, Provider, Wire};
use botferry_tests::{assert_mentions, column, id};
use serde_json::{Value, json};

use super::{MODEL, one_agent};
use crate::support::Stage;

macro_rules! on_each_wire {
    ($($test:ident),+ $(,)?) => {
        on_each_wire!(messages, Messages, "anthropic/claude-haiku-4-5", $($test),+);
        on_each_wire!(chat, Chat, "openai/gpt-5.4", $($test),+);
        on_each_wire!(responses, Responses, "openai-responses/gpt-5.4", $($test),+);
    };
    ($module:ident, $wire:ident, $model:literal, $($test:ident),+) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                let stage = super::Stage::embedded().await;
                stage.write("bot/main.bot", super::one_agent($model, super::PROPERTIES));
                super::$test(stage, super::Wire::$wire).await;
            })+
        }
    };
}

const PROPERTIES: &str = "output: verdict\ntools: [bash]";

on_each_wire!(
    text_and_tool_calls_stream,
    a_rate_limit_a_server_error_and_a_cut_are_tried_again,
    a_reply_that_cannot_be_used_fails_the_node_with_its_cause,
);

fn verdict() -> Answer {
    Answer::call("structured_output", json!({"ok": true}))
}

async fn text_and_tool_calls_stream(stage: Stage, wire: Wire) {
    let calls = Answer::text("Let me look — twice.")
        .and_call("bash", json!({"command": "echo 'é\"1'"}))
        .and_call("bash", json!({"command": "echo two; exit 3"}));
    stage.provider.script([calls.usage(100, 20), verdict().usage(200, 30)]);
    let run = stage.json(0, "run bot").await;

    let output = &run["outputs"]["work"];
    assert_eq!((&output["ok"], &output["_tokens"]), (&json!(true), &json!(350)));
    let cost = if wire == Wire::Messages { 0.000_55 } else { 0.001_5 };
    assert!((output["_cost_usd"].as_f64().unwrap() - cost).abs() < 1e-9, "{output}");
    let [first, second] = &stage.provider.prompts()[..] else { panic!("two turns") };
    assert_eq!((first.wire, first.key(), first.is_streaming()), (wire, Some(Provider::KEY), true));
    assert_eq!(first.tools(), ["bash", "structured_output"]);
    assert!(first.system().starts_with("Be brief.") && first.mentions("Do the task."));
    assert_eq!(second.tool_results(), ["é\"1\n", "Error: exit status 3\ntwo\n"]);
    let mut kinds = column(&run["operations"], "kind");
    kinds.retain(|kind| *kind != "agent");
    assert_eq!(kinds, ["turn", "tool_call", "tool_call", "turn"]);
    let logs = stage.text(0, &format!("runs logs {}", id(&run))).await;
    assert_mentions(
        logs.stdout + &logs.stderr,
        &["Let me look — twice.", "echo two; exit 3", "é\"1"],
    );
}

async fn a_rate_limit_a_server_error_and_a_cut_are_tried_again(stage: Stage, wire: Wire) {
    let half = Answer::text("Lost").and_call("bash", json!({"command": "touch never"})).cut();
    stage.provider.script([
        Answer::status(429).retry_after(2),
        Answer::status(503),
        half,
        verdict(),
    ]);
    let run = stage.json(0, "run bot").await;
    assert_eq!(run["outputs"]["work"]["ok"], true);
    // The cut reply was paid for, and only Anthropic says at its start what it has read.
    let tokens = if wire == Wire::Messages { 25 } else { 15 };
    assert_eq!(
        [&run["usage"]["tokens"], &run["usage"]["cost_usd"]],
        [&json!(tokens), &Value::Null]
    );
    let prompts = stage.provider.prompts();
    assert!(prompts[1].received_at - prompts[0].received_at >= Duration::from_secs(2));
    assert_eq!((prompts.len(), &prompts[3].body), (4, &prompts[0].body));
}

#[tokio::test]
async fn a_cut_reply_that_spends_the_budget_is_not_asked_for_again() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, ""));
    stage.provider.respond(|_| Answer::text("Lost").usage(100_000, 5).cut());
    let run = stage.json(1, "run bot --budget max_cost_usd=0.1").await;
    assert_mentions(&run["reason"], &["BUDGET_EXCEEDED"]);
    assert_eq!(run["usage"]["known_cost_usd"], 0.1);
}

/// Runs `bot` on nothing but this answer, and gives the reason and how often it was asked.
async fn failure(stage: &Stage, answer: Answer) -> (Value, usize) {
    let before = stage.provider.prompts().len();
    stage.provider.respond(move |_| answer.clone());
    let run = stage.json(1, "run bot").await;
    (run["reason"].clone(), stage.provider.prompts().len() - before)
}

async fn a_reply_that_cannot_be_used_fails_the_node_with_its_cause(stage: Stage, _: Wire) {
    let echo = format!("{} is wrong", Provider::KEY);
    // Unmasked, the quotation would end within one of them.
    let echoes = format!("{}the end", format!("{} ", Provider::KEY).repeat(200));
    let cases = [
        (Answer::malformed(), 2, ["MODEL_REPLY_BROKEN", "malformed"]),
        (Answer::endless(), 1, ["MODEL_REPLY_TOO_LONG", "1 MiB of text"]),
        (Answer::text("{\"ok\": tr").out_of_tokens(), 1, ["MODEL_REPLY_TOO_LONG", "max_tokens"]),
        (Answer::error(401, &echo), 1, ["MODEL_KEY_REFUSED", "*** is wrong"]),
        (Answer::error(403, &echoes), 1, ["MODEL_KEY_REFUSED", "*** the end"]),
        (Answer::error(400, "Your credit balance is too low"), 1, ["MODEL_RATE_LIMITED", "credit"]),
        (Answer::status(429).retry_after(901), 1, ["MODEL_RATE_LIMITED", "901 s"]),
    ];
    for (answer, tries, words) in cases {
        let (reason, asked) = failure(&stage, answer).await;
        assert_mentions(&reason, &words);
        assert_eq!(asked, tries, "{reason}");
    }
    let stage = stage.with("BOTFERRY_MODEL_SILENCE", "200ms").await;
    let (reason, _) = failure(&stage, Answer::silent()).await;
    assert_mentions(reason, &["MODEL_REPLY_BROKEN", "sent nothing for 200ms"]);
}

fn chunk(choice: Value) -> String {
    format!("data: {}\r\n\r\n", json!({"choices": [choice]}))
}

#[tokio::test]
async fn a_reply_is_bounded_before_the_library_reads_it() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent("openai/tiny", "tools: [bash]"));
    let call = json!({"index": 128, "function": {"name": "bash"}});
    let cases = [
        (chunk(json!({"delta": {"tool_calls": [call]}})), "over 128 tool calls"),
        (format!("data: {}", "x".repeat(64 << 20)), "within 64 MiB"),
        ("<html>Sign in</html>".into(), "holds no events"),
    ];
    for (body, words) in cases {
        assert_mentions(failure(&stage, Answer::raw(body)).await.0, &[words]);
    }
    let said = |bytes: usize| {
        Answer::raw(chunk(
            json!({"delta": {"content": "x".repeat(bytes)}, "finish_reason": "stop"}),
        ))
    };
    assert_mentions(failure(&stage, said((1 << 20) + 1)).await.0, &["1 MiB of text"]);
    // Like some real servers, this one sends neither its usage nor a closing event.
    stage.provider.script([said(1 << 20)]);
    let output = &stage.json(0, "run bot").await["outputs"]["work"];
    assert_eq!(output["text"].as_str().unwrap().len(), 1 << 20);
    assert_eq!(output["_cost_usd"], Value::Null);
}

#[tokio::test]
async fn a_server_that_keeps_failing_gives_way_to_a_fallback() {
    let stage = Stage::embedded().await;
    let fallback =
        "fallbacks:\n  other:\n    model: \"openai/gpt-5.4\"\n    on: [transient_exhausted]";
    stage.write("bot/main.bot", one_agent(MODEL, fallback));
    stage.provider.respond(|prompt| match prompt.wire {
        Wire::Messages => Answer::status(529),
        _ => Answer::text("from the other"),
    });
    assert_eq!(stage.json(0, "run bot").await["outputs"]["work"]["text"], "from the other");
    assert_eq!(stage.provider.prompts().len(), 6);
}

#[tokio::test]
async fn the_nodes_deadline_ends_a_request() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent(MODEL, "timeout: \"1s\""));
    assert_mentions(failure(&stage, Answer::silent()).await.0, &["MODEL_TIMEOUT"]);
}

#[tokio::test]
async fn only_providers_that_the_operator_lists_are_reached() {
    let stage = Stage::embedded().await;
    let url = format!("{}/v1", stage.provider.url());
    let stage = stage.with("LOCAL_BASE_URL", &url).await;
    stage.write("bot/main.bot", one_agent("local/org/tiny", "output: verdict"));
    let (reason, asked) = failure(&stage, Answer::json(json!({"ok": true})).usage(3, 1)).await;
    assert_mentions(reason, &["MODEL_KEY_MISSING", "LOCAL_BASE_URL", "BOTFERRY_PROVIDERS"]);
    assert_eq!(asked, 0);

    let run = stage.json(0, "run bot --providers local --prices org/tiny=1e5/2e5").await;
    assert_eq!(run["outputs"]["work"]["_cost_usd"], 0.5);
    let prompt = stage.last_prompt();
    assert_eq!((prompt.model(), prompt.key(), prompt.tools().len()), ("org/tiny", None, 0));
    assert_eq!(prompt.body["response_format"]["json_schema"]["schema"]["required"], json!(["ok"]));
}

#[tokio::test]
async fn signed_thoughts_go_back_with_the_results_unless_they_hold_a_secret() {
    let stage = Stage::embedded().await;
    let thought = |text: &str| json!({"type": "thinking", "thinking": text, "signature": "signed"});
    assert_eq!(sent_back(&stage, thought("Hm.")).await, thought("Hm."));
    assert_eq!(sent_back(&stage, thought(Provider::KEY)).await["type"], "tool_use");
}

/// How a turn that began with this thought begins in the next request.
async fn sent_back(stage: &Stage, thought: Value) -> Value {
    stage.write("bot/main.bot", one_agent(MODEL, "tools: [glob]\nreasoning_effort: high"));
    let call = json!({"type": "tool_use", "id": "one", "name": "glob", "input": {}});
    let events = [thought, call].into_iter().flat_map(|block| {
        [
            json!({"type": "content_block_start", "content_block": block}),
            json!({"type": "content_block_stop"}),
        ]
    });
    let events = events.chain([json!({"type": "message_stop"})]);
    let frame =
        |event: Value| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap());
    stage
        .provider
        .script([Answer::raw(events.map(frame).collect::<String>()), Answer::text("done")]);
    stage.json(0, "run bot").await;
    stage.last_prompt().body["messages"][1]["content"][0].take()
}

#[tokio::test]
async fn a_full_context_is_compacted_by_its_count_or_at_the_servers_word() {
    let echo = |word: &str| Answer::call("bash", json!({"command": format!("echo {word}")}));
    let counted = vec![echo("newer").usage(101_000, 5)];
    let refused = vec![echo("newer"), Answer::error(400, "prompt is too long")];
    for filling in [counted, refused] {
        let stage = Stage::embedded().await;
        let properties = "tools: [bash]\ncompaction:\n  threshold: 0.5\n  preserve_recent: 1";
        stage.write("bot/main.bot", one_agent(MODEL, properties));
        stage.provider.script([echo("older").usage(99_000, 5)]);
        stage.provider.script(filling);
        let gist = Answer::text(format!("The gist: {}.", Provider::KEY));
        stage.provider.script([gist, Answer::text("done")]);
        assert_eq!(stage.json(0, "run bot").await["outputs"]["work"]["text"], "done");
        let [.., summary, last] = &stage.provider.prompts()[..] else { panic!("four turns") };
        assert!(summary.mentions("older") && !summary.mentions("newer"));
        assert!(
            last.mentions("The gist: ***.")
                && last.mentions("Do the task.")
                && !last.mentions("older")
        );
        assert_eq!(last.tool_results(), ["newer\n"]);
    }
}

#[tokio::test]
async fn a_reply_that_was_declined_or_filled_the_context_is_no_answer() {
    let stage = Stage::embedded().await;
    let stopped = |reason| chunk(json!({"delta": {"content": "Half"}, "finish_reason": reason}));
    let refusal = chunk(json!({"delta": {"refusal": "No."}, "finish_reason": "stop"}));
    let response = json!({"id": "r", "model": "tiny", "status": "incomplete", "output": [],
        "incomplete_details": {"reason": "content_filter"}});
    let filtered = json!({"type": "response.incomplete", "response": response});
    let filtered = format!("event: response.incomplete\ndata: {filtered}\n\n");
    for (model, answer, code) in [
        ("openai/tiny", Answer::raw(refusal), "MODEL_REFUSED"),
        ("openai-responses/tiny", Answer::raw(filtered), "MODEL_REFUSED"),
        (
            "openai/tiny",
            Answer::raw(stopped("model_context_window_exceeded")),
            "MODEL_CONTEXT_FULL",
        ),
        ("openai/tiny", Answer::error(413, "request_too_large"), "MODEL_CONTEXT_FULL"),
    ] {
        stage.write("bot/main.bot", one_agent(model, ""));
        assert_eq!(failure(&stage, answer).await.0["code"], code, "{model}");
    }
}

#[tokio::test]
async fn a_reply_that_its_server_gave_up_on_is_asked_for_again() {
    let stage = Stage::embedded().await;
    stage.write("bot/main.bot", one_agent("openai/tiny", ""));
    let half = chunk(json!({"delta": {"content": "Half"}, "finish_reason": "abort"}));
    stage.provider.script([Answer::raw(half), Answer::text("Whole")]);
    assert_eq!(stage.json(0, "run bot").await["outputs"]["work"]["text"], "Whole");
}
