//! Tenants and tokens: who may do what, and for how long.

use botferry_harness::{Api, PATIENCE, Reply, until};
use botferry_tests::{Bucket, Printed, Site, assert_mentions, column, id, on_both, one_tool};
use flate2::read::GzDecoder;
use reqwest::Method;
use serde_json::{Value, json};

use crate::callers::{add_tenant, admin_of_new, assert_refused, done, holder};

on_both!(the_cli_manages_tenants_and_tokens);

fn parent_of(child: &str) -> String {
    format!(
        "subbot part:\n  source: \"../{child}/main.bot\"\nworkflow w:\n  entry: part\n  part -> fail\n"
    )
}

async fn the_cli_manages_tenants_and_tokens(site: Site) {
    site.write("job/main.bot", one_tool("echo hi"));
    site.refused("tenant_not_found", "--tenant red runs list").await;
    site.refused("tenant_not_found", "--tenant _platform runs list").await;
    site.refused("invalid_request", "tenants create _platform").await;
    site.json(0, "tenants create red").await;
    site.json(0, "tenants create blue").await;
    for name in ["red", "default"] {
        site.refused("tenant_exists", &format!("tenants create {name}")).await;
    }
    for limit in 1..=3 {
        let (mut names, mut from) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = from {
            let page = site.json(0, &format!("tenants list --limit {limit} {cursor}")).await;
            names.extend(column(&page["tenants"], "name").into_iter().map(String::from));
            from = page["next_cursor"].as_str().map(|cursor| format!("--cursor {cursor}"));
        }
        assert_eq!(names, ["blue", "default", "red"]);
    }

    let run = site.json(0, "--tenant red run job").await;
    site.refused("run_not_found", &format!("runs show {}", id(&run))).await;

    let create = "--tenant red tokens create ci --role launch --bot job/main.bot --expires-in 1d";
    let token = site.text(0, create).await.stdout;
    let secret = token.trim().strip_prefix("bft.red.ci.").unwrap();
    site.refused("token_exists", create).await;
    let listed = site.json(0, "--tenant red tokens list").await;
    assert_eq!(listed["tokens"][0]["bots"], json!(["job"]));
    assert_eq!(site.json(0, "tokens list").await["tokens"], json!([]));
    site.json(0, "--tenant red tokens revoke ci").await;
    site.refused("token_not_found", "--tenant red tokens revoke ci").await;

    let audit = site.json(0, "--tenant red audit list").await;
    let actions = ["token.revoked", "token.created", "run.launched", "tenant.created"];
    assert_eq!(column(&audit["audit"], "action"), actions);
    assert!(!format!("{listed}{audit}").contains(secret));
    assert_mentions(site.text(0, "--tenant red tokens whoami").await.stdout, &["red", "platform"]);
}

#[tokio::test]
async fn a_token_is_stored_hashed_and_only_its_whole_text_is_valid() {
    let site = Site::without_runner().await;
    let made = site.json(0, "tokens create ci --role view").await;
    let token = made["token"].as_str().unwrap();
    let secret = token.rsplit('.').next().unwrap();
    let stored = crate::routes::stored(&site).await;
    assert!(stored.contains("token.created") && !stored.contains(secret));

    let mut whoami = site.command("tokens whoami --json");
    let caller = Printed::by(whoami.env("BOTFERRY_TOKEN", token)).await.exited(0).json();
    assert_eq!((&caller["actor"], &caller["role"]), (&json!("token:default/ci"), &json!("view")));
    site.json(0, "tokens create boss --role admin").await;
    let (longer, long) = (format!("{token}x"), "x".repeat(40_000));
    for wrong in [&token.replace(".ci.", ".boss."), &longer, "bft.default.ci.", "bft.", &long] {
        let api = Api::new(site.publisher().url(), wrong);
        assert_refused(api.get("/api/whoami").await, 401, "unauthorized");
    }
}

#[tokio::test]
async fn no_token_makes_a_stronger_or_longer_lived_one() {
    let site = Site::without_runner().await;
    let boss = json!({"name": "boss", "role": "admin", "expires_in": "1h"});
    let boss = holder(&site, "default", boss).await;
    let make = async |token: Value| boss.post("/api/tokens", &token).await;
    assert_refused(make(json!({"name": "a", "role": "platform"})).await, 403, "forbidden");
    let longer = json!({"name": "a", "role": "view", "expires_in": "2h"});
    assert_refused(make(longer).await, 403, "forbidden");
    let heir = done(make(json!({"name": "a", "role": "admin"})).await);
    assert!(heir["expires_at"].is_string());
    assert_eq!(heir["expires_at"], done(boss.get("/api/whoami").await)["expires_at"]);

    let bots = |count| Vec::from_iter((0..count).map(|n| format!("bot{n}")));
    done(make(json!({"name": "most", "role": "view", "bots": bots(32)})).await);
    for bad in [
        json!({"name": "b", "role": "view", "bots": bots(33)}),
        json!({"name": "b", "role": "view", "bots": []}),
        json!({"name": "b", "role": "admin", "bots": ["job"]}),
        json!({"name": "b", "role": "view", "expires_in": "0s"}),
        json!({"name": "b"}),
    ] {
        assert_refused(make(bad).await, 400, "invalid_request");
    }

    holder(&site, "default", json!({"name": "root", "role": "platform"})).await;
    let revoke = Reply::to(boss.request(Method::DELETE, "/api/tokens/root")).await;
    assert_refused(revoke, 403, "forbidden");
}

