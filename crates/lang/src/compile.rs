//! Compiles an entry, then each workflow that a subbot names, each once.

use std::collections::{HashMap, HashSet};

use crate::{
    Diagnostic, Home, Plan, Source, Unsupported,
    bundle::{self, Bundle},
    code::Code,
    files::LoadError,
    lower,
    plan::{PLAN_FORMAT, Workflow, WorkflowId},
    program,
    report::Report,
    text::{FileId, Span, Text},
};

#[derive(Clone, Debug)]
pub struct Compilation {
    /// `None` exactly when a diagnostic is an error.
    pub plan: Option<Plan>,
    /// At most [`DIAGNOSTICS_MAX`](crate::limits::DIAGNOSTICS_MAX) errors, and as many warnings.
    pub diagnostics: Vec<Diagnostic>,
    /// The entry's nodes, `done` and `fail` included.
    pub nodes: usize,
    /// The entry's edges.
    pub edges: usize,
}

/// Compiles the workflow at `entry`, a path in the collection, and every subbot that it reaches.
pub fn compile(source: &mut dyn Source, entry: &str) -> Compilation {
    let mut collection = Collection::new(source);
    let mut report = Report::default();
    if let Err(error) = collection.open(entry, &mut report) {
        let span = report.files.mention(entry);
        report.add(error.code(), span, format_args!("cannot read `{entry}`: {error}"));
    }
    let mut bundles: HashMap<String, Bundle> = HashMap::new();
    let mut workflows = Vec::new();
    while let Some((file, home)) = collection.opened.get(workflows.len()).cloned() {
        let program = program::load(file, &home, collection.source, &mut report);
        let bundle = match &home {
            Home::Bundle(directory) => &*bundles
                .entry(directory.clone())
                .or_insert_with(|| bundle::load(directory, collection.source, &mut report)),
            Home::Loose | Home::Inline => &Bundle::default(),
        };
        let unit = lower::Unit { file, home: &home, program: &program, bundle };
        workflows.push(lower::workflow(unit, &mut collection, &mut report));
    }
    collection.check_passed_vars(&workflows, &mut report);
    let (nodes, edges) = workflows.first().map_or((0, 0), |w| (w.nodes.len(), w.edges.len()));
    let plan = (!report.has_errors()).then_some(Plan {
        format: PLAN_FORMAT,
        entry: WorkflowId(0),
        workflows,
        unsupported: collection.unsupported,
    });
    Compilation { plan, diagnostics: report.finish(), nodes, edges }
}

/// What the workflows of one compilation share.
pub struct Collection<'a> {
    pub source: &'a mut dyn Source,
    pub unsupported: Vec<Unsupported>,
    pub noted: HashSet<(&'static str, Span)>,
    /// The keys of each subbot's `with`, to check once its workflow is compiled.
    pub passed_vars: Vec<(WorkflowId, Text)>,
    pub patterns: usize,
    ids: HashMap<String, WorkflowId>,
    opened: Vec<(FileId, Home)>,
}

impl<'a> Collection<'a> {
    fn new(source: &'a mut dyn Source) -> Self {
        Self {
            source,
            unsupported: Vec::new(),
            noted: HashSet::new(),
            passed_vars: Vec::new(),
            patterns: 0,
            ids: HashMap::new(),
            opened: Vec::new(),
        }
    }

    /// Gives a workflow its place in the plan; it is compiled in its turn.
    pub fn open(&mut self, path: &str, report: &mut Report) -> Result<WorkflowId, LoadError> {
        if let Some(&id) = self.ids.get(path) {
            return Ok(id);
        }
        let home = self.source.open_workflow(path)?;
        let id = WorkflowId(self.opened.len() as u32);
        self.opened.push((report.files.load(self.source, path)?, home));
        self.ids.insert(path.into(), id);
        Ok(id)
    }

    fn check_passed_vars(&self, workflows: &[Workflow], report: &mut Report) {
        for (child, key) in &self.passed_vars {
            let (child, name) = (&workflows[child.index()], key.as_str());
            if !name.starts_with('_') && !child.vars.contains_key(name) {
                let message = format_args!("`{}` declares no var `{name}`", child.path);
                report.add_unknown(Code::UndeclaredVar, key.span, message, name, child.vars.keys());
            }
        }
    }
}
