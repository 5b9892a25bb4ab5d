//! Times `botferry` commands, from the start of the process to its exit.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use botferry_harness::{PATIENCE, embedded_cli};
use serde_json::Value;
use tokio::process::Command;

use crate::bots::Bot;

/// Also returns what it printed.
pub async fn time(command: &mut Command) -> Result<(Duration, Vec<u8>)> {
    let began = Instant::now();
    let output = tokio::time::timeout(PATIENCE, command.output()).await??;
    let time = began.elapsed();
    ensure!(
        output.status.success(),
        "botferry {:?} ended with {}:\n{:.2000}",
        command.as_std().get_args().collect::<Vec<_>>(),
        output.status,
        String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()),
    );
    Ok((time, output.stdout))
}

pub async fn time_version(home: &Path) -> Result<Duration> {
    Ok(time(embedded_cli(home)?.arg("--version")).await?.0)
}

pub async fn time_validate(home: &Path, path: &Path) -> Result<Duration> {
    let (time, printed) = time(embedded_cli(home)?.args(["validate", "--json"]).arg(path)).await?;
    let report: Value = serde_json::from_slice(&printed)?;
    ensure!(report["valid"] == true, "{} is not valid: {report}", path.display());
    Ok(time)
}

/// Runs the bot by its path, so that the command itself freezes it.
pub async fn time_run(mut cli: Command, catalog: &Path, bot: &Bot) -> Result<Duration> {
    let (time, printed) = time(cli.args(["run", "--json"]).arg(catalog.join(&bot.name))).await?;
    bot.check(&serde_json::from_slice(&printed)?)?;
    Ok(time)
}
