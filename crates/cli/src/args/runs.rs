//! The command line of `botferry runs`.

use std::path::PathBuf;

use botferry_engine::lifecycle::Status;
use botferry_publisher::request::Filter;
use botferry_types::RunId;
use clap::{ArgGroup, Args, Subcommand};

use super::{Allowances, Pair, Vars, pair};

#[derive(Args)]
pub struct Continued {
    pub run: RunId,
    /// Return at once, and do not wait for the run
    #[arg(long)]
    pub detach: bool,
}

/// One run, or every root run that a filter matches.
#[derive(Args)]
pub struct Chosen {
    /// The run. Without one, give a filter
    #[arg(conflicts_with_all = ["Filter", "dry_run"])]
    pub run: Option<RunId>,
    #[command(flatten)]
    pub filter: Filter,
    /// List what a filter would do, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Followed {
    pub run: RunId,
    /// Go on until the run ends or pauses
    #[arg(short, long)]
    pub follow: bool,
    /// Only this attempt: its id, or its number from 1
    #[arg(long, conflicts_with = "follow")]
    pub attempt: Option<String>,
}

#[derive(Subcommand)]
pub enum Runs {
    /// List runs, newest first
    List(ListQuery),
    /// Show a run with its operations and outputs
    Show { run: RunId },
    /// Wait until a run ends or pauses. Embedded, this also executes it
    Wait { run: RunId },
    /// Print what a run's tools printed, its children's too
    Logs(Followed),
    /// Print a run's journal
    Events(Followed),
    /// List the conversations of a run's agents
    Sessions {
        run: RunId,
        #[command(flatten)]
        page: crate::listing::Page,
    },
    /// List the files that a run left, or fetch one
    Files {
        run: RunId,
        /// The file to fetch
        path: Option<String>,
        /// Write it here, and not to stdout
        #[arg(short, long, requires = "path")]
        output: Option<PathBuf>,
        /// Print what the run changed in its repository, for git apply
        #[arg(long, conflicts_with = "path")]
        patch: bool,
    },
    /// Bring a run's commits into a local branch, and touch no working tree
    Fetch(crate::repository::Fetch),
    #[command(flatten)]
    Proof(crate::attempts::Command),
    /// Stop a run for good, or all that match a filter
    Cancel(Chosen),
    /// Stop a run until it is resumed
    Pause { run: RunId },
    /// Continue a paused run, or an ended one as a new run; or all that match a filter
    #[command(group = ArgGroup::new("of_one_run").multiple(true).conflicts_with("Filter")
        .args(["answers", "node", "question", "source", "budget", "without"]))]
    Resume {
        #[command(flatten)]
        chosen: Chosen,
        /// Return at once, and do not wait for the run. A filter never waits
        #[arg(long)]
        detach: bool,
        /// Answer a field of the human node that waits
        #[arg(long = "answer", value_name = "FIELD=VALUE", value_parser = pair)]
        answers: Vec<Pair>,
        /// Which human node the answers are for, if several wait
        #[arg(long)]
        node: Option<String>,
        /// Refuse unless this very question is still open: `pause.question` in the run's JSON
        #[arg(long, value_name = "KEY")]
        question: Option<String>,
        /// Continue although the workflow has changed
        #[arg(long)]
        force: bool,
        /// Keep the run's own bytes, whatever the bot's name stands for now
        #[arg(long, conflicts_with = "source")]
        frozen: bool,
        /// Continue on this bot
        #[arg(long, value_name = "PATH")]
        source: Option<PathBuf>,
        #[command(flatten)]
        allowances: Allowances,
    },
    /// Continue an ended run from its checkpoint, as a new run on the same bytes; or all that match a filter
    Retry {
        #[command(flatten)]
        chosen: Chosen,
        /// Return at once, and do not wait for the run. A filter never waits
        #[arg(long)]
        detach: bool,
    },
    /// Start an ended run again, as a new run on the same bytes and inputs
    Replay(Continued),
    /// Continue from a run's checkpoint, as a new run with other vars or source
    Fork {
        #[command(flatten)]
        target: Continued,
        #[command(flatten)]
        vars: Vars,
        /// Continue on this bot
        #[arg(long, value_name = "PATH")]
        source: Option<PathBuf>,
        #[command(flatten)]
        allowances: Allowances,
    },
}

#[derive(Args)]
pub struct ListQuery {
    /// Only runs of this status
    #[arg(long, value_parser = Filter::statuses())]
    pub status: Option<Status>,
    /// Only runs of this bot
    #[arg(long)]
    pub bot: Option<String>,
    /// Only runs on this repository
    #[arg(long, value_name = "URL")]
    pub repo: Option<String>,
    /// Only runs that have this label
    #[arg(long = "label", value_name = "NAME=VALUE")]
    pub labels: Vec<String>,
    /// How many to list [default: 50]
    #[arg(long)]
    pub limit: Option<String>,
    /// Go on from an earlier page
    #[arg(long)]
    pub cursor: Option<String>,
}
