//! Signed deliveries launch once, and all others change nothing.

use aws_lc_rs::hmac;
use base64::{Engine as _, engine::general_purpose::STANDARD};
use botferry_harness::Reply;
use botferry_tests::{Site, assert_mentions, id, one_tool, result};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::routes::stored;

const GITHUB_SECRET: &str = "a secret, with spaces & é";

fn tag(key: &[u8], content: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), content.as_bytes())
}

pub fn standard_signature(secret: &str, id: &str, timestamp: &str, body: &str) -> String {
    let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
    format!("v1,{}", STANDARD.encode(tag(&key, &format!("{id}.{timestamp}.{body}"))))
}

async fn deliver(site: &Site, address: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.post(format!("{}/api/hooks/{address}", site.publisher().url()));
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    Reply::to(request.body(body.to_owned())).await.unwrap()
}

async fn from_github(site: &Site, event: &str, delivery: &str, body: &str) -> Reply {
    let signature = format!("sha256={}", hex::encode(tag(GITHUB_SECRET.as_bytes(), body)));
    let is_form = body.starts_with("payload=");
    let headers = [
        ("x-hub-signature-256", &*signature),
        ("x-github-event", event),
        ("x-github-delivery", delivery),
        (
            "content-type",
            if is_form { "application/x-www-form-urlencoded" } else { "application/json" },
        ),
    ];
    deliver(site, "default/hook", &headers, body).await
}

async fn standard(site: &Site, secret: &Value, id: &str, age: i64, body: &str) -> Reply {
    let timestamp = (jiff::Timestamp::now().as_second() - age).to_string();
    let signature = standard_signature(secret["secret"].as_str().unwrap(), id, &timestamp, body);
    let headers =
        [("webhook-id", id), ("webhook-timestamp", &timestamp), ("webhook-signature", &signature)];
    deliver(site, "default/hook", &headers, body).await
}

async fn with_github_hook(site: Site) -> Site {
    let bot = one_tool("echo {{vars.number}} {{vars.title}}");
    site.write("job/main.bot", bot + "vars:\n  number: int = 0\n  title: string = \"\"\n");
    site.write_local("secret", format!("\u{feff}{GITHUB_SECRET}\r\n"));
    let create = "webhooks create hook job --format github --secret-file secret --var title=none \
        --event pull_request --when /action=opened --when /action=reopened \
        --map number=/number --map title=/pull_request/title";
    let created = site.json(0, create).await;
    assert_eq!(
        (&created["path"], &created["secret"]),
        (&json!("/api/hooks/default/hook"), &Value::Null)
    );
    site
}

fn outcome(reply: &Reply) -> &str {
    reply.body["outcome"].as_str().unwrap_or_else(|| panic!("{reply:?}"))
}

