//! Imports, includes, groups, subbots and bundles.

use botferry_lang::{
    Home, Source, SourceError, compile,
    plan::{Action, NodeKind, Root, WorkflowId},
};
use botferry_types::Digest;
use bytes::Bytes;
use serde_json::json;

use crate::{cases::cases, support::*};

/// Gives every workflow one home, refuses what is named `link`, and records what is read.
struct Watched {
    files: Files,
    home: Home,
    read: Vec<String>,
}

impl Source for Watched {
    fn open_workflow(&mut self, _: &str) -> Result<Home, SourceError> {
        Ok(self.home.clone())
    }

    fn read(&mut self, path: &str) -> Result<Bytes, SourceError> {
        self.read.push(path.into());
        match path.contains("link") {
            true => Err(SourceError::Refused("it is a symbolic link".into())),
            false => self.files.read(path),
        }
    }

    fn list(&mut self, _: &str) -> Vec<String> {
        panic!("only a bundle is listed")
    }
}

fn watched(home: Home, sources: &[(&str, &str)]) -> Watched {
    Watched { files: files(sources), home, read: Vec::new() }
}

fn calling(source: &str) -> String {
    format!("subbot s:\n  source: \"{source}\"\nworkflow w:\n  entry: s\n  s -> done\n")
}

#[test]
fn a_loose_file_reads_only_what_it_names_and_each_file_once() {
    let main = format!("import \"lib/a.bot\"\nimport \"lib/b.bot\"\n{}", calling("./kid.bot"));
    let mut source = watched(
        Home::Loose,
        &[
            (ENTRY, &main),
            ("bot/lib/a.bot", "import \"b.bot\""),
            ("bot/lib/b.bot", "prompt p:\n  {{include \"t/x.md\"}}{{include \"t/x.md\"}}"),
            ("bot/lib/t/x.md", "{{include \"y.md\"}}"),
            ("bot/lib/t/y.md", "y"),
            ("bot/kid.bot", &calling("main.bot")),
            ("bot/manifest.yaml", "not: read"),
        ],
    );
    let plan = valid(compile(&mut source, ENTRY));
    let read = ["main.bot", "lib/a.bot", "lib/b.bot", "lib/t/x.md", "lib/t/y.md", "kid.bot"];
    assert_eq!(source.read, read.map(|path| format!("bot/{path}")));
    let NodeKind::Subbot(back) = &node(&plan.workflows[1], "s").kind else { panic!() };
    assert_eq!((plan.workflows.len(), back.workflow.unwrap()), (2, plan.entry));
}

#[test]
fn inline_source_neither_imports_nor_includes() {
    for head in ["import \"lib/a.bot\"", "prompt p:\n  {{include \"a.md\"}}"] {
        let mut source = watched(Home::Inline, &[(ENTRY, &format!("{head}{EMPTY_WORKFLOW}"))]);
        refused(compile(&mut source, ENTRY), "inline_source", "a.");
        assert_eq!(source.read, [ENTRY]);
    }
}

#[test]
fn a_refusal_of_the_source_is_given_where_the_file_is_named() {
    let compilation = compile(&mut watched(Home::Loose, &[(ENTRY, &calling("link.bot"))]), ENTRY);
    assert_eq!(compilation.diagnostics[0].line, 2);
    refused(compilation, "unreadable_file", "`bot/link.bot`: it is a symbolic link");
    refused(compile_files(&[]), "missing_file", ENTRY);
}

#[test]
fn a_child_brings_its_own_bundle() {
    let child = "human h:\n  instructions: ask\nworkflow child:\n  entry: h\n  h -> done";
    let plan = valid(compile_files(&[
        (ENTRY, &calling("../other bot/kids/é.bot")),
        ("bot/prompts/ask.md", "the parent's"),
        ("other bot/main.bot", "not compiled"),
        ("other bot/kids/é.bot", child),
        ("other bot/prompts/ask.md", "the child's"),
    ]));
    let child = &plan[WorkflowId(1)];
    assert_eq!((&*child.path, &*child.bundle_dir), ("other bot/kids/é.bot", "other bot"));
    assert_eq!(shown(&child.prompts[0]), "the child's");
}

