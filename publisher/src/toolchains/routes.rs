//! Routes that map images to pools. A change returns once every process has acknowledged it.

use axum::{Json, extract::State};
use botferry_types::PoolName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    ApiError, Caller,
    access::Role::{Platform, View},
    http::{Routes, Shared, extract::JsonBody},
    request::{ITEMS_MAX, check_items},
};

pub fn routes(routes: &mut Routes) {
    routes.add("GET /api/images", View, "list_images", "List images and their pools", list);
    routes.add("PATCH /api/images", Platform, "map_image", "Set an image's pools", map);
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ImageMapping {
    /// As bots write it in `sandbox.image`.
    image: String,
    /// A launch gets the first that its tenant may use. An empty list removes the image.
    #[schemars(length(max = ITEMS_MAX))]
    pools: Vec<PoolName>,
}

#[derive(Serialize, JsonSchema)]
struct ImageList {
    /// Only the platform's admin is shown pools that the tenant may not use.
    images: Vec<ImageMapping>,
}

async fn list(State(publisher): Shared, caller: Caller) -> Result<Json<ImageList>, ApiError> {
    let fleet = publisher.ledger.fleet().await?;
    let limits = fleet.limits.of(&caller.tenant);
    let images = fleet.images.into_iter().filter_map(|(image, mut pools)| {
        pools.retain(|pool| caller.role == Platform || limits.allows(pool));
        (!pools.is_empty()).then_some(ImageMapping { image, pools })
    });
    Ok(Json(ImageList { images: images.collect() }))
}

async fn map(
    publisher: Shared,
    caller: Caller,
    JsonBody(ImageMapping { image, pools }): JsonBody<ImageMapping>,
) -> Result<Json<ImageList>, ApiError> {
    check_items("image", std::iter::once(&image))?;
    if image.is_empty() || pools.len() > ITEMS_MAX {
        return Err(ApiError::invalid(format!("give an `image`, and at most {ITEMS_MAX} `pools`")));
    }
    let row = caller.audit("image.mapped", &image, json!({"pools": pools}));
    let decide = |census: &botferry_engine::fleet::Census| census.fleet.map_image(&image, &pools);
    let revision = publisher.change_fleet(row, decide).await?;
    publisher.await_acknowledgments(revision, |_| true).await?;
    list(publisher, caller).await
}
