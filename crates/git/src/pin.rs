//! Asks a repository what a ref stands for now.

use std::{collections::BTreeMap, path::Path, time::Duration};

use botferry_engine::lifecycle::{BranchTip, Pin};
use botferry_types::Digest;

use crate::{Access, Command, GitError, Remote, check_ref, command::init, is_commit, room::Room};

/// A launch waits for it.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(20);
/// About 200,000 branches and tags. A publisher holds many such lists at once.
const LISTING_BYTES_MAX: u64 = 16 << 20;
/// Holds what a user's clone has on top of its default branch, so that the two can be compared.
const BRANCH_ON_TOP: &str = "uncommitted";
/// One commit. A host that cannot filter sends its files too.
const PROBE_BYTES_MAX: u64 = 2 << 30;
const HEADS: &str = "refs/heads/";
const ORIGIN: &str = "refs/remotes/origin/";

/// What `git ls-remote --symref` printed.
#[derive(Default)]
struct Refs<'a> {
    /// A tag stands for what it points to.
    commits: BTreeMap<&'a str, &'a str>,
    links: BTreeMap<&'a str, &'a str>,
}

impl<'a> Refs<'a> {
    fn parse(listing: &'a str) -> Self {
        let mut refs = Self::default();
        for (value, name) in listing.lines().filter_map(|line| line.split_once('\t')) {
            if let Some(target) = value.strip_prefix("ref: ") {
                refs.links.insert(name, target);
            } else if is_commit(value) {
                refs.commits.insert(name.trim_end_matches("^{}"), value);
            }
        }
        refs
    }

    fn tip(&self, prefix: &str, name: &str) -> Option<BranchTip> {
        let commit = self.commits.get(&*format!("{prefix}{name}"))?;
        check_ref("branch", name).ok()?;
        Some(BranchTip { name: name.into(), commit: (*commit).into() })
    }

    fn current(&self) -> Option<BranchTip> {
        self.tip(HEADS, self.links.get("HEAD")?.strip_prefix(HEADS)?)
    }

    /// In a user's own clone, `HEAD` is only the branch that they are on.
    fn default_of_clone(&self) -> Option<BranchTip> {
        let origins =
            self.links.get("refs/remotes/origin/HEAD").and_then(|it| it.strip_prefix(ORIGIN));
        let mut names = origins.into_iter().chain(["main", "master"]);
        names.find_map(|name| self.tip(HEADS, name).or_else(|| self.tip(ORIGIN, name)))
    }

    /// The commit, and the branch if it is one.
    fn find(&self, name: &str) -> Option<(String, Option<String>)> {
        let branch = match name {
            "HEAD" => self.current(),
            _ => self.tip(HEADS, name.strip_prefix(HEADS).unwrap_or(name)),
        };
        let other = || self.commits.get(&*format!("refs/tags/{name}")).or(self.commits.get(name));
        branch
            .map(|tip| (tip.commit, Some(tip.name)))
            .or_else(|| Some((other()?.to_string(), None)))
    }

    fn tags(&self) -> Option<Digest> {
        let tags = self.commits.iter().filter(|(name, _)| name.starts_with("refs/tags/"));
        let text: String = tags.flat_map(|(name, commit)| [*name, " ", *commit]).collect();
        (!text.is_empty()).then(|| Digest::of(text))
    }
}

impl Access {
    /// Without a ref, of `HEAD`. `commit` takes the place of the ref's own.
    pub async fn pin(&self, name: Option<&str>, commit: Option<&str>) -> Result<Pin, GitError> {
        let name = name.unwrap_or("HEAD");
        check_ref("ref", name)?;
        if commit.is_some_and(|commit| !is_commit(commit)) {
            return Err(GitError::Invalid("`commit` is not a commit's whole id".into()));
        }
        let names = ["HEAD", name, "refs/heads/*", "refs/tags/*", "refs/remotes/origin/*"];
        let command = self.command(Path::new("/"), &["ls-remote", "--symref"], &names);
        let command = command.printing_at_most(LISTING_BYTES_MAX);
        let listing = self.run(command.within(ANSWER_TIME_MAX)).await?;
        let refs = Refs::parse(&listing);
        let found = refs.find(name).or_else(|| is_commit(name).then(|| (name.into(), None)));
        let (tip, branch) = found.ok_or_else(|| {
            self.unknown(if name == "HEAD" {
                "commit on its default branch".into()
            } else {
                format!("ref `{name}`")
            })
        })?;
        let commit = commit.map_or(tip, String::from);
        if !refs.commits.values().any(|listed| *listed == commit) {
            self.probe(&commit).await?;
        }
        let is_clone = self.remote.local_path().is_some_and(|path| path.join(".git").exists());
        let default_branch =
            refs.default_of_clone().filter(|_| is_clone).or_else(|| refs.current());
        let branch = match &default_branch {
            Some(default)
                if is_clone
                    && branch.as_ref() == Some(&default.name)
                    && self.is_on_top(&commit, &default.commit).await =>
            {
                Some(BRANCH_ON_TOP.into())
            }
            _ => branch,
        };
        Ok(Pin { commit, branch, default_branch, tags: refs.tags() })
    }

    async fn is_on_top(&self, commit: &str, tip: &str) -> bool {
        let Some(path) = self.remote.local_path().filter(|_| commit != tip) else { return false };
        Command::new(path, &["merge-base", "--is-ancestor", tip, commit]).bytes().await.is_ok()
    }

    /// What a checkout calls `origin`.
    pub async fn origin(&self) -> String {
        let Some(path) = self.remote.local_path() else { return self.remote.url() };
        let own = Command::new(path, &["config", "--local", "remote.origin.url"]).text().await;
        own.and_then(|url| Remote::parse(&url)).unwrap_or_else(|_| self.remote.clone()).url()
    }

    /// No ref names the commit, so only asking for it tells whether it exists.
    async fn probe(&self, commit: &str) -> Result<(), GitError> {
        let unknown = || self.unknown(format!("commit {commit}"));
        let as_commit = format!("{commit}^{{commit}}");
        let look_in =
            |directory: &Path| Command::new(directory, &["cat-file", "-e", &as_commit]).bytes();
        if let Some(path) = self.remote.local_path() {
            return look_in(path).await.map(drop).map_err(|_| unknown());
        }
        let directory = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        init(directory.path(), "--bare", commit).await?;
        let options =
            ["fetch", "--quiet", "--no-tags", "--no-auto-gc", "--depth=1", "--filter=tree:0"];
        let room = Room { directory: directory.path().into(), bytes_max: PROBE_BYTES_MAX };
        let command = self.command(directory.path(), &options, &[commit]).filling(room);
        match self.run(command.within(ANSWER_TIME_MAX)).await {
            Err(GitError::Failed { .. }) => Err(unknown()),
            Err(other) => Err(other),
            Ok(_) => look_in(directory.path()).await.map(drop).map_err(|_| unknown()),
        }
    }

    fn unknown(&self, what: String) -> GitError {
        GitError::RefUnknown { url: self.remote.url(), what }
    }
}
