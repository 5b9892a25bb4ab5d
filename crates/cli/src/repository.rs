//! The user's own repository: as the start of a run, and as where a run's work is brought.
//!
//! Neither changes its files, its index or the branch that is checked out.

use std::path::{Path, PathBuf};

use axum::http::Method;
use botferry_engine::lifecycle::{PushRequest, PushStatus, RepositoryView, RunSummary};
use botferry_git::{Command, GitError, Remote, check_ref, is_commit};
use botferry_publisher::{
    ApiError,
    request::{LaunchRequest, ListedRepo},
};
use botferry_types::RunId;
use bytes::Bytes;
use clap::Args;
use serde_json::json;

use crate::{
    client::Client,
    input::read_text,
    output::{Exit, Output, local},
    render::count,
};

#[derive(Args)]
pub struct RepositoryArgs {
    /// Work in a checkout of this repository: a URL, or a directory such as .
    #[arg(long, value_name = "URL", group = "repositories")]
    repo: Option<String>,
    /// Make a run for each line of this file: a repository's URL, and perhaps a ref
    #[arg(long, value_name = "FILE", group = "repositories")]
    pub repos: Option<PathBuf>,
    /// The branch, tag or commit to check out [default: the repository's HEAD]
    #[arg(long = "ref", value_name = "REF", requires = "repositories")]
    reference: Option<String>,
    /// Start from this commit, and not from the one that the ref stands for
    #[arg(long, value_name = "ID", requires = "repo")]
    commit: Option<String>,
    /// Include a directory's uncommitted changes, as one more commit
    #[arg(long, requires = "repo", conflicts_with_all = ["reference", "commit"])]
    uncommitted: bool,
    /// Whose name the bot's commits bear, as "Name <email>"
    #[arg(long, requires = "repositories")]
    author: Option<String>,
    /// Push the bot's commits to this branch when it completes. {run_id} and {date} are filled in
    #[arg(long, value_name = "BRANCH", requires = "repositories")]
    push: Option<String>,
    /// Also push what the bot left uncommitted
    #[arg(long, requires = "push")]
    push_uncommitted: bool,
}

async fn git(directory: &Path, arguments: &[&str]) -> Result<String, GitError> {
    Command::as_user(directory, arguments).text().await
}

/// The root of the repository that a directory lies in. Anything else is a URL, and stays.
pub async fn locate(repo: &str) -> Result<String, ApiError> {
    let directory = Path::new(repo);
    if !directory.is_dir() {
        return Ok(repo.into());
    }
    let is_bare = git(directory, &["rev-parse", "--is-bare-repository"]).await.map_err(
        |error| match error {
            GitError::Failed { detail, .. } => {
                GitError::Invalid(format!("cannot use `{repo}`: {detail}"))
            }
            other => other,
        },
    )?;
    let root = if is_bare == "true" { "--absolute-git-dir" } else { "--show-toplevel" };
    Ok(git(directory, &["rev-parse", root]).await?)
}

fn read_list(path: &Path) -> Result<Vec<ListedRepo>, ApiError> {
    let text = read_text(path)?;
    let lines = text.lines().map(str::trim);
    let listed = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
        let (repo, reference) = line.split_once(char::is_whitespace).unzip();
        ListedRepo {
            repo: repo.unwrap_or(line).into(),
            reference: reference.map(|it| it.trim().into()),
        }
    });
    let listed: Vec<_> = listed.collect();
    if listed.is_empty() {
        Err(local(path.display(), "it lists no repository"))
    } else {
        Ok(listed)
    }
}

impl RepositoryArgs {
    pub fn fill(self, request: LaunchRequest) -> Result<LaunchRequest, ApiError> {
        let repos = self.repos.as_deref().map(read_list).transpose()?.unwrap_or_default();
        let Self { repo, reference, commit, author, push, push_uncommitted, .. } = self;
        let push = push.map(|branch| PushRequest { branch, uncommitted: push_uncommitted });
        Ok(LaunchRequest { repo, repos, reference, commit, author, push, ..request })
    }

