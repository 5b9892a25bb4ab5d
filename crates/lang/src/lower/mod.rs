//! Turns a program's declarations into a [`Workflow`]: resolves names, and checks every property.
//!
//! Lowering never stops at a problem. It reports it and goes on with a stand-in, so that one pass
//! finds everything; a workflow with an error is never handed out.

mod backends;
mod contract;
mod data;
mod edges;
mod features;
mod groups;
mod nodes;
mod prompts;
mod properties;
mod references;
mod secrets;
mod services;
mod shapes;
mod tools;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Display,
};

use botferry_types::{Digest, Hasher};

use self::{groups::Instance, prompts::Prompts, properties::Properties, shapes::Table};
use crate::{
    Home,
    analysis::{self, Places},
    bundle::Bundle,
    code::Code,
    compile::Collection,
    files::directory_of,
    plan::{Budget, NodeId, Repeat, Type, Workflow},
    program::Program,
    report::Report,
    syntax::{Declaration, Entry, Kind},
    text::{FileId, Span, Text},
};

/// Everything that one workflow is made from.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub file: FileId,
    pub home: &'a Home,
    pub program: &'a Program,
    pub bundle: &'a Bundle,
}

struct Lowering<'a, 's> {
    unit: Unit<'a>,
    collection: &'a mut Collection<'s>,
    report: &'a mut Report,
    workflow: Workflow,
    places: Places,
    /// A file or a group was left out, so any name may be declared there.
    lacks_parts: bool,
    instances: &'a [Instance<'a>],
    /// The instance whose node or edge is being lowered: its own names come first.
    instance: Option<usize>,
    declared: HashSet<(Kind, &'a str)>,
    node_ids: HashMap<String, NodeId>,
    repeats: HashMap<String, Repeat>,
    /// The name of the item, for each foreach.
    aliases: Vec<&'a str>,
    artifacts: HashSet<&'a str>,
    /// The type of each field, by schema.
    fields: HashMap<&'a str, HashMap<&'a str, Type>>,
    schemas_with_files: HashSet<&'a str>,
    prompts: Prompts<'a>,
    features: HashSet<&'static str>,
}

pub fn workflow(unit: Unit, collection: &mut Collection, report: &mut Report) -> Workflow {
    let declarations = &unit.program.declarations;
    let mut workflows = declarations.iter().filter(|each| each.kind == Kind::Workflow);
    let main = workflows.next();
    for extra in workflows {
        report.add(Code::WorkflowCount, extra.name.span, "the file declares a second workflow");
    }
    if main.is_none() && !unit.program.lacks_files && unit.program.skipped.is_empty() {
        report.add(Code::WorkflowCount, unit.file.at(0), "the file declares no workflow");
    }
    let expansion = groups::expand(declarations, main, report);
    let mut lowering = Lowering {
        unit,
        workflow: empty_workflow(&report.files.path(unit.file), unit.home),
        collection,
        report,
        places: Places::default(),
        lacks_parts: unit.program.lacks_files || expansion.damaged,
        instances: &expansion.instances,
        instance: None,
        declared: HashSet::new(),
        node_ids: HashMap::new(),
        repeats: HashMap::new(),
        aliases: Vec::new(),
        artifacts: HashSet::new(),
        fields: HashMap::new(),
        schemas_with_files: HashSet::new(),
        prompts: Prompts::default(),
        features: HashSet::new(),
    };
    lowering.run(main, &expansion);
    lowering.workflow
}

fn empty_workflow(path: &str, home: &Home) -> Workflow {
    Workflow {
        name: String::new(),
        path: path.into(),
        bundle_dir: match home {
            Home::Bundle(directory) => directory.clone(),
            Home::Loose | Home::Inline => directory_of(path).into(),
        },
        hash: Digest::of(""),
        entry: NodeId::DONE,
        nodes: Vec::new(),
        edges: Vec::new(),
        loops: Vec::new(),
        foreaches: Vec::new(),
        prompts: Vec::new(),
        vars: BTreeMap::new(),
        presets: BTreeMap::new(),
        schemas: BTreeMap::new(),
        attachments: BTreeMap::new(),
        budget: Budget::default(),
        resources: BTreeMap::new(),
        skills: Vec::new(),
        rebuildable: Vec::new(),
        settings: BTreeMap::new(),
    }
}

