//! The kinds of node and their properties.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    EdgeId, Expr, FanOut, Mapping, NodeId, PromptId, Settings, Template, Timeout, WorkflowId,
    is_default,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// Unique in its workflow. A group's copy is named `INSTANCE.NODE`.
    pub name: String,
    pub kind: NodeKind,
    /// A key of [`Workflow::schemas`](super::Workflow::schemas), as is `output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The artifact that the output becomes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publish: Option<String>,
    /// The `await` property. A collector without one waits for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Await>,
    /// Keys of [`Workflow::resources`](super::Workflow::resources), sorted and distinct.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// In file order, as is `incoming`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outgoing: Vec<EdgeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub incoming: Vec<EdgeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Await {
    WaitAll,
    BestEffort,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum NodeKind {
    Done,
    /// The built-in `fail` (all defaults) or a declared one.
    Fail(Fail),
    Tool(Tool),
    /// Output fields and their expressions.
    /// Sorted by name. A map would take most of a large plan's memory.
    Compute(Vec<(String, Expr)>),
    Router(Router),
    Human(Human),
    Subbot(Subbot),
    Emit {
        event: String,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        with: Mapping,
    },
    Wait {
        event: String,
        timeout: Timeout,
    },
    /// Waits for the answers to the questions that an agent, or any agent, asked without pausing.
    AwaitAnswers {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<NodeId>,
        timeout: Timeout,
    },
    Agent(Model),
    Judge(Model),
}

impl NodeKind {
    /// The keyword that declares such a node.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Fail(_) => "fail",
            Self::Tool(_) => "tool",
            Self::Compute(_) => "compute",
            Self::Router(_) => "router",
            Self::Human(_) => "human",
            Self::Subbot(_) => "subbot",
            Self::Emit { .. } => "emit",
            Self::Wait { .. } => "wait",
            Self::AwaitAnswers { .. } => "await_answers",
            Self::Agent(_) => "agent",
            Self::Judge(_) => "judge",
        }
    }

    /// The properties of its model, if this kind of node takes any.
    pub fn model(&self) -> Option<&Model> {
        match self {
            Self::Agent(model)
            | Self::Judge(model)
            | Self::Router(Router::Llm { model, .. })
            | Self::Human(Human { model, .. }) => Some(model),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fail {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub resumable: bool,
}

/// A tool's templates keep their text verbatim: `${X}` is expanded at run time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub action: Action,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postcondition: Option<Template>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parallel_safe: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Timeout>,
    /// `goal`, `recovery`, `sandbox`, a connector's `connection` and `params` ...
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Command(Template),
    Script {
        language: Language,
        text: Template,
    },
    /// A `command` that names a model's built-in tool. A plan that has one is refused at launch.
    Builtin(String),
    /// A connector's `action`. It is reached only under a waiver, and then does nothing.
    Connector(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    Sh,
    Bash,
    Node,
    Python,
}

/// What an unmet postcondition does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    #[default]
    Required,
    Recover,
    BestEffort,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Router {
    Condition,
    RoundRobin,
    FanOutAll(FanOut),
    FanOutEach(FanOutEach),
    Llm {
        model: Model,
        /// Set by `multi: true`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fan_out: Option<FanOut>,
    },
}

impl Router {
    pub fn fan_out(&self) -> Option<&FanOut> {
        match self {
            Self::Condition | Self::RoundRobin => None,
            Self::FanOutAll(fan_out) | Self::FanOutEach(FanOutEach { fan_out, .. }) => {
                Some(fan_out)
            }
            Self::Llm { fan_out, .. } => fan_out.as_ref(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FanOutEach {
    pub over: Template,
    /// The `as` property; `item` by default.
    pub alias: String,
    /// The field of an item that holds its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The field of an item that lists the ids it waits for. Set only with `key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depends_on: Option<String>,
    /// Has exactly one branch.
    pub fan_out: FanOut,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Human {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<PromptId>,
    #[serde(skip_serializing_if = "is_default")]
    pub interaction: Interaction,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Model,
}

/// Who answers a human node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interaction {
    #[default]
    Human,
    Llm,
    LlmOrHuman,
    /// A review gate. It is reached only under a waiver, and then asks like `Human`.
    Review,
}

impl Interaction {
    pub fn asks_a_model(self) -> bool {
        matches!(self, Self::Llm | Self::LlmOrHuman)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subbot {
    /// May be the workflow itself or an ancestor: depth is limited at run time.
    /// `None` for a `bot://` source: a plan that has one is refused at launch.
    pub workflow: Option<WorkflowId>,
    /// The child's vars. It may hold keys that the child does not declare.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub with: Mapping,
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolated: bool,
}

/// The properties of a node that calls a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<PromptId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<PromptId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interaction_prompt: Option<PromptId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Template>,
    /// `model`, `backend`, `tools`, `readonly` ...
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}
