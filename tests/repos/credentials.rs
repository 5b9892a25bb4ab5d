//! Logins to git hosts, and launches that are refused.

use std::net::TcpListener;

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::Redirect,
    routing::{get, post},
};
use botferry_harness::GitServer;
use botferry_tests::{Site, assert_mentions, column, one_tool, result};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use crate::support::{hosted, keygen, run_in, trust};

#[tokio::test]
async fn a_bad_repository_is_refused_at_launch_by_name() {
    let site = Site::without_runner().await;
    let (server, repo) = hosted(&site).await;
    site.write("bot/main.bot", one_tool("true"));
    let refused =
        async |code, words: String| site.refused(code, &format!("launch bot {words}")).await;
    let url = repo.url();
    assert_mentions(
        refused("repo_ref_unknown", format!("--repo {url} --ref nope")).await,
        &[url, "`nope`"],
    );
    refused("repo_ref_unknown", format!("--repo {url} --ref {}", "1".repeat(40))).await;
    refused("repo_ref_unknown", format!("--repo {}", server.create("empty").unwrap().url())).await;
    refused("repo_access_denied", format!("--repo {url}/missing")).await;
    refused("repo_invalid", format!("--repo {url} --ref=--upload-pack=true")).await;
    refused("repo_invalid", format!("--repo {url} --push=+a:b")).await;
    refused("invalid_request", format!("--repo {url} --push refs/tags/v1")).await;
    refused("repo_invalid", "--repo=--upload-pack=true".into()).await;
    refused("repo_invalid", "--repo ext::true".into()).await;
    refused("repo_transport_refused", format!("--repo {}", repo.path.display())).await;
    let with_login = url.replace("//", &format!("//me:{}@", server.token()));
    assert!(
        !refused("repo_invalid", format!("--repo {with_login}")).await.contains(server.token())
    );

    site.write_local("wrong.txt", "wrong-token");
    site.text(0, &format!("credentials set {} --file wrong.txt", server.host())).await;
    let message = refused("repo_access_denied", format!("--repo {url}")).await;
    assert_mentions(message, &[url, "with its host's credential", "authentication failed"]);
    assert_eq!(
        column(&site.json(0, "credentials list").await["credentials"], "host"),
        [server.host()]
    );

    // A host that answers every connection by closing it.
    let rude = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = rude.local_addr().unwrap();
    std::thread::spawn(move || rude.incoming().for_each(drop));
    site.text(0, &format!("credentials set {host} --file wrong.txt")).await;
    assert_mentions(
        refused("repo_unreachable", format!("--repo http://{host}/a")).await,
        &[&host.to_string()],
    );

    site.text(0, &format!("credentials rm {}", server.host())).await;
    let seen = server.requests().len();
    refused("address_refused", format!("--repo {url}")).await;
    assert_eq!((server.requests().len(), site.run_count().await), (seen, 0));
}

#[tokio::test]
async fn a_credential_serves_one_tenant_follows_no_redirect_and_reaches_no_tool() {
    let site = Site::cluster().await;
    let (server, repo) = hosted(&site).await;
    let command = "git commit -q --allow-empty -m x; env; git config -l; git remote -v
git ls-remote origin >/dev/null 2>&1 || echo shut-out";
    let run = run_in(&site, 0, repo.url(), "--push out", command).await;
    assert_mentions(result(&run, "step"), &["shut-out"]);
    let login = server.requests()[0].authorization.clone().unwrap();
    let forms = [server.token(), login.trim_start_matches("Basic ")];
    assert!(!forms.iter().any(|form| run.to_string().contains(form)));
    // The servers' homes, logs and mirrors.
    let mut search = std::process::Command::new("grep");
    let found = search
        .args(["-rlF", "-e", forms[0], "-e", forms[1]])
        .arg(&*site.directory)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");

    site.text(0, "tenants create other").await;
    site.refused("address_refused", &format!("launch bot --tenant other --repo {}", repo.url()))
        .await;

    let to = format!("{}/info/refs?service=git-upload-pack", repo.url());
    let moved = Router::new().route("/old/info/refs", get(async move || Redirect::permanent(&to)));
    let moved = GitServer::start_with(|_| moved).await.unwrap();
    trust(&site, &moved).await;
    let seen = server.requests().len();
    let launch = format!("launch bot --repo http://{}/old", moved.host());
    assert_mentions(site.refused("repo_access_denied", &launch).await, &["redirect"]);
    assert_eq!(server.requests().len(), seen);
}

#[tokio::test]
async fn a_github_app_gets_a_token_for_one_repository() {
    let site = Site::cluster().await;
    keygen(&site, "app.pem", &["-t", "rsa", "-b", "2048", "-m", "PEM"]);
    keygen(&site, "other.pem", &["-t", "rsa", "-b", "2048", "-m", "PEM"]);
    let mut export = std::process::Command::new("ssh-keygen");
    let public = export
        .args(["-e", "-m", "PEM", "-f"])
        .arg(site.directory.join("app.pem.pub"))
        .output()
        .unwrap();
    let key = DecodingKey::from_rsa_pem(&public.stdout).unwrap();
    let is_app = move |headers: HeaderMap| {
        let claim = headers["authorization"].to_str().unwrap().trim_start_matches("Bearer ");
        let claims = jsonwebtoken::decode::<Value>(claim, &key, &Validation::new(Algorithm::RS256));
        claims.ok().filter(|it| it.claims["iss"] == "42").map(drop).ok_or(StatusCode::UNAUTHORIZED)
    };
    let (asked, scopes) = std::sync::mpsc::channel();
    let api = |token: &str| {
        let (is_app_too, token) = (is_app.clone(), json!({"token": token}));
        let installation =
            async move |headers: HeaderMap| is_app(headers).map(|()| Json(json!({"id": 7})));
        let mint = async move |headers: HeaderMap, Json(scope): Json<Value>| {
            asked.send(scope).unwrap();
            is_app_too(headers).map(|()| Json(token))
        };
        Router::new()
            .route("/api/v3/repos/team/app/installation", get(installation))
            .route("/api/v3/app/installations/7/access_tokens", post(mint))
    };
    let server = GitServer::start_with(api).await.unwrap();
    let repo = server.create("team/app").unwrap();
    repo.commit("main", &[("a.txt", "one")]).unwrap();
    let set = format!("credentials set {} --github-app 42 --file", server.host());
    site.text(0, &format!("{set} app.pem")).await;
    run_in(&site, 0, repo.url(), "--push out", "git commit -q --allow-empty -m Done").await;
    assert_eq!(repo.git(&["log", "-1", "--format=%s", "out"]).unwrap(), "Done");
    let read = json!({"repositories": ["app"], "permissions": {"contents": "read"}});
    assert_eq!(
        Vec::from_iter(scopes.try_iter()),
        [read.clone(), read, json!({"repositories": ["app"]})]
    );

    site.refused("repo_invalid", &format!("{set} app.pem.pub")).await;
    site.text(0, &format!("{set} other.pem")).await;
    site.refused("repo_access_denied", &format!("launch bot --repo {}", repo.url())).await;
}
