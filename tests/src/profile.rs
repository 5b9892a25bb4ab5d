//! The writes that reach a cluster's database, as MongoDB's profiler sees them.

use botferry_harness::Cluster;
use futures::TryStreamExt as _;
use mongodb::{
    Client, Database,
    bson::{Bson, Document, doc},
};

/// The default holds only a few hundred entries.
const PROFILE_BYTES: u64 = 256 << 20;
const PROFILE: &str = "system.profile";

pub struct Profile(Database);

#[derive(Debug)]
pub struct Write {
    pub collection: String,
    pub id: String,
    /// Of the document or the change that was sent.
    pub bytes: usize,
    /// Whether it changed a document.
    pub is_applied: bool,
}

impl Profile {
    pub async fn start(cluster: &Cluster) -> Self {
        let client = Client::with_uri_str(&cluster.mongo_url).await.unwrap();
        let database = client.default_database().unwrap();
        database.create_collection(PROFILE).capped(true).size(PROFILE_BYTES).await.unwrap();
        database.run_command(doc! {"profile": 2}).await.unwrap();
        Self(database)
    }

    /// Panics at a write whose document it cannot name, such as one of over 50 KiB.
    pub async fn writes(self) -> Vec<Write> {
        self.0.run_command(doc! {"profile": 0}).await.unwrap();
        let profile = self.0.collection::<Document>(PROFILE);
        let entries: Vec<_> = profile.find(doc! {}).await.unwrap().try_collect().await.unwrap();
        profile.drop().await.unwrap();
        entries.iter().flat_map(writes_of).collect()
    }
}

fn writes_of(entry: &Document) -> Vec<Write> {
    let count = |name| entry.get_i32(name).ok();
    let counts = ["ninserted", "nModified", "nUpserted", "ndeleted"].map(count);
    if counts == [None; 4] {
        return Vec::new();
    }
    let command = entry.get_document("command").unwrap();
    let write = |named: &Document, sent: &Document| Write {
        collection: entry.get_str("ns").unwrap().split_once('.').unwrap().1.into(),
        id: named.get_str("_id").unwrap_or_else(|_| panic!("no id in {entry}")).into(),
        bytes: sent.to_vec().unwrap().len(),
        is_applied: counts.iter().any(|count| *count > Some(0)),
    };
    if let Ok(documents) = command.get_array("documents") {
        return documents.iter().filter_map(Bson::as_document).map(|it| write(it, it)).collect();
    }
    let filter = ["filter", "q", "query"].iter().find_map(|name| command.get_document(name).ok());
    // A statement over a list does not say which it changed, only how many. Take the newest.
    if let Some(ids) = filter.and_then(|it| it.get_document("_id").ok()?.get_array("$in").ok()) {
        let changed = ids.iter().rev().take(count("nModified").unwrap() as usize);
        let change = command.get_document("u").unwrap();
        return changed.map(|id| write(&doc! {"_id": id}, change)).collect();
    }
    vec![write(filter.unwrap_or(command), command)]
}
