//! `botferry schedules …`

use axum::http::Method;
use botferry_publisher::{ApiError, ScheduleRequest};
use botferry_types::Name;
use bytes::Bytes;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    client::Client,
    launch::{post, send},
    listing::{Listing, Page, fields, table},
    output::{Exit, Output},
    stored_launch::StoredLaunch,
};

const COLUMNS: &[&str] = &["name", "bot", "cron", "time_zone", "paused", "next"];
const OCCURRENCE_COLUMNS: &[&str] =
    &["scheduled_for", "cause", "status", "runs/0/run_id", "reason/message"];
const NEEDS_DEV: &str = "On this machine, schedules fire only while `botferry dev` runs.";

#[derive(Subcommand)]
pub enum Schedules {
    /// Launch a bot at the times of a cron expression
    #[command(mut_arg("cron", |cron| cron.required(true)), mut_arg("bot", |bot| bot.required(true)))]
    Create(Box<Settings>),
    /// List the schedules
    List(Page),
    /// Show a schedule with its launch
    Show { name: Name },
    /// Change the settings that are given. BOT and its options replace the whole launch
    Update(Box<Settings>),
    /// Remove a schedule. Its runs go on
    Rm { name: Name },
    /// Stop firing, and drop the occurrences that have no run yet
    Pause { name: Name },
    /// Fire again, from the next time on
    Resume { name: Name },
    /// Fire once, now
    Trigger { name: Name },
    /// Fire once for each of the schedule's times in a range, in order
    Backfill {
        name: Name,
        /// Such as 2027-01-01T00:00:00+01:00. Both ends count
        #[arg(long, value_name = "TIME")]
        from: String,
        /// [default: now]
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
    },
    /// List the next times of a schedule, or of a cron expression
    Preview {
        #[arg(required_unless_present = "cron", conflicts_with_all = ["cron", "time_zone"])]
        name: Option<Name>,
        #[arg(long)]
        cron: Option<String>,
        /// [default: UTC]
        #[arg(long, value_name = "ZONE")]
        time_zone: Option<String>,
        /// [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// [default: 10]
        #[arg(long)]
        limit: Option<String>,
    },
    /// List a schedule's firings, newest first, with the reason for each that made no run
    Occurrences {
        name: Name,
        #[command(flatten)]
        page: Page,
    },
}

#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    request: ScheduleRequest,
    #[command(flatten)]
    launch: StoredLaunch,
}

impl Settings {
    async fn save(self, client: &Client, method: Method, path: &[&str]) -> Result<Value, ApiError> {
        let (launch, frozen) = self.launch.request()?;
        send(client, method, path, &ScheduleRequest { launch, ..self.request }, frozen.as_ref())
            .await
    }
}

pub async fn execute(
    client: &Client,
    output: &Output,
    command: Schedules,
) -> Result<Exit, ApiError> {
    let act = async |name: Name, action: &str, body: Value| {
        post::<Value>(client, &["schedules", name.as_str(), action], &body, None).await
    };
    let get = async |name: Name| {
        client.get::<Value>(&client.url(&["schedules", name.as_str()], &[])).await
    };
    let print = |schedule: Value| output.result(&schedule, || fields(&schedule));
    let if_embedded = |note| client.embedded().map_or((), |_| output.note(note));
    match command {
        Schedules::Create(settings) => {
            print(settings.save(client, Method::POST, &["schedules"]).await?);
            if_embedded(NEEDS_DEV);
        }
        Schedules::Update(settings) => {
            let name = settings.request.name.clone().expect("the argument is required");
            print(settings.save(client, Method::PATCH, &["schedules", name.as_str()]).await?);
        }
        Schedules::Show { name } => print(get(name).await?),
        Schedules::Pause { name } => print(act(name, "pause", json!({})).await?),
        Schedules::Resume { name } => print(act(name, "resume", json!({})).await?),
        Schedules::Rm { name } => {
            let url = client.url(&["schedules", name.as_str()], &[]);
            let _empty = client.send(Method::DELETE, &url, &[], Bytes::new()).await?;
            output.result(&json!({"removed": name}), || format!("Schedule {name} is removed.\n"));
        }
        Schedules::Trigger { name } => {
            let fired = act(name, "trigger", json!({})).await?;
            output.result(&fired, || match items(&fired["runs"]) {
                [_] => table(OCCURRENCE_COLUMNS, std::slice::from_ref(&fired)),
                parts => table(&["part", "status", "run_id", "reason/message"], parts),
            });
            match fired["status"].as_str() {
                Some("launched") => {
                    if_embedded("The run is waiting: `botferry runs wait RUN` executes it.");
                }
                Some("pending") => if_embedded(NEEDS_DEV),
                _ => return Ok(Exit::Failed),
            }
        }
        Schedules::Backfill { name, from, to } => {
            let reply = act(name, "backfill", json!({"from": from, "to": to})).await?;
            output.result(&reply, || table(&OCCURRENCE_COLUMNS[..3], items(&reply["occurrences"])));
            if_embedded(NEEDS_DEV);
        }
        Schedules::Preview { name, cron, time_zone, after, limit } => {
            let of = match name {
                Some(name) => get(name).await?,
                None => json!({"cron": cron, "time_zone": time_zone}),
            };
            let query = [
                ("cron", of["cron"].as_str()),
                ("time_zone", of["time_zone"].as_str()),
                ("after", after.as_deref()),
                ("limit", limit.as_deref()),
            ];
            let query = query.map(|(name, value)| (name, value.unwrap_or_default()));
            let reply: Value = client.get(&client.url(&["schedule-times"], &query)).await?;
            let times = items(&reply["times"]).iter().filter_map(Value::as_str);
            output.result(&reply, || times.flat_map(|time| [time, "\n"]).collect());
        }
        Schedules::List(page) => {
            let listing = Listing {
                path: &["schedules"],
                filters: &[],
                items: "schedules",
                columns: COLUMNS,
            };
            return listing.print(client, output, page).await;
        }
        Schedules::Occurrences { name, page } => {
            let listing = Listing {
                path: &["schedules", name.as_str(), "occurrences"],
                filters: &[],
                items: "occurrences",
                columns: OCCURRENCE_COLUMNS,
            };
            return listing.print(client, output, page).await;
        }
    }
    Ok(Exit::Done)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
