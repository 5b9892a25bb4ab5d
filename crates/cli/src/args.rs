//! The command line.

mod runs;

use std::path::PathBuf;

use botferry_egress::AddressRule;
use botferry_ledger::{LEASE_DEFAULT, parse_lease};
use botferry_runner::{ModelSettings, ToolSettings};
use botferry_types::{PoolName, Tenant};
use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::runs::{Chosen, Continued, Followed, ListQuery, Runs};
use crate::{
    access::{Tenants, Tokens},
    audit::Audit,
    bots::Bots,
    dead_letters::Dlq,
    fleet::{Held, Rollout},
    schedules::Schedules,
    secrets::Secrets,
    webhooks::{Callbacks, Webhooks},
};

const EXAMPLES: &str = "\
Examples:
  botferry new hello && botferry run hello --var name=Ada
  BOTFERRY_URL=https://bots.example.com BOTFERRY_TOKEN=... botferry launch nightly

`botferry COMMAND --help` has examples of each command. The start of a run's id will do for RUN.

Exit status: 0 done, 1 the run did not complete or something needs attention,
2 refused or wrong usage, 3 the run is paused.";

/// Run and launch bots, on this machine or on a Botferry cluster.
#[derive(Parser)]
#[command(name = "botferry", version, after_help = EXAMPLES, bin_name = "botferry")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

/// Where commands go.
#[derive(Args)]
#[command(next_help_heading = "Where commands go")]
pub struct Target {
    /// A publisher. Without one, everything happens in this process
    #[arg(long, global = true, env = "BOTFERRY_URL", value_name = "BOTFERRY_URL")]
    #[arg(hide_env_values = true)]
    pub url: Option<String>,
    /// The publisher's token
    #[arg(long, global = true, env = "BOTFERRY_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// The tenant to act in, for the platform's admin [default: the token's own]
    #[arg(long, global = true, env = "BOTFERRY_TENANT", value_name = "BOTFERRY_TENANT")]
    pub tenant: Option<Tenant>,
    /// The embedded store [default: botferry in the user's data directory]
    #[arg(long, global = true, env = "BOTFERRY_HOME", value_name = "BOTFERRY_HOME")]
    pub home: Option<PathBuf>,
    /// Bots to launch by name when embedded, one per subdirectory
    #[arg(long, global = true, env = "BOTFERRY_CATALOG", value_name = "BOTFERRY_CATALOG")]
    pub catalog: Option<PathBuf>,
    /// How long after a killed embedded command its run can be taken up again
    #[arg(long, global = true, env = "BOTFERRY_LEASE", value_name = "BOTFERRY_LEASE")]
    #[arg(default_value = LEASE_DEFAULT, value_parser = parse_lease)]
    pub lease: std::time::Duration,
    #[command(flatten)]
    pub tools: ToolSettings,
    /// A cluster's is set on its publishers.
    #[command(flatten, next_help_heading = "The embedded store")]
    pub retention: botferry_publisher::Retention,
    #[command(flatten)]
    pub models: ModelSettings,
    #[command(flatten)]
    pub addresses: AddressRule,
}

