//! A launch that stands for one run on each of several repositories, in a batch or a schedule.

use std::collections::HashSet;

use botferry_git::Remote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiError, request::LaunchRequest};

/// Each is a line in the record of every occurrence.
pub const REPOS_MAX: usize = 500;
/// The one part of a launch that has no list.
const WHOLE: &str = "main";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedRepo {
    pub repo: String,
    /// In place of the launch's own.
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

impl ListedRepo {
    fn part(&self) -> String {
        let Self { repo, reference } = self;
        reference.as_ref().map_or_else(|| repo.clone(), |reference| format!("{repo} {reference}"))
    }
}

impl LaunchRequest {
    /// What can be told without asking a host. An address that holds a login goes no further.
    pub(crate) fn check_repos(&self) -> Result<(), ApiError> {
        if self.repos.len() > REPOS_MAX {
            return Err(ApiError::invalid(format!("`repos` has at most {REPOS_MAX} items")));
        }
        if !self.repos.is_empty() && (self.repo.is_some() || self.commit.is_some()) {
            return Err(ApiError::invalid("`repos` does not go with `repo` or `commit`"));
        }
        if !self.repos.is_empty() {
            self.check_repeatable()?;
        }
        let mut seen = HashSet::new();
        for (number, ListedRepo { repo, reference }) in (1..).zip(&self.repos) {
            let checked =
                reference.as_deref().map(|name| botferry_git::check_ref("ref", name)).transpose();
            let remote = checked.and_then(|_| Remote::parse(repo)).map_err(|error| ApiError {
                error: format!("item {number} of `repos`: {error}"),
                ..ApiError::of(&error)
            })?;
            if !seen.insert((remote.key(), reference)) {
                return Err(ApiError::invalid(format!("`repos` has {repo} twice")));
            }
        }
        Ok(())
    }

    /// A name for each run that it stands for.
    pub(crate) fn parts(&self) -> Vec<String> {
        match self.repos.as_slice() {
            [] => vec![WHOLE.into()],
            repos => repos.iter().map(ListedRepo::part).collect(),
        }
    }

    /// The launch of one of those, unless it has no such part.
    pub(crate) fn part(&self, name: &str) -> Option<Self> {
        if self.repos.is_empty() {
            return (name == WHOLE).then(|| self.clone());
        }
        let ListedRepo { repo, reference } =
            self.repos.iter().find(|it| it.part() == name)?.clone();
        let reference = reference.or_else(|| self.reference.clone());
        Some(Self { repo: Some(repo), reference, repos: Vec::new(), ..self.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_bounded_and_has_no_repeat_or_login() {
        let check = |urls: Vec<String>| {
            let repos = urls.into_iter().map(|repo| ListedRepo { repo, reference: None }).collect();
            LaunchRequest { repos, ..Default::default() }.check_repos().map_err(|no| no.error)
        };
        let many = |count| (0..count).map(|n| format!("https://example.com/{n}")).collect();
        assert_eq!(check(many(REPOS_MAX)), Ok(()));
        assert!(check(many(REPOS_MAX + 1)).is_err());
        let twice = vec!["https://example.com/a".into(), "git@example.com:a.git".into()];
        assert!(check(twice).unwrap_err().contains("twice"));
        let refusal = check(vec!["https://ada:hunter2@example.com/a".into()]).unwrap_err();
        assert!(refusal.contains("item 1") && !refusal.contains("hunter2"), "{refusal}");
    }
}
