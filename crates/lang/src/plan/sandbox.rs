//! The containers that a plan describes.

use std::collections::BTreeSet;

use super::{NodeKind, Plan, likely};

/// The feature of a plan that describes a container.
pub const SANDBOX: &str = "sandbox";
/// The keys that prepare a container beyond its image, and may change a result.
const SETUP_KEYS: [&str; 4] = ["env", "mounts", "post_create", "workspace_folder"];

#[derive(Default)]
pub struct Sandboxes<'a> {
    pub images: BTreeSet<&'a str>,
    /// One of them is built from a Dockerfile, which names no image.
    pub is_built: bool,
    pub setup_keys: BTreeSet<&'static str>,
}

impl Plan {
    /// Of every workflow and node.
    pub fn sandboxes(&self) -> Sandboxes<'_> {
        let settings = self.workflows.iter().flat_map(|workflow| {
            let own = workflow.nodes.iter().filter_map(|node| match &node.kind {
                NodeKind::Tool(tool) => Some(&tool.settings),
                kind => kind.model().map(|model| &model.settings),
            });
            own.chain([&workflow.settings])
        });
        let blocks = settings.filter_map(|settings| settings.get("sandbox"));
        let mut found = Sandboxes::default();
        for block in blocks.filter(|block| block["mode"] != "none") {
            found
                .images
                .extend(block["image"].as_str().map(|image| likely(image).unwrap_or(image)));
            found.is_built |= !block["build"].is_null();
            found.setup_keys.extend(SETUP_KEYS.into_iter().filter(|key| !block[*key].is_null()));
        }
        found
    }
}
