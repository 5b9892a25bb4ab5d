//! The commands of `botferry runs` that show, fetch and prove what a run executed.

mod code;
mod diff;
mod proof;
mod pull;

use std::path::PathBuf;

use botferry_engine::lifecycle::Attempt;
use botferry_publisher::{ApiError, WorkflowView};
use botferry_types::{Digest, RunId};
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::proof::{Subject, verify_file};
use crate::{
    client::Client,
    output::{Exit, Output},
};

#[derive(Args)]
pub struct Attempted {
    run: RunId,
    /// An attempt's id, or its number from 1 [default: the latest]
    #[arg(long)]
    attempt: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// List a run's attempts, each with its code, budget and spend
    Attempts { run: RunId },
    /// Show the workflow that an attempt executed
    Workflow {
        #[command(flatten)]
        of: Attempted,
    },
    /// Write the code that an attempt executed into a new directory
    Pull {
        #[command(flatten)]
        of: Attempted,
        directory: PathBuf,
    },
    /// Show what changed in the code between two attempts of a run, or between two runs
    Diff {
        run: RunId,
        other: Option<RunId>,
        /// An attempt of RUN [default: its first; with OTHER, its latest]
        #[arg(long, value_name = "ATTEMPT")]
        from: Option<String>,
        /// An attempt of OTHER, or else of RUN [default: the latest]
        #[arg(long, value_name = "ATTEMPT")]
        to: Option<String>,
    },
    /// Write a run's record, journal, code and files into one archive, with a provenance statement
    Export {
        run: RunId,
        /// The file to make [default: RUN.tar]
        #[arg(short, long)]
        output: Option<PathBuf>,
    },
    /// Check every digest and chain of a stored run or, offline, of an export
    Verify {
        #[arg(value_name = "RUN|FILE")]
        subject: Subject,
    },
}

impl Command {
    pub fn runs(&mut self) -> Vec<&mut RunId> {
        match self {
            Self::Attempts { run }
            | Self::Workflow { of: Attempted { run, .. } }
            | Self::Pull { of: Attempted { run, .. }, .. }
            | Self::Export { run, .. }
            | Self::Verify { subject: Subject::Run(run) } => vec![run],
            Self::Diff { run, other, .. } => [run].into_iter().chain(other).collect(),
            Self::Verify { subject: Subject::File(_) } => Vec::new(),
        }
    }
}

pub async fn execute(client: &Client, output: &Output, command: Command) -> Result<Exit, ApiError> {
    match command {
        Command::Attempts { run } => list(client, output, &run).await,
        Command::Workflow { of } => {
            let view = code::workflow(client, &of).await?;
            output.result(&view, || describe(&view));
            Ok(Exit::Done)
        }
        Command::Pull { of, directory } => pull::execute(client, output, &of, &directory).await,
        Command::Diff { run, other, from, to } => {
            let from = from.or_else(|| other.is_none().then(|| "1".into()));
            let new = Attempted { run: other.unwrap_or_else(|| run.clone()), attempt: to };
            diff::execute(client, output, &Attempted { run, attempt: from }, &new).await
        }
        Command::Export { run, output: file } => {
            let file = file.unwrap_or_else(|| format!("{run}.tar").into());
            proof::export(client, output, &run, &file).await
        }
        Command::Verify { subject: Subject::Run(run) } => proof::verify(client, output, &run).await,
        Command::Verify { subject: Subject::File(file) } => verify_file(output, &file),
    }
}

#[derive(Serialize, Deserialize)]
struct History {
    attempts: Vec<Attempt>,
}

fn caps(budget: &Map<String, Value>) -> String {
    let caps: Vec<_> = budget.iter().map(|(name, cap)| format!("{name}={cap}")).collect();
    if caps.is_empty() { "no caps".into() } else { caps.join(" ") }
}

fn short(digest: &Digest) -> String {
    digest.hex()[..12].into()
}

async fn list(client: &Client, output: &Output, run: &RunId) -> Result<Exit, ApiError> {
    let history: History = client.get(&client.url(&["runs", run.as_str()], &[])).await?;
    let line = |(number, attempt): (usize, &Attempt)| {
        let Attempt { started_at, usage, .. } = attempt;
        let (snapshot, plan) = (short(&attempt.snapshot), short(&attempt.plan));
        let cost = usage.cost_usd().map_or("cost unknown".into(), |usd| format!("${usd:.4}"));
        let (tokens, caps) = (usage.tokens(), caps(&attempt.budget));
        format!(
            "{number:>3}  {started_at}  snapshot {snapshot}  plan {plan}  {tokens} tokens, {cost}  {caps}\n"
        )
    };
    output.result(&history, || (1..).zip(&history.attempts).map(line).collect());
    Ok(Exit::Done)
}

fn describe(view: &WorkflowView) -> String {
    let WorkflowView { name, path, snapshot, plan, workflow_hash, graph, .. } = view;
    let attempt = view.attempt.as_ref();
    let attempt = attempt.map_or("none yet".into(), |it| format!("{} at {}", it.id, it.started_at));
    let mut text = format!(
        "workflow  {name} in {path}\nattempt   {attempt}\nsnapshot  {snapshot}\nplan      {plan}\n\
         hash      {workflow_hash}\nbudget    {}\n\nentry: {}\n",
        caps(&view.budget),
        graph.entry
    );
    for edge in &graph.edges {
        text += format!("{} -> {}  {}", edge.from, edge.to, edge.label).trim_end();
        text.push('\n');
    }
    text.push('\n');
    text.extend(view.sources.iter().map(|file| format!("{:>10}  {}\n", file.bytes, file.path)));
    text
}
