//! `botferry webhooks …` and `botferry callbacks …`

use std::collections::BTreeMap;

use axum::http::Method;
use botferry_publisher::{ApiError, WebhookFormat, WebhookRequest};
use botferry_types::{Name, RunId};
use bytes::Bytes;
use clap::{Args, Subcommand, ValueEnum};
use serde_json::{Value, json};

use crate::{
    args::{Pair, pair},
    client::Client,
    launch::{post, send},
    listing::{Listing, Page, fields},
    output::{Exit, Output},
    secrets::read_value,
    stored_launch::StoredLaunch,
};

#[derive(Subcommand)]
pub enum Webhooks {
    /// Launch a bot for each signed delivery. A random secret is printed this once
    #[command(mut_arg("bot", |bot| bot.required(true)))]
    Create {
        name: Name,
        /// How the sender signs
        #[arg(long)]
        format: WebhookFormat,
        #[command(flatten)]
        secret: SecretFile,
        #[command(flatten)]
        rules: Box<Rules>,
    },
    /// List the webhooks
    List(Page),
    /// Show a webhook with its launch
    Show { name: Name },
    /// Replace the settings that are given. BOT and its options replace the whole launch
    Update {
        name: Name,
        /// Drop the present values of these settings
        #[arg(long, value_name = "SETTING", value_delimiter = ',')]
        clear: Vec<Setting>,
        #[command(flatten)]
        rules: Box<Rules>,
    },
    /// Remove a webhook and its secret
    Rm { name: Name },
    /// Replace a webhook's secret, and print the new one
    Rotate {
        name: Name,
        #[command(flatten)]
        rotation: Rotation,
    },
}

