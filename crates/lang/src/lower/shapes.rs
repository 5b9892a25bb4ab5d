//! Which properties each declaration and block takes, and the shape of each value.

use Shape::*;

#[derive(Clone, Copy)]
pub enum Shape {
    /// A string, or one bare word.
    Text,
    Bool,
    Int,
    Number,
    /// One of these words, separated by spaces.
    OneOf(&'static str),
    /// The same, or any quoted string.
    OneOfOrQuoted(&'static str),
    /// Strings or words. One alone is a list too.
    List,
    /// Keys of the author's choice, each with a string, a word or a number.
    Map,
    /// Written as a `Map`, and lowered from its entries, so that no copy is kept for each node.
    Fields,
    /// The same, kept in order as `[key, value]` pairs.
    Pairs,
    Block(Table),
    /// One of the words, or a block.
    ModeOrBlock(&'static str, Table),
    /// Blocks under names of the author's choice, kept in order.
    Named(Table),
    /// A block whose entries the caller checks.
    Entries,
    Any,
}

/// Groups of properties. Names that share a shape are separated by spaces.
pub type Table = &'static [&'static [(&'static str, Shape)]];

type Group = &'static [(&'static str, Shape)];

const SWITCH: Shape = OneOf("on off");
const EFFORT: Shape = OneOfOrQuoted("low medium high xhigh max ultracode");
const INTERACTION: Shape = OneOf("none human llm llm_or_human review async human_or_host");

const DESCRIBED: Group = &[("description", Text)];
const NEEDS: Group = &[("needs", List)];
const STEP: Group = &[
    ("input output publish description", Text),
    ("await", OneOf("wait_all best_effort")),
    ("artifact_labels", List),
];
const EXECUTION: Group = &[
    ("sandbox", ModeOrBlock("none auto", SANDBOX)),
    ("permission", OneOf("off ask deny")),
    ("rtk compress", OneOf("on ultra off")),
];
/// What a workflow sets for its model nodes, and each of them for itself.
const MODEL_DEFAULTS: Group = &[
    ("tool_policy capabilities skills allow ask deny", List),
    ("interaction", INTERACTION),
    ("auto_memory", SWITCH),
    ("mcp", Block(&[&[("servers disable", List), ("inherit autoload_project", Bool)]])),
    ("compaction", Block(&[&[("threshold", Number), ("preserve_recent", Int)]])),
];

pub const AGENT: Table = &[
    STEP,
    NEEDS,
    EXECUTION,
    MODEL_DEFAULTS,
    &[
        ("model backend provider interaction_model command timeout session_slot", Text),
        ("system user interaction_prompt", Text),
        ("session", OneOf("fresh inherit inherit_if_available fork artifacts_only persist")),
        ("tools images", List),
        ("tool_max_steps max_tokens", Int),
        ("reasoning_effort", EFFORT),
        ("readonly full_access", Bool),
        ("memory", Block(MEMORY)),
        ("cursors", Map),
        ("fallbacks", Named(FALLBACK)),
    ],
];

const MEMORY: Table = &[&[
    ("enabled read write pre_compact_inject project_root", Bool),
    ("scope visibility", Text),
    ("autoload", List),
]];

const FALLBACK: Table = &[&[
    ("backend model provider when", Text),
    ("on", List),
    ("metered", Bool),
    ("action", OneOf("skip")),
]];

const SANDBOX: Table = &[&[
    ("mode", OneOf("none auto inline")),
    ("image user workspace_folder host_state post_create", Text),
    ("build", Block(&[&[("dockerfile context", Text), ("args", Map)]])),
    ("env", Map),
    ("mounts", List),
    ("network", Block(NETWORK)),
]];

const NETWORK: Table =
    &[&[("mode", OneOf("open allowlist denylist")), ("preset inherit", Text), ("rules", List)]];

pub const TOOL: Table = &[
    STEP,
    NEEDS,
    EXECUTION,
    &[
        ("command script goal postcondition action connection timeout retry", Text),
        ("language", OneOf("sh bash js node py python python3")),
        ("policy", OneOf("required recover best_effort")),
        ("recovery", Block(RECOVERY)),
        ("parallel_safe", Bool),
        ("params", Map),
    ],
];

const RECOVERY: Table =
    &[&[("max_repair_attempts max_agent_attempts", Int), ("model", Text), ("agent_tools", List)]];

pub const COMPUTE: Table = &[STEP, &[("expr", Fields)]];

pub const ROUTER: Table = &[
    DESCRIBED,
    NEEDS,
    &[
        ("mode", OneOf("fan_out_all fan_out_each condition round_robin llm")),
        ("model backend provider system user over as key depends_on", Text),
        ("multi", Bool),
        ("reasoning_effort", EFFORT),
    ],
];

pub const HUMAN: Table = &[
    STEP,
    &[
        ("instructions model system interaction_model interaction_prompt", Text),
        ("review_url posture merge_strategy merge_into", Text),
        ("interaction", INTERACTION),
        ("min_answers max_turns", Int),
    ],
];

pub const SUBBOT: Table =
    &[DESCRIBED, NEEDS, &[("source output", Text), ("with", Fields), ("isolated", Bool)]];
pub const FAIL: Table = &[DESCRIBED, &[("code message", Text), ("resumable", Bool)]];
pub const EMIT: Table = &[DESCRIBED, &[("event", Text), ("with", Fields)]];
pub const WAIT: Table = &[DESCRIBED, &[("event timeout output", Text)]];
pub const AWAIT_ANSWERS: Table = &[DESCRIBED, &[("from timeout", Text)]];

pub const WORKFLOW: Table = &[
    EXECUTION,
    MODEL_DEFAULTS,
    &[
        ("entry contract default_backend", Text),
        ("vars attachments resources budget", Entries),
        ("worktree", OneOf("auto none")),
        ("loop_budget_guard repo_devbox workspace_checkpoint", SWITCH),
    ],
];

pub const BUDGET: Table = &[&[
    ("max_parallel_branches max_iterations max_tokens warn_tokens", Int),
    ("max_cost_usd", Number),
    ("max_duration", Text),
]];

pub const ATTACHMENT: Table = &[DESCRIBED, &[("accept_mime", List), ("required", Bool)]];

pub const SECRET: Table = &[
    DESCRIBED,
    &[
        ("value mount_path env", Text),
        ("as", OneOf("value file")),
        ("optional", Bool),
        ("hosts", List),
    ],
];

pub const MCP_SERVER: Table = &[&[
    ("transport", OneOf("stdio http sse")),
    ("command url", Text),
    ("args", List),
    ("auth", Block(&[&[("type auth_url token_url revoke_url client_id", Text), ("scopes", List)]])),
]];

pub const CURSOR: Table = &[DESCRIBED, &[("values bands", Pairs)]];

pub const SUPERVISOR: Table =
    &[&[("watches monitors", List), ("model system cooldown", Text), ("max_evals", Int)]];

pub const CONTRACT: Table = &[&[
    ("display_name responsibility", Text),
    ("version", Int),
    ("inputs outputs criteria", Entries),
    ("effects", Named(&[DESCRIBED, &[("paid", Bool)]])),
]];

pub const PORT: Table = &[
    DESCRIBED,
    &[
        ("required nullable", Bool),
        ("default", Any),
        ("min_items max_items", Int),
        ("from", Text),
        ("file", Block(&[&[("media_type schema", Text), ("min_bytes", Int)]])),
    ],
];

pub const CRITERION: Table = &[&[("kind port", Text), ("params", Any)]];
