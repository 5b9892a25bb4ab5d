//! Verifying a stored run and its export, whole and with each kind of damage.

use std::{collections::BTreeSet, fs, process::Command};

use botferry_harness::{Answer, GitServer, Provider};
use botferry_tests::{Bucket, Printed, Site, assert_mentions, column, id, on_both, one_tool};
use futures::TryStreamExt as _;
use mongodb::{
    Collection,
    bson::{Document, doc},
};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::attempts::{resume, three_attempts};

on_both!(an_export_verifies_offline_and_no_member_changes_unnoticed);

/// Leaves one of each kind of stored object.
const VARIED: &str = r#"dsl: 2
tool make:
  command: |
    mkdir -p out; seq 300000 > out/big; echo kept > 'out/é x'; : > empty; ln -s out link
    echo long > $(printf '%0150d' 1); echo CLASSIFIED > scrap
    mkdir many; (cd many; touch $(seq 40)); touch late; echo CLASSIFIED too > $PROJECT_SCRATCH_DIR/f
    mkdir $(seq -f d%g 100)
    seq 5000 >&2; seq 5000
tool a:
  command: "rm -r scrap many; seq 1 2400"
tool b:
  command: "seq 2 2400"
tool c:
  command: "seq 3 2400"
agent talk:
  model: "anthropic/claude-sonnet-4-5"
  backend: claw
  user: "Hello."
subbot down:
  source: "kid.bot"
human gate:
  instructions: "Go?"
tool tidy:
  command: "rm late"
workflow w:
  entry: make
  make -> a -> b -> c -> talk -> down -> gate -> tidy -> done
"#;

async fn varied_run(site: Site) -> (Site, Value) {
    let provider = Provider::start().await.unwrap();
    provider.script([Answer::text("Hi.")]);
    let mut site = site.with_env(provider.env());
    site.text(0, "secrets grant anthropic").await;
    site.new_runner().await;
    site.write("bot/main.bot", VARIED);
    site.write("bot/kid.bot", one_tool("seq 7 5000"));
    let run = site.json(3, "run bot").await;
    let run = site.json(0, &resume(&run, "")).await;
    (site, run)
}

pub fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 1;
    bytes
}

/// Each as `FAULT OBJECT`.
fn problems(verdict: &Value) -> Vec<String> {
    let [faults, objects] = ["fault", "object"].map(|field| column(&verdict["problems"], field));
    faults.iter().zip(objects).map(|(fault, object)| format!("{fault} {object}")).collect()
}