#[test]
fn a_fragment_names_a_child_from_itself_or_from_the_main_file() {
    for written in ["../kid.bot", "kid.bot"] {
        let plan = valid(compile_files(&[
            (ENTRY, "import \"lib/a.bot\"\nworkflow w:\n  entry: s\n  s -> done"),
            ("bot/lib/a.bot", &format!("subbot s:\n  source: \"{written}\"")),
            ("bot/kid.bot", EMPTY_WORKFLOW),
        ]));
        assert_eq!(plan.workflows[1].path, "bot/kid.bot");
    }
}

fn bundle_case() -> Files {
    cases("ok").into_iter().find(|(path, _)| path.ends_with("bundle")).unwrap().1
}

#[test]
fn a_bundle_adds_prompts_presets_attachments_and_skills() {
    let workflow = valid(compile(&mut bundle_case(), ENTRY)).workflows.remove(0);
    let prompts: Vec<_> = workflow.prompts.iter().map(shown).collect();
    assert_eq!(prompts, ["Ship <vars.copies>?\nSigned, <attachments.logo.mime>\n\n", "Declared."]);
    let big = &workflow.presets["big"];
    assert_eq!(json!(big.vars), json!({"copies": 50, "label": "7", "tags": ["a", "b"]}));
    assert_eq!(shown(big.focus.as_ref().unwrap()), "Print <vars.copies> for {{someone}}.");
    assert_eq!(json!(workflow.presets["small"].vars), json!({"copies": 2}));
    let logo = workflow.attachments["logo"].default.as_ref().unwrap();
    assert_eq!((&*logo.path, &*logo.mime, logo.size), ("attachments/logo.svg", "image/svg+xml", 7));
    assert_eq!(workflow.skills, ["print/SKILL.md"]);
}

#[test]
fn the_workflow_hash_covers_the_program_and_not_its_surroundings() {
    let hash = |mut files: Files| valid(compile(&mut files, ENTRY)).workflow_hash();
    assert_eq!(hash(files(&[(ENTRY, EMPTY_WORKFLOW)])), Digest::of(EMPTY_WORKFLOW));
    for (path, bytes) in bundle_case() {
        let mut edited = bundle_case();
        edited.insert(path.clone(), [&bytes[..], b"# edited\n"].concat().into());
        let outside = ["skills/", "manifest", "attachments/", "devbox", "kid.bot"];
        let is_outside = outside.iter().any(|part| path.contains(part));
        assert_eq!(hash(edited) == hash(bundle_case()), is_outside, "{path}");
    }
}

#[test]
fn each_use_of_a_group_has_its_own_nodes_loops_and_prompts() {
    let workflow = workflow(
        r#"
prompt question:
  {{params.word}} after {{outputs.first.result}}?
tool first:
  command: `echo outer`
group step(word, times):
  tool first:
    command: `echo {{params.word}} {{loop.again.iteration}}`
  human ask:
    instructions: question
  first -> ask
  ask -> first as again("{{params.times}}")
use step as a with { word: "north", times: 2 }
use step as b with { word: "{{outputs.first.result}}", times: 3 }
workflow w:
  entry: first
  first -> a.first
  a.ask -> b.first
  b.ask -> done
"#,
    );
    let loops =
        json!([{"name": "a.again", "cap": {"fixed": 2}}, {"name": "b.again", "cap": {"fixed": 3}}]);
    assert_eq!(json!(workflow.loops), loops);
    let NodeKind::Tool(tool) = &node(&workflow, "a.first").kind else { panic!() };
    let Action::Command(command) = &tool.action else { panic!() };
    assert_eq!(shown(command), "echo north <loop.again.iteration>");
    // The argument names the outer `first`; the group's own text names its member.
    let roots: Vec<_> = workflow.prompts[1].slots().map(|slot| slot.reference.root).collect();
    assert_eq!(roots, ["first", "b.first"].map(|name| Root::Output(id(&workflow, name))));
}