impl Target {
    pub fn publisher(&self) -> Option<&str> {
        self.url.as_deref().filter(|url| !url.is_empty())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Launch a bot, show its progress and wait for it
    Run(Launch),
    /// Launch a bot and return
    Launch(Launch),
    /// Launch many bots at once
    Batch {
        /// JSON such as {"launches": [{"bot": "report", "vars": {"team": "a"}}]}
        file: PathBuf,
        /// A repeat with the same key gives the same runs
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
    /// Check a bot and its children, and report every problem
    Validate {
        /// A bundle directory, a .bot file or a .botz archive
        #[arg(value_name = "PATH")]
        bot: PathBuf,
    },
    /// List what would travel with a launch, and what would not
    Freeze {
        #[arg(value_name = "PATH")]
        bot: PathBuf,
    },
    /// Make a new bundle that runs at once
    New { directory: PathBuf },
    /// Write a bundle as a .botz archive
    Pack {
        directory: PathBuf,
        /// [default: NAME.botz]
        #[arg(short, long)]
        output: Option<PathBuf>,
    },
    /// Draw a bot's workflow
    Graph {
        #[arg(value_name = "PATH")]
        bot: PathBuf,
        #[arg(long, default_value = "mermaid")]
        format: GraphFormat,
    },
    /// Serve the API on loopback, and execute the embedded store's runs of the default pool
    Dev {
        #[arg(long, env = "BOTFERRY_LISTEN", default_value = "127.0.0.1:7420")]
        listen: String,
    },
    /// Inspect and steer runs
    #[command(subcommand)]
    Runs(Runs),
    /// Ask whether a run produced a file, or list where its files came from
    Provenance(crate::provenance::Provenance),
    /// Add and list tenants
    #[command(subcommand)]
    Tenants(Tenants),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Tokens(Tokens),
    /// Store bots, to launch them by name
    Bots(Bots),
    /// Launch bots at set times
    #[command(subcommand)]
    Schedules(Schedules),
    /// Launch bots when another system sends a signed delivery
    #[command(subcommand)]
    Webhooks(Webhooks),
    /// See and repeat the requests that say that runs have paused or ended
    #[command(subcommand)]
    Callbacks(Callbacks),
    /// Store what bots and their models need to log in
    #[command(subcommand)]
    Secrets(Secrets),
    /// Store what Botferry logs in to git hosts with
    #[command(subcommand)]
    Credentials(crate::credentials::Credentials),
    /// See who launched or changed what
    #[command(subcommand)]
    Audit(Audit),
    /// See and set how much of the fleet a tenant may use
    #[command(subcommand)]
    Limits(crate::sharing::Limits),
    /// Total what models have cost, by day, bot and repository
    Usage(crate::usage::Usage),
    /// Let pools stand in for the images that bots declare
    #[command(subcommand)]
    Images(crate::images::Images),
    /// Follow and finish an upgrade of the fleet
    #[command(subcommand)]
    Rollout(Rollout),
    /// Keep attempts from starting until a release. Without options, list the holds
    Hold {
        #[command(flatten)]
        held: Held,
        /// Shown on the runs that wait
        #[arg(long)]
        reason: Option<String>,
    },
    /// End a hold
    Release(Held),
    /// Inspect and clear the dead-letter queue
    #[command(subcommand)]
    Dlq(Dlq),
    /// Remove what is past its retention period, and the blobs that nothing needs
    Gc(crate::gc::Options),
    /// Check each service, permission and setting, and say how to fix what is wrong
    ///
    /// With BOTFERRY_URL, the publisher checks its cluster. With the servers' own settings in the
    /// environment, their services are tried from here. Otherwise, it checks this machine.
    Doctor,
    /// Print the script with which a shell completes commands and options
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GraphFormat {
    Mermaid,
    Dot,
}

pub type Pair = (String, String);

pub fn pair(text: &str) -> Result<Pair, &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

#[derive(Args)]
pub struct Launch {
    /// A bundle directory, a .bot file, a .botz archive or a bot's name. An existing path wins
    pub bot: PathBuf,
    #[command(flatten)]
    pub vars: Vars,
    #[command(flatten)]
    pub repository: crate::repository::RepositoryArgs,
    /// Start from the values of one of the bot's presets
    #[arg(long)]
    pub preset: Option<String>,
    #[command(flatten)]
    pub allowances: Allowances,
    /// Stop the run after it has executed for this long, such as 10m
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<String>,
    /// Keep a label on the run
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = pair)]
    pub labels: Vec<Pair>,
    /// The pool of runners to use
    #[arg(long)]
    pub pool: Option<PoolName>,
    #[command(flatten)]
    pub sharing: crate::sharing::Sharing,
    /// Resume a failed run automatically, up to this many times
    #[arg(long)]
    pub retries: Option<u32>,
    /// The wait before the first retry, which doubles for each further one [default: 1s]
    #[arg(long, value_name = "DURATION", requires = "retries")]
    pub backoff: Option<String>,
    /// Keep a directory such as node_modules out of checkpoints
    #[arg(long, value_name = "DIRECTORY")]
    pub rebuildable: Vec<String>,
    /// Call no model, and take answers from this YAML or JSON script
    #[arg(long, value_name = "PATH")]
    pub rehearse: Option<PathBuf>,
    /// Send a signed request here whenever the run pauses or ends
    #[arg(long, value_name = "URL")]
    pub callback: Option<String>,
    /// A repeat with the same key gives the same run
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
}

#[derive(Args)]
pub struct Vars {
    /// Set one of the bot's vars
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub values: Vec<Pair>,
    /// Set a var to the text of a file
    #[arg(long = "var-file", value_name = "NAME=PATH", value_parser = pair)]
    pub files: Vec<Pair>,
}

#[derive(Args)]
pub struct Allowances {
    /// Replace a cap of the bot's budget, such as max_duration=1h
    #[arg(long, value_name = "CAP=VALUE", value_parser = pair)]
    pub budget: Vec<Pair>,
    /// Run without a feature that Botferry does not execute
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub without: Vec<String>,
}
