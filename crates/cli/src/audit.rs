//! `botferry audit …`

use botferry_publisher::ApiError;
use clap::Subcommand;

use crate::{
    client::Client,
    listing::{Listing, Page},
    output::{Exit, Output},
};

#[derive(Subcommand)]
pub enum Audit {
    /// List launches and changes of the control plane, newest first
    List {
        /// Such as run.launched
        #[arg(long)]
        action: Option<String>,
        #[arg(long)]
        actor: Option<String>,
        /// The run, bot, token or schedule that was acted on
        #[arg(long)]
        target: Option<String>,
        #[command(flatten)]
        page: Page,
    },
    /// List requests for runs, with those that were refused or repeated, newest first
    Invocations {
        #[arg(long, value_parser = ["admitted", "deduplicated", "refused"])]
        outcome: Option<String>,
        #[arg(long)]
        bot: Option<String>,
        #[command(flatten)]
        page: Page,
    },
}

pub async fn execute(client: &Client, output: &Output, command: Audit) -> Result<Exit, ApiError> {
    match command {
        Audit::List { action, actor, target, page } => {
            let listing = Listing {
                path: &["audit"],
                filters: &[("action", action), ("actor", actor), ("target", target)],
                items: "audit",
                columns: &["at", "action", "actor", "target", "meta/bot", "ip"],
            };
            listing.print(client, output, page).await
        }
        Audit::Invocations { outcome, bot, page } => {
            let listing = Listing {
                path: &["invocations"],
                filters: &[("outcome", outcome), ("bot", bot)],
                items: "invocations",
                columns: &["at", "outcome", "actor", "trigger", "bot", "run_id", "reason/code"],
            };
            listing.print(client, output, page).await
        }
    }
}
