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
mod credentials;
mod dead_letters;
mod doctor;
mod embedded;
mod fleet;
mod follow;
mod gc;
mod images;
mod launch;
mod listing;
mod output;
mod provenance;
mod render;
mod repository;
mod runs;
mod schedules;
mod secrets;
mod sharing;
mod stored_launch;
mod usage;
mod webhooks;

use std::process::ExitCode;

use botferry_publisher::ApiError;
use clap::Parser as _;

use crate::{
    args::{Cli, Command, Runs},
    client::Client,
    output::{Exit, Output},
};

/// Compiling makes many small allocations, on which the system's allocator slows as a bot grows.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn execute(cli: Cli, output: &Output) -> Result<Exit, ApiError> {
    let Cli { command, target, .. } = cli;
    let connect = || Client::connect(&target);
    match command {
        Command::Run(launch) => launch::run(&connect().await?, output, launch).await,
        Command::Launch(launch) => launch::launch(&connect().await?, output, launch).await,
        Command::Batch { file, idempotency_key } => {
            batch::execute(&connect().await?, output, &file, idempotency_key).await
        }
        Command::Runs(Runs::Proof(attempts::Command::Verify {
            subject: attempts::Subject::File(file),
        })) => attempts::verify_file(output, &file),
        Command::Runs(command) => runs::execute(&connect().await?, output, command).await,
        Command::Provenance(asked) => provenance::execute(&connect().await?, output, asked).await,
        Command::Validate { bot } => author::validate(output, &bot, &target),
        Command::Freeze { bot } => author::freeze(output, &bot, &target),
        Command::Graph { bot, format } => author::graph(output, &bot, &target, format),
        Command::New { directory } => author::scaffold(output, &directory),
        Command::Pack { directory, output: file } => author::pack(output, &directory, file),
        Command::Tenants(command) => access::tenants(&connect().await?, output, command).await,
        Command::Tokens(command) => access::tokens(&connect().await?, output, command).await,
        Command::Bots(command) => bots::execute(&connect().await?, output, command).await,
        Command::Gc(options) => gc::execute(&connect().await?, output, options).await,
        Command::Schedules(command) => schedules::execute(&connect().await?, output, command).await,
        Command::Webhooks(command) => webhooks::webhooks(&connect().await?, output, command).await,
        Command::Callbacks(command) => {
            webhooks::callbacks(&connect().await?, output, command).await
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
        Command::Doctor => Ok(doctor::execute(output, &target).await),
        Command::Dev { listen } => embedded::dev(output, &target, &listen).await,
    }
}

fn main() -> ExitCode {
    botferry_warden::serve_if_warden();
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
            Output::new(true).document(&ApiError::new("invalid_usage", error.to_string()));
        }
        error.exit()
    });
    botferry_server::start_logging("error,botferry=warn", botferry_server::LogFormat::Text);
    let output = Output::new(cli.json);
    let runtime = tokio::runtime::Runtime::new().expect("the system gives threads");
    let exit =
        runtime.block_on(execute(cli, &output)).unwrap_or_else(|error| output.refusal(&error));
    runtime.shutdown_background();
    ExitCode::from(exit as u8)
}
