//! The tools that read a repository, for an agent that has no shell.

use super::{Trouble, files::run, permission::Rules};
use crate::Host;

/// It takes no lock and refreshes no index, so it works in a read-only workspace. Settings can
/// name commands, so it reads none that `write_file` could have made.
const GIT: [&str; 11] = [
    "env",
    "GIT_CONFIG_GLOBAL=/dev/null",
    "git",
    "--no-optional-locks",
    "--literal-pathspecs",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "safe.bareRepository=explicit",
];
const DIFF: [&str; 5] = ["diff", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv"];
const COMMITS_DEFAULT: usize = 20;

async fn text(host: &dyn Host, argv: &[&[&str]], input: &str) -> Result<String, Trouble> {
    let printed = run(host, &argv.concat(), input.as_bytes()).await?.into_stdout()?;
    Ok(String::from_utf8_lossy(&printed).into())
}

/// The model's words, where git takes none of them for an option.
fn operands<'a>(revision: Option<&'a str>, path: Option<&'a str>) -> Vec<&'a str> {
    let [revision, path] = [revision, path].map(|word| word.filter(|word| !word.is_empty()));
    ["--end-of-options", revision.unwrap_or("HEAD"), "--"].into_iter().chain(path).collect()
}

pub async fn status(host: &dyn Host) -> Result<String, Trouble> {
    text(host, &[&GIT, &["status", "--short", "--branch"]], "").await
}

pub async fn log(
    host: &dyn Host,
    revision: Option<&str>,
    path: Option<&str>,
    limit: Option<usize>,
) -> Result<String, Trouble> {
    let count = format!("--max-count={}", limit.unwrap_or(COMMITS_DEFAULT));
    let log = ["log", "--format=%h %as %an: %s", &count];
    text(host, &[&GIT, &log, &operands(revision, path)], "").await
}

/// Leaves out the files that the agent may not read.
pub async fn diff(
    host: &dyn Host,
    rules: &Rules<'_>,
    revision: Option<&str>,
    path: Option<&str>,
) -> Result<String, Trouble> {
    let names = ["--name-only", "-z"];
    let names = text(host, &[&GIT, &DIFF, &names, &operands(revision, path)], "").await?;
    let mut paths: Vec<String> = names.split_terminator('\0').map(String::from).collect();
    rules.remove_hidden(&mut paths);
    if paths.is_empty() {
        return Ok(String::new());
    }
    text(host, &[&["xargs", "-0"], &GIT, &DIFF, &operands(revision, None)], &paths.join("\0")).await
}
