//! `botferry gc`

use botferry_publisher::{ApiError, GcReport, Removed};
use serde_json::json;

use crate::{
    client::Client,
    launch::post,
    output::{Exit, Output},
};

pub async fn execute(client: &Client, output: &Output, dry_run: bool) -> Result<Exit, ApiError> {
    let report: GcReport = post(client, &["gc"], &json!({"dry_run": dry_run}), None).await?;
    output.result(&report, || describe(&report));
    for stop in &report.stopped {
        let place = stop.tenant.as_ref().map(|tenant| format!(" in tenant `{tenant}`"));
        output.note(&format!("error: stopped{}: {}", place.unwrap_or_default(), stop.cause));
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
