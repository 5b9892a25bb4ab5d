//! Holds the workspace's crates to ARCHITECTURE.md, and to what a package needs.

mod dependencies;
mod packages;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde::Deserialize;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Crate>,
}

#[derive(Deserialize)]
struct Crate {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
    description: Option<String>,
    license: Option<String>,
    rust_version: Option<String>,
    /// The registries that it is limited to: none, if it is not published.
    publish: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    kind: Option<String>,
    /// Set for a crate of the workspace.
    path: Option<PathBuf>,
}

impl Crate {
    fn directory(&self) -> &Path {
        self.manifest_path.parent().unwrap()
    }

    fn is_product(&self) -> bool {
        !self.directory().starts_with(root().join("tests"))
    }

    /// Each line of its `src` that matches, as `PATH:TEXT` with the matching text alone.
    fn grep(&self, pattern: &str) -> Vec<String> {
        let mut grep = Command::new("grep");
        grep.args(["-roE", "--include=*.rs", pattern]).arg(self.directory().join("src"));
        let output = grep.output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn crates() -> Vec<Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(root());
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Metadata>(&output.stdout).unwrap().packages
}
