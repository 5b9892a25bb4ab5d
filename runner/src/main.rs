//! `botferry-runner`: reads its settings and wires the runner to a cluster's services.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context as _, ensure};
use botferry_egress::AddressRule;
use botferry_ledger::{LEASE_DEFAULT, parse_lease};
use botferry_runner::{ModelSettings, Options, Runner, ToolSettings};
use botferry_server::{LogSettings, Probes, Services};
use botferry_types::PoolName;
use botferry_warden::{Policy, Reach};
use clap::{CommandFactory as _, Parser};
use tokio_util::sync::CancellationToken;

/// Claims runs from Botferry's queue, and executes them in private scratch.
#[derive(Parser)]
#[command(name = "botferry-runner", version)]
struct Settings {
    #[command(flatten)]
    services: Services,
    #[command(flatten)]
    log: LogSettings,
    /// host:port of the probes and metrics. Without it, the runner listens nowhere
    #[arg(long, env = "BOTFERRY_LISTEN", value_name = "BOTFERRY_LISTEN")]
    listen: Option<String>,
    /// Runs at once
    #[arg(long, env = "BOTFERRY_SLOTS", value_name = "BOTFERRY_SLOTS")]
    #[arg(default_value_t = Options::SLOTS_DEFAULT, value_parser = clap::value_parser!(u16).range(1..))]
    slots: u16,
    /// The pool to serve
    #[arg(long, env = "BOTFERRY_POOL", value_name = "BOTFERRY_POOL", default_value_t)]
    pool: PoolName,
    /// The directory for attempts and the cache [default: botferry/scratch in the user's cache]
    #[arg(long, env = "BOTFERRY_SCRATCH", value_name = "BOTFERRY_SCRATCH")]
    scratch: Option<PathBuf>,
    /// The size of the cache of verified layers
    #[arg(long, env = "BOTFERRY_CACHE_BYTES", value_name = "BOTFERRY_CACHE_BYTES")]
    #[arg(default_value_t = Options::CACHE_BYTES_DEFAULT)]
    cache_bytes: u64,
    /// The size of the mirrors of repositories
    #[arg(long, env = "BOTFERRY_MIRROR_BYTES", value_name = "BOTFERRY_MIRROR_BYTES")]
    #[arg(default_value_t = Options::MIRROR_BYTES_DEFAULT)]
    mirror_bytes: u64,
    #[command(flatten)]
    git: botferry_git::GitSettings,
    /// How long after its last sign of life this runner's runs go to another
    #[arg(long, env = "BOTFERRY_LEASE", value_name = "BOTFERRY_LEASE")]
    #[arg(default_value = LEASE_DEFAULT, value_parser = parse_lease)]
    lease: Duration,
    /// How long running tools may go on after SIGTERM
    #[arg(long, env = "BOTFERRY_DRAIN", value_name = "BOTFERRY_DRAIN", default_value = "20s")]
    drain: humantime::Duration,
    #[command(flatten)]
    tools: ToolSettings,
    #[command(flatten)]
    models: ModelSettings,
    #[command(flatten)]
    addresses: AddressRule,
    /// Start even if this kernel cannot confine tools fully
    #[arg(long, env = "BOTFERRY_ALLOW_WEAK_ISOLATION", value_parser = clap::builder::BoolishValueParser::new())]
    allow_weak_isolation: bool,
}

/// Where this process's own credentials may lie.
fn credential_paths() -> Vec<PathBuf> {
    let named = [
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ];
    // Pointing one of them at /dev/null is the usual way to switch it off.
    let named = named.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let usual = ["/run/secrets".into(), "/var/run/secrets".into()];
    let home = dirs::home_dir().map(|home| home.join(".aws"));
    // Only a directory that exists can be hidden without closing /tmp to tools' new files.
    home.iter()
        .filter(|path| path.starts_with("/tmp"))
        .for_each(|path| _ = std::fs::create_dir(path));
    named.filter(|path| path.is_file()).chain(usual).chain(home).collect()
}

fn options(settings: &Settings) -> anyhow::Result<Options> {
    let gaps = botferry_warden::confinement_gaps().join("; ");
    if !gaps.is_empty() {
        ensure!(
            settings.allow_weak_isolation,
            "this host cannot confine tools: {gaps}. Set BOTFERRY_ALLOW_WEAK_ISOLATION=true to \
             start all the same"
        );
        tracing::warn!("tools are not fully confined: {gaps}");
    }
    let usual_scratch = || dirs::cache_dir().map(|cache| cache.join("botferry/scratch"));
    Ok(Options {
        pool: settings.pool.clone(),
        slots: settings.slots,
        scratch: settings.scratch.clone().or_else(usual_scratch).context("set BOTFERRY_SCRATCH")?,
        cache_bytes_max: settings.cache_bytes,
        mirror_bytes_max: settings.mirror_bytes,
        git: botferry_git::Rules::Cluster(settings.git.clone(), settings.addresses.clone()),
        lease: settings.lease,
        drain_time: *settings.drain,
        epoch: settings.services.epoch,
        tools: settings.tools.clone(),
        models: settings.models.clone(),
        addresses: settings.addresses.clone(),
        operators_tenant: None,
        policy: Policy {
            confine: true,
            reach: Reach::System,
            hidden: credential_paths(),
            readable: Vec::new(),
            writable: Vec::new(),
        },
    })
}

async fn serve(settings: Settings) -> anyhow::Result<()> {
    let stop = botferry_server::termination()?;
    let ledger = settings.services.open_for_runner().await?;
    let runner = Runner::new(ledger.clone(), options(&settings)?)?;
    if let Some(listen) = &settings.listen {
        let (membership, metrics) = (runner.membership.clone(), runner.metrics());
        let probes = Probes { ledger: ledger.clone(), membership, metrics };
        // The probes answer throughout the drain.
        let never = CancellationToken::new();
        tokio::spawn(botferry_server::serve(listen, probes.router(), never).await?.1);
    }
    if let Some(prepared) = stop.run_until_cancelled(botferry_server::prepare(&ledger)).await {
        prepared?;
        runner.run(stop).await;
    }
    Ok(())
}

fn main() -> ExitCode {
    botferry_warden::serve_if_warden();
    botferry_server::write_man_pages_if_asked(Settings::command);
    let settings = Settings::parse();
    botferry_server::run(env!("CARGO_BIN_NAME"), settings.log, serve(settings))
}
