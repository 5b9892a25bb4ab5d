//! Rewrites of derived schemas, which keep their meaning and give generated clients better types.

use schemars::Schema;
use serde_json::{Value, json};

/// An enum whose variants have comments is derived as a choice among constants.
pub fn join_constants(schema: &mut Schema) {
    let Some(variants) = schema.get("oneOf").and_then(Value::as_array) else { return };
    let names = |variant: &Value| match (&variant["const"], &variant["enum"]) {
        (name @ Value::String(_), _) => Some(vec![name.clone()]),
        (_, names) => names.as_array().cloned(),
    };
    let Some(names) = variants.iter().map(names).collect::<Option<Vec<_>>>() else { return };
    schema.remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("enum".into(), names.concat().into());
}

/// Generators ignore the fields that stand beside a choice, so each variant gets a copy. One with a
/// tag is named after it.
pub fn spread_fields(name: &str, schema: &mut Value) {
    let Some(schema) = schema.as_object_mut().filter(|schema| schema.contains_key("oneOf")) else {
        return;
    };
    let [fields, required] = ["properties", "required"].map(|key| schema.shift_remove(key));
    if fields.is_some() {
        schema.shift_remove("type");
    }
    for variant in schema["oneOf"].as_array_mut().into_iter().flatten() {
        let mut own = variant.get("properties").and_then(Value::as_object).into_iter().flatten();
        if let Some(tag) = own.find_map(|(_, field)| field["const"].as_str()) {
            variant["title"] = format!("{name} {}", tag.replace('_', " ")).into();
        }
        for (name, field) in fields.iter().filter_map(Value::as_object).flatten() {
            variant["properties"][name] = field.clone();
        }
        if let Some(common) = &required {
            let lists = [common, &variant["required"]];
            let all: Vec<_> = lists.into_iter().filter_map(Value::as_array).flatten().collect();
            variant["required"] = json!(all);
        }
    }
}

/// A query has no null: a parameter is left out instead.
pub fn without_null(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(inner) = schema.pointer("/anyOf/0").filter(|_| schema["anyOf"][1]["type"] == "null")
    {
        return inner.clone();
    }
    if schema["type"][1] == "null" {
        schema["type"] = schema["type"][0].take();
    }
    schema
}
