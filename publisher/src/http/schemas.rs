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

/// Makes each variant of a choice a schema of its own, such as `Event_run_queued`, with a copy of
/// the fields that stood beside the choice. Generators would ignore those.
pub fn split_variants(name: &str, schema: &mut Value) -> Vec<(String, Value)> {
    let mut split = Vec::new();
    let Some(schema) = schema.as_object_mut().filter(|schema| schema.contains_key("oneOf")) else {
        return split;
    };
    let [fields, required, _] =
        ["properties", "required", "type"].map(|it| schema.shift_remove(it));
    for variant in schema["oneOf"].as_array_mut().into_iter().flatten() {
        let mut own = variant.get("properties").and_then(Value::as_object).into_iter().flatten();
        let tag = own.find_map(|(_, field)| field["const"].as_str());
        let Some(tag) = tag.or(variant.pointer("/required/0").and_then(Value::as_str)) else {
            continue;
        };
        let name = format!("{name}_{tag}");
        for (name, field) in fields.iter().filter_map(Value::as_object).flatten() {
            variant["properties"][name] = field.clone();
        }
        let lists = required.iter().chain(variant.get("required")).filter_map(Value::as_array);
        variant["required"] = lists.flatten().cloned().collect();
        let reference = json!({"$ref": format!("#/components/schemas/{name}")});
        split.push((name, std::mem::replace(variant, reference)));
    }
    split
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
