//! `botferry limits …`, and the options by which a launch shares the fleet.

use axum::http::Method;
use botferry_engine::lifecycle::{Concurrency, Overlap, Priority};
use botferry_publisher::ApiError;
use clap::{
    ArgGroup, Args, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    client::{Client, parse},
    listing::table,
    output::{Exit, Output},
};

const UNLIMITED: &str = "unlimited";

#[derive(Args)]
pub struct Sharing {
    /// Which runs go first [default: normal]
    #[arg(long, value_parser = one_of::<Priority>(["low", "normal", "high"]))]
    pub priority: Option<Priority>,
    /// Of the runs with this key, one is under way at a time
    #[arg(long, value_name = "KEY")]
    concurrency_key: Option<String>,
    /// What to do if the key is in use [default: queue]
    #[arg(long, value_name = "POLICY", requires = "concurrency_key")]
    #[arg(value_parser = one_of::<Overlap>(["queue", "skip", "replace"]))]
    concurrency_policy: Option<Overlap>,
    /// End the run as timed out once a pause has lasted this long, such as 12h
    #[arg(long, value_name = "DURATION")]
    pub pause_timeout: Option<String>,
}

impl Sharing {
    pub fn concurrency(&self) -> Option<Concurrency> {
        let policy = self.concurrency_policy.unwrap_or_default();
        self.concurrency_key.clone().map(|key| Concurrency { key, policy })
    }
}

fn one_of<T>(words: [&'static str; 3]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| serde_json::from_value(word.into()))
}

fn count(text: &str) -> Result<Value, &'static str> {
    match text {
        UNLIMITED => Ok(text.into()),
        _ => text.parse::<u32>().map(Value::from).or(Err("write a number or `unlimited`")),
    }
}

fn dollars(text: &str) -> Result<Value, &'static str> {
    let amount = text.parse::<f64>().ok().filter(|amount| amount.is_finite());
    amount.map_or_else(|| count(text), |amount| Ok(amount.into()))
}

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Limits {
    /// Show the tenant's limits and pools
    Show,
    /// Show the defaults, and the tenants that have limits of their own
    List,
    /// Change the tenant's limits. Those that are not named stay
    #[command(group = ArgGroup::new("changes").required(true).multiple(true))]
    Set {
        /// How many runs may execute at once, or `unlimited`
        #[arg(long, value_name = "COUNT", value_parser = count, group = "changes")]
        running: Option<Value>,
        /// How many runs may be queued, or `unlimited`
        #[arg(long, value_name = "COUNT", value_parser = count, group = "changes")]
        queued: Option<Value>,
        /// The pools that may be used, of which the first is the default, or `unlimited`
        #[arg(long, value_name = "POOL", value_delimiter = ',', group = "changes")]
        pools: Option<Vec<String>>,
        /// What models may cost in one day (UTC), or `unlimited`
        #[arg(long, value_name = "DOLLARS", value_parser = dollars, group = "changes")]
        daily_cost_usd: Option<Value>,
        /// Change the defaults, which hold for every tenant but `default`
        #[arg(long)]
        defaults: bool,
    },
    /// Return the tenant to the defaults
    Reset,
}

pub async fn execute(client: &Client, output: &Output, command: Limits) -> Result<Exit, ApiError> {
    let (own, all) = (client.url(&["limits"], &[]), client.url(&["fleet", "limits"], &[]));
    let (method, url, body) = match command {
        Limits::Show => (Method::GET, own, String::new()),
        Limits::List => (Method::GET, all, String::new()),
        Limits::Reset => (Method::DELETE, own, String::new()),
        Limits::Set { running, queued, pools, daily_cost_usd, defaults } => {
            let pools = pools
                .map(|pools| if pools == [UNLIMITED] { json!(UNLIMITED) } else { json!(pools) });
            let changes = json!({
                "running": running, "queued": queued, "pools": pools,
                "daily_cost_usd": daily_cost_usd,
            });
            (Method::PATCH, if defaults { all } else { own }, changes.to_string())
        }
    };
    let headers = [("content-type", "application/json")];
    let reply: Value = parse(client.send(method, &url, &headers, body.into()).await?).await?;
    let rows = match reply["tenants"].as_array() {
        Some(tenants) => {
            let mut defaults = reply["defaults"].clone();
            defaults["tenant"] = "(defaults)".into();
            [&[defaults][..], &tenants[..]].concat()
        }
        None => vec![reply.clone()],
    };
    output.result(&reply, || {
        table(&["tenant", "running", "queued", "pools", "daily_cost_usd"], &rows)
    });
    Ok(Exit::Done)
}
