//! `botferry gc`

use botferry_publisher::{ApiError, GcReport, Removed};
use serde_json::json;

use crate::{
    client::Client,
    launch::post,
    output::{Exit, Output},
};

#[derive(clap::Args, serde::Serialize)]
pub struct Options {
    /// Only count what would go
    #[arg(long)]
    dry_run: bool,
    /// Say that no other database needs the bucket, after a restore or once it has moved out
    #[arg(long, conflicts_with = "dry_run")]
    claim_bucket: bool,
}

pub async fn execute(client: &Client, output: &Output, options: Options) -> Result<Exit, ApiError> {
    let report: GcReport = post(client, &["gc"], &json!(options), None).await?;
    output.result(&report, || describe(&report));
    for stop in &report.stopped {
        let place = stop.tenant.as_ref().map(|tenant| format!(" in tenant `{tenant}`"));
        output.note(&format!("error: stopped{}: {}", place.unwrap_or_default(), stop.cause));
        if let Some(hint) = &stop.cause.hint {
            output.note(&format!("hint: {hint}"));
        }
    }
    Ok(if report.stopped.is_empty() { Exit::Done } else { Exit::Failed })
}

fn describe(report: &GcReport) -> String {
    let Removed { runs, records, audit_rows, blobs, blob_bytes } = report.removed;
    let kept = |period: &Option<String>| period.clone().unwrap_or_else(|| "ever".into());
    format!(
        "{}:\n  runs        {runs} (kept for {})\n  records     {records}\n  \
         audit rows  {audit_rows} (kept for {})\n  blobs       {blobs} ({blob_bytes} bytes)\n",
        if report.dry_run { "Would remove" } else { "Removed" },
        kept(&report.retention),
        kept(&report.audit_retention),
    )
}
