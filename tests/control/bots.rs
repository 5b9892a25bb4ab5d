//! A team's bots over the platform's over the catalog's, as the very next launch sees them.

use botferry_harness::{Api, Proxy};
use botferry_tests::{Bucket, Site, assert_mentions, column, id, noise, on_both, one_tool, result};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

on_both!(
    each_tier_hides_the_next_until_it_is_removed,
    versions_are_kept_rolled_back_and_never_numbered_twice,
    binary_files_and_executable_bits_survive,
    a_push_says_what_is_wrong,
    a_resume_records_what_it_resolved_again,
);

/// A bot whose only node is the subbot `child`.
fn calling(child: &str) -> String {
    format!(
        "subbot child:\n  source: \"../{child}/main.bot\"\n\
         workflow w:\n  entry: child\n  child -> done\n"
    )
}

/// Pushes a bot that prints `word`. `words` are its name and any options.
async fn push(site: &Site, words: &str, word: &str) -> Value {
    let name = words.split(' ').next().unwrap();
    site.write_local(&format!("src/{name}/main.bot"), one_tool(&format!("echo {word}")));
    site.json(0, &format!("bots push src/{words}")).await
}

/// What the bot `job` prints, and where its run says that it came from.
async fn outcome(site: &Site) -> (String, Value) {
    let run = site.json(0, "run job").await;
    (result(&run, "step").into(), run["bundles"]["job"].clone())
}

fn from(word: &str, tier: &str, version: impl Into<Value>) -> (String, Value) {
    (word.into(), json!({"tier": tier, "version": version.into()}))
}

async fn each_tier_hides_the_next_until_it_is_removed(site: Site) {
    site.write("job/main.bot", one_tool("echo baked"));
    site.write("other/main.bot", one_tool("true"));
    assert_eq!(outcome(&site).await, from("baked", "catalog", ()));
    push(&site, "job --platform", "shared").await;
    assert_eq!(outcome(&site).await, from("shared", "platform", 1));
    push(&site, "job", "own").await;
    push(&site, "job --platform", "newer").await;
    assert_eq!(outcome(&site).await, from("own", "team", 1));

    let page = site.json(0, "bots list --limit 1").await;
    let job =
        json!({"name": "job", "tier": "team", "version": 1, "hides": ["platform", "catalog"]});
    assert_eq!(page, json!({"bots": [job], "next_cursor": "job"}));
    assert_eq!(column(&site.json(0, "bots list --cursor job").await["bots"], "name"), ["other"]);
    let shared = site.text(0, "bots show job --platform").await.stdout;
    assert_mentions(shared, &["job (platform, version 2)", "admin", "sha256:"]);

    site.json(0, "bots rm job").await;
    assert_eq!(outcome(&site).await, from("newer", "platform", 2));
    assert_mentions(site.refused("bot_not_found", "bots rm job").await, &["team"]);
    site.json(0, "bots rm job --platform").await;
    assert_eq!(outcome(&site).await, from("baked", "catalog", ()));
    site.refused("bot_not_found", "bots show absent").await;
    site.refused("invalid_bot_name", "bots show .hidden").await;
}

async fn versions_are_kept_rolled_back_and_never_numbered_twice(site: Site) {
    for word in ["one", "two", "three"] {
        assert_eq!(push(&site, "job", word).await["changed"], true);
    }
    let again = push(&site, "job", "three").await;
    assert_eq!((&again["changed"], &again["version"]), (&json!(false), &json!(3)));
    site.json(0, "bots rollback job").await;
    assert_eq!(outcome(&site).await, from("two", "team", 2));
    site.json(0, "bots rollback job").await;
    site.refused("version_not_found", "bots rollback job").await;
    site.refused("version_not_found", "bots rollback job --to 4").await;
    site.json(0, "bots rollback job --to 3").await;
    assert_eq!(outcome(&site).await, from("three", "team", 3));
    assert_eq!(site.json(0, "bots show job").await["versions"].as_array().unwrap().len(), 3);

    site.json(0, "bots rm job").await;
    site.refused("bot_not_found", "launch job").await;
    assert_eq!(site.json(0, "bots list").await["bots"], json!([]));
    assert_eq!(push(&site, "job", "four").await["version"], 4);
    let audit = site.json(0, "audit list --target job").await;
    let (pushed, back) = ("bot.pushed", "bot.rolled_back");
    let expected = [pushed, "bot.removed", back, back, back, pushed, pushed, pushed];
    assert_eq!(column(&audit["audit"], "action"), expected);
}

