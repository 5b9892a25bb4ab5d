//! Expands each `use` into copies of its group's nodes and edges, with the parameters inserted.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::{properties, shapes::Shape};
use crate::{
    code::Code,
    limits::{EDGES_MAX, NODES_MAX},
    report::Report,
    syntax::{Bound, Declaration, Detail, Edge, Entry, Guard, Kind, Value, template::markers},
    text::{Span, Text},
};

/// A copy of a group takes several times the memory of its text.
const COPY_WEIGHT: usize = 4;

/// One use of a group.
pub struct Instance<'a> {
    pub name: &'a str,
    parameters: HashMap<&'a str, &'a Text>,
    /// Where the `use` writes the parameters' values.
    bindings: Range<Span>,
}

/// A node or an edge as written, or a copy with the index of its instance.
pub enum Placed<'a, T> {
    Written(&'a T),
    Copied(Box<T>, usize),
}

impl<T> Placed<'_, T> {
    pub fn item(&self) -> &T {
        match self {
            Self::Written(item) => item,
            Self::Copied(item, _) => item,
        }
    }

    pub fn instance(&self) -> Option<usize> {
        if let Self::Copied(_, instance) = self { Some(*instance) } else { None }
    }
}

#[derive(Default)]
pub struct Expansion<'a> {
    pub instances: Vec<Instance<'a>>,
    pub nodes: Vec<Placed<'a, Declaration>>,
    /// The instances' edges, then the workflow's.
    pub edges: Vec<Placed<'a, Edge>>,
    /// Something was left out, which is already reported.
    pub damaged: bool,
}

pub fn expand<'a>(
    declarations: &'a [Declaration],
    workflow: Option<&'a Declaration>,
    report: &mut Report,
) -> Expansion<'a> {
    let groups = declarations.iter().filter(|declaration| declaration.kind == Kind::Group);
    let groups: HashMap<_, _> = groups.map(|group| (group.name.as_str(), group)).collect();
    let own = workflow.map_or(&[][..], |workflow| &workflow.edges);
    let mut expansion = Expansion::default();
    for declaration in declarations {
        if let Kind::Node(_) = declaration.kind {
            expansion.nodes.push(Placed::Written(declaration));
        } else if let Detail::Use { group } = &declaration.detail {
            let name = group.as_str();
            if !groups.contains_key(name) {
                let message = format_args!("there is no group `{name}`");
                report.add_unknown(Code::UnknownName, group.span, message, name, groups.keys());
            }
            let copied = groups.get(name).and_then(|g| expansion.copy(g, declaration, report));
            expansion.damaged |= copied.is_none();
        }
        let edges = expansion.edges.len() + own.len();
        if expansion.nodes.len() > NODES_MAX || edges > EDGES_MAX {
            let message =
                format_args!("the workflow has over {NODES_MAX} nodes or {EDGES_MAX} edges");
            report.add(Code::LimitExceeded, declaration.name.span, message);
            return Expansion { damaged: true, ..Expansion::default() };
        }
    }

    expansion.edges.extend(own.iter().map(Placed::Written));
    expansion
}

impl<'a> Expansion<'a> {
    fn copy(
        &mut self,
        group: &'a Declaration,
        usage: &'a Declaration,
        report: &mut Report,
    ) -> Option<()> {
        let Detail::Group { parameters, members, source_bytes } = &group.detail else {
            return None;
        };
        let prefixes = usage.name.text.len() * (members.len() + group.edges.len());
        report.spend(source_bytes * COPY_WEIGHT + prefixes, usage.name.span).then_some(())?;
        let instance = Instance::bind(parameters, usage, report)?;
        let index = self.instances.len();
        for mut member in members.iter().cloned() {
            instance.fill_entries(&mut member.entries, report);
            self.nodes.push(Placed::Copied(member.into(), index));
        }
        for mut edge in group.edges.iter().cloned() {
            instance.fill_edge(&mut edge, report);
            self.edges.push(Placed::Copied(edge.into(), index));
        }
        self.instances.push(instance);
        Some(())
    }
}

impl<'a> Instance<'a> {
    fn bind(declared: &[Text], usage: &'a Declaration, report: &mut Report) -> Option<Self> {
        let known: HashSet<_> = declared.iter().map(Text::as_str).collect();
        let mut parameters = HashMap::new();
        for binding in &usage.entries {
            let name = binding.name();
            if !known.contains(name) {
                let message = format_args!("the group has no parameter `{name}`");
                report.add_unknown(Code::UnknownName, binding.key.span, message, name, &known);
            }
            properties::json(binding, Shape::Text, report)?;
            parameters.insert(name, binding.value.scalar()?);
        }
        let mut unbound = declared.iter().filter(|name| !parameters.contains_key(name.as_str()));
        if let Some(name) = unbound.next() {
            let message = format_args!("the parameter `{}` is not bound", name.text);
            let hint = "give every parameter a value in `with { }`";
            report.add_hinted(Code::MissingProperty, usage.name.span, message, hint);
            return None;
        }
        let end = parameters.values().map(|value| value.span_at(value.text.len())).max();
        let bindings = usage.name.span..end.unwrap_or(usage.name.span);
        Some(Self { name: usage.name.as_str(), parameters, bindings })
    }

    /// Whether the text at `span` came in through a parameter, and so names what its `use` can see.
    pub fn is_argument(&self, span: Span) -> bool {
        self.bindings.contains(&span)
    }

    /// Replaces each `{{params.NAME}}` of a bound name.
    pub fn fill(&self, text: &mut Text, report: &mut Report) {
        let (mut filled, mut copied) = (Text::new("", text.span), 0);
        for marker in markers(text.as_str()) {
            let Some(value) = marker.parameter().and_then(|name| self.parameters.get(name)) else {
                continue;
            };
            let span = text.span_at(marker.range.start);
            filled.append(text, copied..marker.range.start);
            if report.spend(value.text.len(), span) {
                filled.append(value, 0..value.text.len());
            }
            copied = marker.range.end;
        }
        if copied > 0 {
            filled.append(text, copied..text.text.len());
            *text = filled;
        }
    }

    fn fill_entries(&self, entries: &mut [Entry], report: &mut Report) {
        for entry in entries {
            self.fill_value(&mut entry.value, report);
            self.fill_entries(&mut entry.children, report);
        }
    }

    fn fill_value(&self, value: &mut Value, report: &mut Report) {
        match value {
            Value::Quoted(text) => self.fill(text, report),
            Value::List(items) => items.iter_mut().for_each(|item| self.fill_value(item, report)),
            Value::Map(entries) => self.fill_entries(entries, report),
            Value::Absent | Value::Broken | Value::Word(_) | Value::Number(_) => {}
        }
    }

    fn fill_edge(&self, edge: &mut Edge, report: &mut Report) {
        self.fill_entries(&mut edge.with, report);
        if let Some(Guard::Expr(text)) = &mut edge.guard {
            self.fill(text, report);
        }
        if let Some(
            Bound::Cap(text) | Bound::Unbounded(Some(text)) | Bound::Foreach { over: text, .. },
        ) = edge.repeat.as_mut().map(|repeat| &mut repeat.bound)
        {
            self.fill(text, report);
        }
    }
}
