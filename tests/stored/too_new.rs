//! A store that a newer Botferry has taken over is refused by each program, and left as it was.

use botferry_harness::{Process, embedded_cli};
use botferry_tests::{Bucket, Printed, assert_mentions};
use mongodb::bson::{Document, doc};

use crate::{
    database::{database, dump},
    fixture::*,
};

#[tokio::test]
async fn every_command_leaves_a_newer_sqlite_store_as_it_was() {
    let fixture = Fixture::committed(Deployment::Embedded).remove(0);
    for (change, refusal) in [
        ("UPDATE fleet SET body = json_set(body, '$.write_version', 99)", "writes version 99"),
        ("PRAGMA user_version = 99", "format 99"),
    ] {
        let site = fixture.restore_embedded();
        site.write_local(PACKED_BOT, fixture.read(PACKED_BOT));
        // A newer Botferry has migrated the file at least as far as this one does.
        site.text(0, "hold").await;
        let file = rusqlite::Connection::open(home(&site).join(SQLITE)).unwrap();
        file.execute_batch(change).unwrap();
        file.close().unwrap();
        let before = files(&home(&site));

        let wait = format!("runs wait {}", fixture.manifest.queued[0]);
        let run = format!("run {PACKED_BOT}");
        let refused =
            ["runs list", "tenants create new", &run, &wait, "gc"].map(|words| (2, words));
        for (status, words) in
            refused.into_iter().chain([(2, "dev --listen 127.0.0.1:0"), (1, "doctor")])
        {
            let printed = site.text(status, words).await;
            assert_mentions(printed.stdout + &printed.stderr, &[refusal]);
            assert!(files(&home(&site)) == before, "`{words}` has changed the store");
        }
    }
}

#[tokio::test]
async fn every_program_leaves_a_newer_cluster_as_it_was() {
    let fixture = Fixture::committed(Deployment::Cluster).remove(0);
    let raised =
        doc! {"input": "$body", "find": "\"write_version\":", "replacement": "\"write_version\":9"};
    for (id, change, refusal) in [
        ("fleet", doc! {"body": {"$replaceOne": raised}}, "writes version 91"),
        ("store", doc! {"format": 99}, "format 99"),
    ] {
        let cluster = fixture.restore_cluster().await;
        let (database, bucket) = (database(&cluster).await, Bucket::of(&cluster));
        let meta = database.collection::<Document>("meta");
        meta.update_one(doc! {"_id": id}, vec![doc! {"$set": change}]).await.unwrap();
        // A newer Botferry may have other indexes.
        database.collection::<Document>("runs").drop_indexes().await.unwrap();
        let stored = async || (dump(&database).await, objects(&bucket).await);
        let before = stored().await;

        for (name, server) in [("publisher", cluster.publisher()), ("runner", cluster.runner())] {
            let log = cluster.directory.join(name);
            let mut process = Process::spawn_logged(server.unwrap().command(), &log).unwrap();
            assert_eq!(process.exited().await.unwrap().code(), Some(2));
            assert_mentions(process.log(), &[refusal]);
            assert!(stored().await == before, "the {name} has changed the stores");
        }

        let (mut doctor, mut runner) =
            (embedded_cli(&cluster.directory).unwrap(), cluster.runner().unwrap());
        doctor.envs(runner.command().get_envs().filter_map(|(name, value)| Some((name, value?))));
        assert_mentions(Printed::by(doctor.arg("doctor")).await.exited(1).stdout, &[refusal]);
        assert!(dump(&database).await == before.0, "`doctor` has changed the database");
    }
}
