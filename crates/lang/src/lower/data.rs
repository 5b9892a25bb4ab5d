//! Lowers the declarations of data: vars, schemas, presets, attachments, resources and the budget.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value as Json;

use super::{
    Lowering, What,
    properties::{Properties, literal},
    shapes,
};
use crate::{
    code::Code,
    limits::{PATTERNS_MAX, VALUE_DEPTH_MAX},
    plan::{
        Attachment, Budget, Field, Preset, Resource, Schema, Timeout, Type, Var, compile_pattern,
        parse_duration,
    },
    syntax::{Declaration, Entry, Kind, Value},
    text::{Span, Text},
};

impl<'a> Lowering<'a, '_> {
    pub(super) fn data(&mut self, workflow: &mut Properties<'a>) {
        for entry in self.merged(Kind::Vars).into_iter().chain(workflow.block("vars")) {
            let var = self.var(entry);
            self.workflow.vars.insert(entry.name().into(), var);
        }
        for entry in self.merged(Kind::Attachments).into_iter().chain(workflow.block("attachments"))
        {
            let attachment = self.attachment(entry);
            self.workflow.attachments.insert(entry.name().into(), attachment);
        }
        for declaration in self.declarations(Kind::Schema) {
            self.schema(declaration);
        }
        for entry in workflow.block("resources") {
            let resource = self.resource(entry);
            self.workflow.resources.insert(entry.name().into(), resource);
        }
        self.secrets();
        self.budget(workflow);
    }

    /// The entries of all top-level blocks of a kind. Within a file, a repeated one overwrites.
    pub(super) fn merged(&mut self, kind: Kind) -> Vec<&'a Entry> {
        let entries: Vec<_> = self.declarations(kind).flat_map(|block| &block.entries).collect();
        let mut files = HashMap::new();
        for entry in &entries {
            let file = entry.key.span.file;
            if files.insert(entry.name(), file) != Some(file) {
                self.declare(kind, &entry.key);
            }
        }
        entries
    }

    fn bad_value(&mut self, span: Span, message: impl std::fmt::Display) {
        self.report.add(Code::BadValue, span, message);
    }

    /// What a var and a schema's field have in common. A bad type is taken as `json`.
    fn typed(&mut self, entry: &Entry, is_var: bool) -> Var {
        let mut var = Var { ty: Type::Json, default: None, choices: Vec::new(), matching: None };
        let written = entry.value.scalar().map(|text| Json::from(text.as_str()));
        match written.and_then(|name| serde_json::from_value(name).ok()) {
            Some(ty) if ty != Type::File || !is_var => var.ty = ty,
            _ if matches!(entry.value, Value::Broken) => {}
            _ => {
                let types = "`string`, `bool`, `int`, `float`, `json` or `string[]`";
                self.bad_value(
                    entry.span(),
                    format_args!("`{}` needs a type: {types}", entry.name()),
                );
            }
        }
        if let Some(child) = entry.children.first() {
            let message = format_args!("the line is indented below `{}`", entry.name());
            self.report.add(Code::Indentation, child.key.span, message);
        }
        for (name, values) in entry.suffix.iter().flat_map(|suffix| &suffix.constraints) {
            match (name.as_str(), values.as_slice()) {
                _ if is_var && var.ty != Type::String => {
                    self.bad_value(name.span, "only a `string` var takes a constraint");
                }
                ("enum", _) => var.choices = values.iter().map(|text| text.text.clone()).collect(),
                ("matching", [pattern]) if is_var => var.matching = self.pattern(pattern),
                _ => self.bad_value(
                    name.span,
                    r#"a constraint is `[enum: "a", "b"]` or, on a var, `[matching: "regex"]`"#,
                ),
            }
        }
        var
    }

    fn pattern(&mut self, pattern: &Text) -> Option<String> {
        self.count_pattern(pattern.span)?;
        if let Err(error) = compile_pattern(pattern.as_str()) {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            self.bad_value(pattern.span, format_args!("bad regular expression: {cause}"));
            return None;
        }
        Some(pattern.text.clone())
    }

    fn count_pattern(&mut self, span: Span) -> Option<()> {
        self.collection.patterns += 1;
        if self.collection.patterns == PATTERNS_MAX + 1 {
            let message =
                format_args!("over {PATTERNS_MAX} patterns and values to match with them");
            self.report.add(Code::LimitExceeded, span, message);
        }
        (self.collection.patterns <= PATTERNS_MAX).then_some(())
    }

    fn var(&mut self, entry: &Entry) -> Var {
        let mut var = self.typed(entry, true);
        if let Some(default) = entry.suffix.as_ref().and_then(|suffix| suffix.default.as_ref()) {
            let span = default.scalar().unwrap_or(&entry.key).span;
            var.default = self.fit(entry.name(), &var, written_value(default), span);
        }
        var
    }

    /// Gives a default or a preset's value the type of its var.
    fn fit(&mut self, name: &str, var: &Var, value: Option<Json>, span: Span) -> Option<Json> {
        let mut value = match value {
            Some(Json::String(text)) if matches!(var.ty, Type::Json | Type::StringList) => {
                var.ty.from_text(&text)
            }
            Some(Json::Number(number)) if var.ty == Type::Int => number.as_i64().map(Json::from),
            value => value,
        };
        let checked = match &mut value {
            None => Err(format!("of type {}", var.ty)),
            Some(value) if depth(value) > VALUE_DEPTH_MAX => {
                Err(format!("nested at most {VALUE_DEPTH_MAX} deep"))
            }
            // What `$X` expands to is not known yet.
            Some(Json::String(text)) if var.ty == Type::String && text.contains('$') => Ok(()),
            Some(_) if var.matching.is_some() && self.count_pattern(span).is_none() => Ok(()),
            Some(value) => {
                value.sort_all_objects();
                var.check(value)
            }
        };
        if let Err(rule) = &checked {
            self.bad_value(span, format_args!("the value of `{name}` must be {rule}"));
        }
        let value = checked.ok().and(value)?;
        self.note_memory_directory(&value.to_string(), span);
        Some(value)
    }

    fn schema(&mut self, declaration: &'a Declaration) {
        let (mut schema, mut types) = (Schema::default(), HashMap::new());
        for entry in &declaration.entries {
            let (name, Var { ty, choices, .. }) = (entry.name(), self.typed(entry, false));
            if entry.suffix.as_ref().is_some_and(|suffix| suffix.default.is_some()) {
                self.bad_value(entry.span(), "a schema's field has no default");
            }
            if types.insert(name, ty).is_some() {
                let message = format_args!("the schema has `{name}` twice");
                self.report.add(Code::Duplicate, entry.key.span, message);
            }
            if ty == Type::File {
                self.schemas_with_files.insert(declaration.name.as_str());
            }
            schema.fields.push(Field { name: name.into(), ty, choices });
        }
        self.fields.insert(declaration.name.as_str(), types);
        self.workflow.schemas.insert(declaration.name.text.clone(), schema);
    }

    fn attachment(&mut self, entry: &'a Entry) -> Attachment {
        let kind = entry.value.scalar().map(Text::as_str);
        if !matches!(kind, Some("file" | "image")) && !matches!(entry.value, Value::Broken) {
            self.bad_value(entry.span(), "an attachment is a `file` or an `image`");
        }
        let mut properties = self.properties(entry.name(), &entry.children, shapes::ATTACHMENT);
        Attachment {
            image: kind == Some("image"),
            required: properties.flag("required"),
            accept_mime: properties.value("accept_mime").unwrap_or_default(),
            default: self.unit.bundle.attachments.get(entry.name()).cloned(),
        }
    }

    fn resource(&mut self, entry: &Entry) -> Resource {
        let members: Vec<_> = entry.value.items().map(|member| member.text.clone()).collect();
        match (&entry.value, literal(&entry.value).and_then(|count| count.as_u64())) {
            (Value::Number(_), Some(slots @ 1..)) => return Resource::Slots(slots),
            (Value::List(items), _) if !items.is_empty() && items.len() == members.len() => {}
            (Value::Broken, _) => {}
            _ => self
                .bad_value(entry.span(), "a resource is a count of 1 or more, or a list of names"),
        }
        Resource::Members(members)
    }

    fn budget(&mut self, workflow: &mut Properties<'a>) {
        let mut budget = self.properties("budget", workflow.block("budget"), shapes::BUDGET);
        let mut cap = |name| budget.value::<u64>(name).filter(|&cap| cap > 0);
        self.workflow.budget = Budget {
            max_parallel_branches: cap("max_parallel_branches"),
            max_iterations: cap("max_iterations"),
            max_tokens: cap("max_tokens"),
            warn_tokens: cap("warn_tokens"),
            max_cost_usd: budget.value("max_cost_usd").filter(|&cap| cap > 0.0),
            max_duration: budget.text("max_duration").and_then(|text| self.optional_timeout(text)),
            loop_guard_off: workflow.text("loop_budget_guard").is_some_and(|s| s.as_str() == "off"),
        };
    }

    /// A duration of which none, or zero, means no limit.
    pub(super) fn optional_timeout(&mut self, text: &Text) -> Option<Timeout> {
        let timeout = (!text.text.is_empty()).then(|| self.timeout(text));
        timeout.filter(|timeout| *timeout != Timeout::Millis(0))
    }

    pub(super) fn timeout(&mut self, text: &Text) -> Timeout {
        if text.text.contains('$') {
            return Timeout::Expand(text.text.clone());
        }
        let millis = parse_duration(text.as_str()).map(|span| span.as_nanos().div_ceil(1_000_000));
        Timeout::Millis(millis.and_then(|millis| millis.try_into().ok()).unwrap_or_else(|| {
            let message =
                format_args!("`{}` is not a duration such as `90s` or `1h30m`", text.text);
            self.bad_value(text.span, message);
            0
        }))
    }

    /// A var's type and constraints, to check a preset's value against.
    fn rules_of(&mut self, name: &str) -> Option<Var> {
        let Var { ty, choices, matching, .. } = self.workflow.vars.get(name)?;
        let mut rules = Var { ty: *ty, default: None, choices: Vec::new(), matching: None };
        let mut texts = choices.iter().chain(matching);
        if texts.all(|text| self.report.spend(text.len() + 1, self.unit.file.at(0))) {
            (rules.choices, rules.matching) = (choices.clone(), matching.clone());
        }
        Some(rules)
    }

    pub(super) fn presets(&mut self) {
        for entry in self.merged(Kind::Presets) {
            super::properties::json(entry, shapes::Shape::Entries, self.report);
            let mut vars = BTreeMap::new();
            for item in entry.block().iter().filter(|item| !matches!(item.value, Value::Broken)) {
                let name = item.name();
                let Some(var) = self.rules_of(name) else {
                    self.unknown(Code::UnknownVar, What::Var, name, item.key.span);
                    continue;
                };
                let value = self.fit(name, &var, written_value(&item.value), item.span());
                vars.extend(value.map(|value| (name.into(), value)));
            }
            self.workflow.presets.insert(entry.name().into(), Preset { vars, ..Preset::default() });
        }
        // A bundle's presets are written for its `main.bot`, and offered to its other workflows.
        let is_main = self.workflow.path == format!("{}/main.bot", self.workflow.bundle_dir);
        for file in &self.unit.bundle.presets {
            let mut vars = BTreeMap::new();
            if !self.report.spend(self.report.files.text(file.file).len(), file.body.span) {
                return;
            }
            for &(ref name, ref value, span) in &file.vars {
                let Some(var) = self.rules_of(name) else {
                    if is_main {
                        self.unknown(Code::UndeclaredVar, What::Var, name, span);
                    }
                    continue;
                };
                // As with a launch value, YAML's idea of a scalar's type does not count.
                let value = match value {
                    Json::String(text) => var.ty.from_text(text),
                    Json::Bool(_) | Json::Number(_) => var.ty.from_text(&value.to_string()),
                    _ => Some(value.clone()),
                };
                if is_main || value.as_ref().is_some_and(|value| var.ty.holds(value)) {
                    vars.extend(self.fit(name, &var, value, span).map(|v| (name.clone(), v)));
                }
            }
            let focus = (!file.body.text.is_empty()).then(|| self.focus(&file.body));
            let preset = Preset { vars, focus, skills: file.skills.clone() };
            self.workflow.presets.insert(file.name.clone(), preset);
        }
    }
}

/// A literal, or a list of them.
fn written_value(value: &Value) -> Option<Json> {
    match value {
        Value::List(items) => items.iter().map(literal).collect(),
        value => literal(value),
    }
}

/// The JSON and YAML parsers bound this recursion.
fn depth(value: &Json) -> usize {
    match value {
        Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Json::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
