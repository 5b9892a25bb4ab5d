//! Retention removes only what it may, and garbage collection only what nothing needs.

mod valve;

use std::{collections::BTreeSet, fs, path::PathBuf};

use botferry_harness::{Api, Cluster, Server, until};
use botferry_tests::{
    Bucket, Printed, Site, assert_mentions, column, id, noise, one_tool, result, write_file,
};
use mongodb::bson::{DateTime, Document, doc};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use self::valve::Valve;

/// Whatever nothing names is garbage at once, so a pass must not run beside a writer.
const NO_GRACE: (&str, &str) = ("BOTFERRY_TEST_GRACE", "0s");
const NO_RETENTION: (&str, &str) = ("BOTFERRY_RETENTION", "1ms");

/// Leaves blobs of every kind: a workspace, large values, checkpoint parts, a child and a long
/// journal. It fails at `check` until its var says otherwise, and then reads its workspace.
fn hoarder() -> String {
    let large = |n| format!("tool big{n}:\n  command: `yes {n}x | head -c {}`\n", 9000 + n * 2500);
    let tools: String = (1..=6).map(large).collect();
    let edges: String = (1..6).map(|n| format!("  big{n} -> big{}\n", n + 1)).collect();
    format!(
        "vars:\n  pass: string = \"no\"\n{tools}\
         tool save:\n  command: `echo kept > file; seq 9999 > bulk; seq 20000 >&2`\n\
         subbot part:\n  source: \"part.bot\"\n\
         tool more:\n  command: `echo more > other`\n\
         tool check:\n  command: `test {{{{vars.pass}}}} = yes && cat file other`\n\
         workflow w:\n  entry: big1\n{edges}  big6 -> save\n  save -> part\n  part -> more\n  \
         more -> check\n  check -> done\n"
    )
}

/// Writes too much for a run's own record, and so stores a pack and an index page.
const STORE_A_WORKSPACE: &str = "echo kept > file; seq 9999 > bulk; mkdir $(seq 100)";

fn write_hoarder(site: &Site) {
    site.write("job/main.bot", hoarder());
    site.write("job/part.bot", one_tool("yes child | head -c 40000"));
}

