//! The scripted provider goes wrong in the ways that it is told to.

use botferry_harness::{Answer, Provider};
use serde_json::json;

async fn ask(provider: &Provider, route: &str) -> reqwest::Response {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.post(format!("{}/v1/{route}", provider.url()));
    request.json(&json!({"model": "m", "stream": true})).send().await.unwrap()
}

#[tokio::test]
async fn every_wire_format_has_every_fault() {
    let provider = Provider::start().await.unwrap();
    for route in ["messages", "chat/completions", "responses"] {
        let limited = Answer::status(429).retry_after(7);
        provider.script([limited, Answer::text("hello").cut(), Answer::endless()]);
        assert_eq!(ask(&provider, route).await.headers()["retry-after"], "7");
        assert!(ask(&provider, route).await.text().await.is_err(), "{route}");
        let (mut endless, mut bytes) = (ask(&provider, route).await, 0);
        while bytes < 1 << 20 {
            bytes += endless.chunk().await.unwrap().expect("it does not end").len();
        }
        assert_eq!(ask(&provider, route).await.status(), 400, "the script is spent");
    }
}

#[tokio::test]
async fn a_held_answer_notices_that_its_client_has_gone() {
    let provider = Provider::start().await.unwrap();
    provider.respond(|prompt| Answer::text(prompt.model()).held());
    let held = tokio::select! {
        _ = ask(&provider, "messages") => panic!("the answer was not held"),
        held = provider.held() => held.unwrap(),
    };
    held.gone().await.unwrap();
}
