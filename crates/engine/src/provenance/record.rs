//! Records and batches as the journal holds them, and their digests.
//!
//! Each digest is the SHA-256 of canonical JSON (RFC 8785).

use std::{borrow::Cow, fmt, str::FromStr, sync::Arc};

use botferry_types::{Digest, RunId, Tenant, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Damage, decode};
use crate::lifecycle::{Event, Run};

/// A digest in bare hex, as `sha256sum` prints it. Garbage collection does not take it for a blob's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Sha256(pub Digest);

impl Sha256 {
    pub(super) fn of(value: &impl Serialize) -> Self {
        Self(crate::canonical_digest(value))
    }
}

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        let digest = format!("sha256:{}", hex.trim_start_matches("sha256:").to_ascii_lowercase());
        digest.parse().map(Self).map_err(|_| "a SHA-256 is 64 hex digits")
    }
}

impl TryFrom<String> for Sha256 {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        hex.parse()
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.hex())
    }
}

impl Serialize for Sha256 {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl JsonSchema for Sha256 {
    fn schema_name() -> Cow<'static, str> {
        "Sha256".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "pattern": "^[0-9a-f]{64}$"})
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "FileRoot")]
pub enum Root {
    #[default]
    Worktree,
    RunArtifact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "FileSource")]
pub enum Source {
    RepositoryBaseline,
    AgentCreated,
    CommandCreated,
    ToolCreated,
    AttachmentDerived,
    DownloadedExternal,
    OperatorProvided,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FileOperation {
    Create,
    Modify,
    Replace,
    Rename,
    Copy,
    Extract,
    Download,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GapCode {
    UnsupportedProviderPath,
    UnsupportedToolPath,
    LinkIdentityUncertified,
    RecordInvalid,
    CausalEventMissing,
    PathCollision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GapReason {
    Parallel,
    Symlink,
    HardLink,
    NameNotUtf8,
    ReportUnreadable,
    ReportedSourceUnknown,
    ReportedCopyDiffers,
    Interrupted,
    NoWriter,
    RunRemoved,
    SameFoldedName,
    FromGap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FileGap")]
pub struct Gap {
    pub code: GapCode,
    pub reason: GapReason,
}

impl GapCode {
    pub(super) fn because(self, reason: GapReason) -> Gap {
        Gap { code: self, reason }
    }
}

/// What a file was renamed, copied, extracted or downloaded from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "FileOrigin")]
pub enum Origin {
    /// In the workspace.
    Path(String),
    Url(String),
    /// A path in the snapshot's collection.
    Bundle(String),
}

/// Names a record, and says where to find it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RecordLink")]
pub struct Link {
    pub digest: Sha256,
    /// The root run whose journal holds it.
    pub run_id: RunId,
    pub batch: u64,
    /// Its batch comes soon after this event. The exact number is only settled by the commit.
    pub after: u64,
}

/// One change of one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FileChange")]
pub struct Record {
    pub root: Root,
    pub path: String,
    pub operation: FileOperation,
    pub source: Source,
    /// Absent for a deletion or a symlink, as are `bytes` and `media_type`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Sha256>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Origin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<Gap>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<Link>,
}

impl Record {
    pub(super) fn digest(&self, cause: Sha256) -> Sha256 {
        Sha256::of(&(cause, self))
    }

    /// Where the file was before this change, if it was in the same root.
    pub(super) fn earlier_path(&self) -> Option<&str> {
        match (&self.from, self.operation) {
            (Some(Origin::Path(path)), _) => Some(path),
            (Some(_), _) | (_, FileOperation::Create) => None,
            _ => Some(&self.path),
        }
    }
}

/// An operation that could write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FileProducer")]
pub struct Producer {
    pub run_id: RunId,
    /// `NODE/TOOL` for an agent's tool call.
    pub node: String,
    pub kind: String,
    pub key: String,
}

impl From<&crate::graph::Operation> for Producer {
    fn from(operation: &crate::graph::Operation) -> Self {
        let crate::graph::Operation { run_id, node, kind, key, .. } = operation.clone();
        Self { run_id, node, kind, key }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FileCause")]
pub struct Cause {
    pub tenant: Tenant,
    pub bot: String,
    pub root_run_id: RunId,
    pub attempt: Digest,
    pub at: Timestamp,
    /// Exactly one, except in a gap, which lists those that it could have been.
    pub operations: Vec<Producer>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum BatchSchema {
    #[serde(rename = "run-file-provenance/v1")]
    V1,
}

/// Records that share a cause.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "FileBatch")]
pub struct Batch {
    pub schema: BatchSchema,
    /// Counts from 1, on through the runs that continue one another.
    pub number: u64,
    /// The digest of the batch before.
    pub previous: Option<Sha256>,
    /// Covers `number`, `previous` and the digest of each record.
    pub digest: Sha256,
    pub cause: Cause,
    /// The `operation_ended` event of the cause. Null if the operation went on, or is not known.
    pub cause_seq: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub records: Vec<Record>,
    /// In place of `records` that are too large for the journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<Digest>,
}

impl Batch {
    pub(super) fn digest_of(number: u64, previous: Option<Sha256>, records: &[Sha256]) -> Sha256 {
        Sha256::of(&(number, previous, records))
    }

    /// `blob` is the content of [`Self::blob`].
    pub fn read(&self, blob: Option<&[u8]>) -> Result<Vec<Record>, Damage> {
        match (&self.blob, blob) {
            (None, _) => Ok(self.records.clone()),
            (Some(digest), Some(blob)) => decode(digest, blob),
            (Some(digest), None) => Err(Damage(format!("blob {digest} is missing"))),
        }
    }

    /// Gives records of this batch, which is `event`'s, their digests and their cause.
    pub fn show(
        &self,
        event: &Event,
        records: impl IntoIterator<Item = Record>,
    ) -> Vec<FileRecord> {
        let (digest, cause) = (Sha256::of(&self.cause), Arc::new(self.cause.clone()));
        let show = |record: Record| FileRecord {
            digest: record.digest(digest),
            seq: event.seq,
            cause_seq: self.cause_seq,
            cause: cause.clone(),
            record,
        };
        records.into_iter().map(show).collect()
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FileRecord {
    /// Covers `cause` and `record`, and through its predecessor the whole chain.
    pub digest: Sha256,
    /// The event that holds it, in the journal of `cause.root_run_id`.
    pub seq: u64,
    pub cause_seq: Option<u64>,
    pub cause: Arc<Cause>,
    pub record: Record,
}

/// The run's files as they stood when a person answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerEvidence {
    /// Ask about this attempt to see a file as it stood.
    pub attempt: Option<Digest>,
    /// The digest of the newest batch, which covers every record so far.
    pub head: Option<Sha256>,
    /// Covers every saved entry of the workspace, with its content.
    pub workspace: Option<Sha256>,
    /// Covers the three above.
    pub digest: Sha256,
}

impl AnswerEvidence {
    pub(crate) fn of(run: &Run) -> Self {
        let attempt = run.attempts.last().map(|attempt| attempt.id);
        let workspace = run.progress.workspace.as_ref().map(Sha256::of);
        Self::new(attempt, run.progress.provenance.head(), workspace)
    }

    pub(super) fn new(
        attempt: Option<Digest>,
        head: Option<Sha256>,
        workspace: Option<Sha256>,
    ) -> Self {
        Self { attempt, head, workspace, digest: Sha256::of(&(attempt, head, workspace)) }
    }
}
