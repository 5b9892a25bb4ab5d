//! `botferry validate` of the largest file of a corpus, in turns with `botferry --version`.

use std::path::Path;

use anyhow::{Context, Result};
use botferry_harness::Directory;

use crate::baseline::files_below;
use crate::command::{time_validate, time_version};
use crate::report::{Row, Samples};

pub async fn measure(corpus: &Path, rounds: usize) -> Result<Vec<Row>> {
    if !corpus.is_dir() {
        return Ok(vec![Row::new("largest corpus file", "no corpus")]);
    }
    let files = files_below(&corpus.canonicalize()?)?.into_iter();
    let bots = files.filter(|(path, _)| path.extension().is_some_and(|ending| ending == "bot"));
    let (path, metadata) =
        bots.max_by_key(|(_, metadata)| metadata.len()).context("the corpus has no .bot file")?;

    let home = Directory::new()?;
    let [mut whole, mut start] = <[Samples; 2]>::default();
    for _ in 0..rounds {
        whole.push(time_validate(&home, &path).await?);
        start.push(time_version(&home).await?);
    }
    let name = format!("largest corpus file ({} KiB)", metadata.len() >> 10);
    Ok(vec![
        Row::amount(format!("{name}, whole process"), whole.median(), "ms").target("under 10 ms"),
        Row::amount(format!("{name}, beyond `--version`"), whole.median() - start.median(), "ms"),
    ])
}
