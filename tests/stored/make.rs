//! Uses a deployment until it has stored something of every kind, and takes all that it kept.

use std::{collections::BTreeMap, fs};

use axum::Router;
use botferry_harness::{Answer, Cluster, Directory, GitServer, Process, Provider, Reply, until};
use botferry_tests::{Bucket, Queues, Site, column, id, write_file};
use mongodb::bson::doc;
use reqwest::Method;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::{
    database::{database, dump, run_has},
    fixture::*,
    server::{NO_GRACE, Serving, WEBHOOK_SECRET, site_of},
};

const ALLOW_LOOPBACK: (&str, &str) = ("BOTFERRY_ALLOW_ADDRESSES", "127.0.0.1");

/// Beside those about single runs.
const QUESTIONS: [&str; 19] = [
    "runs list --bot job",
    "runs list --status failed",
    "runs list --label team=docs",
    "audit list",
    "audit invocations",
    "bots show stored",
    "callbacks list",
    "callbacks secret",
    "credentials list",
    "hold",
    "images list",
    "limits list",
    "schedules show leap",
    "schedules occurrences leap",
    "secrets list",
    "secrets grants",
    "tenants list",
    "tokens list",
    "webhooks show hook",
];
const ABOUT_A_RUN: [&str; 7] = [
    "runs show",
    "runs events",
    "runs attempts",
    "runs files",
    "runs sessions",
    "runs verify",
    "provenance",
];

pub async fn make(deployment: Deployment) -> Fixture {
    let provider = Provider::start().await.unwrap();
    provider.respond(|_| Answer::text("Noted."));
    let site = match deployment {
        Deployment::Embedded => Site::embedded().with_env([ALLOW_LOOPBACK].map(owned)),
        Deployment::Cluster => site_of(Cluster::shared().await.unwrap(), &[ALLOW_LOOPBACK]).await,
    };
    let mut site = site.with_env(provider.env());
    site.new_runner().await;
    copy_tree(&in_suite("bots"), &site.in_catalog(""));

    let token = set_up(&site).await;
    launch_automatically(&site, deployment, &token).await;
    let exported = run(&site, 3, "run job").await;
    run(&site, 0, &format!("runs resume {exported} --answer ok=true")).await;
    let paused = run(&site, 3, "run job --concurrency-key one").await;
    let mut still = end_in_other_ways(&site).await;
    still.extend([exported.clone(), paused.clone(), commit(&site).await]);
    let resumed = run(&site, 3, "run small --var asks=true").await;
    collect_garbage(&site, deployment, &token).await;

    let running = abandon_a_run(&mut site).await;
    let waiting = run(&site, 0, "launch small --concurrency-key one").await;
    // A launch's message carries its code, and a resume's only names it.
    let launched = run(&site, 0, "launch small").await;
    run(&site, 0, &format!("runs resume {resumed} --answer ok=true --detach")).await;

    let directory = Directory::new().unwrap();
    site.text(0, &format!("runs export {exported} -o {EXPORT}")).await;
    site.text(0, &format!("pack catalog/small -o {PACKED_BOT}")).await;
    for file in [EXPORT, PACKED_BOT] {
        fs::copy(site.directory.join(file), directory.join(file)).unwrap();
    }
    let (answers, queued) = (ask(&site, &still).await, vec![launched, resumed]);
    let messages = Vec::new();
    let manifest =
        Manifest { answers, token, exported, paused, waiting, running, queued, messages };
    let mut fixture = Fixture { deployment, directory, manifest };
    match deployment {
        Deployment::Embedded => take_home(site, &fixture),
        Deployment::Cluster => take_services(site, &mut fixture).await,
    }
    write_file(&fixture.directory.join(MANIFEST), serde_json::to_vec(&fixture.manifest).unwrap());
    fixture
}