impl<'a> Lowering<'a, '_> {
    /// Declares every name first, since order in a file is free.
    fn run(&mut self, main: Option<&'a Declaration>, expansion: &'a groups::Expansion<'a>) {
        let entries = main.map_or(&[][..], |main| &main.entries);
        let mut properties = self.properties("workflow", entries, shapes::WORKFLOW);
        self.declare_names();
        self.data(&mut properties);
        self.declare_prompts();
        let nodes = self.declare_nodes(&expansion.nodes);
        self.declare_repeats(&expansion.edges);

        let entry = main.and_then(|main| {
            self.workflow.name = main.name.text.clone();
            let entry = self.required(&mut properties, "entry", main)?;
            self.node_named(entry)
        });
        self.workflow.entry = entry.unwrap_or(NodeId::DONE);
        self.nodes(nodes);
        self.edges(&expansion.edges);
        self.presets();
        self.services();
        self.contracts(properties.text("contract"));
        self.check_unused_prompts();
        self.note_bundle_features();
        self.check_execution(&properties);
        self.workflow.settings.extend(properties.into_settings());
        self.check_backends();
        let start = self.unit.file.at(0);
        if !self.report.spend(self.unit.bundle.listing_bytes, start) {
            return;
        }
        self.workflow.skills = self.unit.bundle.skills.clone();
        self.workflow.rebuildable = self.unit.bundle.rebuildable.clone();
        self.workflow.hash = self.hash();
        // Findings about a graph with holes would only repeat the errors that made the holes.
        if self.is_intact() && entry.is_some() {
            analysis::run(&mut self.workflow, &self.places, self.report);
        }
    }

    fn is_intact(&self) -> bool {
        !self.lacks_parts && self.unit.program.skipped.is_empty()
    }

    /// Whether a name that seems undeclared may be in what could not be read.
    fn may_be_lost(&self, name: &str) -> bool {
        self.lacks_parts || name.split('.').any(|word| self.unit.program.skipped.contains(word))
    }

    fn declare_names(&mut self) {
        for declaration in &self.unit.program.declarations {
            let Declaration { kind, name, .. } = declaration;
            let merges =
                matches!(kind, Kind::Vars | Kind::Presets | Kind::Attachments | Kind::Secrets);
            if !merges && !matches!(kind, Kind::Node(_) | Kind::Workflow) {
                self.declare(*kind, name);
            }
        }
    }

    /// False for a name that its kind already has.
    fn declare(&mut self, kind: Kind, name: &'a Text) -> bool {
        let new = self.declared.insert((kind, name.as_str()));
        if !new {
            let message = format_args!("`{}` is declared twice by `{}`", name.text, kind.keyword());
            self.report.add(Code::Duplicate, name.span, message);
        }
        new
    }

    fn declarations(&self, kind: Kind) -> impl Iterator<Item = &'a Declaration> + use<'a> {
        self.unit.program.declarations.iter().filter(move |each| each.kind == kind)
    }

    fn properties(&mut self, owner: &str, entries: &'a [Entry], table: Table) -> Properties<'a> {
        Properties::check(owner, entries, table, self.report)
    }

    fn required(
        &mut self,
        properties: &mut Properties<'a>,
        name: &str,
        owner: &Declaration,
    ) -> Option<&'a Text> {
        if properties.written(name).is_none() && !self.unit.program.skipped.contains(name) {
            self.missing(owner, format_args!("`{name}`"));
        }
        properties.text(name)
    }

    fn missing(&mut self, owner: &Declaration, what: impl Display) {
        let message = format_args!("{} `{}` needs {what}", owner.kind.keyword(), owner.name.text);
        self.report.add(Code::MissingProperty, owner.name.span, message);
    }

    /// Reports that no `what` has this name, unless it may be among what was not read.
    fn unknown(&mut self, code: Code, what: What, name: &str, span: Span) {
        if self.may_be_lost(name) {
            return;
        }
        let workflow = &self.workflow;
        let (what, known): (_, Box<dyn Iterator<Item = &str>>) = match what {
            What::Node => ("node", Box::new(self.node_ids.keys().map(String::as_str))),
            What::Var => ("var", Box::new(workflow.vars.keys().map(String::as_str))),
            What::Schema => ("schema", Box::new(self.fields.keys().copied())),
            What::Prompt => ("prompt", Box::new(self.prompts.names())),
            What::Artifact => ("artifact", Box::new(self.artifacts.iter().copied())),
            What::Loop => ("loop", Box::new(self.repeats.keys().map(String::as_str))),
            What::Other(what) => (what, Box::new(std::iter::empty())),
        };
        let message = format_args!("there is no {what} `{name}`");
        self.report.add_unknown(code, span, message, name, known);
    }

    /// The name that the current instance gives to something that it declares.
    fn qualified(&self, name: &str) -> String {
        match self.instance {
            Some(instance) => format!("{}.{name}", self.instances[instance].name),
            None => name.into(),
        }
    }

    fn lookup<T: Copy>(&self, names: &HashMap<String, T>, name: &str) -> Option<T> {
        let own = self.instance.and_then(|_| names.get(&self.qualified(name)));
        own.or_else(|| names.get(name)).copied()
    }

    fn node_named(&mut self, name: &Text) -> Option<NodeId> {
        let id = self.lookup(&self.node_ids, name.as_str());
        if id.is_none() {
            self.unknown(Code::UnknownNode, What::Node, name.as_str(), name.span);
        }
        id
    }

    fn hash(&self) -> Digest {
        let (files, bundle) = (&self.report.files, self.unit.bundle);
        let mut hasher = Hasher::default();
        hasher.update(&*files.text(self.unit.file));
        let mut add = |label: &str, directory: &str, file: FileId| {
            let path = files.path(file);
            let base = format!("{}/{directory}", self.workflow.bundle_dir);
            let name = path.strip_prefix(&base).unwrap_or(&path);
            hasher.update(format!("\0{label}:{name}\0"));
            hasher.update(&*files.text(file));
        };
        let mut prompts: Vec<_> = bundle.prompts.values().copied().collect();
        prompts.sort();
        prompts.into_iter().for_each(|file| add("bundle.prompt", "prompts/", file));
        bundle.presets.iter().for_each(|preset| add("bundle.preset", "presets/", preset.file));
        self.unit.program.fragments.iter().for_each(|file| add("import", "", *file));
        self.prompts.included.iter().for_each(|file| add("include", "", *file));
        hasher.finish()
    }
}

/// A kind of name, for messages and suggestions.
#[derive(Clone, Copy)]
enum What {
    Node,
    Var,
    Schema,
    Prompt,
    Artifact,
    Loop,
    Other(&'static str),
}
