//! Checks what people supply: a launch's vars, preset and budget, and the answers to a question.
//!
//! Checking its own result changes nothing, so a resume can check stored inputs against a new plan.

use botferry_lang::{
    Plan,
    plan::{Budget, Preset, Timeout, Type, Var, Workflow, parse_duration},
    saved::composed,
};
use botferry_types::{Coded, nearest};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{AnswerField, Inputs, Question, value};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InputError {
    #[error("the bot has no var {name:?}")]
    UnknownVar { name: String, declared: Vec<String> },
    #[error("var `{name}` must be {expected}, not {given}")]
    InvalidVar { name: String, expected: String, given: String },
    #[error("the bot has no preset {name:?}")]
    UnknownPreset { name: String, declared: Vec<String> },
    #[error("attachment `{name}` is required, and the bundle has no file for it")]
    MissingAttachment { name: String },
    #[error("a budget has no key {name:?}")]
    UnknownBudgetKey { name: String },
    #[error("budget `{name}` must be {expected}, not {given}")]
    InvalidBudget { name: String, expected: String, given: String },
    #[error("`{node}` needs at least one answer")]
    NoAnswer { node: String },
    #[error("`{node}` does not ask for {name:?}")]
    UnknownAnswer { node: String, name: String, declared: Vec<String> },
    /// Every field that is mistyped or missing, and the names of the latter.
    #[error("{}", problems.join("; "))]
    InvalidAnswers { problems: Vec<String>, missing: Vec<String> },
    #[error("the rehearsal's script {problem}")]
    InvalidRehearsal { problem: String },
    #[error("the {what} are {excess}")]
    TooLarge { what: &'static str, excess: value::Excess },
}

impl Coded for InputError {
    fn code(&self) -> &'static str {
        match self {
            Self::UnknownVar { .. } => "unknown_var",
            Self::InvalidVar { .. } => "invalid_var",
            Self::UnknownPreset { .. } => "unknown_preset",
            Self::MissingAttachment { .. } => "missing_attachment",
            Self::UnknownBudgetKey { .. } | Self::InvalidBudget { .. } => "invalid_budget",
            Self::NoAnswer { .. } | Self::UnknownAnswer { .. } | Self::InvalidAnswers { .. } => {
                "invalid_answer"
            }
            Self::InvalidRehearsal { .. } => "invalid_rehearsal",
            Self::TooLarge { .. } => "value_too_large",
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::UnknownVar { name, declared }
            | Self::UnknownPreset { name, declared }
            | Self::UnknownAnswer { name, declared, .. } => Some(match nearest(name, declared) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if declared.is_empty() => "it declares none".into(),
                None => format!("it declares {}", declared.join(", ")),
            }),
            Self::MissingAttachment { .. } => Some(
                "put one in attachments/, and name it under `attachments` in manifest.yaml".into(),
            ),
            Self::UnknownBudgetKey { .. } => Some(format!("the keys are {BUDGET_KEYS}")),
            Self::NoAnswer { .. } => Some("add `--answer NAME=VALUE`".into()),
            Self::InvalidAnswers { missing, .. } if !missing.is_empty() => {
                Some(format!("add `--answer {}=VALUE`", missing.join("=VALUE --answer ")))
            }
            _ => None,
        }
    }
}

const BUDGET_KEYS: &str =
    "max_duration, max_iterations, max_parallel_branches, max_tokens, warn_tokens and max_cost_usd";

