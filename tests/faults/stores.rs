//! An outage of MongoDB or S3 fails readiness, and no run.

use botferry_harness::{Data, Proxy, Reply, Service};
use reqwest::Method;
use serde_json::json;

use crate::stage::*;

/// The middle step writes too much for the run's own record, and so needs the blob store.
const BULKY_STEPS: [Step; 3] = [
    THREE_STEPS[0],
    ("second", "echo second >> trail; seq 9999 > bulk; ask second"),
    THREE_STEPS[2],
];

/// Kills `service` while a tool runs, and lets the tool end before the service is back.
async fn a_result_waits_for(mut service: Service, mut stage: Stage) {
    let mut runner = stage.runner_with(&[("BOTFERRY_LEASE", "1h")]).await;
    let run_id = stage.launch_chain(&BULKY_STEPS).await;
    let second = stage.held("second").await;

    service.kill();
    tokio::join!(turns_unready(&stage.publisher), turns_unready(&runner));
    second.release().await;
    stage.bot("new", &chain(&[("new", "tell new")]));
    let launch = json!({"bot": "new"});
    let (refusal, waited) = tokio::join!(
        stage.api().post("/api/runs", &launch),
        runner.logged("waiting out an outage")
    );
    waited.unwrap();
    assert_eq!(refusal.unwrap().status, 503);
    assert_eq!(stage.witness.notes(), ["first", "second"], "a step began before the last was safe");
    service.restart(Data::Keep).await.unwrap();

    stage.publisher.ready().await.unwrap();
    runner.ready().await.unwrap();
    stage.reaches(&run_id, "completed").await;
    let run = stage.show(&run_id).await;
    assert_eq!((result(&run, "third"), attempts(&run)), ("first\nsecond\nthird", 1));
    assert_eq!(stage.witness.notes(), ["first", "second", "third"]);
}

#[tokio::test]
async fn a_run_waits_out_an_outage_of_mongodb() {
    let mongo = Service::mongo().await.unwrap();
    let stage = Stage::on(&shared().with_mongo(mongo.url())).await;
    a_result_waits_for(mongo, stage).await;
}

#[tokio::test]
async fn a_run_waits_out_an_outage_of_s3() {
    let s3 = Service::s3().await.unwrap();
    let stage = Stage::on(&shared().with_s3(s3.url())).await;
    a_result_waits_for(s3, stage).await;
}

#[tokio::test]
async fn servers_that_start_during_an_outage_wait_for_its_end() {
    let mut stage = Stage::new().await;
    let cluster = &stage.cluster;
    let links = [
        ("BOTFERRY_AMQP_URL", Proxy::to(&cluster.amqp_url).await.unwrap()),
        ("BOTFERRY_MONGO_URL", Proxy::to(&cluster.mongo_url).await.unwrap()),
        ("BOTFERRY_S3_ENDPOINT", Proxy::to(&cluster.s3_endpoint).await.unwrap()),
    ];
    links.iter().for_each(|(_, link)| link.cut());
    let [publisher, runner] = [cluster.publisher(), cluster.runner()].map(|server| {
        links.iter().fold(server.unwrap(), |server, (name, link)| server.env(name, link.url()))
    });
    stage.publisher = publisher.start_unready().await.unwrap();
    let runner = runner.start_unready().await.unwrap();
    tokio::join!(turns_unready(&stage.publisher), turns_unready(&runner));

    links.iter().for_each(|(_, link)| link.restore());

    stage.publisher.ready().await.unwrap();
    stage.settles(&stage.launch_chain(&[("hello", "tell hello")]).await, "completed").await;
}

#[tokio::test]
async fn cancel_reaches_a_run_that_waits_for_s3() {
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.s3_endpoint).await.unwrap();
    let _runner = stage.runner_with(&[("BOTFERRY_S3_ENDPOINT", link.url())]).await;
    let run_id = stage.launch_chain(&BULKY_STEPS).await;
    let second = stage.held("second").await;
    link.swallow_replies_from("PUT ");
    second.release().await;
    link.swallowing().await.unwrap();

    stage.steer(&run_id, "cancel").await;

    stage.settles(&run_id, "cancelled").await;
    link.restore();
    let resumed = stage.steer(&run_id, "resume").await;
    stage.finishes_three_steps(&resumed, stage.held("second").await).await;
}

#[tokio::test]
async fn a_timeout_reaches_a_run_that_waits_for_s3() {
    let stage = Stage::new().await;
    let link = Proxy::to(&stage.cluster.s3_endpoint).await.unwrap();
    let _runner = stage.runner_with(&[("BOTFERRY_S3_ENDPOINT", link.url())]).await;
    stage.parallel_bot("both", &[("save", "ask save; seq 9999 > file")], &[("long", "ask long")]);
    let run_id = stage.launch_with(json!({"bot": "both", "timeout": "6s"})).await;
    let (save, long) = (stage.held("save").await, stage.held("long").await);

    link.cut();
    save.release().await;

    stage.settles(&run_id, "timed_out").await;
    assert!(long.is_gone());
}

#[tokio::test]
async fn a_launch_whose_reply_is_lost_names_its_run_and_runs_once() {
    let mut stage = Stage::new().await;
    let _runner = stage.runner().await;
    let link = Proxy::to(&stage.cluster.mongo_url).await.unwrap();
    let settings = [("BOTFERRY_MONGO_URL", link.url())];
    let deaf = start(stage.cluster.publisher().unwrap(), &settings).await;
    let healthy = std::mem::replace(&mut stage.publisher, deaf);
    stage.bot("once", &chain(&[("once", "ask once")]));
    let launch = |api: &botferry_harness::Api| {
        let request = api.request(Method::POST, "/api/runs").header("Idempotency-Key", "k");
        Reply::to(request.json(&json!({"bot": "once"})))
    };

    link.swallow_replies_from("run_queued");
    let (unsure, ()) = tokio::join!(launch(stage.api()), async {
        stage.held("once").await.release().await;
        link.cut();
    });

    let (unsure, repeat) = (unsure.unwrap(), launch(healthy.api()).await.unwrap());
    assert_eq!((unsure.status, text(&unsure.body["error_code"])), (503, "may_have_started"));
    assert_eq!((repeat.status, id_of(&repeat.body)), (200, id_of(&unsure.body)));
    assert_eq!(healthy.api().wait(&id_of(&repeat.body)).await.unwrap()["status"], "completed");
    assert_eq!(stage.witness.notes(), ["once"]);
}

#[tokio::test]
async fn listing_runs_loads_no_blob() {
    let mut stage = Stage::new().await;
    let _runner = stage.runner().await;
    let run_id = stage.launch_chain(&[("large", "seq 100000 | tee file")]).await;
    stage.settles(&run_id, "completed").await;
    let link = Proxy::to(&stage.cluster.s3_endpoint).await.unwrap();
    let settings = [("BOTFERRY_S3_ENDPOINT", link.url())];
    stage.publisher = start(stage.cluster.publisher().unwrap(), &settings).await;

    link.cut();

    let page = stage.api().get("/api/runs?status=completed").await.unwrap().success().unwrap();
    assert_eq!(id_of(&page["runs"][0]), run_id);
    assert!(page.to_string().len() < 1000, "{page}");
    let detail = probe(&stage.publisher, &format!("/api/runs/{run_id}")).await;
    assert_eq!(detail, 503, "the run's output is meant to be a blob");
}