async fn binary_files_and_executable_bits_survive(site: Site) {
    let check = "cd \"$BUNDLE_DIR\" && test ! -x 'données 1.bin' && ./run";
    site.write_local("src/job/main.bot", one_tool(check));
    site.write_local("src/job/run", "#!/bin/sh\nsha256sum *.bin\n");
    site.write_local("src/job/données 1.bin", noise(300_000));
    site.json(0, "bots push src/job --platform").await;
    let run = site.json(0, "run job").await;
    let digest = hex::encode(Sha256::digest(noise(300_000)));
    assert_eq!(result(&run, "step"), format!("{digest}  données 1.bin"));
}

async fn a_push_says_what_is_wrong(site: Site) {
    site.write_local("src/job/main.bot", calling("late").replace("-> done", "-> nowhere"));
    assert_mentions(
        site.refused("bot_invalid", "bots push src/job").await,
        &["main.bot:5", "nowhere"],
    );
    site.write_local("src/job/main.bot", calling("late").replace("../late/main", "own"));
    assert_mentions(site.refused("bot_invalid", "bots push src/job").await, &["own.bot"]);
    site.write_local("src/loose.bot", one_tool("true"));
    site.refused("not_a_bot", "bots push src/loose.bot").await;
    assert_eq!(site.json(0, "bots list").await["bots"], json!([]));

    // The child beside it on disk is not the one that a launch would get.
    site.write_local("src/job/main.bot", calling("late"));
    site.write_local("src/late/main.bot", one_tool("true"));
    assert_mentions(site.text(0, "bots push src/job").await.stderr, &["warning", "late/main.bot"]);
    site.refused("bot_invalid", "launch job").await;
    site.json(0, "bots push src/late").await;
    site.json(0, "run job").await;
}

async fn a_resume_records_what_it_resolved_again(site: Site) {
    let asks = "human ask:\n  instructions: question\nprompt question:\n  Go on?\n\
                workflow w:\n  entry: ask\n  ask -> done\n";
    site.write("job/main.bot", asks);
    let (first, second) = (site.json(3, "run job").await, site.json(3, "run job").await);
    site.write_local("src/job/main.bot", asks);
    site.write_local("src/job/notes.txt", "new");
    site.json(0, "bots push src/job").await;

    let resumed = site.json(0, &format!("runs resume {} --answer go=yes", id(&first))).await;
    let tier = |holder: &Value| holder["bundles"]["job"]["tier"].clone();
    let attempts = &resumed["attempts"];
    assert_eq!([&resumed, &attempts[0], &attempts[1]].map(tier), ["team", "catalog", "team"]);
    let shown = site.text(0, &format!("runs show {}", id(&first))).await.stdout;
    assert_mentions(shown, &["job (team, version 1)"]);
    assert_eq!(
        tier(&site.json(0, &format!("runs resume {} --frozen --answer go=yes", id(&second))).await),
        "catalog"
    );
}

