//! What needs a server in either deployment: settings of the publisher, and a webhook's delivery.

use aws_lc_rs::hmac;
use botferry_harness::{Api, Cluster, Process, Reply, Signal, until};
use botferry_tests::Site;
use reqwest::Method;
use serde_json::Value;

use crate::fixture::Deployment;

pub const WEBHOOK_SECRET: &str = "the secret of the fixtures' webhook";
/// Whatever nothing names is garbage at once, so a pass must not run beside a writer.
pub const NO_GRACE: (&str, &str) = ("BOTFERRY_TEST_GRACE", "0s");

/// A site with no runner, whose publisher has these settings.
pub async fn site_of(cluster: Cluster, settings: &[(&str, &str)]) -> Site {
    let mut publisher = cluster.publisher().unwrap();
    publisher.command().envs(settings.iter().copied());
    Site::of(cluster, publisher.start().await.unwrap())
}

/// `botferry dev`, or a further publisher.
pub struct Serving {
    process: Process,
    pub api: Api,
}

impl Serving {
    pub async fn start(
        site: &Site,
        deployment: Deployment,
        token: &str,
        settings: &[(&str, &str)],
    ) -> Self {
        let log = tempfile::NamedTempFile::new_in(&*site.directory).unwrap().keep().unwrap().1;
        let spawn = |command: &mut std::process::Command| {
            Process::spawn_logged(command.envs(settings.iter().copied()), &log).unwrap()
        };
        let (mut process, before_url) = match deployment {
            Deployment::Embedded => {
                (spawn(site.command("dev --listen 127.0.0.1:0").as_std_mut()), "BOTFERRY_URL=")
            }
            Deployment::Cluster => {
                (spawn(site.settings().publisher().unwrap().command()), "listening on ")
            }
        };
        let line = process.logged(before_url).await.unwrap();
        let url = line.split_once(before_url).unwrap().1.split(' ').next().unwrap();
        let api = Api::new(url, token);
        let is_ready = || async { api.get("/readyz").await.ok()?.success().ok() };
        until("the server to be ready", is_ready).await.unwrap();
        Self { process, api }
    }

    /// The same payload each time.
    pub async fn deliver(&self) -> Value {
        let (key, body) = (hmac::Key::new(hmac::HMAC_SHA256, WEBHOOK_SECRET.as_bytes()), "{}");
        let signature = format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())));
        let request = (self.api.request(Method::POST, "/api/hooks/default/hook").body(body))
            .header("content-type", "application/json")
            .header("x-github-event", "push")
            .header("x-github-delivery", "first")
            .header("x-hub-signature-256", signature);
        Reply::to(request).await.unwrap().success().unwrap()
    }

    pub async fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.exited().await.unwrap().success());
    }
}
