//! Types, vars, schemas and the other data that a workflow declares.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Template, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    String,
    Bool,
    Int,
    Float,
    Json,
    #[serde(rename = "string[]")]
    StringList,
    /// Only in the output schema of a human node.
    File,
}

impl Type {
    /// Converts the text of a launch value or a default; `None` if it is no such value.
    pub fn from_text(self, text: &str) -> Option<Value> {
        let trimmed = text.trim();
        match self {
            Self::String | Self::File => Some(text.into()),
            Self::Bool => match trimmed.to_ascii_lowercase().as_str() {
                "true" | "1" | "yes" => Some(true.into()),
                "false" | "0" | "no" | "" => Some(false.into()),
                _ => None,
            },
            Self::Int => trimmed.parse::<i64>().ok().map(Value::from),
            Self::Float => serde_json::Number::from_f64(trimmed.parse().ok()?).map(Value::Number),
            Self::Json => Some(serde_json::from_str(text).unwrap_or_else(|_| text.into())),
            Self::StringList => match serde_json::from_str(text) {
                Ok(list @ Value::Array(_)) => self.holds(&list).then_some(list),
                _ => Some(text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()),
            },
        }
    }

    /// Whether a value has this type. A whole float is an `int`, and any number is a `float`.
    pub fn holds(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Bool => value.is_boolean(),
            Self::Int => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            Self::Float => value.is_number(),
            Self::Json | Self::File => true,
            Self::StringList => value.as_array().is_some_and(|l| l.iter().all(Value::is_string)),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Var {
    #[serde(rename = "type")]
    pub ty: Type,
    /// Already of the var's type. `$X` in a string is still to be expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    /// The `enum` constraint; empty if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// The `matching` constraint: a regular expression, not anchored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matching: Option<String>,
}

impl Var {
    /// Checks a value against the type and the constraints. The error follows "must be".
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if !self.ty.holds(value) {
            return Err(format!("of type {}", self.ty));
        }
        let Some(text) = value.as_str() else { return Ok(()) };
        if !self.choices.is_empty() && !self.choices.iter().any(|choice| choice == text) {
            return Err(format!("one of {:?}", self.choices));
        }
        match &self.matching {
            Some(pattern) if !compile_pattern(pattern).is_ok_and(|regex| regex.is_match(text)) => {
                Err(format!("a match of `{pattern}`"))
            }
            _ => Ok(()),
        }
    }
}

/// The size of a compiled `matching` pattern, which bounds the time to build it.
const PATTERN_BYTES_MAX: usize = 2 << 20;

/// The language's patterns are RE2's, whose `\d`, `\s` and `\w` are ASCII.
pub(crate) fn compile_pattern(pattern: &str) -> Result<regex::Regex, regex::Error> {
    let (mut ascii, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match if c == '\\' { chars.next() } else { None } {
            Some('d') => ascii += "[[:digit:]]",
            Some('D') => ascii += "[[:^digit:]]",
            Some('s') => ascii += "[[:space:]]",
            Some('S') => ascii += "[[:^space:]]",
            Some('w') => ascii += "[[:word:]]",
            Some('W') => ascii += "[[:^word:]]",
            escaped => ascii.extend([c].into_iter().chain(escaped)),
        }
    }
    regex::RegexBuilder::new(&ascii).size_limit(PATTERN_BYTES_MAX).nest_limit(64).build()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// Values for declared vars, already of their types.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Value>,
    /// The body of a preset file, for agents' system text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub focus: Option<Template>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    /// In file order, with distinct names.
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    /// The `enum` constraint; empty if there is none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Attachment {
    /// Declared `image`, not `file`.
    #[serde(skip_serializing_if = "is_default")]
    pub image: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accept_mime: Vec<String>,
    /// The bundle's file for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<AttachedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttachedFile {
    /// Relative to the workflow's `bundle_dir`.
    pub path: String,
    pub mime: String,
    pub size: u64,
    pub digest: botferry_types::Digest,
}

/// `None` is no cap: a written 0 is compiled to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel_branches: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_iterations: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost_usd: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_duration: Option<Timeout>,
    /// Set by the workflow's `loop_budget_guard: off`.
    #[serde(skip_serializing_if = "is_default")]
    pub loop_guard_off: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timeout {
    Millis(u64),
    /// Text with `$X`, `${X}` or `${X:-d}`: expand it on use, then call [`parse_duration`].
    Expand(String),
}

/// Reads a duration such as `90s`, `1h30m` or `1.5h`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text.trim()).ok()
}

/// Slots that nodes hold through `needs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    /// At least 1.
    Slots(u64),
    /// Named slots, at least one: a holder leases a member.
    Members(Vec<String>),
}