#[tokio::test]
async fn a_github_delivery_launches_once_whatever_id_and_event_it_is_sent_again_with() {
    let site = with_github_hook(Site::cluster().await).await;
    let title = "$(exit 1) 'é' + \"more\" {{vars.number}}";
    let opened = json!({"action": "opened", "number": 7, "pull_request": {"title": title}});
    let (opened, ids) = (opened.to_string(), ["a", "a", "b", "c", "d"]);
    let replies = join_all(ids.map(|id| from_github(&site, "pull_request", id, &opened))).await;
    assert_eq!(replies.iter().filter(|reply| outcome(reply) == "launched").count(), 1);
    assert!(replies.iter().all(|reply| id(&reply.body) == id(&replies[0].body)));
    let run = site.api().wait(id(&replies[0].body)).await.unwrap();
    assert_eq!(result(&run, "step"), format!("7 {title}"));

    let form = "payload=%7B%22action%22%3A+%22reopened%22%2C%22number%22%3A8%7D";
    let reply = from_github(&site, "pull_request", "e", form).await;
    assert_eq!(result(&site.api().wait(id(&reply.body)).await.unwrap(), "step"), "8 none");
    let audit = site.json(0, "audit list --actor webhook:hook").await;
    assert_eq!(audit["audit"][0]["meta"]["delivery_id"], "e");

    let issue = r#"{"action": "opened", "number": 9}"#;
    for (event, body, mention) in [
        ("ping", r#"{"zen": "Hello"}"#, "ping"),
        ("pull_request", r#"{"action": "closed", "number": 7}"#, "/action"),
        ("issues", issue, "`issues`"),
        ("pull_request", issue, "another event"),
    ] {
        let reply = from_github(&site, event, "f", body).await;
        assert_eq!(outcome(&reply), "ignored");
        assert_mentions(&reply.body["reason"], &[mention]);
    }
    for (body, code) in [
        (r#"{"action": "opened"}"#, "payload_field_missing"),
        (r#"{"action": "opened", "number": "seven"}"#, "invalid_var"),
        (&"[".repeat(100_000), "invalid_request"),
    ] {
        assert_eq!(from_github(&site, "pull_request", "g", body).await.body["error_code"], code);
    }
    site.json(0, "webhooks update hook job --var title=other").await;
    assert_eq!(outcome(&from_github(&site, "pull_request", "h", form).await), "duplicate");
    assert_eq!(site.run_count().await, 2);

    let cleared = site.json(0, "webhooks update hook --clear event,when").await;
    assert_eq!(cleared["map"]["number"], "/number");
    assert_eq!(outcome(&from_github(&site, "issues", "i", issue).await), "launched");
    let closed = r#"{"action": "closed", "number": 7}"#;
    assert_eq!(outcome(&from_github(&site, "pull_request", "j", closed).await), "launched");
    assert_eq!(site.json(0, "webhooks update hook --clear map").await["map"], json!({}));
}

#[tokio::test]
async fn a_wrong_signature_changes_nothing_and_reveals_nothing() {
    let site = with_github_hook(Site::without_runner().await).await;
    let (before, body) = (stored(&site).await, r#"{"action": "opened", "number": 1}"#);
    assert!(!before.contains("with spaces"), "the secret is stored in the clear");
    let wrong = format!("sha256={}", hex::encode(tag(b"another secret", body)));
    let mut answers = Vec::new();
    for address in ["default/hook", "default/absent", "absent/hook", "default/NOT%20A%20NAME"] {
        for signature in [&*wrong, "", "sha256=", "sha256=zz"] {
            let headers = [("x-hub-signature-256", signature), ("x-github-event", "pull_request")];
            let reply = deliver(&site, address, &headers, body).await;
            answers.push((reply.status, reply.body));
        }
    }
    answers.dedup();
    assert!(matches!(answers[..], [(401, _)]), "{answers:?}");
    assert_eq!(stored(&site).await, before);

    let largest = body.to_owned() + &" ".repeat((25 << 20) - body.len());
    assert_eq!(outcome(&from_github(&site, "pull_request", "a", &largest).await), "launched");
    assert_eq!(from_github(&site, "pull_request", "b", &(largest + " ")).await.status, 413);
}

#[tokio::test]
async fn a_standard_delivery_is_known_by_its_id_and_outlives_a_rotation() {
    let site = Site::without_runner().await;
    site.write("job/main.bot", one_tool("true") + "vars:\n  v: string = \"\"\n");
    site.write_local("short", "whsec_c2hvcnQ=");
    let create = "webhooks create hook job --format standard --event order.paid";
    site.refused("unknown_var", &format!("{create} --map w=/data")).await;
    site.refused("invalid_request", &format!("{create} --map v=data.id")).await;
    site.refused("invalid_request", &format!("{create} --secret-file short")).await;
    let first = site.json(0, &format!("{create} --map v=/data/id")).await;
    assert!(!site.text(0, "webhooks show hook").await.stdout.contains("whsec_"));

    let body = r#"{"type": "order.paid", "data": {"id": 5}}"#;
    for (id, expected) in [("a", "launched"), ("a", "duplicate"), ("b", "launched")] {
        assert_eq!(outcome(&standard(&site, &first, id, 0, body).await), expected);
    }
    assert_eq!(outcome(&standard(&site, &first, "c", 0, r#"{"type": "other"}"#).await), "ignored");
    assert_eq!(standard(&site, &first, "d", 400, body).await.status, 401);

    let second = site.json(0, "webhooks rotate hook").await;
    let status = async |secret| standard(&site, secret, "a", 0, body).await.status;
    assert_eq!([status(&first).await, status(&second).await], [200, 200]);
    let third = site.json(0, "webhooks rotate hook --grace 0s").await;
    assert_eq!(
        [status(&first).await, status(&second).await, status(&third).await],
        [401, 401, 200]
    );
    site.json(0, "webhooks rm hook").await;
    assert_eq!(status(&third).await, 401);
    assert_eq!(site.run_count().await, 2);
}
