//! `botferry dlq …`

use std::collections::HashSet;

use botferry_broker::DEAD_LETTERS_READ_MAX;
use botferry_publisher::{
    ApiError,
    dead_letters::{Fate, Letter, Letters, Settled},
    request::LettersRequest,
};
use botferry_types::RunId;
use clap::{Args, Subcommand};

use crate::{
    client::Client,
    launch::post,
    output::{Exit, Output},
    render,
};

#[derive(Subcommand)]
pub enum Dlq {
    /// List the messages that runners could not use, oldest first, with the reasons
    List,
    /// Show one with its body
    Show { id: String },
    /// Give their runs a new message from the store if they still wait, and remove the letters
    Replay(Picked),
    /// Remove letters, and leave their runs as they are
    Drop(Picked),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Picked {
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Every letter
    #[arg(long)]
    all: bool,
}

pub async fn execute(client: &Client, output: &Output, command: Dlq) -> Result<Exit, ApiError> {
    match command {
        Dlq::List => {
            let page: Letters<Letter> = client.get(&client.url(&["dlq"], &[])).await?;
            output.result(&page, || or_none(page.letters.iter().map(row).collect()));
            note_unread(output, page.unread);
        }
        Dlq::Show { id } => {
            let letter: Letter = client.get(&client.url(&["dlq", "letters", &id], &[])).await?;
            output.result(&letter, || detail(&letter));
        }
        Dlq::Replay(picked) => return dispose(client, output, "replay", picked).await,
        Dlq::Drop(picked) => return dispose(client, output, "drop", picked).await,
    }
    Ok(Exit::Done)
}

async fn dispose(
    client: &Client,
    output: &Output,
    verb: &str,
    Picked { ids, all }: Picked,
) -> Result<Exit, ApiError> {
    let (path, request) = (["dlq", verb], LettersRequest { ids, all });
    let mut done: Letters<Settled> = post(client, &path, &request, None).await?;
    // Counted now, so that letters which keep coming cannot keep the command going.
    let rounds = if all { done.unread.div_ceil(DEAD_LETTERS_READ_MAX.into()) } else { 0 };
    for _ in 0..rounds {
        let more: Letters<Settled> = post(client, &path, &request, None).await?;
        done.letters.extend(more.letters);
        done.unread = more.unread;
    }
    // A refused letter stays, and so each round meets it.
    let mut refused = HashSet::new();
    done.letters.retain(|letter| {
        !matches!(letter.outcome, Fate::Refused { .. }) || refused.insert(letter.id.clone())
    });
    output.result(&done, || or_none(done.letters.iter().map(fate).collect()));
    note_unread(output, if all { done.unread } else { 0 });
    Ok(if refused.is_empty() { Exit::Done } else { Exit::Failed })
}

fn note_unread(output: &Output, unread: u64) {
    if unread > 0 {
        output.note(&format!("{unread} more lie behind these, and move up as these are removed."));
    }
}

fn or_none(rows: String) -> String {
    if rows.is_empty() { "There are no dead letters.\n".into() } else { rows }
}

fn run(run_id: Option<&RunId>) -> &str {
    run_id.map_or("(no run)", RunId::as_str)
}

/// A reason may quote the message, which must not pass for further rows.
fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

fn row(Letter { id, at, run_id, reason, .. }: &Letter) -> String {
    format!("{id}  {at}  {:<36}  {:.200}\n", run(run_id.as_ref()), one_line(reason))
}

fn detail(letter: &Letter) -> String {
    let fields = [
        ("letter", letter.id.clone()),
        ("time", letter.at.to_string()),
        ("queue", letter.queue.clone()),
        ("message", letter.message_id.clone()),
        ("run", run(letter.run_id.as_ref()).into()),
        ("reason", letter.reason.clone()),
        ("bytes", letter.bytes.to_string()),
        ("body", letter.body.clone().unwrap_or_default()),
    ];
    fields.iter().map(|(name, value)| format!("{name:<9} {}\n", one_line(value))).collect()
}

fn fate(Settled { id, run_id, outcome }: &Settled) -> String {
    let why = if let Fate::Refused { refusal } = outcome {
        render::refusal(refusal)
    } else {
        String::new()
    };
    let name = render::outcome_name(outcome).replace('_', " ");
    format!("{id}  {:<36}  {name}{why}\n", run(run_id.as_ref()))
}
