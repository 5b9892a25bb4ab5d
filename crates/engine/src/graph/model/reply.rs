//! The shape of a model's answer: how it is asked for, found in a reply and checked.

use botferry_lang::plan::{Field, Type};
use serde_json::{Map, Value, json};

use crate::graph::{
    failure::Fault,
    inputs::{constraint, misfit},
    value,
};

pub(super) const ANSWER_KEY: &str = "answer";
pub(super) const COMMAND_KEY: &str = "command";
pub(super) const ESCALATION_KEY: &str = "needs_human_input";
pub(super) const QUESTION_KEY: &str = "_question";

/// Fences that are tried, from the end of a reply. Each try may read all the rest of it.
const FENCES_TRIED_MAX: usize = 16;

/// Fields keep their order, since a model writes them in it.
pub(super) fn schema(fields: &[Field]) -> Value {
    let property = |field: &Field| {
        let mut text = json!({"type": "string"});
        if !field.choices.is_empty() {
            text["enum"] = field.choices.clone().into();
        }
        let shape = match field.ty {
            Type::String | Type::File => text,
            Type::StringList => json!({"type": "array", "items": text}),
            Type::Bool => json!({"type": "boolean"}),
            Type::Int => json!({"type": "integer"}),
            Type::Float => json!({"type": "number"}),
            Type::Json => json!({}),
        };
        (field.name.clone(), shape)
    };
    json!({
        "type": "object",
        "properties": fields.iter().map(property).collect::<Map<_, _>>(),
        "required": fields.iter().map(|field| &field.name).collect::<Vec<_>>(),
        "additionalProperties": false,
    })
}

/// The structured result, else the text as an object, else its last fenced object.
pub(super) fn object(
    structured: Option<Value>,
    text: &str,
) -> Result<Option<Map<String, Value>>, Fault> {
    let fenced = text.rmatch_indices("```").take(FENCES_TRIED_MAX).filter_map(|(at, fence)| {
        let inside = text[at + fence.len()..].trim_start_matches(char::is_alphanumeric);
        // Read as a stream, because a string in the object may hold a fence of its own.
        serde_json::Deserializer::from_str(inside).into_iter::<Value>().next()?.ok()
    });
    let whole = std::iter::once_with(|| serde_json::from_str(text).ok()).flatten();
    let Some(mut found) = structured.into_iter().chain(whole).chain(fenced).find(Value::is_object)
    else {
        return Ok(None);
    };
    value::measure(&found)?;
    value::normalize(&mut found);
    Ok(found.as_object_mut().map(std::mem::take))
}

/// Says all that is wrong. Keys that the schema does not have pass.
pub(super) fn check(
    fields: &[Field],
    object: Option<&Map<String, Value>>,
    text: &str,
) -> Result<(), String> {
    let Some(object) = object else {
        return Err(format!("{:?} is not a JSON object", value::clipped(text.trim())));
    };
    let problem = |Field { name, ty, choices }: &Field| {
        let Some(given) = object.get(name).filter(|given| !given.is_null()) else {
            return Some(format!("`{name}` is missing"));
        };
        if let Err(expected) = constraint(*ty, choices).check(given) {
            return Some(format!("`{name}` must be {expected}, not {}", misfit(*ty, given)));
        }
        let items = given.as_array().filter(|_| *ty == Type::StringList && !choices.is_empty())?;
        let is_choice = |item: &Value| choices.iter().any(|choice| item == choice);
        (items.is_empty() || !items.iter().all(is_choice))
            .then(|| format!("`{name}` must list one or more of {choices:?}"))
    };
    let problems: Vec<_> = fields.iter().filter_map(problem).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
}

/// `lost` is the faulty answer, if no conversation holds it.
pub(super) fn repair_request(problem: &str, lost: Option<&str>) -> String {
    let quoted = lost.map(|text| format!("\n\nYour answer was:\n{text}")).unwrap_or_default();
    format!(
        "Your answer does not fit the schema: {problem}. Give it again as one JSON object that \
         does, and do no more work.{quoted}"
    )
}

/// The answer of a node that was skipped.
pub(super) fn blank(fields: &[Field]) -> Map<String, Value> {
    let zero = |ty| match ty {
        Type::String | Type::File => json!(""),
        Type::Bool => json!(false),
        Type::Int | Type::Float => json!(0),
        Type::StringList => json!([]),
        Type::Json => Value::Null,
    };
    fields.iter().map(|field| (field.name.clone(), zero(field.ty))).collect()
}