fn embedded(settings: &[(&'static str, &str)]) -> Site {
    Site::embedded().with_env(settings.iter().map(|(name, value)| (*name, (*value).to_owned())))
}

async fn gc_with(site: &Site, status: i32, words: &str, settings: &[(&str, &str)]) -> Value {
    let mut command = site.command(&format!("{words} --json"));
    Printed::by(command.envs(settings.iter().copied())).await.exited(status).json()
}

fn blob_files(site: &Site) -> BTreeSet<PathBuf> {
    let directory = site.directory.join("store/store/blobs/v1/default/sha256");
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn blob_file(site: &Site, digest: &Value) -> PathBuf {
    let name = digest.as_str().unwrap().replace(':', "/");
    site.directory.join("store/store/blobs/v1/default").join(name)
}

/// Leaves a layer, a snapshot and a plan that no run names.
async fn leave_garbage(site: &Site) {
    site.write_local("refused/main.bot", one_tool("echo refused"));
    site.json(2, "launch refused --var undeclared=1").await;
}

async fn collector(cluster: &Cluster, settings: &[(&str, &str)]) -> Server {
    let mut publisher = cluster.publisher().unwrap();
    publisher.command().envs(settings.iter().copied());
    publisher.start().await.unwrap()
}

async fn collection(site: &Site, name: &str) -> mongodb::Collection<Document> {
    let client = mongodb::Client::with_uri_str(&site.settings().mongo_url).await.unwrap();
    client.default_database().unwrap().collection(name)
}

async fn gc(api: &Api) -> Value {
    let mut report = api.post("/api/gc", &json!({})).await.unwrap().success().unwrap();
    assert_eq!(report["stopped"], json!([]));
    report["removed"].take()
}

#[tokio::test]
async fn without_retention_only_unreferenced_blobs_go_and_only_after_their_grace() {
    let site = embedded(&[]);
    write_hoarder(&site);
    let run = site.json(1, "run job").await;
    site.write_local("src/stored/main.bot", one_tool("echo old"));
    site.json(0, "bots push src/stored").await;
    site.write_local("src/stored/main.bot", one_tool("echo new"));
    site.json(0, "bots push src/stored").await;
    let (child, needed) = (site.child_of(&run).await, blob_files(&site));
    leave_garbage(&site).await;
    let all = blob_files(&site);
    assert_eq!(all.len(), needed.len() + 3);

    let nothing = json!({"runs": 0, "records": 0, "audit_rows": 0, "blobs": 0, "blob_bytes": 0});
    assert_eq!(site.json(0, "gc").await["removed"], nothing);
    let foreseen = gc_with(&site, 0, "gc --dry-run", &[NO_GRACE]).await;
    assert_eq!(blob_files(&site), all);
    let removed = &gc_with(&site, 0, "gc", &[NO_GRACE]).await["removed"];
    assert_eq!(
        (removed, &removed["runs"], &removed["records"]),
        (&foreseen["removed"], &json!(0), &json!(0))
    );
    assert!(blob_files(&site).is_subset(&needed));
    assert_eq!(removed["blobs"], all.len() - blob_files(&site).len());

    fs::remove_dir_all(site.directory.join("store/scratch")).unwrap();
    assert_eq!(site.json(0, &format!("runs show {}", id(&run))).await["outputs"], run["outputs"]);
    assert_eq!(site.child_of(&run).await, child);
    let fork = site.json(0, &format!("runs fork {} --var pass=yes", id(&run))).await;
    assert_eq!(result(&fork, "check"), "kept\nmore");
    site.json(0, "bots rollback stored").await;
    assert_eq!(result(&site.json(0, "run stored").await, "step"), "old");
}

#[tokio::test]
async fn an_object_without_a_record_goes_in_the_end() {
    let site = embedded(&[NO_GRACE]);
    site.json(0, "gc").await;
    let orphan = blob_file(&site, &json!(format!("sha256:{}", "a".repeat(64))));
    let foreign = orphan.with_file_name("notes.txt");
    write_file(&orphan, "left by a crash");
    write_file(&foreign, "not a blob");
    assert_eq!(site.json(0, "gc").await["removed"]["blobs"], 0);
    assert_eq!(site.json(0, "gc").await["removed"]["blob_bytes"], 15);
    assert_eq!(blob_files(&site), [foreign].into());
}

#[tokio::test]
async fn no_layer_or_pack_is_read_and_any_other_blob_that_cannot_be_stops_the_pass() {
    let site = embedded(&[]);
    site.write_local("src/job/main.bot", one_tool("yes kept | head -2000 > file"));
    site.json(0, "bots push src/job").await;
    let run = site.json(0, "run job").await;
    let layer = site.json(0, "bots show job").await["versions"][0]["digest"].take();
    let pack = json!(format!("sha256:{}", hex::encode(Sha256::digest("kept\n".repeat(2000)))));
    let needed = blob_files(&site);
    for digest in [layer, pack] {
        fs::write(blob_file(&site, &digest), "damaged").unwrap();
    }
    gc_with(&site, 0, "gc", &[NO_GRACE]).await;
    assert_eq!(blob_files(&site), needed);

    leave_garbage(&site).await;
    fs::write(blob_file(&site, &run["snapshot"]), "damaged").unwrap();
    let all = blob_files(&site);
    for _ in 0..2 {
        let stop = &gc_with(&site, 1, "gc", &[NO_GRACE]).await["stopped"][0];
        assert_eq!([&stop["tenant"], &stop["cause"]["error_code"]], ["default", "blob_corrupt"]);
        assert_eq!(blob_files(&site), all);
    }
    let zero = gc_with(&site, 2, "gc", &[("BOTFERRY_RETENTION", "0")]).await;
    assert_mentions(&zero["error"], &["BOTFERRY_RETENTION", "zero"]);
}

#[tokio::test]
async fn retention_takes_ended_runs_whole_and_leaves_their_audit_rows() {
    let mut site = Site::cluster().await;
    write_hoarder(&site);
    let ended = site.json(1, "run job").await;
    let child = site.child_of(&ended).await;
    site.stop_runner();
    let heir = site.json(0, &format!("runs fork {} --var pass=yes --detach", id(&ended))).await;
    site.refused("bot_not_found", "launch absent").await;
    let launches = site.json(0, "audit list").await["audit"].take();

    let patient = collector(site.settings(), &[("BOTFERRY_RETENTION", "1h")]).await;
    assert_eq!(gc(patient.api()).await["runs"], 0);
    let eager = collector(site.settings(), &[NO_GRACE, NO_RETENTION]).await;
    let foreseen = eager.api().post("/api/gc", &json!({"dry_run": true})).await.unwrap().body;
    let removed = gc(eager.api()).await;
    assert_eq!(removed, foreseen["removed"]);
    assert_eq!([&removed["runs"], &removed["records"], &removed["audit_rows"]], [1, 1, 0]);
    site.refused("run_not_found", &format!("runs show {}", id(&child))).await;
    assert_eq!(column(&site.json(0, "runs list").await["runs"], "run_id"), [id(&heir)]);
    let audit = site.json(0, "audit list").await["audit"].take();
    assert_eq!(audit[0]["action"], "gc.collected");
    assert_eq!(audit.as_array().unwrap()[1..], launches.as_array().unwrap()[..]);

    site.new_runner().await;
    let heir = site.api().wait(id(&heir)).await.unwrap();
    assert_eq!(result(&heir, "check"), "kept\nmore");
    assert_eq!(heir["outputs"]["big6"], ended["outputs"]["big6"]);

    // Nobody asks this one.
    let periodic = [("BOTFERRY_GC_INTERVAL", "200ms"), ("BOTFERRY_AUDIT_RETENTION", "1ms")];
    let _periodic =
        collector(site.settings(), &[&periodic[..], &[NO_GRACE, NO_RETENTION]].concat()).await;
    let bucket = Bucket::of(site.settings());
    until("the bucket to be empty", || async { bucket.objects().await.is_empty().then_some(()) })
        .await
        .unwrap();
    assert_eq!(site.json(0, "audit list --action run.launched").await["audit"], json!([]));
    for name in ["runs", "segments"] {
        let rows = collection(&site, name).await.count_documents(doc! {}).await.unwrap();
        assert_eq!(rows, 0, "{name}");
    }
}

#[tokio::test]
async fn a_record_goes_with_its_run_unless_it_is_due_and_keeps_what_it_names_until_then() {
    let site = Site::without_runner().await;
    site.write("job/main.bot", one_tool("true"));
    let (live, ended) = (site.json(0, "launch job").await, site.json(0, "launch job").await);
    site.json(0, &format!("runs cancel {}", id(&ended))).await;
    leave_garbage(&site).await;
    let named = site.json(0, "freeze refused").await["digest"].take();
    let records = collection(&site, "records").await;
    for (name, run, due) in
        [("due", &ended, Some(1)), ("live", &live, None), ("over", &ended, None)]
    {
        let body = json!({"format": 1, "expiry": {"with_run": id(run)}, "value": named});
        let record = doc! {
            "_id": format!("default/novel/{name}"), "format": 1, "tenant": "default",
            "kind": "novel", "name": name, "revision": 1, "due": due, "body": body.to_string(),
        };
        records.insert_one(record).await.unwrap();
    }
    let eager = collector(site.settings(), &[NO_GRACE, NO_RETENTION]).await;
    assert_eq!(
        gc(eager.api()).await["blobs"],
        1,
        "only the plan, which the snapshot does not name"
    );
    let left = records.distinct("name", doc! {"kind": "novel"}).await.unwrap();
    assert_eq!(left, ["due".into(), "live".into()]);
}

async fn assert_finds_the_bucket_shared(site: &Site) {
    let report = site.json(1, "gc").await;
    assert_eq!(report["removed"]["blobs"], 0);
    assert_mentions(&report["stopped"], &["bucket_shared", "--claim-bucket"]);
    assert_mentions(site.text(1, "doctor").await.stdout, &["another database", "--claim-bucket"]);
}

#[tokio::test]
async fn databases_that_share_a_bucket_remove_nothing_until_one_claims_it() {
    let (ours, mut theirs) = tokio::try_join!(Cluster::shared(), Cluster::shared()).unwrap();
    theirs.bucket = ours.bucket.clone();
    let publisher = collector(&ours, &[NO_GRACE]).await;
    let ours = Site::of(ours, publisher);
    gc(ours.api()).await;
    let bucket = Bucket::of(&theirs);
    let marker = bucket.get("v1/marker").await;

    // It never collects, and is noticed all the same.
    let publisher = collector(&theirs, &[NO_GRACE, ("BOTFERRY_GC_INTERVAL", "0s")]).await;
    let theirs = Site::of(theirs, publisher);
    theirs.api().launch(&json!({"source": one_tool("true")})).await.unwrap();
    let is_marked = || async { (bucket.get("v1/marker").await != marker).then_some(()) };
    until("their marker", is_marked).await.unwrap();
    let needed = bucket.objects().await;
    for site in [&ours, &ours, &theirs] {
        assert_finds_the_bucket_shared(site).await;
    }
    assert_eq!(bucket.objects().await.keys().filter(|key| needed.contains_key(*key)).count(), 3);

    drop(theirs);
    ours.json(0, "gc --claim-bucket").await;
    gc(ours.api()).await;
    assert!(bucket.objects().await.is_empty());
    let claims = ours.json(0, "audit list --action gc.bucket_claimed").await;
    assert_eq!(column(&claims["audit"], "actor"), ["admin"]);
}

#[tokio::test]
async fn a_database_from_a_backup_leaves_newer_blobs_alone() {
    let site = embedded(&[NO_GRACE]);
    site.json(0, "gc").await;
    let files = ["runs.sqlite", "runs.sqlite-wal", "runs.sqlite-shm"];
    let files = files.map(|name| site.directory.join("store/store").join(name));
    let backup = files.each_ref().map(|file| fs::read(file).unwrap_or_default());
    site.write("job/main.bot", one_tool("true"));
    site.json(0, "launch job").await;
    site.json(0, "gc").await;
    let newer = blob_files(&site);

    files.iter().zip(backup).for_each(|(file, content)| fs::write(file, content).unwrap());
    assert_eq!(site.run_count().await, 0);
    for _ in 0..2 {
        assert_finds_the_bucket_shared(&site).await;
    }
    assert_eq!(blob_files(&site), newer);
}

#[tokio::test]
async fn doctor_finds_a_bucket_that_refuses_deletions() {
    let race = Race::new("DELETE").await;
    race.valve.refuse();
    let report = race.collector.api().post("/api/doctor", &json!({})).await.unwrap().body;
    assert_mentions(&report, &["cannot delete", "403", "s3:DeleteObject"]);
}

/// A cluster in which a second publisher collects, through a valve on its way to the bucket.
struct Race {
    site: Site,
    valve: Valve,
    collector: Server,
}

impl Race {
    /// The valve holds the collector's requests for blobs that have this method.
    async fn new(held: &'static str) -> Self {
        let cluster = Cluster::shared().await.unwrap();
        let valve = Valve::before(&cluster.s3_endpoint, held).await;
        let launcher =
            collector(&cluster, &[NO_GRACE, ("BOTFERRY_LOG", "info,botferry_ledger=debug")]).await;
        let settings = [NO_GRACE, ("BOTFERRY_S3_ENDPOINT", &valve.url)];
        let collector = collector(&cluster, &settings).await;
        Self { site: Site::of(cluster, launcher), valve, collector }
    }

    /// Too large to ride in a message, so a run needs its blobs. None of them is named yet.
    async fn prepare_a_bot(&self) -> Value {
        self.site.write("large/main.bot", one_tool("wc -c < \"$BUNDLE_DIR/data\" | sed s/^/n/"));
        self.site.write("large/data", noise(1 << 20));
        self.site.json(2, "launch large --var undeclared=1").await;
        json!({"bot": "large"})
    }

    async fn assert_runs(mut self, run_ids: &[String]) {
        self.site.new_runner().await;
        for run_id in run_ids {
            let run = self.site.api().wait(run_id).await.unwrap();
            assert_eq!(result(&run, "step"), "n1048576");
        }
    }
}

#[tokio::test]
async fn a_launch_that_meets_the_deletion_of_its_blobs_waits_and_stores_them_again() {
    let race = Race::new("DELETE").await;
    let launch = race.prepare_a_bot().await;
    let launches = async {
        race.valve.holding(3).await;
        let launches = (0..8).map(|_| race.site.api().launch(&launch));
        let mut launches = Box::pin(futures::future::try_join_all(launches));
        let waiting = until("a launch to wait", || async {
            race.site.publisher().log().contains("waiting for a blob's deletion").then_some(())
        });
        let early = tokio::select! { ids = &mut launches => Some(ids), _ = waiting => None };
        race.valve.open();
        match early {
            Some(run_ids) => run_ids,
            None => launches.await,
        }
    };
    let (removed, run_ids) = tokio::join!(gc(race.collector.api()), launches);
    assert_eq!(removed["blobs"], 3);
    race.assert_runs(&run_ids.unwrap()).await;
}

#[tokio::test]
async fn a_launch_that_the_search_has_missed_keeps_its_blobs() {
    let race = Race::new("GET").await;
    // The hold's audit row names a blob, which the collector reads after all the runs.
    leave_garbage(&race.site).await;
    let decoy = race.site.json(0, "freeze refused").await["digest"].take();
    race.site.json(0, &format!("hold --snapshot {}", decoy.as_str().unwrap())).await;
    let launch = race.prepare_a_bot().await;
    let launch = async {
        race.valve.holding(1).await;
        let run_id = race.site.api().launch(&launch).await.unwrap();
        race.valve.open();
        run_id
    };
    let (removed, run_id) = tokio::join!(gc(race.collector.api()), launch);
    race.assert_runs(&[run_id]).await;
    assert_eq!(removed["blobs"], 1, "only the decoy's plan");
}

#[tokio::test]
async fn a_run_that_is_removed_while_it_is_continued_leaves_no_broken_heir() {
    let mut site = Site::cluster().await;
    site.write("job/main.bot", one_tool(STORE_A_WORKSPACE).replace("-> done", "-> fail"));
    let parent = site.json(1, "run job").await;
    site.stop_runner();
    // It keeps the code, and leaves the workspace to the parent alone.
    site.json(0, "launch job").await;
    let valve = Valve::before(&site.settings().s3_endpoint, "GET").await;
    let slow = collector(site.settings(), &[("BOTFERRY_S3_ENDPOINT", &valve.url)]).await;
    let eager = collector(site.settings(), &[NO_GRACE, NO_RETENTION]).await;

    let (path, nothing) = (format!("/api/runs/{}/retry", id(&parent)), json!({}));
    let (heir, ()) = tokio::join!(slow.api().post(&path, &nothing), async {
        valve.holding(1).await;
        let removed = gc(eager.api()).await;
        assert_eq!([&removed["runs"], &removed["blobs"]], [1, 2]);
        valve.open();
    });
    assert_eq!(heir.unwrap().body["error_code"], "run_not_found");
}

#[tokio::test]
async fn what_an_heir_inherits_counts_as_used() {
    let mut site = Site::cluster().await;
    write_hoarder(&site);
    let parent = site.json(1, "run job").await;
    site.stop_runner();
    gc(collector(site.settings(), &[NO_GRACE]).await.api()).await;
    let (blobs, long_ago) =
        (collection(&site, "blobs").await, doc! {"used_at": DateTime::from_millis(0)});
    blobs.update_many(doc! {}, doc! {"$set": &long_ago}).await.unwrap();
    let heir = site.json(0, &format!("runs fork {} --var pass=yes --detach", id(&parent))).await;

    // As a pass would, that had missed the heir and had not found the parent.
    let bucket = Bucket::of(site.settings());
    for digest in blobs.distinct("digest", long_ago).await.unwrap() {
        bucket.delete(&format!("v1/default/{}", digest.as_str().unwrap().replace(':', "/"))).await;
    }
    site.new_runner().await;
    assert_eq!(result(&site.api().wait(id(&heir)).await.unwrap(), "check"), "kept\nmore");
}

#[tokio::test]
async fn the_mark_of_a_pass_that_died_lapses() {
    let race = Race::new("DELETE").await;
    let launch = race.prepare_a_bot().await;
    let lapsed = doc! {"$set": {"state": "marked", "used_at": DateTime::from_millis(0)}};
    collection(&race.site, "blobs").await.update_many(doc! {}, lapsed).await.unwrap();
    let bucket = Bucket::of(race.site.settings());
    bucket.delete(&bucket.largest_key().await).await;
    let run_id = race.site.api().launch(&launch).await.unwrap();
    race.assert_runs(&[run_id]).await;
}
