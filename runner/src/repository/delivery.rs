//! Takes an attempt's work out of its workspace, and pushes it if the run has completed.
//!
//! The run's last step is committed before the push, and the same files give the same commit. So
//! after a crash another attempt pushes what this one did, which changes nothing.

use std::{fs, time::Duration};

use botferry_engine::{
    Reason,
    graph::Outcome,
    lifecycle::{PushRequest, PushResult, PushStatus, Repository, Run, Stop, Work},
};
use botferry_git::{Checkout, Purpose, Remote, check_ref, is_commit};
use botferry_ledger::{Blob, patiently};
use botferry_secrets::Masker;
use botferry_types::error_chain;

use super::isolated::Isolated;
use crate::{
    Runner,
    attempt::{Abort, unless_interrupted},
    reporter::Reporter,
    scratch::Site,
};

const GATHER: &str = include_str!("gather.sh");
const PACK: &str =
    r#"printf '%s\n' "$@" | git pack-objects --quiet --revs --delta-base-offset --stdout"#;
const PATCH: &str = r#"git diff-tree -r -p --binary --no-ext-diff --no-textconv "$1" "$2""#;
/// Their names are in the run's record.
const OTHER_BRANCHES_MAX: usize = 32;
/// Whoever cancels a run waits for this.
const STOPPED_TIME_MAX: Duration = Duration::from_secs(10);

/// What an attempt needs at its end.
pub struct Parcel {
    pub checkout: Checkout,
    pub rebuildable: Vec<String>,
    pub masker: Masker,
}

struct Gathered {
    work: Work,
    /// `work.head`, or a commit on it with the uncommitted files.
    tip: String,
    bundle: Blob,
    /// Where the bundle's pack begins.
    pack_at: usize,
    patch: Option<Blob>,
}

/// No tool of the attempt lives. Gives the stop to report.
pub async fn deliver(
    runner: &Runner,
    reporter: &mut Reporter,
    site: &Site,
    parcel: Parcel,
    stop: Stop,
) -> Result<Stop, Abort> {
    let run = reporter.run();
    let repository = *run.launch.repository.clone().expect("it was checked out");
    let is_handed_over = stop == Stop::Interrupted && runner.draining.is_cancelled();
    if is_handed_over && run.request().is_none() {
        return Ok(stop);
    }
    let gathered = match stop {
        Stop::Interrupted | Stop::TimedOut => {
            let gathering =
                tokio::time::timeout(STOPPED_TIME_MAX, gather(runner, run, site, &parcel));
            gathering.await.unwrap_or_else(|_| Err(format!("git took over {STOPPED_TIME_MAX:?}")))
        }
        _ if reporter.progress().workspace.is_none() => Ok(None),
        _ => gather(runner, run, site, &parcel).await,
    };
    let gathered = gathered.map_err(|problem| {
        parcel.masker.text(format!("cannot take the work out of the workspace: {problem}"))
    });
    if let Ok(Some(Gathered { bundle, patch, .. })) = &gathered {
        let blobs = || patch.iter().chain([bundle]).cloned().collect();
        let storing = patiently(|| runner.ledger.store(&run.tenant, blobs()));
        unless_interrupted(&runner.interrupt, storing).await?;
    }
    let work = gathered.as_ref().ok().and_then(Option::as_ref).map(|it| Box::new(it.work.clone()));
    reporter.progress_mut().work = work;
    if let Err(problem) = &gathered {
        reporter.notice("WORK_NOT_GATHERED", problem.clone());
    }
    let (Stop::Ended(Outcome::Completed { .. }), Some(request)) = (&stop, &repository.push) else {
        return Ok(stop);
    };
    reporter.commit(None).await?;
    let pushing =
        push(runner, reporter.run(), site, &parcel.checkout, (&repository, request), gathered);
    let result = unless_interrupted(&runner.interrupt, pushing).await?;
    let failure = result.error.as_ref().map(|error| {
        Reason::new("PUSH_FAILED", format!("the push to `{}` failed: {error}", result.branch))
    });
    reporter.progress_mut().push = Some(result.into());
    Ok(failure.map_or(stop, |reason| Stop::Ended(Outcome::Failed(reason))))
}

