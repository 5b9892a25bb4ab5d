//! Compiles templates and expressions, and checks what their references name.

use std::collections::HashMap;

use super::{Lowering, What, properties::is_one_of};
use crate::{
    analysis::Reading,
    code::Code,
    plan::{Expr, Mapping, NodeId, Part, Reference, Repeat, Root, Slot, Template},
    syntax::{
        Entry, Kind, expr,
        template::{Marker, markers},
    },
    text::{Span, Text},
};

const TEMPLATE_NAMESPACES: &str =
    "vars input outputs artifacts loop each attachments secrets run params";
const EXPRESSION_NAMESPACES: &str = "vars input outputs artifacts loop run";
const LOOP_MEMBERS: &str = "iteration max previous_output";
const EACH_MEMBERS: &str = "item index count first last empty";
const ATTACHMENT_MEMBERS: &str = "path url mime size sha256";
const RUN_MEMBERS: &str = "id elapsed_seconds cost_usd tokens iterations max_duration_seconds \
    max_cost_usd max_tokens max_iterations tree_noise";

/// What is spent for the memory of a reference in a template, and of each byte of an expression.
const SLOT_BYTES: usize = 32;
const EXPRESSION_WEIGHT: usize = 4;

/// When a reference is read.
#[derive(Clone, Copy)]
pub enum Site {
    /// As this node starts.
    Node(NodeId),
    /// As an edge is selected, or followed.
    Edge {
        from: NodeId,
        to: NodeId,
    },
    Anywhere,
}

/// A reference whose validity depends on its site.
pub enum Mention {
    Output(NodeId, Span),
    Input(Text),
    /// An expression's first name that is no namespace.
    BareInput(Text),
}

/// Why a reference names nothing.
type Unresolved<'t> = (Code, What, &'t str);

