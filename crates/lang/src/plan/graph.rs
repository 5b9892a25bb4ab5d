//! Edges, loops and fan-outs, analysed so that a step at run time searches nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{EdgeId, Expr, ForeachId, LoopId, NodeId, Template, is_default};

/// A `with { }` block. A value that is a [lone reference](Template::lone_reference) keeps its type.
pub type Mapping = BTreeMap<String, Template>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<Guard>,
    /// Set on a back-edge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub with: Mapping,
    /// The loops and foreaches that this edge enters from outside their body: taking it resets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resets: Vec<Repeat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Guard {
    /// `when f` or `when not f`: holds only if the source's output has a real bool there.
    Field {
        name: String,
        #[serde(default, skip_serializing_if = "is_default")]
        negated: bool,
    },
    /// `when "..."`: `input` is the source's output.
    Expr(Expr),
    Else,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repeat {
    Loop(LoopId),
    Foreach(ForeachId),
}

/// The counter that all edges marked `as NAME(...)` share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loop {
    pub name: String,
    pub cap: Cap,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    /// At least 1.
    Fixed(u64),
    /// Read again at each selection, as is `Expr`.
    Template(Template),
    Expr(Expr),
    /// Capped by its number, else by the budget's `max_iterations`; the compiler ensures one is set.
    Unbounded(Option<u64>),
}

/// `as foreach NAME(ALIAS in "OVER")`. References to the alias are compiled to `item`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Foreach {
    pub name: String,
    pub over: Template,
    /// The back-edge, whose source's output is the `input` of `over`.
    pub edge: EdgeId,
}

/// Where a router's parallel branches run and end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FanOut {
    /// Where each branch stops. With none, branches run until they reach `done` or a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<NodeId>,
    /// One for each outgoing edge of the router, in the same order.
    pub branches: Vec<Branch>,
    /// The nodes that any branch can run, ascending: a repeated fan-out clears their outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    pub edge: EdgeId,
    /// It can reach a node that may write to the workspace. Under `fan_out_each`, a `parallel_safe`
    /// tool does not count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mutates: bool,
}
