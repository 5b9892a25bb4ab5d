//! The built-in functions. Each one that takes a list reads null as an empty one.

use std::{borrow::Cow, cmp::Ordering, collections::HashSet};

use botferry_lang::plan::{Function, Operator, TermId};
use serde_json::{Map, Value};

use super::{Evaluator, Locals, arithmetic, ordered, owned};
use crate::graph::{
    failure::Fault,
    scene::{Found, Scene},
    value::{self, printed, shown},
};

/// Elements that `map`, `filter` and `reduce` may visit in one evaluation, as the language says.
const VISITS_MAX: usize = 100_000;
/// What an element takes in memory, however short its text is.
const ELEMENT_EFFORT: usize = 64;

impl Evaluator<'_> {
    pub(super) fn call<'v>(
        &'v self,
        function: Function,
        arguments: &[TermId],
        locals: Locals<'_, 'v>,
    ) -> Found<'v> {
        match (function, arguments) {
            (Function::If, &[condition, then, otherwise]) => {
                self.term(if self.holds(condition, locals)? { then } else { otherwise }, locals)
            }
            (Function::Map | Function::Filter, &[list, body]) => {
                self.collect(function, list, body, locals)
            }
            (Function::Reduce, &[list, start, body]) => self.reduce(list, start, body, locals),
            _ => {
                let mut values = Vec::with_capacity(arguments.len());
                for argument in arguments {
                    values.push(self.term(*argument, locals)?);
                }
                Call { scene: self.scene, function }.apply(&values).map(Cow::Owned)
            }
        }
    }

    fn collect<'v>(
        &'v self,
        function: Function,
        list: TermId,
        body: TermId,
        locals: Locals<'_, 'v>,
    ) -> Found<'v> {
        let call = Call { scene: self.scene, function };
        let list = self.term(list, locals)?;
        let mut result = List::default();
        for item in call.items(&list)? {
            self.visit()?;
            let locals = [locals, &[item]].concat();
            if function == Function::Map {
                result.push(self.scene, self.term(body, &locals)?)?;
            } else if self.holds(body, &locals)? {
                result.push(self.scene, Cow::Borrowed(item))?;
            }
        }
        owned(result.items)
    }

    fn reduce<'v>(
        &'v self,
        list: TermId,
        start: TermId,
        body: TermId,
        locals: Locals<'_, 'v>,
    ) -> Found<'v> {
        let call = Call { scene: self.scene, function: Function::Reduce };
        let list = self.term(list, locals)?;
        let mut result = self.term(start, locals)?;
        for item in call.items(&list)? {
            self.visit()?;
            let next = self.own(self.term(body, &[locals, &[&result, item]].concat())?)?;
            result = Cow::Owned(next);
        }
        Ok(result)
    }

    fn visit(&self) -> Result<(), Fault> {
        self.visits.set(self.visits.get() + 1);
        if self.visits.get() > VISITS_MAX {
            return Err(Fault::expression(format!("it visits more than {VISITS_MAX} elements")));
        }
        Ok(())
    }
}

/// A list that refuses to grow past the limits.
#[derive(Default)]
struct List {
    items: Vec<Value>,
    bytes: usize,
}

impl List {
    fn push(&mut self, scene: &Scene, item: Cow<Value>) -> Result<(), Fault> {
        let bytes = value::measure(&item)?;
        self.bytes = value::within_limit(self.bytes + bytes + 1)?;
        scene.spend(bytes + ELEMENT_EFFORT)?;
        self.items.push(item.into_owned());
        Ok(())
    }
}

struct Call<'a> {
    scene: &'a Scene<'a>,
    function: Function,
}

