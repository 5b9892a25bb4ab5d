//! The blobs that one operation adds to the bucket, in a workspace of 10,000 files.
//!
//! Each tool first waits at a gate, a socket that this process holds. An operation is durable
//! before the next one starts, so a listing made then shows all that the one before has written.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::bots::Bot;
use crate::bucket::Bucket;
use crate::report::Row;
use crate::stage::Stage;

/// Makes `xaaaa` and 9,999 more, each of 128 lines of 8 bytes.
const FILL: &str = "seq 1000000 2279999 | split -l 128 -a 4";
const EDIT: &str = "echo changed >> xaaaa";
const AUDIT: &str = "echo $(ls | wc -l) files, $(wc -c < xaaaa) bytes";

pub async fn measure() -> Result<Vec<Row>> {
    let stage = Stage::start().await?;
    let bucket = Bucket::of(&stage.cluster);
    let gate = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let wait = format!("bash -c 'read < /dev/tcp/127.0.0.1/{}'", gate.local_addr()?.port());
    let [fill, nothing, edit, audit] =
        [FILL, "true", EDIT, AUDIT].map(|command| format!("{wait} && {command}"));
    let steps = [(&*fill, ""), (&nothing, ""), (&edit, ""), (&audit, "10000 files, 1032 bytes")];

    let mut listings = Vec::new();
    let keep_gate = async {
        loop {
            let (mut tool, _) = gate.accept().await?;
            listings.push(bucket.sizes().await?);
            tool.write_all(b"\n").await?;
        }
    };
    let outcome: Result<Bot> = tokio::select! {
        ran = stage.warm(Bot::commands("checkpoint", &steps)) => ran,
        failed = keep_gate => failed,
    };
    outcome?;

    let listings: [_; 4] = listings.try_into().ok().context("a tool did not run exactly once")?;
    let operations = [
        ("writes 10,000 files of 1 KiB", ""),
        ("changes nothing", "no blob"),
        ("changes one of them", "no blob"),
    ];
    let rows = operations.into_iter().zip(listings.windows(2)).map(|((what, target), pair)| {
        let added = pair[1].iter().filter(|(key, _)| !pair[0].contains_key(*key));
        let sizes: Vec<i64> = added.map(|(_, size)| *size).collect();
        let result = format!("{} blobs, {} bytes", sizes.len(), sizes.iter().sum::<i64>());
        Row::new(format!("an operation that {what}"), result).target(target)
    });
    Ok(rows.collect())
}
