//! What of the host a tool gets. Its environment is built, and never inherited whole.

use std::{collections::BTreeMap, path::PathBuf};

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ToolSettings {
    /// Variables of this process that tools get too, separated by commas
    #[arg(long, global = true, env = "BOTFERRY_TOOLS_ENV", value_name = "BOTFERRY_TOOLS_ENV")]
    #[arg(value_delimiter = ',')]
    pub tools_env: Vec<String>,
    /// Further paths that tools may read, separated by colons
    #[arg(long, global = true, env = "BOTFERRY_TOOLS_READ", value_name = "BOTFERRY_TOOLS_READ")]
    #[arg(value_delimiter = ':')]
    pub tools_read: Vec<PathBuf>,
    /// Further paths that tools may write, separated by colons
    #[arg(long, global = true, env = "BOTFERRY_TOOLS_WRITE", value_name = "BOTFERRY_TOOLS_WRITE")]
    #[arg(value_delimiter = ':')]
    pub tools_write: Vec<PathBuf>,
    /// Logins (gh, git, ssh, npm, aws, ...) or paths of your home to show in tools' own, separated by commas
    #[arg(long, global = true, env = "BOTFERRY_GRANT", value_name = "BOTFERRY_GRANT")]
    #[arg(value_delimiter = ',')]
    pub grant: Vec<String>,
}

impl ToolSettings {
    /// The part that is the same for every run.
    pub(crate) fn inherited_environment(&self) -> BTreeMap<String, String> {
        let passes = |name: &str| {
            matches!(name, "PATH" | "LANG" | "LANGUAGE" | "TZ")
                || name.starts_with("LC_")
                || self.tools_env.iter().any(|listed| listed.trim() == name)
        };
        let own = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let defaults = [("PATH", USUAL_PATH), ("LANG", "C.UTF-8")];
        let defaults = defaults.into_iter().map(|(name, value)| (name.into(), value.into()));
        defaults
            .chain(botferry_warden::toolchain_environment())
            .chain(own.filter(|(name, _)| passes(name)))
            .collect()
    }
}