    /// For a launch that is kept for later.
    pub fn check_storable(&mut self) -> Result<(), ApiError> {
        if self.uncommitted {
            return Err(ApiError::new("invalid_usage", "a stored launch takes no --uncommitted"));
        }
        if let Some(path) = self.repo.as_ref().and_then(|repo| Path::new(repo).canonicalize().ok())
        {
            self.repo = Some(path.display().to_string());
        }
        Ok(())
    }

    /// Finds a directory's repository, and says what becomes of its uncommitted changes.
    pub async fn prepare(&mut self, output: &Output) -> Result<(), ApiError> {
        let Some(repo) = &mut self.repo else { return Ok(()) };
        *repo = locate(repo).await?;
        let root = Path::new(repo);
        if !root.join(".git").exists() {
            let refusal =
                ApiError::new("invalid_usage", "--uncommitted needs a working tree as --repo");
            return if self.uncommitted { Err(refusal) } else { Ok(()) };
        }
        let status = git(
            root,
            &["status", "--porcelain", "--untracked-files=all", "--ignore-submodules=dirty"],
        )
        .await?;
        let changes = count(status.lines().count() as u64, "uncommitted change");
        output.note(&match (status.is_empty(), self.uncommitted) {
            (true, _) => format!("{repo} has no uncommitted changes"),
            (_, true) => format!("{repo} has {changes}: included, as a commit on top"),
            (_, false) => format!("{repo} has {changes}: NOT included; add --uncommitted for that"),
        });
        if self.uncommitted && !status.is_empty() {
            self.commit = Some(commit_aside(root).await?);
        }
        Ok(())
    }
}

fn scratch() -> Result<tempfile::TempDir, ApiError> {
    tempfile::tempdir().map_err(|error| local("cannot make a temporary directory", error))
}

/// Commits the working tree as `git stash create` would: no ref names the commit.
async fn commit_aside(root: &Path) -> Result<String, ApiError> {
    let (scratch, own) = (scratch()?, git(root, &["rev-parse", "--git-path", "index"]).await?);
    let index = scratch.path().join("index");
    // With its time, by which git knows which entries to distrust.
    let copy = || {
        std::fs::copy(root.join(&own), &index)?;
        std::fs::File::open(&index)?.set_modified(root.join(&own).metadata()?.modified()?)
    };
    copy().map_err(|error| local("cannot copy the repository's index", error))?;
    let aside =
        |arguments: &[&str]| Command::as_user(root, arguments).env("GIT_INDEX_FILE", &index).text();
    aside(&["add", "--all"]).await?;
    let tree = aside(&["write-tree"]).await?;
    // The same changes make the same commit, so that a launch can be repeated under its key.
    let head = git(root, &["log", "-1", "--no-show-signature", "--format=%cI"]).await?;
    let arguments = [
        "commit-tree",
        "--no-gpg-sign",
        "-p",
        "HEAD",
        "-m",
        "Uncommitted changes at the launch",
        &tree,
    ];
    let mut command = Command::as_user(root, &arguments);
    for role in ["AUTHOR", "COMMITTER"] {
        for (part, value) in
            [("NAME", "Botferry"), ("EMAIL", "botferry@localhost"), ("DATE", &*head)]
        {
            command = command.env(&format!("GIT_{role}_{part}"), value);
        }
    }
    Ok(command.text().await?)
}

async fn download(client: &Client, run_id: &RunId, part: &str) -> Result<Bytes, ApiError> {
    let url = client.url(&["runs", run_id.as_str(), part], &[]);
    let body = client.send(Method::GET, &url, &[], Bytes::new()).await?;
    axum::body::to_bytes(body, usize::MAX)
        .await
        .map_err(|error| local(format!("the {part} is incomplete"), error))
}

pub async fn patch(client: &Client, output: &Output, run_id: &RunId) -> Result<Exit, ApiError> {
    let patch = download(client, run_id, "patch").await?;
    if output.json {
        output.result(&json!({"patch": String::from_utf8_lossy(&patch)}), String::new);
    } else {
        output.bytes(&patch);
    }
    Ok(Exit::Done)
}

#[derive(Args)]
pub struct Fetch {
    pub run: RunId,
    /// The branch to make, or to move forward [default: botferry/RUN]
    #[arg(long)]
    branch: Option<String>,
    /// The repository to fetch into
    #[arg(long, value_name = "DIRECTORY", default_value = ".")]
    into: PathBuf,
}

