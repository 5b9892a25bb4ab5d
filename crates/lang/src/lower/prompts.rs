//! Lowers prompts: resolves their includes, and compiles each once for each scope that uses it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    Lowering, What,
    references::{Mention, Site},
};
use crate::{
    Home,
    code::Code,
    files::{directory_of, is_below, resolve},
    limits::{INCLUDE_BYTES_MAX, INCLUDE_DEPTH_MAX},
    plan::{PromptId, Template},
    syntax::{Detail, Entry, Kind, Value, template::markers},
    text::{FileId, Span, Text},
};

#[derive(Default)]
pub struct Prompts<'a> {
    /// With their includes resolved, and whether anything uses them.
    bodies: BTreeMap<&'a str, (Text, bool)>,
    /// By name and group instance, since parameters and members differ between instances.
    compiled: HashMap<(&'a str, Option<usize>), Compiled>,
    /// In the order of first reading.
    pub included: Vec<FileId>,
    seen: BTreeSet<FileId>,
}

type Compiled = (PromptId, Rc<[Mention]>);

impl Prompts<'_> {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.bodies.keys().copied()
    }
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn declare_prompts(&mut self) {
        for declaration in self.declarations(Kind::Prompt) {
            if let Detail::Prompt(body) = &declaration.detail {
                let body = self.with_includes(body);
                self.prompts.bodies.insert(declaration.name.as_str(), (body, false));
            }
        }
        for (name, &file) in &self.unit.bundle.prompts {
            let text = self.report.files.text(file);
            if self.report.spend(text.len(), file.at(0))
                && !self.prompts.bodies.contains_key(name.as_str())
            {
                let body = self.with_includes(&Text::new(&*text, file.at(0)));
                self.prompts.bodies.insert(name, (body, false));
            }
        }
    }

    /// Lowers a property that names a prompt, or holds one as a string.
    pub(super) fn prompt(&mut self, property: Option<&'a Entry>, site: Site) -> Option<PromptId> {
        let (id, mentions) = match &property?.value {
            Value::Quoted(text) => {
                let body = self.with_includes(text);
                self.compile_prompt(body)
            }
            value => self.named_prompt(value.scalar()?)?,
        };
        self.check_mentions(&mentions, site);
        Some(id)
    }

    fn named_prompt(&mut self, name: &'a Text) -> Option<Compiled> {
        let key = (name.as_str(), self.instance);
        if let Some(compiled) = self.prompts.compiled.get(&key) {
            return Some(compiled.clone());
        }
        let Some((body, used)) = self.prompts.bodies.get_mut(name.as_str()) else {
            self.unknown(Code::UnknownPrompt, What::Prompt, name.as_str(), name.span);
            return None;
        };
        if std::mem::replace(used, true) && !self.report.spend(body.text.len(), name.span) {
            return None;
        }
        let mut body = body.clone();
        if let Some(instance) = self.instance {
            self.instances[instance].fill(&mut body, self.report);
        }
        let compiled = self.compile_prompt(body);
        self.prompts.compiled.insert(key, compiled.clone());
        Some(compiled)
    }

    fn compile_prompt(&mut self, body: Text) -> Compiled {
        let mut mentions = Vec::new();
        let template = self.parse_template(&body, &mut mentions);
        self.workflow.prompts.push(template);
        (PromptId(self.workflow.prompts.len() as u32 - 1), mentions.into())
    }

    pub(super) fn check_unused_prompts(&mut self) {
        for (body, used) in std::mem::take(&mut self.prompts.bodies).into_values() {
            if !used {
                self.check_template_syntax(&body);
            }
        }
    }

    /// The body of a preset file. It serves every workflow of its bundle, so a reference that means
    /// nothing in this one stays text.
    pub(super) fn focus(&mut self, body: &Text) -> Template {
        let body = self.with_includes(body);
        self.lenient_template(&body)
    }

    fn with_includes(&mut self, text: &Text) -> Text {
        let mut expanded = Text::new("", text.span);
        self.include_into(&mut expanded, text, &mut vec![text.span.file]);
        expanded
    }

    /// `open` is the prompt's own file, down to the one that holds `text`.
    fn include_into(&mut self, expanded: &mut Text, text: &Text, open: &mut Vec<FileId>) {
        let mut copied = 0;
        for marker in markers(text.as_str()) {
            let Some(written) = marker.include() else { continue };
            expanded.append(text, copied..marker.range.start);
            copied = marker.range.end;
            if let Some(file) = self.included(written, text.span_at(marker.range.start), open) {
                open.push(file);
                let body = Text::new(&*self.report.files.text(file), file.at(0));
                self.include_into(expanded, &body, open);
                open.pop();
            }
        }
        expanded.append(text, copied..text.text.len());
    }

    fn included(&mut self, written: &str, span: Span, open: &[FileId]) -> Option<FileId> {
        /// An include costs time even when its file is empty.
        const OVERHEAD_BYTES: usize = 64;
        self.report.spend(OVERHEAD_BYTES, span).then_some(())?;
        let holder = self.report.files.path(span.file);
        let directory = directory_of(&holder);
        let (code, rule) = match resolve(directory, written) {
            _ if *self.unit.home == Home::Inline => {
                (Code::InlineSource, "inline source has no files beside it".into())
            }
            Err(rule) => (Code::BadPath, rule.into()),
            Ok(path) if !is_below(&path, directory) => {
                (Code::BadPath, format!("an included file lies below `{directory}/`"))
            }
            Ok(path) => {
                let file = self.report.load(self.collection.source, &path, "the include", span)?;
                let bytes = self.report.files.text(file).len();
                if open.contains(&file) {
                    (Code::FileCycle, "it includes this file".into())
                } else if open.len() > INCLUDE_DEPTH_MAX {
                    (Code::LimitExceeded, format!("includes nest over {INCLUDE_DEPTH_MAX} deep"))
                } else if bytes > INCLUDE_BYTES_MAX {
                    let rule =
                        format!("it is {bytes} bytes, over the limit of {INCLUDE_BYTES_MAX}");
                    (Code::LimitExceeded, rule)
                } else {
                    if self.prompts.seen.insert(file) {
                        self.prompts.included.push(file);
                    }
                    return self.report.spend(bytes, span).then_some(file);
                }
            }
        };
        self.report.add(code, span, format_args!("cannot include `{written}`: {rule}"));
        None
    }
}
