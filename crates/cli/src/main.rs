//! `botferry`: a client of the publisher's API, with a publisher and a runner inside for when there
//! is no cluster. Both ways, a command takes the same route.

mod access;
mod args;
mod attempts;
mod audit;
mod author;
mod batch;
mod bots;
mod bulk;
mod client;
mod completions;
mod credentials;
mod dead_letters;
mod doctor;
mod embedded;
mod fleet;
mod follow;
mod gc;
mod help;
mod images;
mod input;
mod launch;
mod listing;
mod output;
mod prefix;
mod progress;
mod provenance;
mod render;
mod repository;
mod runs;
mod schedules;
mod secrets;
mod sharing;
mod stored_launch;
mod suggest;
mod terminal;
mod usage;
mod webhooks;

use std::process::ExitCode;

use botferry_publisher::ApiError;
use botferry_types::RunId;
use clap::{CommandFactory as _, FromArgMatches as _};

use crate::{
    args::{Cli, Command, Runs, Target},
    client::Client,
    output::{Exit, Output},
    terminal::Busy,
};

/// Compiling makes many small allocations, on which the system's allocator slows as a bot grows.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

impl Command {
    /// What a terminal shows while it takes long. Commands on runs say more, by themselves.
    fn activity(&self) -> Option<&'static str> {
        Some(match self {
            Self::Batch { .. } => "launching",
            Self::Validate { .. } | Self::Freeze { .. } | Self::Pack { .. } => "reading the bot",
            Self::Runs(Runs::Proof(_) | Runs::Fetch(_) | Runs::Files { .. }) => "reading the run",
            Self::Gc(_) => "collecting garbage",
            Self::Doctor => "checking",
            Self::Rollout(_) | Self::Hold { .. } | Self::Release(_) | Self::Limits(_) => {
                "waiting for the fleet"
            }
            Self::Bots(_)
            | Self::Schedules(_)
            | Self::Callbacks(_)
            | Self::Dlq(_)
            | Self::Usage(_) => "waiting for the publisher",
            _ => return None,
        })
    }
}

/// Connects, and completes the ids that were cut short.
async fn connect_for(target: &Target, runs: Vec<&mut RunId>) -> Result<Client, ApiError> {
    let client = Client::connect(target).await?;
    for run_id in runs {
        prefix::complete(&client, run_id).await?;
    }
    Ok(client)
}

async fn execute(command: Command, target: &Target, output: &Output) -> Result<Exit, ApiError> {
    let _busy = command.activity().map(Busy::with);
    let launches = matches!(command, Command::Run(_) | Command::Launch(_) | Command::Batch { .. });
    if launches && target.publisher().is_none() && target.token.iter().any(|it| !it.is_empty()) {
        output.note(
            "warning: BOTFERRY_TOKEN is set and BOTFERRY_URL is not, so this stays on this machine",
        );
    }
    let connect = || Client::connect(target);
    match command {
        Command::Run(launch) => launch::run(&connect().await?, output, launch).await,
        Command::Launch(launch) => launch::launch(&connect().await?, output, launch).await,
        Command::Batch { file, idempotency_key } => {
            batch::execute(&connect().await?, output, &file, idempotency_key).await
        }
        Command::Runs(Runs::Proof(attempts::Command::Verify {
            subject: attempts::Subject::File(file),
        })) => attempts::verify_file(output, &file),
        Command::Runs(mut command) => {
            let client = connect_for(target, command.runs()).await?;
            runs::execute(&client, output, command).await
        }
        Command::Provenance(mut asked) => {
            let client = connect_for(target, vec![&mut asked.run]).await?;
            provenance::execute(&client, output, asked).await
        }
        Command::Validate { bot } => author::validate(output, &bot, target),
        Command::Freeze { bot } => author::freeze(output, &bot, target),
        Command::Graph { bot, format } => author::graph(output, &bot, target, format),
        Command::New { directory } => author::scaffold(output, &directory),
        Command::Pack { directory, output: file } => author::pack(output, &directory, file),
        Command::Tenants(command) => access::tenants(&connect().await?, output, command).await,
        Command::Tokens(command) => access::tokens(&connect().await?, output, command).await,
        Command::Bots(command) => bots::execute(&connect().await?, output, command).await,
        Command::Gc(options) => gc::execute(&connect().await?, output, options).await,
        Command::Schedules(command) => schedules::execute(&connect().await?, output, command).await,
        Command::Webhooks(command) => webhooks::webhooks(&connect().await?, output, command).await,
        Command::Callbacks(mut command) => {
            let runs = match &mut command {
                webhooks::Callbacks::List { run: Some(run), .. } => vec![run],
                _ => Vec::new(),
            };
            let client = connect_for(target, runs).await?;
            webhooks::callbacks(&client, output, command).await
        }
        Command::Credentials(command) => {
            credentials::execute(&connect().await?, output, command).await
        }
        Command::Secrets(command) => secrets::execute(&connect().await?, output, command).await,
        Command::Audit(command) => audit::execute(&connect().await?, output, command).await,
        Command::Limits(command) => sharing::execute(&connect().await?, output, command).await,
        Command::Usage(usage) => usage::execute(&connect().await?, output, usage).await,
        Command::Images(command) => images::execute(&connect().await?, output, command).await,
        Command::Rollout(command) => fleet::rollout(&connect().await?, output, command).await,
        Command::Hold { held, reason } => {
            fleet::brake(&connect().await?, output, "hold", held, reason).await
        }
        Command::Release(held) => {
            fleet::brake(&connect().await?, output, "release", held, None).await
        }
        Command::Dlq(command) => dead_letters::execute(&connect().await?, output, command).await,
        Command::Completions { shell } => Ok(completions::execute(output, shell)),
        Command::Doctor => Ok(doctor::execute(output, target).await),
        Command::Dev { listen } => embedded::dev(output, target, &listen).await,
    }
}

fn main() -> ExitCode {
    botferry_warden::serve_if_warden();
    botferry_server::write_man_pages_if_asked(help::command);
    let Ok(matches) = Cli::command().try_get_matches() else {
        return ExitCode::from(help::explain() as u8);
    };
    let Cli { command, json, target } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    botferry_server::start_logging("error,botferry=warn", botferry_server::LogFormat::Text);
    let output = Output::new(json);
    let runtime = tokio::runtime::Runtime::new().expect("the system gives threads");
    let exit = runtime.block_on(async {
        match execute(command, &target, &output).await {
            Ok(exit) => exit,
            Err(error) => output.refusal(&suggest::improve(error, &matches, target).await),
        }
    });
    runtime.shutdown_background();
    ExitCode::from(exit as u8)
}
