//! A cluster's bucket, reached without Botferry.

use std::collections::BTreeMap;

use anyhow::Result;
use aws_sdk_s3::config::{
    Credentials, Region, RequestChecksumCalculation, ResponseChecksumValidation,
};
use aws_sdk_s3::{Client, Config};
use botferry_harness::{AWS_ENV, Cluster};
use bytes::Bytes;

pub struct Bucket {
    client: Client,
    name: String,
}

impl Bucket {
    /// Computes no optional checksums, as Botferry's own client does not.
    pub fn of(cluster: &Cluster) -> Self {
        let aws = BTreeMap::from(AWS_ENV);
        let (key, secret) = (aws["AWS_ACCESS_KEY_ID"], aws["AWS_SECRET_ACCESS_KEY"]);
        let config = Config::builder()
            .credentials_provider(Credentials::new(key, secret, None, None, "benchmark"))
            .region(Region::new(aws["AWS_REGION"]))
            .endpoint_url(&cluster.s3_endpoint)
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        Self { client: Client::from_conf(config.build()), name: cluster.bucket.clone() }
    }

    pub async fn put(&self, key: &str, content: Vec<u8>) -> Result<()> {
        self.client.put_object().bucket(&self.name).key(key).body(content.into()).send().await?;
        Ok(())
    }

    pub async fn get(&self, key: &str) -> Result<Bytes> {
        let object = self.client.get_object().bucket(&self.name).key(key).send().await?;
        Ok(object.body.collect().await?.into_bytes())
    }

    /// The size of every object, by key.
    pub async fn sizes(&self) -> Result<BTreeMap<String, i64>> {
        let pages = self.client.list_objects_v2().bucket(&self.name).into_paginator().send();
        let objects =
            pages.try_collect().await?.into_iter().flat_map(|page| page.contents).flatten();
        Ok(objects.filter_map(|object| object.key.zip(object.size)).collect())
    }
}
