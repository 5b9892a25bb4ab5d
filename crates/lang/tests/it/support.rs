use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use botferry_lang::{
    Compilation, Plan, compile,
    plan::{Node, NodeId, Part, Template, Workflow},
};
use bytes::Bytes;

pub type Files = BTreeMap<String, Bytes>;

pub const ENTRY: &str = "bot/main.bot";

/// Ends a bot whose other declarations are under test.
pub const EMPTY_WORKFLOW: &str = "\nworkflow w:\n  entry: done\n";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn files(files: &[(&str, &str)]) -> Files {
    files.iter().map(|(path, text)| (path.to_string(), text.to_string().into())).collect()
}

/// A directory's files, as the bundle `bot`.
pub fn read_bundle(directory: &Path) -> Files {
    let (mut files, mut pending) = (Files::new(), vec![directory.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(entries(&path));
        } else {
            let name = format!("bot/{}", path.strip_prefix(directory).unwrap().display());
            files.insert(name, fs::read(path).unwrap().into());
        }
    }
    files
}

pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn compile_files(sources: &[(&str, &str)]) -> Compilation {
    compile(&mut files(sources), ENTRY)
}

pub fn compile_text(text: &str) -> Compilation {
    compile_files(&[(ENTRY, text)])
}

/// The plan, which must survive encoding.
#[track_caller]
pub fn valid(compilation: Compilation) -> Plan {
    let plan = compilation.plan.unwrap_or_else(|| panic!("{:#?}", compilation.diagnostics));
    assert!(Plan::from_bytes(&plan.to_bytes()).unwrap() == plan);
    plan
}

#[track_caller]
pub fn workflow(text: &str) -> Workflow {
    valid(compile_text(text)).workflows.remove(0)
}

/// The first error has this code, and its message holds this text.
#[track_caller]
pub fn refused(compilation: Compilation, code: &str, message: &str) {
    assert!(compilation.plan.is_none());
    let error = compilation.diagnostics.iter().find(|found| found.is_error()).unwrap();
    assert!(error.code == code && error.message.contains(message), "{error}");
}

#[track_caller]
pub fn id(workflow: &Workflow, name: &str) -> NodeId {
    workflow.node_named(name).unwrap()
}

#[track_caller]
pub fn node<'a>(workflow: &'a Workflow, name: &str) -> &'a Node {
    &workflow[id(workflow, name)]
}

/// The template's text, with each reference as `<name>`.
pub fn shown(template: &Template) -> String {
    let parts = template.parts.iter().map(|part| match part {
        Part::Text(text) => text.clone(),
        Part::Slot(slot) => format!("<{}>", slot.name()),
    });
    parts.collect()
}
