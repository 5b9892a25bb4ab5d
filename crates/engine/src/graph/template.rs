//! Renders templates as values and as text. Substituted text is never scanned again.

use std::borrow::Cow;

use botferry_lang::plan::{Mapping, Part, Reference, Root, Template};
use serde_json::{Map, Value};

use super::{
    failure::Fault,
    scene::{Found, Scene},
    value,
};

impl<'a> Scene<'a> {
    /// A lone reference keeps its type; anything else is text.
    pub fn value_of(&self, template: &Template) -> Found<'a> {
        match template.lone_reference() {
            Some(reference) => self.look_up(reference),
            None => Ok(Cow::Owned(self.text_of(template)?.into())),
        }
    }

    pub fn text_of(&self, template: &Template) -> Result<String, Fault> {
        self.render(template, value::printed, false)
    }

    /// Text for a model, in which a missing input, output or artifact leaves its braces.
    pub fn prompt(&self, template: &Template) -> Result<String, Fault> {
        self.render(template, value::printed, true)
    }

    /// Text for a person to read.
    pub fn instructions(&self, template: &Template) -> Result<String, Fault> {
        self.render(template, readable, false)
    }

    /// Evaluates `with` blocks in order. Later keys win.
    pub fn mapped<'m>(
        blocks: impl IntoIterator<Item = (Self, &'m Mapping)>,
    ) -> Result<Map<String, Value>, Fault> {
        let mut fields = Map::new();
        let mut bytes = 0;
        for (scene, mapping) in blocks {
            for (key, template) in mapping {
                if let Some(old) = fields.get(key) {
                    bytes -= value::measure(old)?;
                }
                let found = scene.value_of(template)?;
                let size = value::measure(&found)?;
                scene.spend(size)?;
                bytes = value::within_limit(bytes + size)?;
                fields.insert(key.clone(), found.into_owned());
            }
        }
        fields.sort_keys();
        Ok(fields)
    }

    fn render(
        &self,
        template: &Template,
        print: fn(&Value) -> Cow<'_, str>,
        keeps_braces: bool,
    ) -> Result<String, Fault> {
        let mut text = String::new();
        for part in &template.parts {
            let before = text.len();
            match part {
                Part::Text(literal) => text.push_str(literal),
                Part::Slot(slot) => match &*self.look_up(&slot.reference)? {
                    Value::Null if keeps_braces && self.lacks(&slot.reference)? => {
                        text.push_str(&slot.written);
                    }
                    found => text.push_str(&print(found)),
                },
            }
            self.spend(value::within_limit(text.len())? - before)?;
        }
        Ok(text)
    }

    /// Whether a reference that gives null names nothing at all.
    fn lacks(&self, Reference { root, path }: &Reference) -> Result<bool, Fault> {
        if !matches!(root, Root::Input | Root::Output(_) | Root::Outputs | Root::Artifacts) {
            return Ok(false);
        }
        let Some((name, above)) = path.split_last() else { return Ok(true) };
        let above = self.look_up(&Reference { root: *root, path: above.into() })?;
        if let Cow::Owned(copy) = &above {
            self.spend(value::measure(copy)?)?;
        }
        Ok(above.get(name).is_none())
    }
}

/// A flat list as `- item` lines, and any other structure as fenced JSON.
fn readable(value: &Value) -> Cow<'_, str> {
    let scalar = |item: &Value| !item.is_array() && !item.is_object();
    match value {
        Value::Array(items) if items.iter().all(scalar) => {
            let lines = items.iter().map(|item| format!("- {}", value::printed(item)));
            lines.collect::<Vec<_>>().join("\n").into()
        }
        Value::Array(_) | Value::Object(_) => format!("```json\n{value:#}\n```").into(),
        _ => value::printed(value),
    }
}
