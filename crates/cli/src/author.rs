//! Commands that work on a bot's files, and need no store.

use std::{
    fs,
    io::Write as _,
    path::{Path, PathBuf},
};

use botferry_bundle::{Catalog, Excluded, FileInfo, Frozen, freeze_named, freeze_path};
use botferry_lang::Effect;
use botferry_publisher::ApiError;
use serde_json::json;

use crate::{
    args::{GraphFormat, Target},
    launch::{self, checked, name_in},
    output::{Exit, Output, local},
    render::count,
};

/// A path, or else a name in the catalog.
fn freeze_bot(bot: &Path, target: &Target) -> Result<Frozen, ApiError> {
    Ok(match name_in(bot).filter(|_| target.catalog.is_some()) {
        Some(name) => freeze_named(&Catalog::new(target.catalog.clone()), name)?,
        None => freeze_path(bot)?,
    })
}

pub fn validate(output: &Output, bot: &Path, target: &Target) -> Result<Exit, ApiError> {
    let Frozen { bot, compilation, .. } =
        freeze_bot(bot, target).map_err(|refusal| refusal.detail("valid", false))?;
    let (valid, diagnostics) = (compilation.plan.is_some(), &compilation.diagnostics);
    let (nodes, edges) = (compilation.nodes, compilation.edges);
    let unsupported = compilation.plan.as_ref().map(|plan| plan.unsupported()).unwrap_or_default();
    let report = json!({
        "valid": valid, "nodes": nodes, "edges": edges,
        "diagnostics": diagnostics, "unsupported": unsupported,
    });
    output.result(&report, || {
        let problems = diagnostics.iter().map(|diagnostic| format!("{diagnostic}\n\n"));
        let features = unsupported.iter().map(|feature| {
            let effect = match feature.effect {
                Effect::Ignored => "ignored".into(),
                Effect::Waivable => format!("a launch needs --without {}", feature.name),
                Effect::Refused => "cannot be launched".into(),
            };
            format!("{}:{}: {} ({effect})\n", feature.file, feature.line, feature.message)
        });
        let verdict = if valid {
            format!(
                "{bot} is valid: {}, {}\n",
                count(nodes as u64, "node"),
                count(edges as u64, "edge")
            )
        } else {
            format!("{bot} is not valid\n")
        };
        problems.chain(features).chain([verdict]).collect()
    });
    Ok(if valid { Exit::Done } else { Exit::Refused })
}

fn inventory(files: &[FileInfo], excluded: &[Excluded]) -> String {
    let travelling = files.iter().map(|file| {
        format!("{:>10}  {}{}\n", file.bytes, file.path, if file.executable { "*" } else { "" })
    });
    let staying =
        excluded.iter().map(|left| format!("  left out  {} ({})\n", left.path, left.rule));
    let bytes: u64 = files.iter().map(|file| file.bytes).sum();
    let total = format!("{}, {bytes} bytes\n", count(files.len() as u64, "file"));
    travelling.chain(staying).chain([total]).collect()
}

pub fn freeze(output: &Output, bot: &Path, target: &Target) -> Result<Exit, ApiError> {
    let Frozen { snapshot, files, excluded, .. } = checked(freeze_bot(bot, target)?)?;
    let (digest, entry) = (snapshot.digest(), snapshot.entry_path());
    output.result(
        &json!({"digest": digest, "entry": entry, "files": files, "excluded": excluded}),
        || format!("{}{entry} {digest}\n", inventory(&files, &excluded)),
    );
    Ok(Exit::Done)
}

pub fn graph(
    output: &Output,
    bot: &Path,
    target: &Target,
    format: GraphFormat,
) -> Result<Exit, ApiError> {
    let plan = checked(freeze_bot(bot, target)?)?.compilation.plan.expect("it was checked");
    let graph = match format {
        GraphFormat::Mermaid => plan.to_mermaid(),
        GraphFormat::Dot => plan.to_dot(),
    };
    output.result(&json!({"format": format, "graph": graph}), || graph.clone());
    Ok(Exit::Done)
}

pub fn scaffold(output: &Output, directory: &Path) -> Result<Exit, ApiError> {
    let entry = directory.join("main.bot");
    let write = || {
        fs::create_dir_all(directory)?;
        fs::File::create_new(&entry)?.write_all(include_bytes!("scaffold.bot"))
    };
    write().map_err(|error| {
        local(format!("cannot create {}", entry.display()), error)
            .hint("name a directory that you can write to, and that holds no bot yet")
    })?;
    output.result(
        &json!({"path": directory.to_string_lossy(), "entry": entry.to_string_lossy()}),
        || {
            let directory = directory.to_string_lossy();
            let word = shlex::try_quote(&directory).expect("an argument holds no NUL");
            format!("Created {}. Try it:\n  botferry run {word} --var name=Ada\n", entry.display())
        },
    );
    Ok(Exit::Done)
}

pub fn pack(output: &Output, directory: &Path, file: Option<PathBuf>) -> Result<Exit, ApiError> {
    if directory.is_file() {
        let message = format!("{} is a file, and `pack` takes a directory", directory.display());
        return Err(ApiError::new("invalid_usage", message));
    }
    let Frozen { snapshot, .. } = launch::freeze(directory)?;
    if snapshot.layers.len() > 1 {
        let siblings =
            snapshot.layers.iter().map(|layer| &*layer.name).filter(|name| *name != snapshot.root);
        let siblings = siblings.collect::<Vec<_>>().join(", ");
        output.note(&format!("note: the archive needs these bundles beside it: {siblings}"));
    }
    let file = file.unwrap_or_else(|| format!("{}.botz", snapshot.root).into());
    let mut archive = std::io::Cursor::new(Vec::new());
    let packed = botferry_bundle::pack(directory, &mut archive)?;
    fs::write(&file, archive.get_ref()).map_err(|error| local(file.display(), error))?;
    let path = file.to_string_lossy();
    output
        .result(&json!({"path": path, "files": packed.files, "excluded": packed.excluded}), || {
            format!("{}Wrote {path}\n", inventory(&packed.files, &packed.excluded))
        });
    Ok(Exit::Done)
}
