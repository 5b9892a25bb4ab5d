//! The publisher and the runner in this process, on SQLite, a directory and an in-process queue.

use std::{
    fs::DirBuilder, os::unix::fs::DirBuilderExt as _, path::PathBuf, sync::Arc, time::Duration,
};

use axum::Router;
use botferry_broker::MemoryBroker;
use botferry_bundle::{Catalog, Layer};
use botferry_egress::AddressRule;
use botferry_git::{Rules, parse_author};
use botferry_ledger::{Keyring, Ledger, WINDOW};
use botferry_publisher::{ApiError, Publisher, Upkeep};
use botferry_runner::{ModelSettings, Runner, ToolSettings};
use botferry_store::{DirectoryBlobs, SqliteRuns};
use botferry_types::{PoolName, RunId, RunKey, Tenant};
use botferry_warden::{Policy, Reach};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    args::Target,
    output::{Exit, Output, local},
};

const TEND_INTERVAL: Duration = Duration::from_millis(500);

pub struct Embedded {
    pub router: Router,
    /// Made for this process alone.
    pub token: String,
    tenant: Tenant,
    publisher: Arc<Publisher>,
    ledger: Ledger,
    home: PathBuf,
    lease: Duration,
    tools: ToolSettings,
    models: ModelSettings,
    addresses: AddressRule,
    stopping: CancellationToken,
}

/// A runner at work in this process.
pub struct Executing {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Executing {
    /// A run that is not finished goes back to the queue.
    pub async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

impl Embedded {
    pub async fn open(target: &Target) -> Result<Self, ApiError> {
        let home = target.home.clone().or_else(|| Some(dirs::data_dir()?.join("botferry")));
        let home = home.ok_or_else(|| local("no data directory is known", "set BOTFERRY_HOME"))?;
        if let Some(catalog) = &target.catalog {
            let setting = format!("BOTFERRY_CATALOG: cannot read {}", catalog.display());
            std::fs::read_dir(catalog).map_err(|error| local(setting, error))?;
        }
        let keys = Keyring::from_env(Some(home.join("store/secrets.key")));
        let keys = Arc::new(keys.map_err(|error| ApiError::of(&error))?);
        let open = async {
            DirBuilder::new().recursive(true).mode(0o700).create(&home)?;
            let ledger = Ledger {
                runs: Arc::new(SqliteRuns::open(&home.join("store/runs.sqlite"))?),
                blobs: Arc::new(DirectoryBlobs::open(&home.join("store/blobs"))?),
                broker: Arc::new(MemoryBroker::default()),
                window: WINDOW,
                keys,
            };
            ledger.prepare_runs().await?;
            ledger.blobs.prepare().await?;
            anyhow::Ok((ledger, home.canonicalize()?))
        };
        let failed = |error| local(format!("BOTFERRY_HOME: cannot use {}", home.display()), error);
        let (ledger, home) = open.await.map_err(failed)?;
        let (token, stopping) =
            (uuid::Uuid::new_v4().simple().to_string(), CancellationToken::new());
        let options = botferry_publisher::Options {
            catalog: Catalog::new(target.catalog.clone()),
            admin_token: token.clone(),
            addresses: target.addresses.clone(),
            git: Rules::Personal,
            author: parse_author(botferry_publisher::AUTHOR_DEFAULT)?,
            shell_providers: Some(target.models.operators_accounts().into_keys().collect()),
            issuers: Default::default(),
            lease: target.lease,
            retention: target.retention.clone(),
            epoch: 0,
        };
        let publisher = Publisher::new(ledger.clone(), options, stopping.clone());
        Upkeep::new(publisher.clone()).catch_up().await?;
        let (router, lease, tools) = (publisher.router(), target.lease, target.tools.clone());
        let (models, addresses) = (target.models.clone(), target.addresses.clone());
        let tenant = target.tenant.clone().unwrap_or_default();
        Ok(Self {
            router,
            tenant,
            token,
            publisher,
            ledger,
            home,
            lease,
            tools,
            models,
            addresses,
            stopping,
        })
    }