async fn found_in(site: &Site, run: &Value) -> Vec<String> {
    problems(&site.json(1, &format!("runs verify {}", id(run))).await)
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn shell(site: &Site, script: &str) -> String {
    let mut command = Command::new("sh");
    let done = command.args(["-ec", script]).current_dir(&*site.directory).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    String::from_utf8_lossy(&done.stdout).into()
}

async fn an_export_verifies_offline_and_no_member_changes_unnoticed(site: Site) {
    let (site, run) = varied_run(site).await;
    let stored = site.json(0, &format!("runs verify {}", id(&run))).await;
    assert_eq!((&stored["intact"], &stored["files"]), (&json!(true), &json!(4)));
    for name in ["run.tar", "again.tar"] {
        site.text(0, &format!("runs export {} -o {name}", id(&run))).await;
    }
    site.refused("local_failure", &format!("runs export {} -o run.tar", id(&run))).await;
    let read = |name: &str| fs::read(site.directory.join(name)).unwrap();
    let tar = read("run.tar");
    assert!(tar == read("again.tar"));

    let elsewhere = Site::embedded();
    let offline = async |tar: &[u8], status| {
        elsewhere.write_local("run.tar", tar);
        Printed::by(&mut elsewhere.command("runs verify run.tar --json"))
            .await
            .exited(status)
            .json()
    };
    assert_eq!(offline(&tar, 0).await, stored);
    assert!(!elsewhere.directory.join("store").exists());

    shell(&site, "mkdir x; tar xf run.tar -C x; ! gzip -dc x/blobs/* | grep -a ^CLASSIFIED");
    let statement: Value = serde_json::from_slice(&read("x/statement.json")).unwrap();
    assert_eq!(statement["predicateType"], "https://slsa.dev/provenance/v1");
    let names = column(&statement["subject"], "name");
    assert_eq!(names[1..], ["files/empty", "files/out/big", "files/out/é x", "record.json"]);
    for (name, subject) in names.iter().zip(statement["subject"].as_array().unwrap()) {
        assert_eq!(subject["digest"]["sha256"], sha256(read(&format!("x/{name}"))));
    }
    let code = &statement["predicate"]["buildDefinition"]["resolvedDependencies"];
    assert_eq!(column(code, "name"), ["layer bot", "plan", "snapshot"]);
    assert_eq!(statement["predicate"]["runDetails"]["metadata"]["finishedOn"], run["ended_at"]);

    let (mut header, mut kinds) = (0, BTreeSet::new());
    while tar[header] != 0 {
        let field = |range: std::ops::Range<usize>| {
            String::from_utf8_lossy(&tar[header..][range]).trim_matches(['\0', ' ']).to_owned()
        };
        let (name, bytes) = (field(0..100), usize::from_str_radix(&field(124..136), 8).unwrap());
        if bytes > 0 && name != "botferry-export.json" {
            let verdict = offline(&flipped(&tar, header + 512 + bytes / 2), 1).await;
            let expected = name.strip_prefix("blobs/").map_or("", |blob| &blob[..64]);
            assert_mentions(&problems(&verdict)[0], &[expected]);
            kinds.insert(name.split('/').next().unwrap().to_owned());
        }
        header += 512 + bytes.next_multiple_of(512);
    }
    for kind in ["blobs", "children", "files", "journal", "record.json", "statement.json"] {
        assert!(kinds.contains(kind), "{kind} is not among {kinds:?}");
    }
    assert_eq!(offline(&tar[..tar.len() / 2], 2).await["error_code"], "export_invalid");
    shell(&site, "echo 1 > x/files/planted; tar -b1 -cf more.tar -C x files/planted");
    let more = [&tar[..header], &read("more.tar")].concat();
    assert_eq!(problems(&offline(&more, 1).await), ["unexpected files/planted"]);
}

#[tokio::test]
async fn an_export_names_the_pinned_commit_and_holds_the_runs_own() {
    let (site, server) = (Site::embedded(), GitServer::start().await.unwrap());
    site.write_local("token.txt", server.token());
    site.text(0, &format!("credentials set {} --file token.txt", server.host())).await;
    let repo = server.create("team/app").unwrap();
    let pinned = repo.commit("main", &[("a.txt", "one\n"), ("b.txt", "two\n")]).unwrap();
    site.write("bot/main.bot", one_tool("echo more >> a.txt; git commit -qam More"));
    let run = site.json(0, &format!("run bot --repo {}", repo.url())).await;
    site.text(0, &format!("runs export {} -o run.tar", id(&run))).await;
    shell(&site, "mkdir x; tar xf run.tar -C x");
    let statement: Value = serde_json::from_str(&shell(&site, "cat x/statement.json")).unwrap();
    assert_eq!(column(&statement["subject"], "name"), ["files/a.txt", "record.json"]);
    let repository = &statement["predicate"]["buildDefinition"]["resolvedDependencies"][3];
    assert_eq!(repository["uri"], format!("git+{}", repo.url()));
    assert_eq!(repository["digest"]["gitCommit"], pinned);
    let bundle = &statement["predicate"]["runDetails"]["byproducts"][1]["digest"]["sha256"];
    let content = shell(&site, &format!("gzip -dc x/blobs/{}.gz", bundle.as_str().unwrap()));
    assert_mentions(content, &["git bundle", &pinned]);
    let record: Value = serde_json::from_str(&shell(&site, "cat x/record.json")).unwrap();
    let listing = &record["progress"]["checkout"].as_str().unwrap()["sha256:".len()..];
    assert_mentions(shell(&site, &format!("gzip -dc x/blobs/{listing}.gz")), &[&sha256("two\n")]);
}

async fn collection(site: &Site, name: &str) -> Collection<Document> {
    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    client.default_database().unwrap().collection(name)
}

async fn documents(collection: &Collection<Document>) -> Vec<Document> {
    collection.find(doc! {}).sort(doc! {"_id": 1}).await.unwrap().try_collect().await.unwrap()
}

async fn set_body(collection: &Collection<Document>, document: &Document, body: &str) {
    let named = doc! {"_id": document.get_str("_id").unwrap()};
    collection.update_one(named, doc! {"$set": {"body": body}}).await.unwrap();
}

/// With new check digits, as somebody would write them who meant the change.
fn restamped(mut object: Value) -> Value {
    object.as_object_mut().unwrap().shift_remove("check");
    object["check"] = sha256(object.to_string())[..8].into();
    object
}

#[tokio::test]
async fn a_flipped_byte_in_any_stored_object_is_named() {
    let (site, run) = varied_run(Site::without_runner().await).await;
    site.text(0, &format!("runs export {} -o run.tar", id(&run))).await;
    let listing = shell(&site, "tar tf run.tar");
    let (bucket, last_uses) = (Bucket::of(site.settings()), collection(&site, "blobs").await);
    let (before, mut parts) = (documents(&last_uses).await, BTreeSet::new());
    for key in bucket.objects().await.into_keys() {
        let (hex, stored) = (key.rsplit('/').next().unwrap(), bucket.get(&key).await);
        bucket.put(&key, flipped(&stored, stored.len() / 2)).await;
        let verdict = site.api().get(&format!("/api/runs/{}/verification", id(&run))).await;
        match &problems(&verdict.unwrap().success().unwrap())[..] {
            // The run has moved on from it, as from an earlier state of its workspace.
            [] => assert!(!listing.contains(hex), "{key}"),
            [problem] => {
                let part = problem.strip_suffix(&format!(" sha256:{hex}")).expect(problem);
                if parts.insert(part.strip_prefix("altered ").unwrap().to_owned()) {
                    let refused =
                        site.json(1, &format!("runs export {} -o bad.tar", id(&run))).await;
                    assert_eq!(problems(&refused), [&**problem]);
                    assert!(!site.directory.join("bad.tar").exists());
                    bucket.delete(&key).await;
                    assert_eq!(
                        found_in(&site, &run).await,
                        [problem.replace("altered", "missing")]
                    );
                }
            }
            several => panic!("{key}: {several:?}"),
        }
        bucket.put(&key, stored).await;
    }
    let expected = "checkpoint part,conversation,file records,layer,plan,provenance index,\
         scratch index,scratch pack,snapshot,value,workspace index,workspace pack";
    for part in expected.split(',') {
        assert!(parts.contains(part), "{part} is not among {parts:?}");
    }
    assert_eq!(documents(&last_uses).await, before, "verifying changes nothing");

    let (runs, segments) = (collection(&site, "runs").await, collection(&site, "segments").await);
    for (collection, expected) in [(&runs, "altered record of run"), (&segments, "altered event")] {
        let documents = documents(collection).await;
        assert!(documents.len() > 1);
        for document in documents {
            let body = document.get_str("body").unwrap();
            let changed = String::from_utf8(flipped(body.as_bytes(), body.len() / 2)).unwrap();
            set_body(collection, &document, &changed).await;
            assert_mentions(&found_in(&site, &run).await[0], &[expected]);
            set_body(collection, &document, body).await;
        }
    }
    let segment = documents(&segments).await.remove(0);
    let mut events: Vec<Value> = serde_json::from_str(segment.get_str("body").unwrap()).unwrap();
    events[0]["data"]["note"] = "forged".into();
    set_body(&segments, &segment, &json!(events).to_string()).await;
    assert_eq!(found_in(&site, &run).await, ["altered event 1"]);
    events[0] = restamped(events[0].take());
    set_body(&segments, &segment, &json!(events).to_string()).await;
    assert_eq!(found_in(&site, &run).await, ["altered the journal"]);
    segments.delete_one(doc! {"_id": segment.get_str("_id").unwrap()}).await.unwrap();
    assert_eq!(found_in(&site, &run).await, [format!("missing events 1 to {}", events.len())]);
}

#[tokio::test]
async fn an_index_that_would_give_another_answer_than_the_journal_is_named() {
    let site = Site::cluster().await;
    site.write("bot/main.bot", one_tool("echo a > f; echo b > g"));
    let run = site.json(0, "run bot").await;
    let runs = collection(&site, "runs").await;
    let document = documents(&runs).await.remove(0);
    let record: Value = serde_json::from_str(document.get_str("body").unwrap()).unwrap();
    let changes: [fn(&mut Value); 3] = [
        |entries| entries["w/f"] = entries["w/g"].clone(),
        |entries| entries["w/h"] = entries["w/g"].clone(),
        |entries| _ = entries.as_object_mut().unwrap().remove("w/f"),
    ];
    for change in changes {
        let mut changed = record.clone();
        change(&mut changed["progress"]["provenance"]["recent"]);
        set_body(&runs, &document, &restamped(changed).to_string()).await;
        assert_eq!(found_in(&site, &run).await, ["inconsistent the file records"]);
    }
}

#[tokio::test]
async fn a_missing_reordered_or_altered_delta_or_attempt_is_named() {
    let site = Site::cluster().await;
    let run = three_attempts(&site).await;
    let runs = collection(&site, "runs").await;
    let document = documents(&runs).await.remove(0);
    let record: Value = serde_json::from_str(document.get_str("body").unwrap()).unwrap();
    type Change = fn(&mut Vec<Value>);
    let cases: [(&str, Change, &[&str]); 8] = [
        ("deltas", |_| {}, &[]),
        ("deltas", |all| _ = all.remove(0), &["missing plan delta 1"]),
        ("deltas", |all| _ = all.pop(), &["missing plan delta 2"]),
        ("deltas", |all| all.swap(0, 1), &["out_of_order plan delta 1"]),
        ("deltas", |all| all[0]["cause"] = "other".into(), &["altered plan delta 1"]),
        ("deltas", |all| all.push(all[1].clone()), &["inconsistent plan delta 2"]),
        ("attempts", |all| _ = all.pop(), &["missing attempt 3"]),
        ("attempts", |all| all[2]["budget"] = json!({"max_tokens": 1}), &["altered attempt 3"]),
    ];
    for (list, change, expected) in cases {
        let mut changed = record.clone();
        change(changed[list].as_array_mut().unwrap());
        set_body(&runs, &document, &restamped(changed).to_string()).await;
        let status = i32::from(!expected.is_empty());
        assert_eq!(
            problems(&site.json(status, &format!("runs verify {}", id(&run))).await),
            expected
        );
    }
    site.refused("record_unreadable", &format!("runs workflow {}", id(&run))).await;
}