pub async fn fetch(client: &Client, output: &Output, fetch: Fetch) -> Result<Exit, ApiError> {
    let Fetch { run: run_id, branch, into } = fetch;
    let branch = branch.unwrap_or_else(|| format!("botferry/{run_id}"));
    check_ref("--branch", &branch)?;
    let bundle = download(client, &run_id, "bundle").await?;
    let run: RunSummary = client.get(&client.url(&["runs", run_id.as_str()], &[])).await?;
    let view = run.repository.filter(|view| is_commit(&view.commit));
    let Some(RepositoryView { url, commit, work: Some(work), .. }) = view else {
        return Err(ApiError::new(
            "work_not_found",
            format!("run {run_id} has no work of its own"),
        )
        .hint("name its root run"));
    };
    let into = PathBuf::from(locate(&into.display().to_string()).await?);
    if !into.is_dir() {
        return Err(ApiError::new("invalid_usage", format!("{} is no directory", into.display())));
    }
    let fetch = async |source: &str, names: &[String]| {
        let options = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            "--no-write-fetch-head",
            "--end-of-options",
            source,
        ];
        git(&into, &Vec::from_iter(options.into_iter().chain(names.iter().map(String::as_str))))
            .await
    };
    if git(&into, &["cat-file", "-e", &commit]).await.is_err() {
        let hint =
            format!("this repository lacks {commit}, which the run began from: fetch that first");
        let fetched = fetch(&Remote::parse(&url)?.url(), &[commit]).await;
        fetched.map_err(|error| ApiError::of(&error).hint(hint))?;
    }
    let scratch = scratch()?;
    let file = scratch.path().join("work.bundle");
    std::fs::write(&file, bundle).map_err(|error| local(file.display(), error))?;
    let others = work
        .other_branches
        .iter()
        .map(|name| (format!("refs/heads/{name}"), format!("{branch}-{name}")));
    let (sources, branches): (Vec<_>, Vec<_>) =
        [("HEAD".into(), branch.clone())].into_iter().chain(others).unzip();
    let names = sources
        .iter()
        .zip(&branches)
        .map(|(source, branch)| format!("{source}:refs/heads/{branch}"));
    fetch(&file.display().to_string(), &Vec::from_iter(names)).await.map_err(|error| {
        ApiError::of(&error).hint("a branch that is checked out, or has other commits, stays as it is: give another --branch")
    })?;
    output.result(&json!({"branch": branch, "branches": branches, "work": work}), || {
        branches.join("\n") + "\n"
    });
    if work.uncommitted_files > 0 {
        let files = count(work.uncommitted_files, "file");
        output.note(&format!(
            "The last commit of {branch} has {files} that the bot left uncommitted."
        ));
    }
    Ok(Exit::Done)
}

/// What the run did there, in lines.
pub fn outcome(run: &RunSummary) -> String {
    let Some(RepositoryView { work, push, .. }) = &run.repository else { return String::new() };
    let work = work.iter().map(|work| {
        let others = work.other_branches.iter().map(|name| format!(", branch {name}"));
        let (commits, files) =
            (count(work.commits, "commit"), count(work.uncommitted_files, "uncommitted file"));
        format!(
            "work      {commits}, {files}{}: botferry runs fetch {}\n",
            String::from_iter(others),
            run.run_id
        )
    });
    let push = push.iter().map(|push| match push.status {
        PushStatus::Pushed => format!("push      to {}\n", push.branch),
        PushStatus::Nothing => {
            format!("push      nothing for {}: the bot made no commit\n", push.branch)
        }
        PushStatus::Failed => format!("push      to {} failed\n", push.branch),
    });
    work.chain(push).collect()
}

pub fn describe(run: &RunSummary) -> String {
    let Some(RepositoryView { url, branch, commit, .. }) = &run.repository else {
        return String::new();
    };
    let branch = branch.as_ref().map(|branch| format!(" ({branch})")).unwrap_or_default();
    format!("repo      {url}\ncommit    {commit}{branch}\n{}", outcome(run))
}