#[tokio::test]
async fn an_override_of_a_child_is_what_the_next_launch_runs_and_a_queued_run_keeps_the_old() {
    let mut site = Site::without_runner().await;
    let other = site.settings().start_publisher().await.unwrap();
    site.write("parent/main.bot", calling("helper"));
    site.write("helper/main.bot", one_tool("echo v0"));
    let (launch, mut queued) = (json!({"bot": "parent"}), Vec::new());
    queued.push(other.api().launch(&launch).await.unwrap());
    for version in ["v1", "v2", "v3"] {
        push(&site, "helper --platform", version).await;
        queued.push(other.api().launch(&launch).await.unwrap());
    }
    let inline = other.api().launch(&json!({"source": calling("helper")})).await.unwrap();

    site.new_runner().await;
    for (version, run_id) in queued.iter().enumerate() {
        let run = site.api().wait(run_id).await.unwrap();
        assert_eq!(result(&site.child_of(&run).await, "step"), format!("v{version}"));
        let helper = match version {
            0 => json!({"tier": "catalog", "version": null}),
            _ => json!({"tier": "platform", "version": version}),
        };
        let parent = json!({"tier": "catalog", "version": null});
        assert_eq!(run["bundles"], json!({"helper": helper, "parent": parent}));
    }
    let bundles = &site.api().wait(&inline).await.unwrap()["bundles"];
    assert_eq!(*bundles, json!({"helper": {"tier": "platform", "version": 3}}));
}

#[tokio::test]
async fn an_error_never_falls_through_and_an_unchanged_bot_needs_no_blob_store() {
    let site = Site::without_runner().await;
    let link = Proxy::to(&site.settings().s3_endpoint).await.unwrap();
    let other = site.settings().publisher().unwrap().env("BOTFERRY_S3_ENDPOINT", link.url());
    let other = other.start().await.unwrap();
    let launch = async |api: &Api| api.post("/api/runs", &json!({"bot": "job"})).await.unwrap();
    site.write("job/main.bot", one_tool("echo baked"));
    assert_eq!(launch(other.api()).await.status, 202);
    push(&site, "job", "one").await;
    assert_eq!(launch(other.api()).await.status, 202);

    link.cut();
    push(&site, "unrelated", "word").await;
    assert_eq!(launch(other.api()).await.body["bundles"]["job"]["version"], 1);
    push(&site, "job", "two").await;
    assert_eq!(launch(other.api()).await.body["error_code"], "service_unavailable");

    let digest = &site.json(0, "bots show job").await["versions"][0]["digest"];
    let key = format!("v1/default/{}", digest.as_str().unwrap().replace(':', "/"));
    Bucket::of(site.settings()).delete(&key).await;
    assert_eq!(launch(site.api()).await.body["error_code"], "blob_missing");
    assert_eq!(push(&site, "job", "two").await["changed"], false);
    assert_eq!(launch(site.api()).await.body["bundles"]["job"]["version"], 2);
}

#[tokio::test]
async fn a_team_sees_the_platforms_bots_and_no_other_teams() {
    let site = Site::without_runner().await;
    site.json(0, "tenants create other").await;
    let token = site.json(0, "tokens create boss --role admin --tenant other").await;
    let other = format!("--token {}", token["token"].as_str().unwrap());
    push(&site, "secret", "private").await;
    push(&site, "common --platform", "word").await;

    assert_eq!(
        column(&site.json(0, &format!("bots list {other}")).await["bots"], "name"),
        ["common"]
    );
    site.json(0, &format!("launch common {other}")).await;
    for words in ["launch secret", "bots show secret", "bots rm secret", "bots rm common"] {
        site.refused("bot_not_found", &format!("{words} {other}")).await;
    }
    for words in ["push src/secret", "rollback common", "rm common"] {
        site.refused("forbidden", &format!("bots {words} --platform {other}")).await;
    }
    let mut layer = site.json(0, "bots show secret").await["versions"][0].take();
    layer
        .as_object_mut()
        .unwrap()
        .retain(|field, _| ["digest", "bytes", "files"].contains(&&**field));
    let api = Api::new(site.publisher().url(), token["token"].as_str().unwrap());
    let stolen = api.post("/api/bots/copy/versions", &layer).await.unwrap();
    assert_eq!(stolen.body["error_code"], "layers_missing");
}
