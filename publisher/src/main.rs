//! `botferry-publisher`: reads its settings and wires the publisher to a cluster's services.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context as _;
use botferry_bundle::Catalog;
use botferry_egress::AddressRule;
use botferry_engine::lifecycle::Author;
use botferry_git::{GitSettings, Rules, parse_author};
use botferry_ledger::{LEASE_DEFAULT, parse_lease};
use botferry_publisher::{Issuers, Options, Publisher, Retention, doctor::admin_token};
use botferry_server::{LogSettings, Services};
use clap::{CommandFactory as _, Parser};

/// Freezes, records and enqueues bots, and serves Botferry's HTTP API.
#[derive(Parser)]
#[command(name = "botferry-publisher", version)]
struct Settings {
    #[command(flatten)]
    services: Services,
    #[command(flatten)]
    log: LogSettings,
    #[command(flatten)]
    addresses: AddressRule,
    #[command(flatten)]
    git: GitSettings,
    /// Whose name bots' commits bear, unless a launch says otherwise
    #[arg(long, env = "BOTFERRY_GIT_AUTHOR", value_name = "BOTFERRY_GIT_AUTHOR")]
    #[arg(default_value = botferry_publisher::AUTHOR_DEFAULT, value_parser = parse_author)]
    git_author: Author,
    /// host:port of the API
    #[arg(long, env = "BOTFERRY_LISTEN", value_name = "BOTFERRY_LISTEN")]
    #[arg(default_value = "127.0.0.1:7420")]
    listen: String,
    /// The first token: administers everything, and acts in tenant `default`
    #[arg(long, env = "BOTFERRY_ADMIN_TOKEN", value_name = "BOTFERRY_ADMIN_TOKEN")]
    #[arg(hide_env_values = true)]
    admin_token: String,
    /// The issuers of OIDC tokens to trust, with their rules, as YAML or JSON
    #[arg(long, env = "BOTFERRY_OIDC_ISSUERS", value_name = "BOTFERRY_OIDC_ISSUERS")]
    oidc_issuers: Option<Issuers>,
    /// How long after its last sign of life this publisher counts as gone
    #[arg(long, env = "BOTFERRY_LEASE", value_name = "BOTFERRY_LEASE")]
    #[arg(default_value = LEASE_DEFAULT, value_parser = parse_lease)]
    lease: Duration,
    /// A directory of bundles, one per subdirectory
    #[arg(long, env = "BOTFERRY_CATALOG", value_name = "BOTFERRY_CATALOG")]
    catalog: Option<PathBuf>,
    #[command(flatten)]
    retention: Retention,
}

fn main() -> ExitCode {
    botferry_server::write_man_pages_if_asked(Settings::command);
    let settings = Settings::parse();
    botferry_server::run(env!("CARGO_BIN_NAME"), settings.log, async move {
        let admin_token = admin_token(&settings.admin_token)?.to_owned();
        if let Some(catalog) = &settings.catalog {
            std::fs::read_dir(catalog)
                .with_context(|| format!("BOTFERRY_CATALOG: cannot read {}", catalog.display()))?;
        }
        let catalog = Catalog::new(settings.catalog);
        let options = Options {
            catalog,
            admin_token,
            git: Rules::Cluster(settings.git, settings.addresses.clone()),
            author: settings.git_author,
            addresses: settings.addresses,
            shell_providers: None,
            issuers: settings.oidc_issuers.unwrap_or_default(),
            epoch: settings.services.epoch,
            lease: settings.lease,
            retention: settings.retention,
        };
        let ledger = settings.services.open().await?;
        let publisher = Publisher::new(ledger, options, botferry_server::termination()?);
        publisher.listen(&settings.listen).await?.1.await
    })
}