impl Call<'_> {
    fn apply(&self, arguments: &[Cow<Value>]) -> Result<Value, Fault> {
        let first = &*arguments[0];
        match (self.function, &arguments[1..]) {
            (Function::Length, _) => self.length(first),
            (Function::Concat, _) => {
                let lists = arguments.iter().map(|list| self.items(list));
                self.copy(lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten())
            }
            (Function::Unique, _) => {
                let mut seen = HashSet::new();
                self.copy(self.read(first)?.iter().filter(|item| seen.insert(identity(item))))
            }
            (Function::Contains, [sought]) => {
                self.scene.spend(value::measure(sought)?)?;
                let sought = identity(sought);
                Ok(self.read(first)?.iter().any(|item| identity(item) == sought).into())
            }
            (Function::Join, [separator]) => self.join(first, separator),
            (Function::Tail, [count]) => {
                let items = self.items(first)?;
                let count = self.whole(count)?.clamp(0, items.len() as i64) as usize;
                self.copy(&items[items.len() - count..])
            }
            (Function::Slice, [from, to]) => self.slice(first, from, to),
            (Function::Sort, _) => self.sort(first),
            (Function::Keys, _) => {
                let keys = self.fields(first)?.map(|(key, _)| key.as_str().into());
                self.copy(&keys.collect::<Vec<Value>>())
            }
            (Function::Values, _) => self.copy(self.fields(first)?.map(|(_, value)| value)),
            (Function::Flatten, _) => self.copy(self.read(first)?.iter().flat_map(spread)),
            (Function::Sum, _) => self.read(first)?.iter().try_fold(0.into(), |sum, item| {
                item.as_number().ok_or_else(|| self.needs("numbers", item))?;
                arithmetic::apply(&sum, Operator::Add, item)
            }),
            (Function::Min, _) => self.extreme(arguments, Ordering::Less),
            (Function::Max, _) => self.extreme(arguments, Ordering::Greater),
            (Function::Floor, _) => self.rounded(first, f64::floor),
            (Function::Round, _) => self.rounded(first, f64::round),
            _ => unreachable!("a plan's calls fit their function's arity"),
        }
    }

    fn needs(&self, what: &str, given: &Value) -> Fault {
        Fault::expression(format!("`{}` needs {what}, not {}", self.function.name(), shown(given)))
    }

    fn items<'v>(&self, list: &'v Value) -> Result<&'v [Value], Fault> {
        match list {
            Value::Null => Ok(&[]),
            Value::Array(items) => Ok(items),
            other => Err(self.needs("a list", other)),
        }
    }

    /// The items of a list that is about to be read in full.
    fn read<'v>(&self, list: &'v Value) -> Result<&'v [Value], Fault> {
        self.scene.spend(value::measure(list)?)?;
        self.items(list)
    }

    fn fields<'v>(
        &self,
        object: &'v Value,
    ) -> Result<impl Iterator<Item = (&'v String, &'v Value)>, Fault> {
        match object {
            Value::Null | Value::Object(_) => {
                Ok(object.as_object().into_iter().flat_map(Map::iter))
            }
            other => Err(self.needs("an object", other)),
        }
    }

    fn whole(&self, number: &Value) -> Result<i64, Fault> {
        number.as_i64().ok_or_else(|| self.needs("a whole number", number))
    }

    fn copy<'v>(&self, items: impl IntoIterator<Item = &'v Value>) -> Result<Value, Fault> {
        let mut list = List::default();
        items.into_iter().try_for_each(|item| list.push(self.scene, Cow::Borrowed(item)))?;
        Ok(list.items.into())
    }

    fn length(&self, value: &Value) -> Result<Value, Fault> {
        Ok(Value::from(match value {
            Value::Null => 0,
            Value::String(text) => text.len(),
            Value::Array(items) => items.len(),
            Value::Object(fields) => fields.len(),
            other => return Err(self.needs("a list, an object or a string", other)),
        }))
    }

    fn join(&self, list: &Value, separator: &Value) -> Result<Value, Fault> {
        let separator = separator.as_str().ok_or_else(|| self.needs("a string", separator))?;
        let items: Vec<_> = self.read(list)?.iter().map(printed).collect();
        let between = separator.len().saturating_mul(items.len().saturating_sub(1));
        let bytes = items.iter().fold(between, |bytes, item| bytes.saturating_add(item.len()));
        self.scene.spend(value::within_limit(bytes)?)?;
        Ok(items.join(separator).into())
    }

    fn slice(&self, list: &Value, from: &Value, to: &Value) -> Result<Value, Fault> {
        let items = self.items(list)?;
        let length = items.len() as i64;
        let position =
            |bound: i64| (if bound < 0 { bound + length } else { bound }).clamp(0, length);
        let (from, to) = (position(self.whole(from)?), position(self.whole(to)?));
        self.copy(&items[from as usize..to.max(from) as usize])
    }

    fn sort(&self, list: &Value) -> Result<Value, Fault> {
        let mut items: Vec<_> = self.items(list)?.iter().collect();
        items.windows(2).try_for_each(|pair| ordered(pair[0], pair[1]).map(drop))?;
        items.sort_by(|left, right| value::order(left, right).unwrap_or(Ordering::Equal));
        self.copy(items)
    }

    fn extreme(&self, arguments: &[Cow<Value>], wanted: Ordering) -> Result<Value, Fault> {
        let candidates: Vec<&Value> = match arguments {
            [list] if list.is_array() || list.is_null() => self.read(list)?.iter().collect(),
            several => several.iter().map(|value| &**value).collect(),
        };
        let Some(&(mut best)) = candidates.first() else { return Ok(Value::Null) };
        for candidate in candidates {
            self.scene.spend(value::measure(candidate)?)?;
            if ordered(candidate, best)? == wanted {
                best = candidate;
            }
        }
        Ok(best.clone())
    }

    fn rounded(&self, number: &Value, round: fn(f64) -> f64) -> Result<Value, Fault> {
        let float = number.as_f64().ok_or_else(|| self.needs("a number", number))?;
        let whole = if number.is_f64() { arithmetic::float(round(float))? } else { number.clone() };
        if whole.is_f64() { Err(arithmetic::overflow()) } else { Ok(whole) }
    }
}

/// What `unique` and `contains` compare: the printed form, so that 2 matches "2".
fn identity(value: &Value) -> Option<Cow<'_, str>> {
    (!value.is_null()).then(|| printed(value))
}

fn spread(item: &Value) -> &[Value] {
    item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice)
}
