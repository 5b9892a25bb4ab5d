//! `botferry usage`

use botferry_publisher::ApiError;
use clap::Args;
use serde_json::Value;

use crate::{
    client::Client,
    listing::table,
    output::{Exit, Output},
};

#[derive(Args)]
pub struct Usage {
    /// The first day, in UTC, such as 2027-01-01 [default: so that 30 days are covered]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day [default: today]
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// What to split the totals by
    #[arg(long, value_delimiter = ',', default_value = "day,bot,repo")]
    #[arg(value_parser = ["day", "bot", "repo"])]
    by: Vec<String>,
}

pub async fn execute(client: &Client, output: &Output, usage: Usage) -> Result<Exit, ApiError> {
    let query = [("from", usage.from), ("to", usage.to), ("by", Some(usage.by.join(",")))];
    let query: Vec<_> =
        query.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    let reply: Value = client.get(&client.url(&["usage"], &query)).await?;
    output.result(&reply, || {
        let mut total = reply["total"].clone();
        total[&usage.by[0]] = "total".into();
        let mut rows = reply["groups"].as_array().cloned().unwrap_or_default();
        rows.push(total);
        for row in &mut rows {
            let known = row["known_cost_usd"].as_f64().unwrap_or_default();
            let rest = if row["cost_usd"].is_null() { " + unknown" } else { "" };
            row["cost"] = format!("${known:.4}{rest}").into();
        }
        let columns = usage.by.iter().map(String::as_str).chain(["runs", "tokens", "cost"]);
        table(&Vec::from_iter(columns), &rows)
    });
    Ok(Exit::Done)
}
