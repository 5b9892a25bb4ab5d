//! The compiled form of a bot: all that an interpreter needs, and no file to read.
//!
//! A plan holds no launch value and no host path, and the same source gives the same bytes. Every
//! id in a plan from [`compile`](crate::compile) or [`Plan::from_bytes`] is a valid index, so
//! `workflow[node_id]` and `plan[workflow_id]` cannot panic.

mod backend;
mod draw;
mod expr;
mod graph;
mod node;
mod sandbox;
mod secrets;
mod template;
mod validate;
mod values;

use std::collections::BTreeMap;

use botferry_types::Digest;
use serde::{Deserialize, Serialize};

pub use self::{
    backend::*,
    draw::{Drawing, DrawnEdge, DrawnNode},
    expr::*,
    graph::*,
    node::*,
    sandbox::*,
    secrets::*,
    template::*,
    values::*,
};

/// The version of the plan's encoding.
pub const PLAN_FORMAT: u32 = 1;

/// Checked properties that only a model backend or a host reads, under their names in the language.
pub type Settings = BTreeMap<String, serde_json::Value>;

macro_rules! id {
    ($(#[$doc:meta])* $id:ident: $owner:ident.$field:ident -> $item:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $id(pub u32);

        impl $id {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::ops::Index<$id> for $owner {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$field[id.index()]
            }
        }
    };
}

id!(/** An index into [`Plan::workflows`]. */ WorkflowId: Plan.workflows -> Workflow);
id!(/** An index into [`Workflow::nodes`]. */ NodeId: Workflow.nodes -> Node);
id!(/** An index into [`Workflow::edges`]. */ EdgeId: Workflow.edges -> Edge);
id!(/** An index into [`Workflow::loops`]. */ LoopId: Workflow.loops -> Loop);
id!(/** An index into [`Workflow::foreaches`]. */ ForeachId: Workflow.foreaches -> Foreach);
id!(/** An index into [`Workflow::prompts`]. */ PromptId: Workflow.prompts -> Template);
id!(/** An index into [`Expr::terms`]. */ TermId: Expr.terms -> Term);

impl NodeId {
    /// The built-in `done`, which every workflow has.
    pub const DONE: Self = Self(0);
    /// The built-in `fail`, which every workflow has.
    pub const FAIL: Self = Self(1);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub format: u32,
    pub entry: WorkflowId,
    /// The entry's workflow and that of every reachable subbot, each once.
    pub workflows: Vec<Workflow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unsupported: Vec<Unsupported>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("the plan has format {0}, and this version reads format {PLAN_FORMAT}")]
    Format(u32),
    #[error("the plan cannot be decoded")]
    Decode(#[from] serde_json::Error),
    #[error("the plan is inconsistent: {0}")]
    Inconsistent(&'static str),
}

impl Plan {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a plan's maps have string keys")
    }

    /// Decodes a plan, and checks every index, arity and depth in it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, PlanError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let decoded = serde_json::from_slice::<Self>(bytes);
        // A newer format fails on its first unknown field; the number is the better explanation.
        let format = match &decoded {
            Ok(plan) => plan.format,
            Err(_) => serde_json::from_slice::<Versioned>(bytes)?.format,
        };
        if format != PLAN_FORMAT {
            return Err(PlanError::Format(format));
        }
        let plan = decoded?;
        validate::plan(&plan).map_err(PlanError::Inconsistent)?;
        Ok(plan)
    }

    pub fn entry_workflow(&self) -> &Workflow {
        &self[self.entry]
    }

    /// What a resume compares: the [`Workflow::hash`] of the entry.
    pub fn workflow_hash(&self) -> Digest {
        self.entry_workflow().hash
    }

    /// What the workflows ask for and this version does not execute.
    pub fn unsupported(&self) -> &[Unsupported] {
        &self.unsupported
    }
}

/// One `.bot` entry with its imports, groups and bundle files merged in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    pub name: String,
    /// The file's path in the collection.
    pub path: String,
    /// The directory of the collection that `$BUNDLE_DIR` names: the bundle, else the file's own.
    pub bundle_dir: String,
    /// Covers the file, its imports and includes, and the bundle's prompts and presets.
    pub hash: Digest,
    pub entry: NodeId,
    /// `done` and `fail`, then the declared nodes.
    pub nodes: Vec<Node>,
    /// In file order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<Edge>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loops: Vec<Loop>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreaches: Vec<Foreach>,
    /// The prompts in use, with their includes resolved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Template>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vars: BTreeMap<String, Var>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub presets: BTreeMap<String, Preset>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub schemas: BTreeMap<String, Schema>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attachments: BTreeMap<String, Attachment>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Resource>,
    /// The files below the bundle's `skills/`, relative to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// Directories of the workspace that stay out of checkpoints. Only the entry's count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rebuildable: Vec<String>,
    /// The other workflow properties (`worktree`, `default_backend`, `sandbox` ...), and by name the
    /// declarations under `secrets`, `mcp_server`, `cursor` and `supervisor`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}

impl Workflow {
    /// Finds a node by its name, in linear time.
    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        self.nodes.iter().position(|node| node.name == name).map(|index| NodeId(index as u32))
    }

    /// The schema that a node declares for its output.
    pub fn output_schema(&self, node: NodeId) -> Option<&Schema> {
        self.schemas.get(self[node].output.as_ref()?)
    }
}

/// A feature that a bot uses and this version does not execute, at its first use in a workflow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unsupported {
    /// Short and stable: what `--without` takes.
    pub name: String,
    pub effect: Effect,
    pub file: String,
    pub line: u32,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// A launch goes ahead without it.
    Ignored,
    /// A launch is refused unless it waives the feature by name.
    Waivable,
    /// The bot cannot be launched.
    Refused,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
