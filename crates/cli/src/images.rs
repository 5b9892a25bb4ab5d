//! `botferry images …`

use axum::http::Method;
use botferry_publisher::ApiError;
use botferry_types::PoolName;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    client::Client,
    launch::send,
    listing::table,
    output::{Exit, Output},
};

#[derive(Subcommand)]
pub enum Images {
    /// List the images that pools stand in for
    List,
    /// Run the bots that declare an image in these pools, whose runners have its programs
    Map {
        /// As bots write it in sandbox.image
        image: String,
        /// A launch gets the first that its tenant may use
        #[arg(required = true, value_name = "POOL")]
        pools: Vec<PoolName>,
    },
    /// Let no pool stand in for an image
    Unmap { image: String },
}

pub async fn execute(client: &Client, output: &Output, command: Images) -> Result<Exit, ApiError> {
    let map = async |image: String, pools: Vec<PoolName>| {
        let mapping = json!({"image": image, "pools": pools});
        send::<Value>(client, Method::PATCH, &["images"], &mapping, None).await
    };
    let reply = match command {
        Images::List => client.get(&client.url(&["images"], &[])).await?,
        Images::Map { image, pools } => map(image, pools).await?,
        Images::Unmap { image } => map(image, Vec::new()).await?,
    };
    let images = reply["images"].as_array().map_or(&[][..], Vec::as_slice);
    output.result(&reply, || table(&["image", "pools"], images));
    Ok(Exit::Done)
}