/// Checks a launch's choices against the entry's workflow. Values may be text or typed JSON.
pub fn bind_inputs(plan: &Plan, inputs: Inputs) -> Result<Inputs, InputError> {
    let Inputs { vars, preset, mut budget, rehearsal } = inputs;
    rehearsal.as_ref().map(|script| script.check(plan)).transpose()?;
    let workflow = plan.entry_workflow();
    let preset = preset.map(|name| composed(&name).into_owned());
    let vars: Map<_, _> =
        vars.into_iter().map(|(name, value)| (composed(&name).into_owned(), value)).collect();
    preset.as_ref().map(|name| preset_named(workflow, name)).transpose()?;
    let mut attachments = plan.workflows.iter().flat_map(|workflow| &workflow.attachments);
    if let Some((name, _)) = attachments.find(|(_, file)| file.required && file.default.is_none()) {
        return Err(InputError::MissingAttachment { name: name.clone() });
    }
    budget.sort_keys();
    override_budget(&mut Budget::default(), &budget)?;
    let converted = convert_vars(workflow, vars.clone())?;
    Ok(Inputs { vars: for_storage(vars, converted), preset, budget, rehearsal })
}

/// The caps that are in force when these are laid over a workflow's own.
pub fn effective_budget(
    workflow: &Workflow,
    asked: &Map<String, Value>,
) -> Result<Map<String, Value>, InputError> {
    let mut caps = workflow.budget.clone();
    override_budget(&mut caps, asked)?;
    Ok(serde_json::to_value(caps).and_then(serde_json::from_value).expect("caps are an object"))
}

/// Checks answers against the fields that a question lists. Without fields, any answer passes.
pub fn check_answer(
    question: &Question,
    values: Map<String, Value>,
) -> Result<Map<String, Value>, InputError> {
    let converted = convert_answer(&question.node, &question.fields, values.clone())?;
    Ok(for_storage(values, converted))
}

/// Text that converts to text is stored as given: the `json` text `"5"` must not become 5 later.
fn for_storage(given: Map<String, Value>, mut converted: Map<String, Value>) -> Map<String, Value> {
    converted.extend(
        given
            .into_iter()
            .filter(|(name, _)| converted.get(name).is_some_and(Value::is_string))
            .collect::<Vec<_>>(),
    );
    converted
}

pub(super) fn preset_named<'w>(
    workflow: &'w Workflow,
    name: &str,
) -> Result<&'w Preset, InputError> {
    workflow.presets.get(name).ok_or_else(|| InputError::UnknownPreset {
        name: value::clipped(name),
        declared: workflow.presets.keys().cloned().collect(),
    })
}

pub(super) fn convert_vars(
    workflow: &Workflow,
    vars: Map<String, Value>,
) -> Result<Map<String, Value>, InputError> {
    convert_all("vars", vars, |name, given| {
        let Some(var) = workflow.vars.get(name) else {
            let declared = workflow.vars.keys().cloned().collect();
            return Err(InputError::UnknownVar { name: value::clipped(name), declared });
        };
        if let (Type::Json | Type::StringList, Some(text)) = (var.ty, given.as_str()) {
            value::check_items(text.as_bytes())
                .map_err(|excess| InputError::TooLarge { what: "vars", excess })?;
        }
        convert(var, given).map_err(|(expected, given)| InputError::InvalidVar {
            name: name.into(),
            expected,
            given,
        })
    })
}

pub(super) fn convert_answer(
    node: &str,
    fields: &[AnswerField],
    values: Map<String, Value>,
) -> Result<Map<String, Value>, InputError> {
    let mut problems = Vec::new();
    let answers = convert_all("answers", values, |name, given| {
        if fields.is_empty() {
            return Ok(given);
        }
        let Some(field) = fields.iter().find(|field| field.name == name) else {
            let declared = fields.iter().map(|field| field.name.clone()).collect();
            let name = value::clipped(name);
            return Err(InputError::UnknownAnswer { node: node.into(), name, declared });
        };
        let ty = Type::deserialize(Value::from(field.type_name.as_str())).unwrap_or(Type::Json);
        Ok(convert(&constraint(ty, &field.choices), given).unwrap_or_else(|(expected, given)| {
            problems.push(format!("answer `{name}` must be {expected}, not {given}"));
            Value::Null
        }))
    })?;
    let mut missing = Vec::new();
    for AnswerField { name, type_name, .. } in fields {
        if !answers.contains_key(name) {
            problems.push(format!("`{node}` needs an answer for `{name}`, of type {type_name}"));
            missing.push(name.clone());
        }
    }
    if !problems.is_empty() {
        return Err(InputError::InvalidAnswers { problems, missing });
    }
    if answers.is_empty() {
        return Err(InputError::NoAnswer { node: node.into() });
    }
    Ok(answers)
}

