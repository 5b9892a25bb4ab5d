//! Botferry's runner: claims, materializes and executes runs.
//!
//! It knows no catalog. All that it executes comes from the run's own snapshot, verified as it is
//! read. It owns a run only while its lease lives, and every write proves that ownership again.

mod attempt;
mod cache;
mod checks;
mod claim;
mod code;
mod environment;
mod execution;
mod files;
mod grants;
mod intake;
mod logs;
mod metrics;
mod model;
mod observer;
mod provenance;
mod reporter;
mod repository;
mod scratch;
mod secrets;
mod skills;
mod spares;
mod tool;
mod vacancies;
mod watcher;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context as _;
use botferry_egress::AddressRule;
use botferry_engine::fleet::Role;
use botferry_ledger::{DailyCosts, Ledger, Membership};
use botferry_types::{PoolName, Tenant};
use botferry_warden::{Policy, Reach, Wardens};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use botferry_agent::ModelSettings;
pub use environment::ToolSettings;

/// After the drain time, how long the last reports may take.
const HAND_OVER_TIME_MAX: Duration = Duration::from_secs(8);

pub struct Options {
    pub pool: PoolName,
    pub slots: u16,
    pub scratch: PathBuf,
    pub cache_bytes_max: u64,
    pub mirror_bytes_max: u64,
    pub git: botferry_git::Rules,
    pub lease: Duration,
    /// How long running tools may go on once the runner is told to stop.
    pub drain_time: Duration,
    pub epoch: u64,
    pub tools: ToolSettings,
    pub models: ModelSettings,
    pub addresses: AddressRule,
    /// May use the provider keys in this process's variables without a grant.
    pub operators_tenant: Option<Tenant>,
    /// What tools may reach. The scratch directory and `tools`' grants are added to it.
    pub policy: Policy,
}

impl Options {
    pub const SLOTS_DEFAULT: u16 = 16;
    /// Holds 32 collections of the largest size.
    pub const CACHE_BYTES_DEFAULT: u64 = 1 << 30;
    /// Holds forty repositories of 100 MiB, each with the packs that its checkouts borrow.
    pub const MIRROR_BYTES_DEFAULT: u64 = 8 << 30;
}

pub struct Runner {
    ledger: Ledger,
    pool: PoolName,
    slots: u16,
    drain_time: Duration,
    pub membership: Arc<Membership>,
    scratch: scratch::Scratch,
    /// Set by a claim that finds it so, and cleared by the intake.
    is_scratch_unusable: watch::Sender<bool>,
    code: code::CodeCache,
    layers: cache::LayerCache,
    environment: BTreeMap<String, String>,
    grants: grants::Grants,
    repositories: repository::Repositories,
    wardens: Wardens,
    models: Arc<model::Models>,
    daily_costs: Arc<DailyCosts>,
    vault: secrets::Vault,
    active: watcher::Active,
    /// No new run is taken, and no new tool starts.
    draining: CancellationToken,
    /// Stops the tools of every run.
    interrupt: CancellationToken,
    metrics: Arc<metrics::Metrics>,
}

impl Runner {
    pub fn new(ledger: Ledger, options: Options) -> anyhow::Result<Arc<Self>> {
        let Options { scratch, tools, mut policy, .. } = options;
        let scratch = scratch::Scratch::open(&scratch)
            .with_context(|| format!("BOTFERRY_SCRATCH: cannot use {}", scratch.display()))?;
        policy.hidden.push(scratch.root().into());
        policy.readable.extend(tools.tools_read.iter().cloned());
        policy.writable.extend(tools.tools_write.iter().cloned());
        let grants = grants::Grants::resolve(&tools.grant).context("BOTFERRY_GRANT")?;
        policy.writable.extend(grants.targets());
        let mut environment = tools.inherited_environment();
        environment.extend(grants.variables.iter().cloned());
        if policy.reach == Reach::Host {
            environment.extend(grants::users_toolchains());
        }
        let metrics = Arc::new(metrics::Metrics::default());
        Ok(Arc::new(Self {
            membership: Membership::new(
                ledger.clone(),
                Role::Runner { pool: options.pool.clone() },
                options.epoch,
                options.lease,
            ),
            pool: options.pool,
            slots: options.slots,
            drain_time: options.drain_time,
            code: code::CodeCache::new(ledger.clone(), metrics.lookups("code")),
            layers: cache::LayerCache::new(
                ledger.clone(),
                scratch.cache(),
                spares::Spares::new(
                    scratch.root().join("trees"),
                    policy.confine && botferry_warden::confinement_gaps().is_empty(),
                ),
                options.cache_bytes_max,
                metrics.lookups("layer"),
            ),
            environment,
            grants,
            repositories: repository::Repositories {
                ledger: ledger.clone(),
                rules: options.git,
                mirrors: botferry_git::Mirrors::new(
                    scratch.root().join("mirrors"),
                    options.mirror_bytes_max,
                ),
            },
            wardens: Wardens::new(policy).context("BOTFERRY_TOOLS_READ or BOTFERRY_TOOLS_WRITE")?,
            vault: secrets::Vault {
                ledger: ledger.clone(),
                operators_accounts: options.models.operators_accounts(),
                operators_tenant: options.operators_tenant,
            },
            models: model::Models::new(options.models, options.addresses, ledger.clone()),
            daily_costs: Arc::default(),
            active: watcher::Active::default(),
            is_scratch_unusable: watch::Sender::new(false),
            draining: CancellationToken::new(),
            interrupt: CancellationToken::new(),
            metrics,
            scratch,
            ledger,
        }))
    }

    /// Takes runs until `stop`, or until the fleet leaves this runner behind, and then hands over
    /// those that it holds. Either way it returns only after `stop`.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let attempts = TaskTracker::new();
        let work = async {
            tokio::select! {
                () = stop.cancelled() => self.membership.set_leaving(),
                () = self.membership.retired() => {}
                never = self.take_runs(&attempts) => never,
            }
            let all_handed_over = self.drain(&attempts).await;
            stop.cancelled().await;
            all_handed_over
        };
        let all_handed_over = tokio::select! {
            handed_over = work => handed_over,
            never = self.membership.keep(|deadline| self.wardens.permit_until(deadline)) => never,
            never = self.watch_owned_runs() => never,
            never = self.scratch.keep_clear() => never,
        };
        // While any tool may live, the lease must run out by itself.
        if all_handed_over {
            self.membership.leave().await;
        }
    }

    async fn drain(&self, attempts: &TaskTracker) -> bool {
        self.draining.cancel();
        attempts.close();
        if tokio::time::timeout(self.drain_time, attempts.wait()).await.is_err() {
            self.interrupt.cancel();
        }
        tokio::time::timeout(HAND_OVER_TIME_MAX, attempts.wait()).await.is_ok()
    }
}
