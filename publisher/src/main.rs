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

/// The token can run any code, and nothing slows down guesses at it.
const ADMIN_TOKEN_BYTES_MIN: usize = 16;

/// A short token does for a trial that no other host can reach.
async fn check_strength(token: &str, listen: &str) -> anyhow::Result<()> {
    if token.len() < ADMIN_TOKEN_BYTES_MIN {
        let fault = format!(
            "BOTFERRY_ADMIN_TOKEN is easy to guess: give it {ADMIN_TOKEN_BYTES_MIN} characters or \
             more, such as `openssl rand -hex 24` prints"
        );
        let mut addresses = tokio::net::lookup_host(listen).await.into_iter().flatten();
        anyhow::ensure!(addresses.all(|address| address.ip().is_loopback()), fault);
        tracing::warn!("{fault}");
    }
    Ok(())
}

fn main() -> ExitCode {
    botferry_server::write_man_pages_if_asked(Settings::command);
    let settings = Settings::parse();
    botferry_server::run(env!("CARGO_BIN_NAME"), settings.log, async move {
        let admin_token = admin_token(&settings.admin_token)?.to_owned();
        check_strength(&admin_token, &settings.listen).await?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_short_token_serves_only_loopback() {
        let [short, long] =
            [ADMIN_TOKEN_BYTES_MIN - 1, ADMIN_TOKEN_BYTES_MIN].map(|n| "a".repeat(n));
        assert!(check_strength(&short, "127.0.0.1:0").await.is_ok());
        assert!(check_strength(&short, "0.0.0.0:0").await.is_err());
        assert!(check_strength(&long, "0.0.0.0:0").await.is_ok());
    }
}
