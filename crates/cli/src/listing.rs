//! One page of any of the API's lists, as a table or as JSON.

use botferry_publisher::ApiError;
use clap::Args;
use console::{Alignment::Left, measure_text_width, pad_str};
use serde_json::Value;

use crate::{
    client::Client,
    output::{Exit, Output},
    terminal::printable,
};

#[derive(Args)]
pub struct Page {
    /// How many to list
    #[arg(long)]
    pub limit: Option<String>,
    /// Go on from an earlier page
    #[arg(long)]
    pub cursor: Option<String>,
}

pub struct Listing<'a> {
    pub path: &'a [&'a str],
    pub filters: &'a [(&'a str, Option<String>)],
    /// The field of the reply that holds the list.
    pub items: &'a str,
    /// Fields of an item. `a/b` is the field `b` of its field `a`.
    pub columns: &'a [&'a str],
}

impl Listing<'_> {
    pub async fn print(
        &self,
        client: &Client,
        output: &Output,
        page: Page,
    ) -> Result<Exit, ApiError> {
        let paging = [("limit", page.limit), ("cursor", page.cursor)];
        let query = self.filters.iter().chain(&paging);
        let query: Vec<_> =
            query.filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
        let page: Value = client.get(&client.url(self.path, &query)).await?;
        let items = page[self.items].as_array().map_or(&[][..], Vec::as_slice);
        output.result(&page, || table(self.columns, items));
        if let Some(cursor) = page["next_cursor"].as_str().filter(|_| !output.json) {
            output.note(&format!("There may be more: add --cursor {cursor}"));
        }
        Ok(Exit::Done)
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace('\n', " "),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// One item, with a line for each of its fields.
pub fn fields(item: &Value) -> String {
    let fields = item.as_object().into_iter().flatten();
    let width = fields.clone().map(|(name, _)| name.len()).max().unwrap_or(0);
    fields.map(|(name, value)| [format!("{name:width$}"), cell(value)].join("  ") + "\n").collect()
}

pub fn table(columns: &[&str], items: &[Value]) -> String {
    let heading = |column: &&str| column.rsplit('/').next().unwrap_or(column).to_uppercase();
    let mut rows: Vec<Vec<String>> = vec![columns.iter().map(heading).collect()];
    rows.extend(items.iter().map(|item| {
        let field = |column| item.pointer(&format!("/{column}")).unwrap_or(&Value::Null);
        columns.iter().map(field).map(cell).collect()
    }));
    aligned(&rows)
}

/// Pads by the width on a screen, where some characters take two places.
pub fn aligned(rows: &[impl AsRef<[String]>]) -> String {
    let shown = |row: &[String]| Vec::from_iter(row.iter().map(|cell| printable(cell)));
    let rows: Vec<_> = rows.iter().map(|row| shown(row.as_ref())).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let pad =
            |(cell, width): (&String, &usize)| pad_str(cell, width + 2, Left, None).into_owned();
        format!("{}\n", row.iter().zip(&widths).map(pad).collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
