//! The graph interpreter: executes a plan, its child bots included, by asking for effects.
//!
//! A [`Machine`] holds strands, each of which walks the graph alone. A fan-out gives a strand
//! branches and a subbot gives it a child, so strands form a tree. All that they remember is in one
//! store of small entries, which is the checkpoint.

mod budget;
mod call;
mod checkpoint;
mod edges;
mod expand;
mod expr;
mod failure;
mod fan_out;
mod given;
mod human;
mod inputs;
mod join;
mod machine;
mod mentions;
mod model;
mod node;
mod program;
mod protocol;
mod resources;
mod run;
mod scene;
mod schedule;
mod secrets;
mod store;
mod strand;
mod subbot;
mod template;
mod tool;
mod toolchain;
mod unwind;
mod value;

pub use call::*;
pub use checkpoint::CHECKPOINT_FORMAT;
pub use failure::REASON_CODES;
pub use fan_out::{FAN_OUT_DEPTH_MAX, FAN_OUT_ITEMS_MAX};
pub use given::Given;
pub use human::QUESTION_BYTES_MAX;
pub use inputs::{InputError, bind_inputs, check_answer, effective_budget};
pub use machine::Machine;
pub use model::{
    KNOWN_PROVIDERS, Rehearsal, Session, SessionAccess, SessionRole, SessionView,
    conversation_blobs, cost_cap_warning, holds_conversations, is_session, needed_providers,
    provider_variables, split_model,
};
pub use protocol::*;
pub use secrets::{RUN_SECRETS_BYTES_MAX, SECRETS_DIR_VARIABLE, Secrets};
pub use store::{STATE_BYTES_MAX, output_node};
pub use subbot::SUBBOT_DEPTH_MAX;
pub use tool::TOOLS_IN_FLIGHT_MAX;
pub use toolchain::{Needs, PROGRAMS_WAIVER};
pub use value::{Excess, VALUE_BYTES_MAX, VALUE_DEPTH_MAX, check_items};
