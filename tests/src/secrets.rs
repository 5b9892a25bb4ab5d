//! Stores secrets, and looks for them wherever a cluster keeps anything.

use std::io::Read as _;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use flate2::read::MultiGzDecoder;
use futures::TryStreamExt as _;
use mongodb::bson::{RawDocumentBuf, doc};
use serde_json::Value;

use crate::{Bucket, Letter, Site};

impl Site {
    pub async fn set_secret(&self, name: &str, value: &str) {
        self.write_local("value", value);
        self.text(0, &format!("secrets set {name} --file value")).await;
    }

    /// Every document of the database and every object of the bucket, each with its place.
    pub async fn stored_texts(&self) -> Vec<(String, String)> {
        let client = mongodb::Client::with_uri_str(&self.settings().mongo_url).await.unwrap();
        let (database, mut texts) = (client.default_database().unwrap(), Vec::new());
        for name in database.list_collection_names().await.unwrap() {
            let mut found =
                database.collection::<RawDocumentBuf>(&name).find(doc! {}).await.unwrap();
            while let Some(document) = found.try_next().await.unwrap() {
                let text = String::from_utf8_lossy(document.as_bytes()).into_owned();
                texts.push((format!("MongoDB {name}"), text));
            }
        }
        let bucket = Bucket::of(self.settings());
        for key in bucket.objects().await.into_keys() {
            texts.push((format!("S3 {key}"), unzipped(&bucket.get(&key).await)));
        }
        texts
    }
}

impl Letter {
    /// Its body, and the contents of the blobs that it carries.
    pub fn text(&self) -> String {
        let body = String::from_utf8_lossy(&self.body).into_owned();
        let message: Value = serde_json::from_str(&body).unwrap();
        let blobs = message["body"]["inline"].as_array().into_iter().flatten();
        let gzips =
            blobs.map(|blob| BASE64_STANDARD.decode(blob["gzip"].as_str().unwrap()).unwrap());
        gzips.fold(body, |text, gzip| text + &unzipped(&gzip))
    }
}

fn unzipped(gzip: &[u8]) -> String {
    let mut content = Vec::new();
    MultiGzDecoder::new(gzip).read_to_end(&mut content).unwrap();
    String::from_utf8_lossy(&content).into_owned()
}
