//! A browser's cookie: what it can do, where it can be used from, and when it ends.

use botferry_harness::{Reply, until};
use botferry_tests::{Site, assert_mentions};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{
    callers::{add_tenant, assert_refused, done},
    routes::stored,
};

const PROOF: &str = "Botferry-Console";

fn bare(method: Method, url: &str, path: &str) -> RequestBuilder {
    reqwest::Client::builder().no_proxy().build().unwrap().request(method, format!("{url}{path}"))
}

/// The whole `Set-Cookie` header.
async fn sign_in_from(origin: &str, url: &str, token: &str) -> String {
    let request = bare(Method::POST, url, "/api/sign-in").bearer_auth(token).header(PROOF, "1");
    let response = request.header("Origin", origin).send().await.unwrap();
    assert_eq!(response.status(), 204);
    response.headers()["set-cookie"].to_str().unwrap().to_owned()
}

async fn sign_in(url: &str, token: &str) -> String {
    sign_in_from(url, url, token).await.split(';').next().unwrap().to_owned()
}

async fn whoami(url: &str, cookie: &str) -> Reply {
    Reply::to(bare(Method::GET, url, "/api/whoami").header("Cookie", cookie)).await.unwrap()
}

async fn ends(url: &str, cookie: &str) {
    let has_ended = || async { (whoami(url, cookie).await.status == 401).then_some(()) };
    until("the sign-in to end", has_ended).await.unwrap();
}

async fn token(site: &Site, request: Value) -> String {
    done(site.api().post("/api/tokens", &request).await)["token"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_cookie_works_on_every_replica_until_its_token_or_its_sign_in_ends() {
    let site = Site::without_runner().await;
    let replica = site.settings().start_publisher().await.unwrap();
    let (here, there) = (site.publisher().url(), replica.url());
    let ada = token(&site, json!({"name": "ada", "role": "view"})).await;
    let (first, second) = (sign_in(here, &ada).await, sign_in(here, &ada).await);
    assert_eq!(whoami(there, &first).await.body["actor"], "token:default/ada");
    let (secret, key) = (ada.rsplit('.').next().unwrap(), first.rsplit('.').next().unwrap());
    let store = stored(&site).await;
    assert!(!first.contains(secret) && !store.contains(secret) && !store.contains(key));

    let leaving = bare(Method::POST, here, "/api/sign-out").header(PROOF, "1");
    done(Reply::to(leaving.header("Cookie", &first)).await);
    assert_eq!(whoami(here, &first).await.status, 401);
    ends(there, &first).await;
    assert_eq!(whoami(there, &second).await.status, 200);
    done(Reply::to(site.api().request(Method::DELETE, "/api/tokens/ada")).await);
    ends(there, &second).await;

    let brief = token(&site, json!({"name": "brief", "role": "view", "expires_in": "3s"})).await;
    ends(here, &sign_in(here, &brief).await).await;
}

#[tokio::test]
async fn a_cookie_is_hidden_from_scripts_and_refused_from_other_sites() {
    let site = Site::without_runner().await;
    let (url, admin) = (site.publisher().url(), &site.settings().admin_token);
    let plain = sign_in_from(url, url, admin).await;
    assert_mentions(&plain, &["; HttpOnly", "; SameSite=Strict", "; Max-Age=43200"]);
    assert!(!plain.contains("Secure"));
    assert!(sign_in_from("https://bots.example", url, admin).await.ends_with("; Secure"));

    let cookie = sign_in(url, admin).await;
    let adding = || {
        bare(Method::POST, url, "/api/tenants").header("Cookie", &cookie).body(r#"{"name": "b"}"#)
    };
    let reading = bare(Method::GET, url, "/api/runs").header("Cookie", &cookie);
    for refused in [
        adding(),
        adding().header(PROOF, "1").header("Sec-Fetch-Site", "cross-site"),
        reading.header("Sec-Fetch-Site", "same-site"),
        bare(Method::POST, url, "/api/sign-in").bearer_auth(admin),
        bare(Method::POST, url, "/api/sign-out").header("Cookie", &cookie),
    ] {
        assert_refused(Reply::to(refused).await, 403, "forbidden");
    }
    done(Reply::to(adding().header(PROOF, "1").header("Sec-Fetch-Site", "same-origin")).await);

    for token in ["wrong", cookie.split_once('=').unwrap().1] {
        let again = bare(Method::POST, url, "/api/sign-in").bearer_auth(token).header(PROOF, "1");
        assert_refused(Reply::to(again).await, 401, "unauthorized");
    }
    for value in [admin, "bfs.", "bfs.a.b"] {
        assert_eq!(whoami(url, &format!("botferry_sign_in={value}")).await.status, 401);
    }
}

#[tokio::test]
async fn a_cookie_has_its_tokens_role_and_tenant() {
    let site = Site::without_runner().await;
    let url = site.publisher().url();
    add_tenant(&site, "other").await;
    let limited = token(&site, json!({"name": "ci", "role": "launch", "bots": ["kit"]})).await;
    let (limited, admin) =
        (sign_in(url, &limited).await, sign_in(url, &site.settings().admin_token).await);
    let elsewhere = async |cookie| whoami(url, &format!("{cookie}; botferry_tenant=other")).await;
    assert_eq!(elsewhere(&admin).await.body["tenant"], "other");
    assert_eq!(elsewhere(&limited).await.status, 403);

    let asking = || bare(Method::GET, url, "/api/sign-in");
    assert_eq!(done(Reply::to(asking()).await), json!({"caller": null, "operations": []}));
    let shown = done(Reply::to(asking().header("Cookie", &limited)).await);
    let may = |id: &str| shown["operations"].as_array().unwrap().contains(&id.into());
    assert!(may("launch_run") && may("list_events") && !may("list_bots") && !may("promote"));
}

#[tokio::test]
async fn one_sign_in_too_many_ends_the_oldest() {
    let site = Site::without_runner().await;
    let (url, admin) = (site.publisher().url(), &site.settings().admin_token);
    let mut cookies = Vec::new();
    for _ in 0..65 {
        cookies.push(sign_in(url, admin).await);
    }
    assert_eq!(whoami(url, &cookies[0]).await.status, 401);
    assert_eq!(whoami(url, &cookies[1]).await.status, 200);
}
