//! How a run's commits leave: as a bundle, or pushed from a new repository, which has none of the
//! workspace's settings or hooks.

use std::path::Path;

use crate::{
    Access, Checkout, Command, GitError, check_ref, command::init, is_commit, names::object_format,
};

/// For a repository at a path, whose hooks must not run here and whose files must not change.
const RECEIVER: &str = "--receive-pack=git -c core.hooksPath=/dev/null -c receive.denyCurrentBranch=refuse receive-pack";

impl Checkout {
    /// Never forced, so a repeat changes nothing. `pack` has what `commit` adds to the checkout.
    pub async fn push(
        &self,
        access: &Access,
        clean: &Path,
        pack: &[u8],
        commit: &str,
        branch: &str,
    ) -> Result<(), GitError> {
        check_ref("push.branch", branch)?;
        if !is_commit(commit) {
            return Err(GitError::Invalid("the workspace names no commit to push".into()));
        }
        init(clean, "--bare", &self.commit).await?;
        self.borrow_into(clean)?;
        Command::new(clean, &["index-pack", "--stdin"]).input(pack).bytes().await?;
        let mut options = vec!["push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed"];
        options.extend(access.remote.local_path().map(|_| RECEIVER));
        let command = access.command(clean, &options, &[&format!("{commit}:refs/heads/{branch}")]);
        access.run(command).await.map(drop)
    }
}

/// What makes a bundle of a pack, for a repository that has `base`. `others` are commits with the
/// names of their branches.
pub fn bundle_header(base: &str, head: &str, others: &[(&str, &str)]) -> String {
    let others = others.iter().map(|(commit, name)| format!("{commit} refs/heads/{name}\n"));
    let (format, others) = (object_format(base), String::from_iter(others));
    format!("# v3 git bundle\n@object-format={format}\n-{base}\n{head} HEAD\n{others}\n")
}
