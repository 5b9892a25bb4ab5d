//! Gathers one workflow's declarations from its file and the fragments that it imports.

use std::collections::HashSet;

use crate::{
    Home, Source,
    code::Code,
    files::{directory_of, is_below, resolve},
    limits::IMPORT_DEPTH_MAX,
    report::Report,
    syntax::{self, Declaration, Kind},
    text::{FileId, Text},
};

#[derive(Default)]
pub struct Program {
    /// Each file's after those of its imports.
    pub declarations: Vec<Declaration>,
    /// The imported files, in the order of reading.
    pub fragments: Vec<FileId>,
    /// A file was not read, so any name may be declared there.
    pub lacks_files: bool,
    /// The words of the lines that did not parse.
    pub skipped: HashSet<String>,
}

pub fn load(main: FileId, home: &Home, source: &mut dyn Source, report: &mut Report) -> Program {
    let library = resolve(directory_of(&report.files.path(main)), "lib").unwrap_or_default();
    let mut loader = Loader {
        source,
        report,
        inline: *home == Home::Inline,
        library,
        program: Program::default(),
        loaded: HashSet::new(),
        open: Vec::new(),
    };
    loader.file(main);
    loader.program
}

struct Loader<'a> {
    source: &'a mut dyn Source,
    report: &'a mut Report,
    inline: bool,
    library: String,
    program: Program,
    loaded: HashSet<FileId>,
    /// The main file, down to the one whose imports are being read.
    open: Vec<FileId>,
}

impl Loader<'_> {
    fn file(&mut self, id: FileId) {
        if !self.report.spend(self.report.files.text(id).len(), id.at(0)) {
            self.program.lacks_files = true;
            return;
        }
        let file = syntax::parse(id, self.report);
        self.program.skipped.extend(file.skipped);
        self.open.push(id);
        for import in &file.imports {
            match self.fragment(import) {
                Some(fragment) if self.loaded.insert(fragment) => {
                    self.program.fragments.push(fragment);
                    self.file(fragment);
                }
                Some(_) => {}
                None => self.program.lacks_files = true,
            }
        }
        self.open.pop();
        self.program.declarations.reserve(file.declarations.len());
        for declaration in file.declarations {
            if declaration.kind == Kind::Workflow && !self.open.is_empty() {
                let message = "an imported fragment declares a workflow";
                self.report.add(Code::WorkflowCount, declaration.name.span, message);
            } else {
                self.program.declarations.push(declaration);
            }
        }
    }

    fn fragment(&mut self, import: &Text) -> Option<FileId> {
        let (written, span) = (import.as_str(), import.span);
        let importer = self.report.files.path(span.file);
        let (code, rule) = match resolve(directory_of(&importer), written) {
            _ if self.inline => (Code::InlineSource, "inline source has no files beside it".into()),
            Err(rule) => (Code::BadPath, rule.into()),
            Ok(_) if written.split('/').any(|segment| segment == "..") => {
                (Code::BadPath, "the path holds `..`".into())
            }
            Ok(path) if !is_below(&path, &self.library) => {
                (Code::BadPath, format!("a fragment lies below `{}/`", self.library))
            }
            Ok(_) if self.open.len() > IMPORT_DEPTH_MAX => {
                (Code::LimitExceeded, format!("imports nest over {IMPORT_DEPTH_MAX} deep"))
            }
            Ok(path) => match self.report.load(self.source, &path, "the import", span)? {
                id if self.open.contains(&id) => (Code::FileCycle, "it imports this file".into()),
                id => return Some(id),
            },
        };
        self.report.add(code, span, format_args!("cannot import `{written}`: {rule}"));
        None
    }
}
