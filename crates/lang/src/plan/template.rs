//! Text with `{{references}}`, and the references that templates and expressions share.

use serde::{Deserialize, Serialize};

use super::{ForeachId, LoopId, NodeId, is_default};

/// No text part is empty or follows another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Template {
    pub parts: Vec<Part>,
}

impl Template {
    /// The reference, if the template is one and nothing else.
    pub fn lone_reference(&self) -> Option<&Reference> {
        match self.parts.as_slice() {
            [Part::Slot(slot)] => Some(&slot.reference),
            _ => None,
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Slot(slot) => Some(slot),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Slot(Slot),
}

/// One `{{reference}}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    /// As written, braces included: what stays where a missing value leaves its braces.
    pub written: String,
    pub reference: Reference,
    /// Written `{{!ref}}`: in a tool, the value is code.
    #[serde(default, skip_serializing_if = "is_default")]
    pub raw: bool,
    /// In a tool, an input field declared `json`: one word even if it is a flat list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole: bool,
}

impl Slot {
    /// The reference without its braces, such as `vars.dir`.
    pub fn name(&self) -> &str {
        self.written.trim_matches(|c: char| matches!(c, '{' | '}' | '!') || c.is_whitespace())
    }
}

/// A value to look up: take `root`, then descend through objects along `path`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub root: Root,
    /// May be empty, which names the whole root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// The vars by name.
    Vars,
    /// The node's input; in a guard or an edge's `with`, the source's output.
    Input,
    /// That node's latest output.
    Output(NodeId),
    /// All outputs by node name: a bare `outputs` in an expression.
    Outputs,
    /// The latest artifacts by name.
    Artifacts,
    /// `iteration`, `max` and `previous_output`.
    Loop(LoopId),
    /// `item`, `index`, `count`, `first`, `last` and `empty`.
    Each(ForeachId),
    /// The path is always a declared name, then one of `path`, `url`, `mime`, `size` and `sha256`.
    Attachments,
    /// The secrets by name.
    Secrets,
    /// `id`, `elapsed_seconds`, `cost_usd` ...
    Run,
    /// A parameter of an enclosing lambda, counted from the outermost one: `reduce` binds its
    /// accumulator, then its element.
    Local(u32),
    /// Never has a value, as with a loop that no edge declares.
    Missing,
}
