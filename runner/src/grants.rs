//! What of the user's home a tool finds in its own, private one.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context as _, ensure};

/// Each with its paths in a home directory, and its variables.
const LOGINS: [(&str, &[&str], &[&str]); 10] = [
    ("aws", &[".aws"], &["AWS_PROFILE", "AWS_REGION"]),
    ("cargo", &[".cargo/config.toml", ".cargo/credentials.toml"], &[]),
    ("docker", &[".docker"], &["DOCKER_HOST"]),
    ("gcloud", &[".config/gcloud"], &[]),
    ("gh", &[".config/gh"], &["GH_TOKEN", "GITHUB_TOKEN", "GH_HOST"]),
    ("git", &[".gitconfig", ".git-credentials", ".config/git"], &[]),
    ("glab", &[".config/glab-cli"], &["GITLAB_TOKEN", "GITLAB_HOST"]),
    ("kube", &[".kube"], &["KUBECONFIG"]),
    ("npm", &[".npmrc"], &["NPM_TOKEN"]),
    ("ssh", &[".ssh"], &["SSH_AUTH_SOCK"]),
];

/// Version managers and the like look in `HOME` unless their variable says where they are.
const TOOLCHAINS: [(&str, Option<&str>); 12] = [
    ("ASDF_DATA_DIR", Some(".asdf")),
    ("MISE_DATA_DIR", Some(".local/share/mise")),
    ("MISE_CONFIG_DIR", Some(".config/mise")),
    ("NVM_DIR", Some(".nvm")),
    ("PYENV_ROOT", Some(".pyenv")),
    ("PYTHONUSERBASE", Some(".local")),
    ("RBENV_ROOT", Some(".rbenv")),
    ("VOLTA_HOME", Some(".volta")),
    ("CONDA_PREFIX", None),
    ("GOROOT", None),
    ("JAVA_HOME", None),
    ("VIRTUAL_ENV", None),
];

fn own_variable(name: &str) -> Option<(String, String)> {
    Some((name.into(), std::env::var(name).ok()?))
}

/// For tools that may read all that the user can.
pub fn users_toolchains() -> impl Iterator<Item = (String, String)> {
    TOOLCHAINS.into_iter().filter_map(|(name, usual)| {
        let found = || {
            dirs::home_dir()
                .map(|home| usual.map(|usual| home.join(usual)))?
                .filter(|it| it.is_dir())
        };
        own_variable(name).or_else(|| Some((name.into(), found()?.to_str()?.into())))
    })
}

#[derive(Default)]
pub struct Grants {
    home: PathBuf,
    /// In `home`. None lies in another.
    paths: Vec<PathBuf>,
    pub variables: Vec<(String, String)>,
}

impl Grants {
    /// Each is a login's name, or a path in the home directory.
    pub fn resolve(granted: &[String]) -> anyhow::Result<Self> {
        let mut grants = Self::default();
        for grant in granted {
            grants.home = dirs::home_dir().context("no home directory is known")?;
            let login = LOGINS.iter().find(|(name, ..)| name == grant);
            let own = Path::new(grant.strip_prefix("~/").unwrap_or(grant));
            let own = own.strip_prefix(&grants.home).unwrap_or(own);
            let is_within = own.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(
                is_within && own.file_name().is_some(),
                "`{grant}` is not a path in the home directory"
            );
            let mut paths = login.map_or(vec![own.into()], |(_, paths, _)| {
                paths.iter().map(PathBuf::from).collect()
            });
            paths.retain(|path| grants.home.join(path).exists());
            let variables: Vec<_> =
                login.iter().flat_map(|it| it.2).filter_map(|name| own_variable(name)).collect();
            ensure!(
                !paths.is_empty() || !variables.is_empty(),
                "the home directory has no `{grant}`; give a path in it, or one of the logins {}",
                LOGINS.map(|(name, ..)| name).join(", ")
            );
            grants.paths.extend(paths);
            grants.variables.extend(variables);
        }
        grants.paths.sort();
        grants.paths.dedup_by(|later, kept| later.starts_with(kept));
        Ok(grants)
    }

    /// Logins renew themselves, so tools may write these.
    pub fn targets(&self) -> impl Iterator<Item = PathBuf> {
        self.paths.iter().map(|path| self.home.join(path))
    }

    pub fn link_into(&self, private_home: &Path) -> io::Result<()> {
        for (path, target) in self.paths.iter().zip(self.targets()) {
            let link = private_home.join(path);
            fs::create_dir_all(link.parent().expect("it lies in the home"))?;
            symlink(target, link)?;
        }
        Ok(())
    }
}