    /// So that it need not be uploaded, or read back from the store.
    pub fn hand_over(&self, layer: &Layer) {
        self.publisher.expect_layer(&self.tenant, layer.clone());
    }

    /// Starts a runner. It hears only of runs that this process launches, resumes or tends.
    pub fn execute(&self, output: &Output, pool: PoolName) -> Result<Executing, ApiError> {
        let gaps = botferry_warden::confinement_gaps();
        if !gaps.is_empty() {
            output.note(&format!("note: tools are not fully confined: {}", gaps.join("; ")));
        }
        let options = botferry_runner::Options {
            pool,
            slots: botferry_runner::Options::SLOTS_DEFAULT,
            scratch: self.home.join("scratch"),
            cache_bytes_max: botferry_runner::Options::CACHE_BYTES_DEFAULT,
            mirror_bytes_max: botferry_runner::Options::MIRROR_BYTES_DEFAULT,
            git: Rules::Personal,
            lease: self.lease,
            drain_time: Duration::ZERO,
            epoch: 0,
            tools: self.tools.clone(),
            models: self.models.clone(),
            addresses: self.addresses.clone(),
            operators_tenant: Some(Tenant::default()),
            policy: Policy {
                confine: true,
                reach: Reach::Host,
                hidden: vec![self.home.join("store")],
                readable: Vec::new(),
                writable: Vec::new(),
            },
        };
        let runner = Runner::new(self.ledger.clone(), options)
            .map_err(|error| local("cannot start the runner", error))?;
        let stop = CancellationToken::new();
        let task = tokio::spawn(runner.run(stop.clone()));
        Ok(Executing { stop, task })
    }

    /// Makes one attempt at each callback that a settled run has waiting.
    pub async fn send_callbacks(&self, output: &Output, run_id: &RunId) {
        let sent = self.publisher.send_callbacks(&RunKey::new(&self.tenant, run_id)).await;
        for problem in sent.unwrap_or_else(|error| vec![error.error]) {
            output.note(&format!("A callback is not delivered: {problem}"));
            output.note(
                "hint: `botferry dev` keeps trying, and `botferry callbacks resend` tries now",
            );
        }
    }

    /// Does for one run what a cluster's publishers do for all. It returns only with an error.
    pub async fn tend(&self, run_id: &RunId) -> ApiError {
        let key = RunKey::new(&self.tenant, run_id);
        let upkeep = Upkeep::new(self.publisher.clone());
        loop {
            match upkeep.tend(&key).await {
                Err(error) if error.error_code != "service_unavailable" => return error,
                _ => tokio::time::sleep(TEND_INTERVAL).await,
            }
        }
    }
}

pub async fn dev(output: &Output, target: &Target, listen: &str) -> Result<Exit, ApiError> {
    let interrupted = botferry_server::termination().map_err(|error| local("signals", error))?;
    let embedded = Embedded::open(target).await?;
    let listening = embedded.publisher.clone().listen(listen).await;
    let (url, server) = listening.map_err(|error| local("cannot serve", error))?;
    let executing = embedded.execute(output, PoolName::default())?;
    let token = &embedded.token;
    let console = format!("{url}{}", embedded.publisher.invite(token));
    output.result(&json!({"url": url, "token": token, "console": console}), || {
        format!("export BOTFERRY_URL={url} BOTFERRY_TOKEN={token}\n# The console, with a link that signs in once:\n# {console}\n")
    });
    let stop = embedded.stopping.clone();
    tokio::spawn(async move {
        interrupted.cancelled().await;
        stop.cancel();
    });
    let served = server.await;
    executing.stop().await;
    served.map(|()| Exit::Done).map_err(|error| local("the server has stopped", error))
}