impl<'a> Lowering<'a, '_> {
    pub(super) fn template(&mut self, text: &Text, site: Site) -> Template {
        let mut mentions = Vec::new();
        let template = self.parse_template(text, &mut mentions);
        self.check_mentions(&mentions, site);
        template
    }

    /// The entries of a `with { }`, whose shape is already checked.
    pub(super) fn mapping(&mut self, entries: &[Entry], site: Site) -> Mapping {
        let pairs = entries.iter().filter_map(|entry| Some((entry.name(), entry.value.scalar()?)));
        pairs.map(|(key, value)| (key.into(), self.template(value, site))).collect()
    }

    pub(super) fn parse_template(&mut self, text: &Text, mentions: &mut Vec<Mention>) -> Template {
        build_template(text, |marker, span| {
            self.report.spend(SLOT_BYTES, span).then_some(())?;
            let segments = self.well_formed(marker, span)?;
            if let ["params", name, ..] = segments[..] {
                self.unknown(Code::UnknownName, What::Other("group parameter"), name, span);
                return None;
            }
            Some(self.reference(&segments, span, mentions))
        })
    }

    pub(super) fn lenient_template(&mut self, text: &Text) -> Template {
        build_template(text, |marker, span| {
            self.report.spend(SLOT_BYTES, span).then_some(())?;
            self.resolve(&segments(marker).ok()?).ok()
        })
    }

    pub(super) fn check_template_syntax(&mut self, text: &Text) {
        for marker in markers(text.as_str()).filter(|marker| !marker.is_escape()) {
            self.well_formed(&marker, text.span_at(marker.range.start));
        }
    }

    fn well_formed<'t>(&mut self, marker: &Marker<'t>, span: Span) -> Option<Vec<&'t str>> {
        let segments = segments(marker);
        segments.map_err(|problem| self.report.add(Code::BadTemplate, span, problem)).ok()
    }

    /// `None` if it does not parse.
    pub(super) fn expression(&mut self, text: &Text, site: Site) -> Option<Expr> {
        self.report.spend(text.text.len() * EXPRESSION_WEIGHT, text.span).then_some(())?;
        let mut mentions = Vec::new();
        let parsed = expr::parse(text.as_str(), &mut |segments, offset| {
            let span = text.span_at(offset);
            let is_foreach = segments[0] == "each" && self.resolve(segments).is_ok();
            if is_foreach || is_one_of(segments[0], EXPRESSION_NAMESPACES) {
                return self.reference(segments, span, &mut mentions);
            }
            mentions.push(Mention::BareInput(Text::new(segments[0], span)));
            reference(Root::Input, segments)
        });
        self.check_mentions(&mentions, site);
        let report = |invalid: Box<expr::Invalid>| {
            self.report.add(Code::BadExpression, text.span_at(invalid.offset), invalid.message);
        };
        parsed.map_err(report).ok()
    }

    fn reference(
        &mut self,
        segments: &[&str],
        span: Span,
        mentions: &mut Vec<Mention>,
    ) -> Reference {
        let instance = self.instance;
        self.instance = instance.filter(|&index| !self.instances[index].is_argument(span));
        let resolved = self.resolve(segments);
        self.instance = instance;
        let resolved = resolved.unwrap_or_else(|(code, what, name)| {
            if !self.refuse_index(name, code, span) {
                self.unknown(code, what, name, span);
            }
            reference(Root::Missing, &[])
        });
        match (resolved.root, resolved.path.first()) {
            (Root::Input, Some(field)) => mentions.push(Mention::Input(Text::new(field, span))),
            (Root::Output(node), field) => {
                // A collector has this field before it runs.
                if field.is_none_or(|field| field != "_failed_branches") {
                    mentions.push(Mention::Output(node, span));
                }
                let schema = self.schema_key(&self.workflow[node].output);
                let Some((schema, field)) = schema.zip(field) else { return resolved };
                if field == "history" && !self.fields[schema].contains_key("history") {
                    let message = "a run keeps only a node's latest output, and no `history`";
                    let hint = "carry what a later pass needs in the loop edge's `with`";
                    self.report.add_hinted(Code::AlwaysMissing, span, message, hint);
                } else {
                    self.check_field(schema, field, Code::UnknownField, span);
                }
            }
            _ => {}
        }
        resolved
    }

    fn resolve<'t>(&self, segments: &[&'t str]) -> Result<Reference, Unresolved<'t>> {
        let (namespace, path) = (segments[0], &segments[1..]);
        let name = path.first().copied().unwrap_or_default();
        let named = |root, known: bool, code, what| match known || path.is_empty() {
            true => Ok(reference(root, path)),
            false => Err((code, what, name)),
        };
        let member = |root, path: &[&'t str], members, what| match path.first() {
            Some(name) if !is_one_of(name, members) => {
                Err((Code::AlwaysMissing, What::Other(what), *name))
            }
            _ => Ok(reference(root, path)),
        };
        match namespace {
            "input" => Ok(reference(Root::Input, path)),
            "vars" => named(
                Root::Vars,
                self.workflow.vars.contains_key(name),
                Code::UnknownVar,
                What::Var,
            ),
            "artifacts" => {
                let known = self.artifacts.contains(name);
                named(Root::Artifacts, known, Code::UnknownName, What::Artifact)
            }
            "secrets" => {
                let known = self.declared.contains(&(Kind::Secrets, name));
                named(Root::Secrets, known, Code::UnknownName, What::Other("secret"))
            }
            "outputs" => match self.longest_match(&self.node_ids, path) {
                Some((node, path)) => Ok(reference(Root::Output(node), path)),
                None => named(Root::Outputs, false, Code::UnknownNode, What::Node),
            },
            "run" => member(Root::Run, path, RUN_MEMBERS, "member of `run` named"),
            "attachments" => match path.get(1).copied().unwrap_or("path") {
                _ if !self.workflow.attachments.contains_key(name) => {
                    Err((Code::UnknownName, What::Other("attachment"), name))
                }
                of if is_one_of(of, ATTACHMENT_MEMBERS) => {
                    Ok(reference(Root::Attachments, &[name, of]))
                }
                of => Err((Code::UnknownName, What::Other("member of an attachment named"), of)),
            },
            _ => match (namespace, self.longest_match(&self.repeats, path)) {
                ("loop", Some((Repeat::Loop(id), path))) => {
                    member(Root::Loop(id), path, LOOP_MEMBERS, "member of a loop named")
                }
                ("each", Some((Repeat::Foreach(id), path))) => {
                    let mut path = path.to_vec();
                    if path.first() == Some(&self.aliases[id.index()]) {
                        path[0] = "item";
                    }
                    member(Root::Each(id), &path, EACH_MEMBERS, "member of a foreach named")
                }
                ("each", _) => Err((Code::AlwaysMissing, What::Other("foreach"), name)),
                _ => Err((Code::AlwaysMissing, What::Loop, name)),
            },
        }
    }

    /// Splits a path into a name, which has two segments if it is an instance's, and the rest.
    pub(super) fn longest_match<'p, 't, T: Copy>(
        &self,
        names: &HashMap<String, T>,
        path: &'p [&'t str],
    ) -> Option<(T, &'p [&'t str])> {
        let of_instance = path.get(..2).filter(|_| !self.instances.is_empty());
        match of_instance.and_then(|name| names.get(&name.join("."))) {
            Some(found) => Some((*found, &path[2..])),
            None => Some((self.lookup(names, path.first()?)?, &path[1..])),
        }
    }

    /// A schema's name, borrowed from the source so that the workflow stays free to change.
    fn schema_key(&self, name: &Option<String>) -> Option<&'a str> {
        self.fields.get_key_value(name.as_deref()?).map(|(name, _)| *name)
    }

    /// Reports an unknown name that is really a list and an index. False for any other.
    fn refuse_index(&mut self, name: &str, code: Code, span: Span) -> bool {
        let is_index = name.contains('[');
        if is_index {
            let message = format_args!("a template cannot take an index, as in `{name}`");
            let hint = "pick the item in a `compute`, and refer to its output";
            self.report.add_hinted(code, span, message, hint);
        }
        is_index
    }

    /// Fields that start with `_` are the engine's, and no schema declares them.
    fn check_field(&mut self, schema: &str, field: &str, code: Code, span: Span) {
        if self.refuse_index(field, code, span) {
            return;
        }
        let fields = &self.fields[schema];
        if !field.starts_with('_') && !fields.contains_key(field) && !self.may_be_lost(field) {
            let message = format_args!("schema `{schema}` has no field `{field}`");
            self.report.add_unknown(code, span, message, field, fields.keys());
        }
    }

    pub(super) fn check_mentions(&mut self, mentions: &[Mention], site: Site) {
        /// Each node that shares a prompt checks its references again.
        const MENTION_BYTES: usize = 8;
        let (reader, schema) = match site {
            Site::Node(node) => (node, self.schema_key(&self.workflow[node].input)),
            Site::Edge { from, to } => (to, self.schema_key(&self.workflow[from].output)),
            Site::Anywhere => return,
        };
        if !self.report.spend(mentions.len() * MENTION_BYTES, self.places.nodes[reader.index()]) {
            return;
        }
        for mention in mentions {
            let (field, code) = match (mention, site) {
                (&Mention::Output(node, span), _) => {
                    self.places.readings.push(Reading { node, reader, span });
                    continue;
                }
                (Mention::Input(field), Site::Node(_)) => (field, Code::UnknownField),
                (Mention::Input(field) | Mention::BareInput(field), _) => {
                    (field, Code::UndeclaredField)
                }
            };
            let is_launch_value = matches!(site, Site::Node(node) if node == self.workflow.entry)
                && self.workflow.vars.contains_key(field.as_str());
            if let Some(schema) = schema.filter(|_| !is_launch_value) {
                self.check_field(schema, field.as_str(), code, field.span);
            }
        }
    }
}

