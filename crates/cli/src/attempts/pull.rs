//! `botferry runs pull`: writes an attempt's collection, and finds the command that runs it.

use std::{
    fs,
    io::{self, Write as _},
    os::unix::fs::OpenOptionsExt as _,
    path::Path,
};

use botferry_bundle::{
    Catalog, FreezeError, Frozen, LayerFile, Snapshot, freeze_named, freeze_path,
};
use botferry_publisher::ApiError;
use serde_json::json;

use super::{Attempted, code};
use crate::{
    client::Client,
    output::{Exit, Output, local},
};

fn write(path: &Path, file: &LayerFile) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let mode = if file.executable { 0o755 } else { 0o644 };
    fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(&file.content)
}

/// The arguments of `botferry run` under which the copy freezes to this snapshot. How an entry is
/// named decides whether its directory is a bundle.
fn naming(directory: &Path, snapshot: &Snapshot) -> Option<Vec<String>> {
    let is_same =
        |frozen: Result<Frozen, FreezeError>| frozen.is_ok_and(|it| it.snapshot == *snapshot);
    let paths = [directory.join(&snapshot.root), directory.join(snapshot.entry_path())];
    if let Some(path) = paths.iter().find(|path| is_same(freeze_path(path))) {
        return Some(vec![path.to_string_lossy().into()]);
    }
    is_same(freeze_named(&Catalog::new(Some(directory.to_owned())), &snapshot.bot()))
        .then(|| vec!["--catalog".into(), directory.to_string_lossy().into(), snapshot.bot()])
}

pub async fn execute(
    client: &Client,
    output: &Output,
    of: &Attempted,
    directory: &Path,
) -> Result<Exit, ApiError> {
    if fs::read_dir(directory).map_or(directory.exists(), |mut entries| entries.next().is_some()) {
        return Err(ApiError::new("path_exists", format!("{} exists", directory.display()))
            .hint("name a directory that is new or empty"));
    }
    let view = code::workflow(client, of).await?;
    let mut files = Vec::new();
    for layer in &view.collection.layers {
        let members = code::layer(client, &view, layer).await?.into_iter();
        files.extend(members.map(|file| (directory.join(&layer.name).join(&file.path), file)));
    }
    for (path, file) in &files {
        write(path, file).map_err(|error| local(path.display(), error))?;
    }
    let exact = naming(directory, &view.collection);
    let (same_snapshot, entry) = (exact.is_some(), directory.join(view.collection.entry_path()));
    let arguments = exact.unwrap_or_else(|| vec![entry.to_string_lossy().into()]);
    let report = json!({
        "directory": directory.to_string_lossy(), "files": files.len(), "snapshot": view.snapshot,
        "attempt": view.attempt.map(|attempt| attempt.id), "arguments": arguments,
        "same_snapshot": same_snapshot, "workflow": directory.join(&view.path).to_string_lossy(),
    });
    output.result(&report, || {
        let words = shlex::try_join(arguments.iter().map(String::as_str));
        format!(
            "Wrote {} files of snapshot {}. Run them here:\n  BOTFERRY_URL= botferry run {}\n",
            files.len(),
            view.snapshot,
            words.expect("a path holds no NUL")
        )
    });
    if !same_snapshot {
        output.note("note: the files are exact, but a path gives them another snapshot digest");
    }
    Ok(Exit::Done)
}
