//! What tools may reach: as the operator states it, and resolved against this host.
//!
//! Grants are resolved once, before any tool runs, so a link that a tool plants later widens nothing.

use std::path::{Path, PathBuf};
use std::{env, io};

use serde::{Deserialize, Serialize};

use crate::toolchains;

const SYSTEM_READABLE: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/snap",
    "/var/cache/fontconfig",
    // Often a link into /run.
    "/etc/resolv.conf",
    "/run/systemd/resolve",
];

/// Never writable: through them a process of the same user can harm the runner.
pub(crate) const KERNEL_TREES: [&str; 2] = ["/proc", "/sys"];

const SYSTEM_WRITABLE: &[&str] = &[
    "/tmp",
    "/dev/shm",
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

/// How much of the host a confined tool sees, besides its own cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// Reads system directories and the toolchains on this process's `PATH`; writes `/tmp`.
    System,
    /// Reads and writes whatever the user can.
    Host,
}

/// What holds for every tool of a runner.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// When false, tools still die with their cell but reach whatever the runner can.
    pub confine: bool,
    pub reach: Reach,
    /// Out of reach whatever else is granted, except through a [`CellSpec`]. They need not exist yet.
    /// Tools cannot add or remove entries directly in a directory above one of these, unless that one is a
    /// directory that exists when the first tool starts, and the host allows mount namespaces.
    pub hidden: Vec<PathBuf>,
    /// The operator's grants. They must exist.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

/// The paths of one attempt. They are absolute, and exist by the time its first tool starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CellSpec {
    pub writable: Vec<PathBuf>,
    /// Read-only. None may lie inside a writable path.
    pub readable: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("cannot resolve `{}` for the isolation of tools", path.display())]
    Unresolved { path: PathBuf, source: io::Error },
    #[error("cannot grant `{}` to tools: it lies in `{}`, which is hidden from them", path.display(), hidden.display())]
    GrantIsHidden { path: PathBuf, hidden: PathBuf },
    #[error("a path for the isolation of tools is not UTF-8")]
    NotText(#[from] serde_json::Error),
}

impl Policy {
    /// Makes every grant a real path, and adds the grants that the reach implies.
    pub(crate) fn resolve(self) -> Result<Self, PolicyError> {
        if !self.confine {
            return Ok(Self { hidden: vec![], readable: vec![], writable: vec![], ..self });
        }
        let mut hidden = Vec::new();
        for path in &self.hidden {
            let named = std::path::absolute(path).map_err(unresolved(path))?;
            // A link is hidden along with its target, so that no tool can point it elsewhere.
            let entry = named
                .parent()
                .zip(named.file_name())
                .map(|(parent, name)| real_path(parent).join(name));
            hidden.extend(entry);
            hidden.push(real_path(&named));
        }
        let hidden = outermost(hidden);

        let granted = |path: &PathBuf| {
            let real = path.canonicalize().map_err(unresolved(path))?;
            match hidden.iter().find(|hidden| real.starts_with(hidden)) {
                Some(hidden) => {
                    Err(PolicyError::GrantIsHidden { path: path.clone(), hidden: hidden.clone() })
                }
                None => Ok(real),
            }
        };
        let mut readable = self.readable.iter().map(granted).collect::<Result<Vec<_>, _>>()?;
        let mut writable = self.writable.iter().map(granted).collect::<Result<Vec<_>, _>>()?;
        readable.extend(existing(KERNEL_TREES));
        match self.reach {
            Reach::Host => writable.push("/".into()),
            Reach::System => {
                readable.extend(existing(SYSTEM_READABLE));
                let home = env::home_dir().map(|home| real_path(&home)).unwrap_or_default();
                readable.extend(existing(toolchains::on_path(
                    &env::var_os("PATH").unwrap_or_default(),
                    &home,
                )));
                writable.extend(existing(SYSTEM_WRITABLE));
            }
        }
        Ok(Self { hidden, readable: outermost(readable), writable: outermost(writable), ..self })
    }
}

fn unresolved(path: &Path) -> impl FnOnce(io::Error) -> PolicyError {
    move |source| PolicyError::Unresolved { path: path.to_owned(), source }
}

/// Follows links in as much of an absolute path as exists.
fn real_path(path: &Path) -> PathBuf {
    let resolve = |above: &Path| {
        let rest = path.strip_prefix(above).ok()?;
        Some(above.canonicalize().ok()?.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

fn existing(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> impl Iterator<Item = PathBuf> {
    paths
        .into_iter()
        .filter_map(|path| path.as_ref().canonicalize().ok())
        .filter(|path| path.to_str().is_some())
}

/// Drops paths that lie inside another: each one left costs time in every cell.
fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|later, kept| later.starts_with(kept));
    paths
}