/// What a schema's field asks of a value.
pub(super) fn constraint(ty: Type, choices: &[String]) -> Var {
    Var { ty, default: None, choices: choices.to_vec(), matching: None }
}

fn convert_all(
    what: &'static str,
    values: Map<String, Value>,
    mut convert: impl FnMut(&str, Value) -> Result<Value, InputError>,
) -> Result<Map<String, Value>, InputError> {
    let mut converted = Map::new();
    for (name, given) in values {
        let value = convert(&name, given)?;
        converted.insert(name, value);
    }
    value::measure_fields(&converted).map_err(|excess| InputError::TooLarge { what, excess })?;
    converted.values_mut().for_each(value::normalize);
    converted.sort_keys();
    Ok(converted)
}

/// The value in the declared type, or what was expected and what was given.
fn convert(var: &Var, given: Value) -> Result<Value, (String, String)> {
    // A choice is a name, which may come with a file's last line end or with separate accents.
    let find = |text: &str| var.choices.iter().find(|choice| *choice == text);
    let text = given.as_str().filter(|_| !var.choices.is_empty());
    let choice = text.and_then(|text| find(text).or_else(|| find(&composed(text.trim()))));
    let given = choice.map_or(given, |choice| choice.as_str().into());
    let value = given.as_str().and_then(|text| var.ty.from_text(text)).unwrap_or(given);
    match var.check(&value) {
        Ok(()) => Ok(value),
        Err(expected) => Err((expected, misfit(var.ty, &value))),
    }
}

/// A value that does not fit its type, for a message. Of a list of strings, the item at fault.
pub(super) fn misfit(ty: Type, given: &Value) -> String {
    let items = given.as_array().filter(|_| ty == Type::StringList).into_iter().flatten();
    match items.enumerate().find(|(_, item)| !item.is_string()) {
        Some((index, item)) => format!("a list with {} at index {index}", value::shown(item)),
        None => value::shown(given),
    }
}

/// Replaces the caps that a launch names. As in the language, 0 lifts a cap.
pub(super) fn override_budget(
    budget: &mut Budget,
    caps: &Map<String, Value>,
) -> Result<(), InputError> {
    for (name, given) in caps {
        let invalid = |expected: &str| InputError::InvalidBudget {
            name: name.clone(),
            expected: expected.into(),
            given: value::shown(given),
        };
        let text = value::printed(given);
        let count = || match text.trim().parse::<u64>() {
            Ok(count) => Ok((count > 0).then_some(count)),
            Err(_) => Err(invalid("a whole number, 0 or more")),
        };
        match name.as_str() {
            "max_iterations" => budget.max_iterations = count()?,
            "max_parallel_branches" => budget.max_parallel_branches = count()?,
            "max_tokens" => budget.max_tokens = count()?,
            "warn_tokens" => budget.warn_tokens = count()?,
            "max_cost_usd" => {
                let cost = text.trim().parse::<f64>().ok();
                let cost = cost.filter(|cost| cost.is_finite() && *cost >= 0.0);
                let cost = cost.ok_or_else(|| invalid("a number, 0 or more"))?;
                budget.max_cost_usd = (cost > 0.0).then_some(cost);
            }
            "max_duration" => {
                let millis = parse_duration(&text)
                    .and_then(|limit| u64::try_from(limit.as_nanos().div_ceil(1_000_000)).ok())
                    .ok_or_else(|| invalid("a duration such as 90s or 1h30m"))?;
                budget.max_duration = (millis > 0).then_some(Timeout::Millis(millis));
            }
            _ => return Err(InputError::UnknownBudgetKey { name: value::clipped(name) }),
        }
    }
    Ok(())
}
