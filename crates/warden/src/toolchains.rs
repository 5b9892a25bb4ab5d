//! Finds what the programs on a `PATH` need to read in order to run.
//!
//! The home directory itself is never part of the answer, nor is `~/.local`, which holds the user's data.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Variables that toolchains need once `HOME` is private. They belong in each tool's environment.
pub fn toolchain_environment() -> Vec<(String, String)> {
    let rustup = rustup_home().and_then(|path| path.into_os_string().into_string().ok());
    rustup.map(|path| ("RUSTUP_HOME".to_owned(), path)).into_iter().collect()
}

fn rustup_home() -> Option<PathBuf> {
    let named = env::var_os("RUSTUP_HOME").map(PathBuf::from);
    named.or_else(|| Some(env::home_dir()?.join(".rustup"))).filter(|path| path.is_dir())
}

pub(crate) fn on_path(search_path: &OsStr, home: &Path) -> Vec<PathBuf> {
    let directories: BTreeSet<PathBuf> = env::split_paths(search_path)
        .filter(|directory| directory.is_absolute())
        .filter_map(|directory| directory.canonicalize().ok())
        // The distribution's own programs are many, and link only into system directories.
        .filter(|directory| {
            !["/usr/bin", "/usr/sbin"].iter().any(|system| directory == Path::new(system))
        })
        .filter(|directory| !home.starts_with(directory))
        .collect();
    let mut needed = Vec::new();
    for directory in directories {
        for program in linked_programs(&directory) {
            needed.extend(program.parent().and_then(|directory| installation(directory, home)));
            needed.push(program);
        }
        if directory.join("rustup").exists() {
            needed.extend(rustup_home());
        }
        needed.extend(installation(&directory, home));
        needed.push(directory);
    }
    needed
}

fn linked_programs(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .filter_map(|link| link.path().canonicalize().ok())
        .filter(|target| target.is_file())
}

/// The tree that a directory of programs belongs to: a prefix with libraries, or a version manager's root.
fn installation(programs: &Path, home: &Path) -> Option<PathBuf> {
    let prefix = programs.parent()?;
    let is_installation = match programs.file_name()?.to_str()? {
        "shims" => true,
        "bin" | "sbin" => {
            ["lib", "libexec"].iter().any(|libraries| prefix.join(libraries).is_dir())
        }
        _ => false,
    };
    let is_shared =
        prefix.parent().is_none() || home.starts_with(prefix) || prefix.ends_with(".local");
    is_installation.then(|| if is_shared { prefix.join("lib") } else { prefix.to_owned() })
}
