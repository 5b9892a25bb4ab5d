//! What a strand's references resolve to. A missing value is null.
//!
//! A lookup borrows where it can, so reading one field costs nothing for the size of the rest.

use std::{
    borrow::Cow,
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use botferry_lang::plan::{
    Cap, EXPR_DEPTH_MAX, ForeachId, LoopId, NodeId, Reference, Root, Template, Workflow,
};
use serde_json::{Map, Value};

use super::{
    edges::LoopState,
    expand::{Dialect, expand_text},
    expr,
    failure::{Fault, INVALID_COLLECTION, INVALID_LOOP_CAP},
    run::Run,
    store::{Kind, Scope, Store},
    value::{self, object},
};

/// The work of one step's expressions and templates, in about the bytes that they touch. It bounds
/// the step's time and its temporary values.
const EFFORT_MAX: usize = 256 << 20;
/// A loop's cap or a foreach's list may read another, and counts as this many levels of recursion.
const INDIRECTION_DEPTH: usize = 24;
const RECURSION_DEPTH_MAX: usize = 2 * EXPR_DEPTH_MAX;

static NULL: Value = Value::Null;

pub(super) type Found<'a> = Result<Cow<'a, Value>, Fault>;

/// What `input` names.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Mapped(&'a Mapped),
    OutputOf(NodeId),
}

/// A node's input: what its edges mapped, which for the entry node lies over the vars.
pub(super) struct Mapped {
    pub fields: Map<String, Value>,
    pub over_vars: bool,
}

#[derive(Default)]
pub(super) struct Meter {
    pub effort: Cell<usize>,
    depth: Cell<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub workflow: &'a Workflow,
    pub run: &'a Run,
    pub store: &'a Store,
    /// The strand's own first, its run's main strand's last.
    pub scopes: &'a [Scope],
    pub environment: &'a BTreeMap<String, String>,
    pub meter: &'a Meter,
    pub clock: Duration,
    /// The run's iterations, without the one that is looking.
    pub iterations: u64,
    pub input: Input<'a>,
}

impl<'a> Scene<'a> {
    pub fn with(self, input: Input<'a>) -> Self {
        Self { input, ..self }
    }

    pub fn spend(&self, effort: usize) -> Result<(), Fault> {
        self.meter.effort.set(self.meter.effort.get().saturating_add(effort));
        if self.meter.effort.get() > EFFORT_MAX {
            return Err(Fault::expression("it takes too much work; do this in a tool"));
        }
        Ok(())
    }

    /// Runs something that may recurse, `levels` further down.
    pub fn deeper<T>(
        &self,
        levels: usize,
        inner: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let depth = self.meter.depth.get();
        if depth + levels > RECURSION_DEPTH_MAX {
            return Err(Fault::expression("a loop's cap or a foreach's list depends on itself"));
        }
        self.spend(16 * levels)?;
        self.meter.depth.set(depth + levels);
        let result = inner();
        self.meter.depth.set(depth);
        result
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.run.variable(self.environment, name)
    }

    /// A setting with its variables expanded. None if it comes to nothing.
    pub fn setting(&self, text: &str) -> Result<Option<String>, Fault> {
        let text =
            expand_text(text, Dialect::Setting, |name| self.run.variable(self.environment, name))?;
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn look_up(&self, reference: &Reference) -> Found<'a> {
        let path = reference.path.as_slice();
        match reference.root {
            Root::Vars => Ok(Cow::Borrowed(descend(&self.run.vars, path))),
            Root::Input => Ok(self.input(path)),
            Root::Output(node) => Ok(self.output(&self.workflow[node].name, path)),
            Root::Outputs => self.by_name(Kind::Output, path),
            Root::Artifacts => self.by_name(Kind::Artifact, path),
            Root::Loop(id) => {
                members(&["iteration", "max", "previous_output"], path, |member, rest| {
                    self.loop_member(id, member, rest)
                })
            }
            Root::Each(id) => self.each(id, path),
            Root::Attachments => Ok(Cow::Owned(self.attachment(path).unwrap_or_default())),
            Root::Run => Ok(Cow::Owned(descend(&self.run_facts(), path).clone())),
            Root::Secrets => Ok(Cow::Owned(self.run.secrets.look_up(path))),
            Root::Local(_) | Root::Missing => Ok(Cow::Borrowed(&NULL)),
        }
    }