fn reference(root: Root, path: &[&str]) -> Reference {
    Reference { root, path: path.iter().map(|&segment| segment.into()).collect() }
}

fn segments<'t>(marker: &Marker<'t>) -> Result<Vec<&'t str>, String> {
    let inner = marker.inner.ok_or("no `}}` closes the `{{`")?;
    let segments: Vec<_> = inner.strip_prefix('!').unwrap_or(inner).trim().split('.').collect();
    let is_bad = |segment: &&str| segment.is_empty() || segment.contains(char::is_whitespace);
    if marker.include().is_some() {
        Err("only a prompt can include a file".into())
    } else if !is_one_of(segments[0], TEMPLATE_NAMESPACES) {
        let known = TEMPLATE_NAMESPACES.replace(' ', ", ");
        Err(format!("`{{{{{inner}}}}}` starts with none of {known}"))
    } else if segments.len() < 2 || segments.iter().any(is_bad) {
        Err(format!("`{{{{{inner}}}}}` is not of the form `namespace.name`"))
    } else {
        Ok(segments)
    }
}

/// A marker that `resolve` gives no meaning stays text.
fn build_template(
    text: &Text,
    mut resolve: impl FnMut(&Marker, Span) -> Option<Reference>,
) -> Template {
    let (mut parts, mut literal, mut copied) = (Vec::new(), String::new(), 0);
    for marker in markers(text.as_str()) {
        literal += &text.text[copied..marker.range.start];
        copied = marker.range.end;
        let written = &text.text[marker.range.clone()];
        if marker.is_escape() {
            literal += "{{";
        } else if let Some(reference) = resolve(&marker, text.span_at(marker.range.start)) {
            if !literal.is_empty() {
                parts.push(Part::Text(std::mem::take(&mut literal)));
            }
            let raw = marker.inner.is_some_and(|inner| inner.starts_with('!'));
            parts.push(Part::Slot(Slot { written: written.into(), reference, raw, whole: false }));
        } else {
            literal += written;
        }
    }
    literal += &text.text[copied..];
    if !literal.is_empty() {
        parts.push(Part::Text(literal));
    }
    parts.shrink_to_fit();
    Template { parts }
}