#[tokio::test]
async fn a_revoked_or_expired_token_loses_its_streams_on_every_publisher() {
    let site = Site::without_runner().await;
    let other = site.settings().start_publisher().await.unwrap();
    let run = site.api().launch(&json!({"source": one_tool("true")})).await.unwrap();
    for (options, is_revoked) in [("a", true), ("b --expires-in 8s", false)] {
        let made = site.json(0, &format!("tokens create --role view {options}")).await;
        let token = made["token"].as_str().unwrap();
        let (here, there) = (Api::new(site.publisher().url(), token), Api::new(other.url(), token));
        done(here.get("/api/whoami").await);
        let events = there.request(Method::GET, &format!("/api/runs/{run}/events"));
        let stream = events.header("Accept", "text/event-stream").send().await.unwrap();
        assert_eq!(stream.status(), 200);
        let held = Reply::to(there.request(Method::GET, &format!("/api/runs/{run}?wait=10m")));
        let revoke = async {
            if is_revoked {
                site.json(0, "tokens revoke a").await;
                assert_refused(here.get("/api/whoami").await, 401, "unauthorized");
            }
        };
        let all = async { tokio::join!(held, stream.text(), revoke) };
        let (held, streamed, ()) = tokio::time::timeout(PATIENCE, all).await.unwrap();
        assert_refused(held, 401, "unauthorized");
        assert!(streamed.is_err_and(|error| !error.is_timeout()), "the stream must break off");
        assert_refused(there.get("/api/whoami").await, 401, "unauthorized");
    }
}

#[tokio::test]
async fn a_limited_token_knows_only_its_bots_runs() {
    let site = Site::cluster().await;
    site.write("leaf/main.bot", one_tool("true"));
    site.write("mine/main.bot", parent_of("leaf"));
    site.write("mine/other.bot", one_tool("true"));
    site.write("theirs/main.bot", parent_of("mine"));
    let limited = json!({"name": "ci", "role": "launch", "bots": ["mine", "second"]});
    let limited = holder(&site, "default", limited).await;
    site.write("second/main.bot", one_tool("true"));

    let mine = limited.run(&json!({"bot": "mine/main.bot"})).await.unwrap();
    let theirs = site.json(1, "run theirs --idempotency-key taken").await;
    let second = limited.run(&json!({"bot": "second", "pause_timeout": "1h"})).await.unwrap();
    limited.show(id(&site.child_of(&mine).await)).await.unwrap();
    let namesake = site.child_of(&theirs).await;
    assert_eq!(namesake["bot"], "mine");
    for hidden in [id(&theirs), id(&namesake)] {
        for part in ["", "/events", "/logs", "/operations", "/files"] {
            let reply = limited.get(&format!("/api/runs/{hidden}{part}")).await;
            assert_refused(reply, 404, "run_not_found");
        }
        for verb in ["cancel", "pause", "resume", "retry", "replay", "fork"] {
            let reply = limited.post(&format!("/api/runs/{hidden}/{verb}"), &json!({})).await;
            assert_refused(reply, 404, "run_not_found");
        }
    }

    let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = done(limited.get(&format!("/api/runs?limit=1&cursor={from}")).await);
        listed.extend(column(&page["runs"], "run_id").into_iter().map(String::from));
        cursor = page["next_cursor"].as_str().map(String::from);
    }
    assert_eq!(listed, [id(&second), id(&mine)]);
    assert_eq!(done(limited.get("/api/runs?bot=theirs").await)["runs"], json!([]));
    let invocations = done(limited.get("/api/invocations").await);
    assert_eq!(column(&invocations["invocations"], "bot"), ["second", "mine"]);

    let source = json!({"source": one_tool("true")});
    for launch in [&json!({"bot": "theirs"}), &json!({"bot": "mine/other.bot"}), &source] {
        assert_refused(limited.post("/api/runs", launch).await, 403, "forbidden");
        let batch = done(limited.post("/api/runs/batch", &json!({"launches": [launch]})).await);
        assert_eq!(batch["results"][0]["status"], 403);
    }
    let clash = json!({"bot": "mine", "idempotency_key": "taken"});
    let clash = limited.post("/api/runs", &clash).await.unwrap();
    assert_eq!((clash.status, &clash.body["run_id"]), (409, &Value::Null));
    for verb in ["resume", "fork"] {
        let path = format!("/api/runs/{}/{verb}", id(&mine));
        assert_refused(limited.post(&path, &source).await, 403, "forbidden");
        done(limited.post(&path, &json!({})).await);
    }

    // Three launches, the same in batches, a resume and a fork.
    let refused = site.json(0, "audit invocations --outcome refused").await;
    let refused = refused["invocations"].as_array().unwrap().iter();
    assert_eq!(refused.filter(|it| it["reason"]["code"] == "forbidden").count(), 8);

    site.write_local("elsewhere/mine/main.bot", one_tool("true"));
    let by_path = site.json(0, "run elsewhere/mine").await;
    let replay = limited.post(&format!("/api/runs/{}/replay", id(&by_path)), &json!({})).await;
    assert_refused(replay, 403, "forbidden");
    let mut upload = site.command("launch elsewhere/mine --json");
    let token = site.json(0, "tokens create cli --role launch --bot mine").await;
    upload.env("BOTFERRY_TOKEN", token["token"].as_str().unwrap());
    assert_eq!(Printed::by(&mut upload).await.exited(2).json()["error_code"], "forbidden");
}