    pub fn input(&self, path: &[String]) -> Cow<'a, Value> {
        match self.input {
            Input::OutputOf(node) => self.output(&self.workflow[node].name, path),
            Input::Mapped(mapped) => {
                let vars = if mapped.over_vars { &self.run.vars } else { &NULL };
                overlaid(&mapped.fields, vars, path)
            }
        }
    }

    fn output(&self, node: &str, path: &[String]) -> Cow<'a, Value> {
        let output = self.stored(Kind::Output, node);
        // The item is kept apart, so that no branch copies its router's whole output.
        let in_branches = &self.scopes[..self.scopes.len() - 1];
        let item = self.store.nearest(in_branches, Kind::Item, node);
        match item.and_then(|item| item.value.as_object()) {
            Some(item) => overlaid(item, output, path),
            None => Cow::Borrowed(descend(output, path)),
        }
    }

    fn stored(&self, kind: Kind, name: &str) -> &'a Value {
        self.store.nearest(self.scopes, kind, name).map_or(&NULL, |held| &held.value)
    }

    fn by_name(&self, kind: Kind, path: &[String]) -> Found<'a> {
        let one = |name: &str, rest: &[String]| match kind {
            Kind::Output => self.output(name, rest),
            _ => Cow::Borrowed(descend(self.stored(kind, name), rest)),
        };
        if let [name, rest @ ..] = path {
            return Ok(one(name, rest));
        }
        let entries = self.scopes.iter().flat_map(|scope| self.store.all(scope, kind));
        let mut all = Map::new();
        for name in entries.map(|(name, _)| name).collect::<BTreeSet<_>>() {
            let value = one(name, &[]);
            if !value.is_null() {
                self.spend(name.len() + value::measure(&value)?)?;
                all.insert(name.into(), value.into_owned());
            }
        }
        Ok(Cow::Owned(all.into()))
    }

    fn loop_member(&self, id: LoopId, member: &str, rest: &[String]) -> Found<'a> {
        let name = &self.workflow[id].name;
        Ok(match (member, rest) {
            ("iteration", []) => {
                let state: LoopState = self.store.noted(self.scopes, Kind::Loop, name)?;
                Cow::Owned(state.crossings.into())
            }
            ("max", []) => Cow::Owned(self.loop_cap(id)?.into()),
            ("previous_output", _) => {
                Cow::Borrowed(descend(self.stored(Kind::Previous, name), rest))
            }
            _ => Cow::Borrowed(&NULL),
        })
    }

    /// `None` if nothing caps the loop.
    pub fn loop_cap(&self, id: LoopId) -> Result<Option<u64>, Fault> {
        let cap = match &self.workflow[id].cap {
            Cap::Fixed(cap) => return Ok(Some(*cap)),
            Cap::Unbounded(cap) => return Ok(cap.or(self.run.budget.caps.max_iterations)),
            Cap::Template(template) => self.deeper(INDIRECTION_DEPTH, || self.value_of(template)),
            Cap::Expr(expr) => {
                self.deeper(INDIRECTION_DEPTH, || expr::evaluate(self, expr)).map(Cow::Owned)
            }
        };
        let invalid = |problem: String| {
            let name = &self.workflow[id].name;
            Fault::new(INVALID_LOOP_CAP, format!("the cap of loop `{name}` {problem}"))
        };
        let cap = cap.map_err(|fault| invalid(format!("cannot be read: {}", fault.message)))?;
        let count = cap.as_u64().or_else(|| cap.as_str()?.trim().parse().ok());
        count.map(Some).ok_or_else(|| {
            invalid(format!("must be a whole number, 0 or more, not {}", value::shown(&cap)))
        })
    }

    fn each(&self, id: ForeachId, path: &[String]) -> Found<'a> {
        self.foreach(id, |items, index| {
            let names = ["count", "empty", "first", "index", "item", "last"];
            members(&names, path, |member, rest| {
                Ok(Cow::Owned(match (member, rest) {
                    ("item", _) => descend(items.get(index).unwrap_or(&NULL), rest).clone(),
                    ("index", []) => index.into(),
                    ("count", []) => items.len().into(),
                    ("first", []) => (index == 0).into(),
                    ("last", []) => (index + 1 >= items.len()).into(),
                    ("empty", []) => items.is_empty().into(),
                    _ => Value::Null,
                }))
            })
        })?
    }

    /// Reads a foreach's list, which is empty while it is missing, and its index.
    pub fn foreach<T>(
        &self,
        id: ForeachId,
        read: impl FnOnce(&[Value], usize) -> T,
    ) -> Result<T, Fault> {
        let foreach = &self.workflow[id];
        let index: u32 = self.store.noted(self.scopes, Kind::Each, &foreach.name)?;
        let scene = self.with(Input::OutputOf(self.workflow[foreach.edge].from));
        let list = |items: Option<&[Value]>| read(items.unwrap_or_default(), index as usize);
        self.deeper(INDIRECTION_DEPTH, || scene.list(&foreach.over, list))
            .map_err(|fault| fault.within(format_args!("foreach `{}`", foreach.name)))
    }

    /// Reads a template that must give a list, JSON text of one, or null.
    pub fn list<T>(
        &self,
        over: &Template,
        read: impl FnOnce(Option<&[Value]>) -> T,
    ) -> Result<T, Fault> {
        let given = self.value_of(over)?;
        let parsed = given.as_str().and_then(|text| self.run.parsed(text));
        match parsed.as_deref().unwrap_or(&given) {
            Value::Null => Ok(read(None)),
            Value::Array(items) => Ok(read(Some(items))),
            _ => {
                let message = format!("it needs a list, not {}", value::shown(&given));
                Err(Fault::new(INVALID_COLLECTION, message))
            }
        }
    }

    fn attachment(&self, path: &[String]) -> Option<Value> {
        let [name, member] = path else { return None };
        let file = self.workflow.attachments.get(name)?.default.as_ref()?;
        let path = format!("{}/{}", self.variable("BUNDLE_DIR")?, file.path);
        Some(match member.as_str() {
            "url" => format!("file://{path}").into(),
            "mime" => file.mime.as_str().into(),
            "size" => file.size.into(),
            "sha256" => file.digest.hex().into(),
            _ => path.into(),
        })
    }

    fn run_facts(&self) -> Value {
        let budget = &self.run.budget;
        let seconds = |time: Duration| Value::from(time.as_millis() as f64 / 1000.0);
        let mut facts = object([
            ("id", self.run.id.as_str().into()),
            ("elapsed_seconds", seconds(budget.spent(self.clock).time)),
            ("iterations", self.iterations.into()),
            ("cost_usd", budget.usage.models.known_cost_usd().into()),
            ("tokens", budget.usage.models.tokens().into()),
            ("max_duration_seconds", seconds(budget.duration_max.unwrap_or_default())),
            ("max_iterations", budget.caps.max_iterations.unwrap_or(0).into()),
            ("max_cost_usd", budget.caps.max_cost_usd.unwrap_or(0.0).into()),
            ("max_tokens", budget.caps.max_tokens.unwrap_or(0).into()),
            ("tree_noise", Value::Array(Vec::new())),
        ]);
        value::normalize(&mut facts);
        facts
    }
}

/// One member of a namespace, or for an empty path the object of them all.
fn members<'a>(
    names: &[&str],
    path: &[String],
    member: impl Fn(&str, &[String]) -> Found<'a>,
) -> Found<'a> {
    if let [name, rest @ ..] = path {
        return member(name, rest);
    }
    let all = names.iter().map(|name| Ok((*name, member(name, &[])?.into_owned())));
    Ok(Cow::Owned(object(all.collect::<Result<Vec<_>, Fault>>()?)))
}

pub(super) fn descend<'v>(value: &'v Value, path: &[String]) -> &'v Value {
    path.iter().fold(value, |value, name| value.get(name).unwrap_or(&NULL))
}

fn overlaid<'v>(top: &'v Map<String, Value>, below: &'v Value, path: &[String]) -> Cow<'v, Value> {
    match path {
        [name, rest @ ..] => Cow::Borrowed(match top.get(name) {
            Some(value) => descend(value, rest),
            None => descend(below, path),
        }),
        [] => Cow::Owned(value::overlay(below, top.clone())),
    }
}
