//! `botferry runs diff`: the files that differ between the code of two attempts.

use std::{collections::BTreeMap, time::Duration};

use botferry_bundle::{LayerFile, LayerRef};
use botferry_publisher::{ApiError, WorkflowView};
use serde::Serialize;
use serde_json::json;
use similar::TextDiff;

use super::{Attempted, caps, code};
use crate::{
    client::Client,
    output::{Exit, Output},
};

/// After this long on one file, its diff is still right, but may not be the shortest.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    Added,
    Removed,
    Modified,
}

#[derive(Serialize)]
struct Changed {
    path: String,
    change: Change,
    diff: String,
}

/// The roots correspond whatever they are called, since a bot's directory can be renamed.
fn place<'a>(view: &WorkflowView, layer: &'a LayerRef) -> Option<&'a str> {
    (layer.name != view.collection.root).then_some(&*layer.name)
}

fn text_of(file: Option<&LayerFile>) -> Option<&str> {
    let content = file.map_or(&[][..], |file| &file.content[..]);
    str::from_utf8(content).ok().filter(|text| !text.contains('\0'))
}

/// None if they are the same.
fn compare(old: Option<&LayerFile>, new: Option<&LayerFile>) -> Option<Changed> {
    let name = |side: &str, file: Option<&LayerFile>| {
        file.map_or("/dev/null".into(), |file| format!("{side}/{}", file.path))
    };
    let (from, to) = (name("a", old), name("b", new));
    let mut diff = format!("diff {from} {to}\n");
    let (change, content_differs) = match (old, new) {
        (None, _) => (Change::Added, true),
        (_, None) => (Change::Removed, true),
        (Some(old), Some(new)) => {
            let content_differs = old.content != new.content;
            match (old.executable, new.executable) {
                (false, true) => diff += "it has become executable\n",
                (true, false) => diff += "it is no longer executable\n",
                _ if !content_differs => return None,
                _ => {}
            }
            (Change::Modified, content_differs)
        }
    };
    match (text_of(old), text_of(new)) {
        _ if !content_differs => {}
        (Some(old), Some(new)) => {
            let lines = TextDiff::configure().timeout(SEARCH_TIME_MAX).diff_lines(old, new);
            diff += &lines.unified_diff().header(&from, &to).to_string();
        }
        _ => diff += "its binary content differs\n",
    }
    Some(Changed { path: new.or(old)?.path.clone(), change, diff })
}

pub async fn execute(
    client: &Client,
    output: &Output,
    old: &Attempted,
    new: &Attempted,
) -> Result<Exit, ApiError> {
    let views = [code::workflow(client, old).await?, code::workflow(client, new).await?];
    let mut pairs = BTreeMap::<_, [Option<LayerFile>; 2]>::new();
    for (side, view) in views.iter().enumerate() {
        let other = &views[1 - side];
        for layer in &view.collection.layers {
            let here = place(view, layer);
            let is_same = |it: &LayerRef| it.digest == layer.digest && place(other, it) == here;
            if other.collection.layers.iter().any(is_same) {
                continue;
            }
            for file in code::layer(client, view, layer).await? {
                let pair = pairs.entry((here, file.path.clone())).or_default();
                let path = format!("{}/{}", layer.name, file.path);
                pair[side] = Some(LayerFile { path, ..file });
            }
        }
    }
    let files: Vec<_> =
        pairs.values().filter_map(|[old, new]| compare(old.as_ref(), new.as_ref())).collect();
    let [from, to] = views.each_ref().map(|view| {
        json!({
            "run_id": view.run_id, "attempt": view.attempt.as_ref().map(|attempt| attempt.id),
            "snapshot": view.snapshot, "plan": view.plan, "path": view.path, "budget": view.budget,
        })
    });
    output.result(&json!({"from": from, "to": to, "files": files}), || {
        files.iter().map(|file| &*file.diff).collect()
    });
    let [old, new] = &views;
    if files.is_empty() {
        output.note("No file differs.");
    }
    if old.path != new.path {
        output.note(&format!("workflow: {} -> {}", old.path, new.path));
    }
    if old.budget != new.budget {
        output.note(&format!("budget: {} -> {}", caps(&old.budget), caps(&new.budget)));
    }
    Ok(Exit::Done)
}
