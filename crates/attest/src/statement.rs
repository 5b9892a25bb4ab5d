//! An export's in-toto statement, with a predicate of SLSA provenance v1.
//!
//! It follows from the run alone, so verifying makes it again and compares. Changing what it says
//! therefore changes the format of exports.

use std::collections::BTreeSet;

use botferry_engine::lifecycle::Run;
use botferry_types::Digest;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    archive::{RECORD, file_name},
    files::Files,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    #[serde(rename = "_type")]
    kind: &'static str,
    subject: Vec<Resource>,
    predicate_type: &'static str,
    predicate: Value,
}

#[derive(Serialize)]
struct Resource {
    name: String,
    digest: Digests,
}

#[derive(Serialize)]
struct Digests {
    sha256: String,
}

fn resource(name: impl ToString, digest: &Digest) -> Resource {
    Resource { name: name.to_string(), digest: Digests { sha256: digest.hex() } }
}

/// The record is a subject, so a signature of the statement covers all that the record names.
pub fn of(
    run: &Run,
    record: Digest,
    inputs: &Value,
    code: &BTreeSet<(String, Digest)>,
    files: &Files,
) -> Vec<u8> {
    let files = files.iter().filter(|(path, _)| !path.starts_with(".git"));
    let files = files.map(|(path, (digest, _))| resource(file_name(path).display(), digest));
    let repository = run.launch.repository.iter().map(|it| {
        json!({"name": "repository", "uri": format!("git+{}", it.url), "digest": {"gitCommit": it.pin.commit}})
    });
    let code = code.iter().map(|(name, digest)| json!(resource(name, digest)));
    let dependencies: Vec<_> = code.chain(repository).collect();
    let commits = run.progress.work.iter().map(|work| resource("bundle of commits", &work.bundle));
    let attempts: Vec<_> = run.attempts.iter().map(|attempt| attempt.id).collect();
    let journal = run.journal.digest.iter().map(|digest| resource("journal", digest));
    let mut metadata = Map::from_iter([("invocationId".into(), json!(run.run_id))]);
    metadata.extend(run.attempts.first().map(|it| ("startedOn".into(), json!(it.started_at))));
    metadata.extend(run.end().map(|end| ("finishedOn".into(), json!(end.at))));
    let predicate = json!({
        "buildDefinition": {
            "buildType": "urn:botferry:run:v1",
            "externalParameters": {
                "bot": run.launch.bot, "inputs": inputs, "without": run.launch.without,
                "repository": run.launch.repository.as_ref().map(|it| &it.url),
            },
            "internalParameters": {
                "status": run.status(), "attempts": attempts, "activePlan": run.active_plan(),
                "lineage": run.lineage,
            },
            "resolvedDependencies": dependencies,
        },
        "runDetails": {
            "builder": {"id": format!("urn:botferry:tenant:{}:pool:{}", run.tenant, run.launch.pool)},
            "metadata": metadata,
            "byproducts": journal.chain(commits).collect::<Vec<_>>(),
        },
    });
    let statement = Statement {
        kind: "https://in-toto.io/Statement/v1",
        subject: files.chain([resource(RECORD, &record)]).collect(),
        predicate_type: "https://slsa.dev/provenance/v1",
        predicate,
    };
    serde_json::to_vec_pretty(&statement).expect("plain data")
}
