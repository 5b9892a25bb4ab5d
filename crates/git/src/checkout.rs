//! Fills a directory with one commit's files, the same on every runner. No tool has started.
//!
//! Its `.git` borrows the history from a directory that tools can read and not write.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write as _},
    path::{Path, PathBuf},
};

use botferry_engine::lifecycle::{Author, Pin};

use crate::{Command, Cut, GitError, Remote, command::init, room::Room};

/// With those that they have in turn. Each is a fetch, and Boost, which is known for them, has under 200.
const SUBMODULES_MAX: usize = 256;

pub struct Checkout {
    pub directory: PathBuf,
    /// Where its history is lent from.
    pub(crate) history: PathBuf,
    pub commit: String,
    bytes_max: u64,
}

pub struct Submodule {
    pub directory: PathBuf,
    /// Where to fetch it from.
    pub remote: Remote,
    pub origin: Remote,
    pub commit: String,
}

/// A value or a subsection's name in git's configuration. Neither holds a control character.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn write(path: &Path, line: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("it lies in a repository"))?;
    fs::write(path, format!("{line}\n"))
}

impl Checkout {
    /// Makes `directory` a repository that has the cut's history, and no file yet.
    pub async fn begin(
        cut: Cut,
        directory: PathBuf,
        history: PathBuf,
        commit: &str,
    ) -> Result<Self, GitError> {
        cut.lend(&history)?;
        let bytes_max = cut.bytes_max;
        drop(cut);
        let checkout = Self { directory, history, commit: commit.into(), bytes_max };
        init(&checkout.directory, "--no-bare", commit).await?;
        checkout.borrow_into(&checkout.directory.join(".git"))?;
        Ok(checkout)
    }

    pub(crate) fn borrow_into(&self, git_directory: &Path) -> io::Result<()> {
        if self.history.join("shallow").exists() {
            fs::copy(self.history.join("shallow"), git_directory.join("shallow"))?;
        }
        let objects = self.history.join("objects").display().to_string();
        write(&git_directory.join("objects/info/alternates"), &objects)
    }

    /// Writes its refs, its settings and its files.
    pub async fn fill(&self, pin: &Pin, origin: &str, author: &Author) -> Result<(), GitError> {
        let git = self.directory.join(".git");
        let mut config = format!(
            "[user]\n\tname = {}\n\temail = {}\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n\
             [remote \"origin\"]\n\turl = {}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n",
            quoted(&author.name),
            quoted(&author.email),
            quoted(origin),
        );
        let default = pin.default_branch.iter().map(|tip| (&tip.name, &tip.commit));
        let branches: BTreeMap<_, _> =
            default.chain(pin.branch.iter().map(|name| (name, &pin.commit))).collect();
        for (name, commit) in branches {
            write(&git.join("refs/heads").join(name), commit)?;
            write(&git.join("refs/remotes/origin").join(name), commit)?;
            let upstream = quoted(&format!("refs/heads/{name}"));
            config +=
                &format!("[branch {}]\n\tremote = origin\n\tmerge = {upstream}\n", quoted(name));
        }
        if let Some(default) = &pin.default_branch {
            let link = format!("ref: refs/remotes/origin/{}", default.name);
            write(&git.join("refs/remotes/origin/HEAD"), &link)?;
        }
        let head = pin
            .branch
            .as_ref()
            .map_or(pin.commit.clone(), |name| format!("ref: refs/heads/{name}"));
        write(&git.join("HEAD"), &head)?;
        // Bots add lines to it, and expect it to be there.
        write(&git.join("info/exclude"), "")?;
        fs::create_dir_all(git.join("hooks"))?;
        File::options().append(true).open(git.join("config"))?.write_all(config.as_bytes())?;
        let files = self.git(&["read-tree", "--reset", "-u", &pin.commit]);
        // A small history can stand for files of any size.
        let room = Room { directory: self.directory.clone(), bytes_max: self.bytes_max };
        files.filling(room).config("checkout.workers", "0").bytes().await.map(drop)
    }

    /// Tags can move between two attempts, so they are no part of what each makes again: the first
    /// one adds them, and they are saved like a tool's files.
    pub fn add_tags(&self) -> io::Result<()> {
        let Ok(packs) = fs::read_dir(self.history.join("tags")) else { return Ok(()) };
        let git = self.directory.join(".git");
        for pack in packs {
            let pack = pack?;
            fs::copy(pack.path(), git.join("objects/pack").join(pack.file_name()))?;
        }
        fs::copy(self.history.join("tag-refs"), git.join("packed-refs")).map(drop)
    }

    fn git(&self, arguments: &[&str]) -> Command {
        Command::new(&self.directory, arguments)
    }

    /// Registers those that the commit has and does not mark `update = none`, and lists them.
    /// `others` is how many the whole checkout is known to have so far.
    pub async fn submodules(
        &self,
        remote: &Remote,
        origin: &Remote,
        others: usize,
    ) -> Result<Vec<Submodule>, GitError> {
        if !fs::symlink_metadata(self.directory.join(".gitmodules")).is_ok_and(|it| it.is_file()) {
            return Ok(Vec::new());
        }
        let declared = ["config", "--no-includes", "--file=.gitmodules", "--null", "--list"];
        let declared = self.git(&declared).text().await?;
        let declared: BTreeMap<_, _> =
            declared.split('\0').filter_map(|it| it.split_once('\n')).collect();
        let index = self.git(&["ls-files", "--stage", "-z"]).text().await?;
        // Only a path that git itself has checked out is used, so none leads outside.
        let mut links: BTreeMap<_, _> = (index.split('\0'))
            .filter_map(|entry| entry.strip_prefix("160000 ")?.split_once(" 0\t"))
            .map(|(commit, path)| (path, commit))
            .collect();
        if others + links.len() > SUBMODULES_MAX {
            let message = format!("the repository has more than {SUBMODULES_MAX} submodules");
            return Err(GitError::Invalid(message));
        }
        let mut submodules = Vec::new();
        for (key, path) in &declared {
            let Some(section) = key.strip_suffix(".path").filter(|it| it.starts_with("submodule."))
            else {
                continue;
            };
            let setting = |name| declared.get(&*format!("{section}.{name}")).copied();
            let (Some(url), Some(commit)) = (setting("url"), links.remove(path)) else { continue };
            if setting("update") == Some("none") {
                continue;
            }
            let directory = self.directory.join(path);
            if directory.canonicalize()? != directory {
                return Err(GitError::Invalid(format!(
                    "the submodule `{path}` lies behind a link"
                )));
            }
            let in_submodule =
                |error: GitError| GitError::Invalid(format!("submodule `{path}`: {error}"));
            let origin = origin.join(url).map_err(in_submodule)?;
            // The user's own copy may have commits that its origin lacks.
            let own = remote.local_path().filter(|parent| parent.join(path).join(".git").exists());
            let remote =
                if own.is_some() { remote.join(&format!("./{path}"))? } else { origin.clone() };
            let register = ["config", "--end-of-options", &format!("{section}.url"), &origin.url()];
            self.git(&register).bytes().await?;
            submodules.push(Submodule { directory, remote, origin, commit: commit.into() });
        }
        Ok(submodules)
    }
}