#[derive(Subcommand)]
pub enum Callbacks {
    /// List callbacks, those of the newest run first
    List {
        /// Only those of this run
        #[arg(long)]
        run: Option<RunId>,
        #[command(flatten)]
        page: Page,
    },
    /// Show a callback with its payload
    Show { id: Name },
    /// Send a callback again now, under the same id
    Resend { id: Name },
    /// Print the secret that signs the tenant's callbacks
    Secret,
    /// Replace that secret, and print the new one
    Rotate(Rotation),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Setting {
    Event,
    When,
    Map,
}

#[derive(Args)]
pub struct Rules {
    /// Launch only for these events [default: all]
    #[arg(long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<String>,
    /// Launch only if a field has this value, such as /action=opened. Repeat a field to allow several
    #[arg(long, value_name = "POINTER=VALUE", value_parser = pair)]
    when: Vec<Pair>,
    /// Set a var from a field, such as number=/pull_request/number
    #[arg(long, value_name = "VAR=POINTER", value_parser = pair)]
    map: Vec<Pair>,
    #[command(flatten)]
    launch: StoredLaunch,
}

#[derive(Args)]
pub struct SecretFile {
    /// Read the secret from this file [default: a random secret]
    #[arg(long, value_name = "PATH")]
    secret_file: Option<String>,
}

#[derive(Args)]
pub struct Rotation {
    #[command(flatten)]
    secret: SecretFile,
    /// How long the present secret stays valid [default: 24h]
    #[arg(long, value_name = "DURATION")]
    grace: Option<String>,
}

impl Rules {
    async fn save(
        self,
        client: &Client,
        method: Method,
        path: &[&str],
        rest: WebhookRequest,
    ) -> Result<Value, ApiError> {
        let mut when = BTreeMap::<_, Vec<_>>::new();
        for (pointer, value) in self.when {
            when.entry(pointer).or_default().push(value);
        }
        let (launch, frozen) = self.launch.request()?;
        let request = WebhookRequest {
            events: (!self.events.is_empty()).then_some(self.events).or(rest.events),
            when: (!when.is_empty()).then_some(when).or(rest.when),
            map: (!self.map.is_empty()).then(|| self.map.into_iter().collect()).or(rest.map),
            launch,
            ..rest
        };
        send(client, method, path, &request, frozen.as_ref()).await
    }
}

impl SecretFile {
    fn read(self) -> Result<Option<String>, ApiError> {
        self.secret_file.map(|path| read_value(Some(path.as_ref()))).transpose()
    }
}

impl Rotation {
    async fn ask(self, client: &Client, path: &[&str]) -> Result<Value, ApiError> {
        post(client, path, &json!({"secret": self.secret.read()?, "grace": self.grace}), None).await
    }
}

fn print_secret(output: &Output, reply: &Value) {
    output.result(reply, || format!("{}\n", reply["secret"].as_str().unwrap_or_default()));
}

pub async fn webhooks(
    client: &Client,
    output: &Output,
    command: Webhooks,
) -> Result<Exit, ApiError> {
    let print = |webhook: Value| output.result(&webhook, || fields(&webhook));
    match command {
        Webhooks::Create { name, format, secret, rules } => {
            let (name, format, secret) = (Some(name), Some(format), secret.read()?);
            let rest = WebhookRequest { name, format, secret, ..Default::default() };
            print(rules.save(client, Method::POST, &["webhooks"], rest).await?);
            if client.embedded().is_some() {
                output.note("On this machine, deliveries arrive only while `botferry dev` runs.");
            }
        }
        Webhooks::Update { name, clear, rules } => {
            let cleared = WebhookRequest {
                events: clear.contains(&Setting::Event).then(Vec::new),
                when: clear.contains(&Setting::When).then(BTreeMap::new),
                map: clear.contains(&Setting::Map).then(BTreeMap::new),
                ..Default::default()
            };
            let path = ["webhooks", name.as_str()];
            print(rules.save(client, Method::PATCH, &path, cleared).await?);
        }
        Webhooks::Show { name } => {
            print(client.get(&client.url(&["webhooks", name.as_str()], &[])).await?);
        }
        Webhooks::Rm { name } => {
            let url = client.url(&["webhooks", name.as_str()], &[]);
            let _empty = client.send(Method::DELETE, &url, &[], Bytes::new()).await?;
            output.result(&json!({"removed": name}), || format!("Webhook {name} is removed.\n"));
        }
        Webhooks::Rotate { name, rotation } => {
            print_secret(
                output,
                &rotation.ask(client, &["webhooks", name.as_str(), "rotate"]).await?,
            );
        }
        Webhooks::List(page) => {
            let columns = &["name", "bot", "format", "events", "path"];
            let listing = Listing { path: &["webhooks"], filters: &[], items: "webhooks", columns };
            return listing.print(client, output, page).await;
        }
    }
    Ok(Exit::Done)
}

pub async fn callbacks(
    client: &Client,
    output: &Output,
    command: Callbacks,
) -> Result<Exit, ApiError> {
    let get = async |path: &[&str]| client.get::<Value>(&client.url(path, &[])).await;
    let print = |callback: &Value| output.result(callback, || fields(callback));
    match command {
        Callbacks::Show { id } => print(&get(&["callbacks", id.as_str()]).await?),
        Callbacks::Resend { id } => {
            let sent =
                post(client, &["callbacks", id.as_str(), "resend"], &json!({}), None).await?;
            print(&sent);
            if sent["status"] != "delivered" {
                return Ok(Exit::Failed);
            }
        }
        Callbacks::Secret => print_secret(output, &get(&["callback-secret"]).await?),
        Callbacks::Rotate(rotation) => {
            print_secret(output, &rotation.ask(client, &["callback-secret", "rotate"]).await?);
        }
        Callbacks::List { run, page } => {
            let listing = Listing {
                path: &["callbacks"],
                filters: &[("run", run.map(|id| id.to_string()))],
                items: "callbacks",
                columns: &["id", "event", "receiver", "status", "attempts", "reason/message"],
            };
            return listing.print(client, output, page).await;
        }
    }
    Ok(Exit::Done)
}
