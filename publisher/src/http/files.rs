//! Routes that move files: a run's workspace out, and a collection's layers in.

use schemars::JsonSchema;
use std::{io, path::PathBuf, sync::Arc};

use axum::{Json, body::Body, extract::State, response::NoContent};
use botferry_bundle::{LAYER_STORED_BYTES_MAX, Layer, verify_stored};
use botferry_ledger::{LedgerError, off_thread, saved_workspace};
use botferry_types::{Digest, RunKey, Tenant, error_chain};
use botferry_workspace::{ENTRIES_MAX, Entry, Kind, Saved, WorkspaceError};
use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::{
    Routes, Shared,
    extract::{Parameters, Segments, Target, page_size, position, read_body},
    openapi::Download,
};
use crate::{
    ApiError, Caller, Publisher,
    access::Role::{Launch, View},
    places::Places,
};

/// Holds two workspaces of the largest size.
const LISTED_ENTRIES_MAX: u64 = 2 * ENTRIES_MAX as u64;
/// Each keeps one of the threads that all tenants share, for as long as its client likes.
const TENANT_DOWNLOADS_MAX: usize = 16;

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/runs/{id}/files", View, "list_files", "A run's files", list);
    routes.add("GET /api/runs/{id}/files/{*path}", View, "get_file", "One file", download);
    routes.add("PUT /api/layers/{digest}", Launch, "put_layer", "Upload a layer", upload_layer);
}

/// The workspaces that were listed last, so that each page does not read a whole index again.
pub struct Listings(Cache<(Tenant, Digest), Arc<[Entry]>, ByEntries>);

#[derive(Clone)]
struct ByEntries;

impl<K> Weighter<K, Arc<[Entry]>> for ByEntries {
    fn weight(&self, _: &K, entries: &Arc<[Entry]>) -> u64 {
        entries.len() as u64 + 1
    }
}

impl Default for Listings {
    fn default() -> Self {
        // So few items make one shard, which can then take the largest listing.
        Self(Cache::with_weighter(16, LISTED_ENTRIES_MAX, ByEntries))
    }
}

impl Publisher {
    /// A child works in its root's workspace, and so shows the same files.
    async fn workspace(&self, key: &RunKey) -> Result<(Saved, Arc<[Entry]>), LedgerError> {
        let saved = saved_workspace(&self.ledger.find(key).await?.root)?;
        let name = (key.tenant.clone(), Digest::of(json!(saved).to_string()));
        let (listed, mut blobs) = (saved.clone(), self.ledger.blocking_blobs(&key.tenant));
        let list = off_thread(move || botferry_workspace::list(&listed, &mut blobs).map(Arc::from));
        Ok((saved, self.listings.0.get_or_insert_async(&name, list).await?))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListParameters {
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct FilePage {
    files: Vec<WorkspaceFile>,
    next_cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct WorkspaceFile {
    path: String,
    kind: FileKind,
    bytes: u64,
    executable: bool,
    /// Of a file's content, in hex.
    sha256: Option<String>,
    /// Of a link.
    target: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum FileKind {
    File,
    Directory,
    Symlink,
    LeftOut,
    /// The repository has it, and the run deleted it.
    Removed,
}

impl From<&Entry> for WorkspaceFile {
    fn from(entry: &Entry) -> Self {
        Self {
            path: entry.path.to_string_lossy().into(),
            kind: match entry.kind {
                Kind::File => FileKind::File,
                Kind::Directory => FileKind::Directory,
                Kind::Symlink => FileKind::Symlink,
                Kind::LeftOut => FileKind::LeftOut,
                Kind::Removed => FileKind::Removed,
            },
            bytes: entry.bytes,
            executable: entry.kind == Kind::File && entry.mode & 0o100 != 0,
            sha256: entry.sha256.map(|digest| digest.hex()),
            target: entry.target.as_ref().map(|target| target.to_string_lossy().into()),
        }
    }
}

async fn list(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Parameters(parameters): Parameters<ListParameters>,
) -> Result<Json<FilePage>, ApiError> {
    let skipped: usize = position(parameters.cursor.as_deref())?;
    let limit = page_size(parameters.limit, 1000)?;
    let (_, entries) = publisher.workspace(&key).await?;
    let end = skipped.saturating_add(limit);
    let next_cursor = (end < entries.len()).then(|| end.to_string());
    let files = entries.iter().skip(skipped).take(limit).map(WorkspaceFile::from).collect();
    Ok(Json(FilePage { files, next_cursor }))
}

/// Hands bytes from a blocking writer to a response, as fast as the client takes them.
struct Pipe(mpsc::Sender<io::Result<Bytes>>);

impl io::Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub type Downloads = Places<TENANT_DOWNLOADS_MAX>;

impl Downloads {
    pub fn begin(&self, tenant: &Tenant) -> Result<OwnedSemaphorePermit, ApiError> {
        self.of(tenant).try_acquire_owned().map_err(|_| {
            let message = format!("the tenant has {TENANT_DOWNLOADS_MAX} downloads under way");
            ApiError::new("too_many_downloads", message).hint("try again once one has ended")
        })
    }
}

impl Publisher {
    /// Takes the place of an upload for a caller in this process, which has frozen the layer itself.
    pub fn expect_layer(&self, tenant: &Tenant, layer: Layer) {
        self.shelf.expect(tenant, layer);
    }

    /// Answers with what blocking work writes. It takes one of the tenant's places meanwhile.
    pub(crate) fn download(
        &self,
        tenant: &Tenant,
        write: impl FnOnce(&mut dyn io::Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Download, ApiError> {
        let place = self.downloads.begin(tenant)?;
        let (sender, mut chunks) = mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let (mut pipe, _place) = (Pipe(sender), place);
            if let Err(error) = write(&mut pipe) {
                // Breaks the response off, so that a part is never taken for the whole.
                let _ = pipe.0.blocking_send(Err(error));
            }
        });
        Ok(Download(Body::from_stream(futures::stream::poll_fn(move |cx| chunks.poll_recv(cx)))))
    }
}

async fn download(
    State(publisher): Shared,
    Target { key, .. }: Target,
    Segments(segments): Segments,
) -> Result<Download, ApiError> {
    let path = PathBuf::from(&segments["path"]);
    let (saved, entries) = publisher.workspace(&key).await?;
    if !entries.iter().any(|entry| entry.path == path && entry.kind == Kind::File) {
        return Err(ApiError::of(&WorkspaceError::NoSuchFile(path)));
    }
    let mut blobs = publisher.ledger.blocking_blobs(&key.tenant);
    publisher.download(&key.tenant, move |pipe| {
        botferry_workspace::read(&saved, &path, &mut blobs, pipe).map_err(io::Error::other)
    })
}

async fn upload_layer(
    State(publisher): Shared,
    caller: Caller,
    Segments(segments): Segments,
    body: Body,
) -> Result<NoContent, ApiError> {
    let digest = segments["digest"].parse();
    let digest: Digest = digest.map_err(|error| ApiError::invalid(error_chain(&error)))?;
    let stored = read_body(body, LAYER_STORED_BYTES_MAX as usize).await?;
    let checked = stored.clone();
    let layer = publisher.shelf.in_turn(move || verify_stored(&checked, &digest)).await.map_err(
        |error| ApiError::new("layer_invalid", format!("layer {digest}: {}", error_chain(&error))),
    )?;
    publisher.ledger.store_compressed(&caller.tenant, &digest, stored).await?;
    publisher.shelf.expect(&caller.tenant, layer);
    Ok(NoContent)
}
