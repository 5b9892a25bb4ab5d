//! What one launch, and one tenant's launches, can cost a publisher that pins their repositories.

use botferry_harness::{Api, Reply};
use botferry_tests::{Site, assert_mentions, one_tool};
use reqwest::Method;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

use crate::support::hosted;

#[tokio::test]
async fn refs_are_read_up_to_their_limit() {
    let site = Site::embedded();
    site.write("bot/main.bot", one_tool("true"));
    let (_server, repo) = hosted(&site).await;
    let commit = repo.commit("main", &[("a", "")]).unwrap();
    // Each is listed in 256 bytes.
    let add_branches = |count: usize| {
        let refs = (0..count).map(|n| format!("{commit} refs/heads/{n:0203}\n"));
        std::fs::write(repo.path.join("packed-refs"), String::from_iter(refs)).unwrap();
    };
    let launch = format!("launch bot --repo {}", repo.path.display());
    add_branches((16 << 20) / 256 - 1);
    site.json(0, &launch).await;
    add_branches((16 << 20) / 256);
    assert_mentions(site.refused("repo_too_large", &launch).await, &["ls-remote", "16 MiB"]);
}

#[tokio::test]
async fn a_tenant_whose_host_is_silent_holds_up_no_other() {
    let site = Site::without_runner().await;
    let (_server, repo) = hosted(&site).await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = silent.local_addr().unwrap();
    site.api().post("/api/tenants", &json!({"name": "slow"})).await.unwrap().success().unwrap();
    let as_slow =
        |api: &Api, method, path: &str| api.request(method, path).header("Botferry-Tenant", "slow");
    let store = as_slow(site.api(), Method::PUT, &format!("/api/credentials/{host}"));
    let credential = json!({"credential": {"token": {"token": "unread"}}});
    Reply::to(store.json(&credential)).await.unwrap().success().unwrap();

    // More than all tenants together may pin at once.
    let launch = |repo: &str| json!({"source": one_tool("true"), "repo": repo});
    let mut waiting = JoinSet::new();
    for _ in 0..70 {
        let request = as_slow(site.api(), Method::POST, "/api/runs");
        waiting.spawn(request.json(&launch(&format!("http://{host}/a"))).send());
    }
    let mut held = Vec::new();
    while held.len() < 24 {
        held.push(silent.accept().await.unwrap());
    }
    let other = launch(repo.url());
    tokio::select! {
        biased;
        _ = silent.accept() => panic!("a 25th pin has begun"),
        launched = site.api().launch(&other) => drop(launched.unwrap()),
    }
}