async fn push(
    runner: &Runner,
    run: &Run,
    site: &Site,
    checkout: &Checkout,
    (repository, request): (&Repository, &PushRequest),
    gathered: Result<Option<Gathered>, String>,
) -> Result<PushResult, Abort> {
    let branch = request.branch_for(run.run_id.as_str(), &botferry_engine::day_of(run.created_at));
    let result = |status, commit: Option<&String>, error: Option<String>| {
        let error = error.map(|error| Reason::new("", error).message);
        Ok(PushResult { branch: branch.clone(), status, commit: commit.cloned(), error })
    };
    let Gathered { work, tip, bundle, pack_at, .. } = match gathered {
        Ok(Some(gathered)) => gathered,
        Ok(None) => return result(PushStatus::Nothing, None, None),
        Err(problem) => return result(PushStatus::Failed, None, Some(problem)),
    };
    let commit = if request.uncommitted { &tip } else { &work.head };
    if *commit == work.head && work.commits == 0 {
        return result(PushStatus::Nothing, None, None);
    }
    let (remote, clean) = (Remote::parse(&repository.url)?, format!("{}/push", site.path()));
    let (pack, clean, branch) = (&bundle.content[pack_at..], clean.as_ref(), &branch);
    let send = |access| async move { checkout.push(&access, clean, pack, commit, branch).await };
    match runner.repositories.with_access(&run.tenant, &remote, Purpose::Push, send).await? {
        Ok(()) => result(PushStatus::Pushed, Some(commit), None),
        Err(error) => result(PushStatus::Failed, Some(commit), Some(error_chain(&error))),
    }
}

/// None if the workspace has nothing that the checkout had not.
async fn gather(
    runner: &Runner,
    run: &Run,
    site: &Site,
    parcel: &Parcel,
) -> Result<Option<Gathered>, String> {
    let repository = run.launch.repository.as_ref().expect("it was checked out");
    let export = format!("{}/export", site.path());
    fs::create_dir(&export).map_err(|error| error.to_string())?;
    let mut isolated = Isolated::open(runner, site, export.clone());
    let (author, date) =
        (&repository.author, format!("@{} +0000", run.created_at.as_millis() / 1000));
    for role in ["AUTHOR", "COMMITTER"] {
        let identity = [("NAME", &author.name), ("EMAIL", &author.email), ("DATE", &date)];
        isolated
            .env
            .extend(identity.map(|(part, value)| (format!("GIT_{role}_{part}"), value.clone())));
    }
    isolated.env.extend([
        ("GIT_INDEX_FILE".into(), format!("{export}/index")),
        ("GIT_OBJECT_DIRECTORY".into(), format!("{export}/objects")),
        ("GIT_ALTERNATE_OBJECT_DIRECTORIES".into(), ".git/objects".into()),
        ("GIT_OPTIONAL_LOCKS".into(), "0".into()),
    ]);
    let gathered = gather_in(&isolated, repository, &parcel.rebuildable).await;
    isolated.close().await;
    gathered
}

/// As a line of `.gitignore`, where a `/` within a pattern means what it does in a declaration.
fn ignore_pattern(rebuildable: &str) -> String {
    let declared = rebuildable.trim_end_matches('/');
    format!(
        "{}/\n",
        declared.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(declared)
    )
}

async fn gather_in(
    isolated: &Isolated,
    Repository { pin, .. }: &Repository,
    rebuildable: &[String],
) -> Result<Option<Gathered>, String> {
    let ignored: String = rebuildable.iter().map(|declared| ignore_pattern(declared)).collect();
    let summary = isolated.run(GATHER, &[&pin.commit, &ignored]).await?;
    let summary = String::from_utf8_lossy(&summary);
    let mut lines = summary.lines();
    let (head, tip, commits, uncommitted_files) =
        lines.next().and_then(parse_counts).ok_or("git's answer is not understood")?;
    let is_new = |commit: &str| {
        commit != pin.commit
            && pin.default_branch.as_ref().is_none_or(|default| default.commit != commit)
    };
    let others: Vec<_> = (lines.filter_map(|line| line.split_once(' ')))
        .filter(|(commit, name)| is_commit(commit) && is_new(commit) && check_ref("", name).is_ok())
        .take(OTHER_BRANCHES_MAX)
        .collect();
    if tip == pin.commit && others.is_empty() {
        return Ok(None);
    }
    let known = format!("^{}", pin.commit);
    let revisions: Vec<_> = others.iter().map(|(commit, _)| *commit).chain([tip, &known]).collect();
    let pack = isolated.run(PACK, &revisions).await?;
    let patch = isolated.run(PATCH, &[&pin.commit, tip]).await.ok().map(Blob::new);
    let mut header = botferry_git::bundle_header(&pin.commit, tip, &others).into_bytes();
    let pack_at = header.len();
    header.extend(pack);
    let bundle = Blob::new(header);
    let work = Work {
        head: head.into(),
        commits,
        uncommitted_files,
        other_branches: others.iter().map(|(_, name)| name.to_string()).collect(),
        bundle: bundle.digest,
        patch: patch.as_ref().map(|patch| patch.digest),
    };
    Ok(Some(Gathered { work, tip: tip.into(), bundle, pack_at, patch }))
}

fn parse_counts(line: &str) -> Option<(&str, &str, u64, u64)> {
    let [head, tip, commits, files] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    (is_commit(head) && is_commit(tip)).then_some((
        head,
        tip,
        commits.parse().ok()?,
        files.parse().ok()?,
    ))
}