pub fn owned((name, value): (&'static str, &str)) -> (&'static str, String) {
    (name, value.into())
}

async fn run(site: &Site, status: i32, words: &str) -> String {
    id(&site.json(status, words).await).to_owned()
}

/// Gives a token.
async fn set_up(site: &Site) -> String {
    site.set_secret("token", "open-sesame").await;
    for words in [
        "secrets grant anthropic",
        "tenants create other",
        "limits set --running 8 --queued 100",
        "images map node:22 default",
        "hold --bot other",
    ] {
        site.text(0, words).await;
    }
    let created = site.json(0, "tokens create reader --role view").await;
    created["token"].as_str().unwrap().to_owned()
}

/// Leaves no launch or callback that is due, since the fixture is opened at any later time.
async fn launch_automatically(site: &Site, deployment: Deployment, token: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let receiver = listener.local_addr().unwrap();
    let receiving = tokio::spawn(async {
        axum::serve(listener, Router::new().fallback(|| async {})).await.unwrap()
    });
    site.write_local("secret", WEBHOOK_SECRET);
    let hook = "webhooks create hook small --format github --secret-file secret";
    site.text(0, &format!("{hook} --callback http://{receiver}/")).await;
    site.text(0, "schedules create leap small --cron @yearly").await;
    site.text(0, "schedules pause leap").await;

    let server = Serving::start(site, deployment, token, &[ALLOW_LOOPBACK]).await;
    assert_eq!(server.deliver().await["outcome"], "launched");
    let sign_in = server.api.request(Method::POST, "/api/sign-in").header("botferry-console", "1");
    Reply::to(sign_in).await.unwrap().success().unwrap();
    site.text(0, "schedules trigger leap").await;
    let is_over = || async {
        let (runs, sent) = (site.json(0, "runs list").await, site.json(0, "callbacks list").await);
        (column(&runs["runs"], "status") == ["completed"; 2]
            && column(&sent["callbacks"], "status") == ["delivered"])
        .then_some(())
    };
    until("both runs and the callback", is_over).await.unwrap();
    server.stop().await;
    receiving.abort();
}

/// A failure and its fork, a cancel, and a stored bot whose plan changed during a pause.
async fn end_in_other_ways(site: &Site) -> Vec<String> {
    let failed =
        run(site, 1, "run small --var status=1 --label team=docs --idempotency-key k").await;
    let forked = run(site, 0, &format!("runs fork {failed} --var status=0")).await;
    let cancelled = run(site, 3, "run small --var asks=true").await;
    site.text(0, &format!("runs cancel {cancelled}")).await;

    let source = fs::read_to_string(site.in_catalog("small/main.bot")).unwrap();
    site.write_local("source/stored/main.bot", &source);
    site.text(0, "bots push source/stored").await;
    let changed = run(site, 3, "run stored --var asks=true").await;
    site.write_local("source/stored/main.bot", source.replace("echo small", "echo changed"));
    site.text(0, "bots push source/stored").await;
    run(site, 0, &format!("runs resume {changed} --answer ok=true --force")).await;
    vec![failed, forked, cancelled, changed]
}

async fn commit(site: &Site) -> String {
    let server = GitServer::start().await.unwrap();
    site.write_local("login", server.token());
    site.text(0, &format!("credentials set {} --file login", server.host())).await;
    let repo = server.create("team/app").unwrap();
    repo.commit("main", &[("a.txt", "one\n")]).unwrap();
    run(site, 0, &format!("run commit --repo {} --push work", repo.url())).await
}

/// So that whatever a later pass removes is a loss.
async fn collect_garbage(site: &Site, deployment: Deployment, token: &str) {
    site.write_local("refused/main.bot", botferry_tests::one_tool("echo refused"));
    site.json(2, "launch refused --var undeclared=1").await;
    let settings = [NO_GRACE, ("BOTFERRY_GC_INTERVAL", "1s")];
    let server = Serving::start(site, deployment, token, &settings).await;
    prints(site, "audit list", "gc.collected").await;
    server.stop().await;
}

async fn prints(site: &Site, words: &str, text: &str) {
    let has_text = || async { site.text(0, words).await.stdout.contains(text).then_some(()) };
    until(text, has_text).await.unwrap();
}

async fn abandon_a_run(site: &mut Site) -> String {
    let run_id = run(site, 0, "launch slow").await;
    let mut wait = site.command(&format!("runs wait {run_id}"));
    let _killed = Process::spawn_logged(wait.as_std_mut(), &site.directory.join("wait")).unwrap();
    prints(site, &format!("runs logs {run_id}"), "waiting").await;
    site.stop_runner();
    run_id
}

async fn ask(site: &Site, runs: &[String]) -> BTreeMap<String, Value> {
    let about = |run_id| ABOUT_A_RUN.map(|words| format!("{words} {run_id}"));
    let today = jiff::Timestamp::now().strftime("%F");
    let mut questions = Vec::from(QUESTIONS.map(String::from));
    questions.extend(runs.iter().flat_map(about));
    questions.push(format!("usage --from {today} --to {today}"));
    let mut answers = BTreeMap::new();
    for words in questions {
        let answer = site.json(0, &words).await;
        answers.insert(words, answer);
    }
    answers
}

fn take_home(site: Site, fixture: &Fixture) {
    let file = rusqlite::Connection::open(home(&site).join(SQLITE)).unwrap();
    file.execute_batch("VACUUM").unwrap();
    file.close().unwrap();
    copy_tree(&home(&site).join(STORE), &fixture.directory.join(STORE));
}

async fn take_services(site: Site, fixture: &mut Fixture) {
    let cluster = site.settings();
    let (database, bucket, queues) =
        (database(cluster).await, Bucket::of(cluster), Queues::of(cluster).await);
    for run_id in &fixture.manifest.queued {
        let is_sent = || run_has(&database, run_id, doc! {"confirmed": true});
        until("the broker to have the run", is_sent).await.unwrap();
    }
    // Its publisher would send again what is taken from the queue.
    drop(site);
    while let Some(letter) = queues.take_now(Queues::RUNS).await {
        fixture.manifest.messages.push((letter.id, String::from_utf8(letter.body).unwrap()));
    }
    write_file(&fixture.directory.join(DATABASE), dump(&database).await.to_vec().unwrap());
    for (key, content) in objects(&bucket).await {
        write_file(&fixture.directory.join(BLOBS).join(key), content);
    }
}
