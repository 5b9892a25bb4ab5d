//! This build opens every fixture whole.

use std::fs;

use botferry_harness::{Answer, Cluster, Provider, until};
use botferry_tests::{Letter, Queues, Site, result};
use mongodb::bson::doc;
use serde_json::Value;

use crate::{
    database::{database, run_has},
    fixture::*,
    make::owned,
    server::{NO_GRACE, Serving, site_of},
};

/// An object may have gained fields since.
#[track_caller]
fn assert_still_says(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, then) in fields {
                assert_still_says(&now[name], then, &format!("{place}/{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_still_says(now, then, &format!("{place}/{index}"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

pub async fn a_fixture_outlasts_gc_and_reads_as_it_did(deployment: Deployment) {
    for fixture in Fixture::committed(deployment) {
        let site = match deployment {
            Deployment::Embedded => fixture.restore_embedded().with_env([owned(NO_GRACE)]),
            Deployment::Cluster => site_of(fixture.restore_cluster().await, &[NO_GRACE]).await,
        };
        let removed = site.json(0, "gc").await["removed"].take();
        assert!(removed.as_object().unwrap().values().all(|count| count == 0), "{removed}");

        for (words, answer) in &fixture.manifest.answers {
            assert_still_says(&site.json(0, words).await, answer, &format!("botferry {words}: "));
        }

        site.write_local(EXPORT, fixture.read(EXPORT));
        assert_eq!(site.json(0, &format!("runs verify {EXPORT}")).await["intact"], true);
        site.text(0, &format!("runs export {} -o again.tar", fixture.manifest.exported)).await;
        let again = fs::read(site.directory.join("again.tar")).unwrap();
        assert!(again == fixture.read(EXPORT), "the run gives another export than it did");
    }
}

/// No publisher is up, so nothing but the fixture's own messages can start these runs.
async fn execute_messages(cluster: &Cluster, manifest: &Manifest, env: &[(&str, String)]) {
    let mut runner = cluster.runner().unwrap();
    runner.command().envs(env.iter().cloned());
    let _runner = runner.start().await.unwrap();
    let (queues, database) = (Queues::of(cluster).await, database(cluster).await);
    for (id, body) in manifest.messages.clone() {
        queues.send(&Letter { id, body: body.into(), reason: None }).await;
    }
    for run_id in &manifest.queued {
        let is_done = || run_has(&database, run_id, doc! {"status": "completed"});
        until("a queued message to be executed", is_done).await.unwrap();
    }
}

async fn result_of(site: &Site, words: &str, node: &str) -> String {
    result(&site.json(0, words).await, node).to_owned()
}

pub async fn the_live_runs_of_a_fixture_go_on(deployment: Deployment) {
    for fixture in Fixture::committed(deployment) {
        let (manifest, provider) = (&fixture.manifest, Provider::start().await.unwrap());
        provider.script([Answer::text("Done.")]);
        let mut env = Vec::from(provider.env());
        env.extend([("BOTFERRY_TOOLS_ENV", "OPENED"), ("OPENED", "opened")].map(owned));
        let site = match deployment {
            Deployment::Embedded => fixture.restore_embedded(),
            Deployment::Cluster => {
                let cluster = fixture.restore_cluster().await;
                execute_messages(&cluster, manifest, &env).await;
                site_of(cluster, &[]).await
            }
        };
        let mut site = site.with_env(env);
        site.new_runner().await;

        // Its workspace, scratch, transcript, large value, checkpoint part and secret, in order.
        let resume = format!("runs resume {} --answer ok=true --frozen", manifest.paused);
        assert_eq!(
            result_of(&site, &resume, "recall").await,
            "packed file 60\npacked scratch\notter\n2833\n1666\nOPEN-SESAME"
        );
        assert!(provider.prompts()[0].mentions("Remember the heron."));
        let small = manifest.queued.iter().chain([&manifest.waiting]).map(|id| (id, "small"));
        for (run_id, printed) in small.chain([(&manifest.running, "opened")]) {
            assert_eq!(result_of(&site, &format!("runs wait {run_id}"), "step").await, printed);
            site.json(0, &format!("runs verify {run_id}")).await;
        }
        site.json(0, &format!("runs verify {}", manifest.paused)).await;

        site.write_local(PACKED_BOT, fixture.read(PACKED_BOT));
        assert_eq!(result_of(&site, &format!("run {PACKED_BOT}"), "step").await, "small");
        assert_eq!(result_of(&site, "run stored", "step").await, "changed");
        let server = Serving::start(&site, deployment, &manifest.token, &[]).await;
        let caller = server.api.get("/api/whoami").await.unwrap().success().unwrap();
        assert_eq!(caller["role"], "view");
        assert_eq!(server.deliver().await["outcome"], "duplicate");
    }
}
