//! A whole MongoDB database as one document: each collection's `documents` and `indexes`.

use botferry_harness::Cluster;
use futures::TryStreamExt as _;
use mongodb::{
    Database,
    bson::{Document, doc},
};

pub async fn database(cluster: &Cluster) -> Database {
    mongodb::Client::with_uri_str(&cluster.mongo_url).await.unwrap().default_database().unwrap()
}

pub async fn dump(database: &Database) -> Document {
    let mut dump = Document::new();
    for name in database.list_collection_names().await.unwrap() {
        let collection = database.collection::<Document>(&name);
        let found = collection.find(doc! {}).sort(doc! {"_id": 1}).await.unwrap();
        let documents: Vec<_> = found.try_collect().await.unwrap();
        let listed = database.run_cursor_command(doc! {"listIndexes": &name}).await.unwrap();
        let indexes: Vec<Document> = listed.try_collect().await.unwrap();
        dump.insert(name, doc! {"documents": documents, "indexes": indexes});
    }
    dump
}

pub fn documents<'a>(dump: &'a Document, name: &str) -> impl Iterator<Item = &'a Document> {
    let documents = dump.get_document(name).unwrap().get_array("documents").unwrap();
    documents.iter().map(|document| document.as_document().unwrap())
}

/// With the indexes as they were, since a new definition can clash with an old one.
pub async fn restore(database: &Database, dump: &Document) {
    for name in dump.keys() {
        let indexes = dump.get_document(name).unwrap().get_array("indexes").unwrap().clone();
        database.run_command(doc! {"createIndexes": name, "indexes": indexes}).await.unwrap();
        database.collection::<Document>(name).insert_many(documents(dump, name)).await.unwrap();
    }
}

/// Whether a run's document has these fields.
pub async fn run_has(database: &Database, run_id: &str, mut fields: Document) -> Option<()> {
    fields.insert("run_id", run_id);
    database.collection::<Document>("runs").find_one(fields).await.unwrap().map(drop)
}