#[tokio::test]
async fn a_digest_opens_no_other_tenants_blob() {
    let site = Site::without_runner().await;
    let (red, blue) = (admin_of_new(&site, "red").await, admin_of_new(&site, "blue").await);
    site.write_local("private/main.bot", one_tool("true"));
    let run = site.json(0, "--tenant red launch private").await;
    let (bucket, digest) = (Bucket::of(site.settings()), run["snapshot"].as_str().unwrap());
    let mut keys = bucket.objects().await.into_keys();
    let stored = bucket.get(&keys.find(|key| key.contains(&digest[7..])).unwrap()).await;
    let snapshot: Value = serde_json::from_reader(GzDecoder::new(&stored[..])).unwrap();
    let launch = json!({"snapshot": snapshot});
    done(red.post("/api/runs", &launch).await);
    assert_refused(blue.post("/api/runs", &launch).await, 409, "layers_missing");
}

#[tokio::test]
async fn a_tenants_admin_holds_only_its_own_code() {
    let site = Site::cluster().await;
    site.write("job/main.bot", one_tool("true"));
    let red = admin_of_new(&site, "red").await;
    add_tenant(&site, "blue").await;
    site.json(0, "--tenant blue hold --bot private").await;
    site.json(0, "--tenant red hold --pool gpu").await;
    for verb in ["hold", "release"] {
        for shared in [json!({"pool": "gpu"}), json!({"epoch": 0})] {
            let reply = red.post(&format!("/api/rollout/{verb}"), &shared).await;
            assert_refused(reply, 403, "forbidden");
        }
    }
    let theirs = red.post("/api/rollout/release", &json!({"bot": "private"})).await;
    assert_refused(theirs, 404, "hold_not_found");

    let reply = done(red.post("/api/rollout/hold", &json!({"bot": "job"})).await);
    assert_eq!(reply.as_object().unwrap().len(), 1);
    assert_eq!(column(&reply["holds"], "bot"), ["job"]);
    let held = red.launch(&json!({"bot": "job"})).await.unwrap();
    site.json(0, "--tenant blue run job").await;
    let is_held = async || red.show(&held).await.ok().filter(|run| run["reason"].is_object());
    assert_eq!(until("the run to show its hold", is_held).await.unwrap()["status"], "queued");
    done(red.post("/api/rollout/release", &json!({"bot": "job"})).await);
    assert_eq!(red.wait(&held).await.unwrap()["status"], "completed");

    site.json(0, "--tenant red hold --bot job").await;
    for verb in ["hold", "release"] {
        let reply = red.post(&format!("/api/rollout/{verb}"), &json!({"bot": "job"})).await;
        assert_mentions(assert_refused(reply, 403, "forbidden"), &["platform"]);
    }
    site.json(0, "--tenant red release --bot job").await;
    assert_eq!(site.json(0, "hold").await["holds"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn downloads_that_nobody_reads_take_only_their_tenants_places() {
    let site = Site::cluster().await;
    site.write("job/main.bot", one_tool("truncate -s 32M large; echo hi > small"));
    let (red, launch) = (admin_of_new(&site, "red").await, json!({"bot": "job"}));
    let (theirs, ours) = tokio::try_join!(red.run(&launch), site.api().run(&launch)).unwrap();
    let download = async |api: &Api, run: &Value, file: &str| {
        let path = format!("/api/runs/{}/files/{file}", id(run));
        api.request(Method::GET, &path).send().await.unwrap()
    };
    let mut unread = Vec::new();
    for _ in 0..16 {
        unread.push(download(&red, &theirs, "large").await.error_for_status().unwrap());
    }
    assert_eq!(download(&red, &theirs, "small").await.status(), 429);
    assert_eq!(download(site.api(), &ours, "small").await.text().await.unwrap(), "hi\n");
    unread.pop();
    let has_place = async || download(&red, &theirs, "small").await.error_for_status().ok();
    until("a place to be free", has_place).await.unwrap();
}
