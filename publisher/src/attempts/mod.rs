//! What a run's attempts executed, and the proof of it: workflows, layers, verification, exports.

mod proof;
mod workflow;

use botferry_engine::lifecycle::Attempt;
use botferry_ledger::Found;
use botferry_types::Digest;

pub use self::workflow::WorkflowView;
use crate::{
    ApiError,
    access::Role::{Admin, View},
    http::Routes,
};

pub fn routes(routes: &mut Routes) {
    let summary = "The workflow that an attempt executed";
    routes.add("GET /api/runs/{id}/workflow", View, "get_workflow", summary, workflow::show);
    let summary = "One directory of an attempt's code, as a tar";
    routes.add("GET /api/runs/{id}/layer", View, "get_layer", summary, workflow::layer);
    let summary = "Check all that is stored of a run";
    routes.add("GET /api/runs/{id}/verification", View, "verify_run", summary, proof::verify);
    // A record holds its launcher's address and its callback's URL.
    let summary = "All that is stored of a run, as a tar";
    routes.add("GET /api/runs/{id}/export", Admin, "export_run", summary, proof::export);
}

/// The run's attempt that has this id, or this number counting from 1.
pub fn attempt_named<'a>(found: &'a Found, name: &str) -> Result<&'a Attempt, ApiError> {
    let attempts = found.root.attempts_of(found.child.as_ref());
    let attempt = match (name.parse::<Digest>(), name.parse::<usize>()) {
        (Ok(id), _) => attempts.iter().find(|attempt| attempt.id == id),
        (_, Ok(number)) => number.checked_sub(1).and_then(|index| attempts.get(index)),
        _ => return Err(ApiError::invalid("`attempt` is an attempt's id, or its number from 1")),
    };
    attempt.ok_or_else(|| {
        let (run_id, count) = (found.run_id(), attempts.len());
        ApiError::new("attempt_not_found", format!("run {run_id} has no attempt {name}"))
            .hint(format!("it has {count}, which `botferry runs attempts {run_id}` lists"))
            .detail("source", "attempt_index")
    })
}
