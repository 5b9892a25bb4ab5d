//! Images and their pools: where a launch that declares an image runs, and what it must waive.

mod routes;

use botferry_engine::fleet::Fleet;
use botferry_lang::{Plan, Unsupported, plan::SANDBOX};
use botferry_types::{PoolName, Tenant};

pub use self::routes::routes;
use crate::{ApiError, Publisher};

/// What is left of a sandbox once a pool stands in for its image.
const SANDBOX_SETUP: &str = "sandbox-setup";

fn declares_container(plan: &Plan) -> bool {
    plan.unsupported().iter().any(|feature| feature.name == SANDBOX)
}

impl Publisher {
    /// The pool that the launch names, else one that has the bot's images, else the tenant's first.
    pub(crate) async fn pool_of_launch(
        &self,
        tenant: &Tenant,
        plan: &Plan,
        mut named: Option<PoolName>,
    ) -> Result<PoolName, ApiError> {
        if named.is_none() && declares_container(plan) {
            let pools = self.current_fleet().await?.pools_with(tenant, &plan.sandboxes().images);
            named = pools.into_iter().next();
        }
        self.pool_for(tenant, named).await
    }

    /// What the plan asks for and does not get in this pool.
    pub(crate) async fn unsupported_in(
        &self,
        tenant: &Tenant,
        pool: &PoolName,
        plan: &Plan,
        without: &[String],
    ) -> Result<Vec<Unsupported>, ApiError> {
        let mut features = plan.unsupported().to_vec();
        if declares_container(plan) {
            let fleet = self.current_fleet().await?;
            let left = left_of_sandboxes(&fleet, tenant, pool, plan, without);
            let declared = features.extract_if(.., |feature| feature.name == SANDBOX);
            let first = declared.reduce(|first, _| first);
            let left = first.zip(left);
            features.extend(left.map(|(at, (name, message))| Unsupported {
                name: name.into(),
                message,
                ..at
            }));
        }
        Ok(features)
    }
}

/// The name of the waiver that is still needed, and why.
fn left_of_sandboxes(
    fleet: &Fleet,
    tenant: &Tenant,
    pool: &PoolName,
    plan: &Plan,
    without: &[String],
) -> Option<(&'static str, String)> {
    let sandboxes = plan.sandboxes();
    if sandboxes.is_built || sandboxes.images.is_empty() {
        let why = "tools would run on the runner, since only an `image` can be mapped to a pool";
        return Some((SANDBOX, why.into()));
    }
    if !fleet.pools_with(tenant, &sandboxes.images).contains(pool) {
        let images = Vec::from_iter(sandboxes.images).join("`, `");
        let why = format!(
            "tools would run in pool {pool}, which does not stand in for `{images}`; the \
             platform's admin can map an image with `botferry images map`"
        );
        return Some((SANDBOX, why));
    }
    let keys = Vec::from_iter(sandboxes.setup_keys).join("`, `");
    // The wider waiver covers this too.
    let name = if without.iter().any(|name| name == SANDBOX) { SANDBOX } else { SANDBOX_SETUP };
    let why = format!("pool {pool} stands in for the image, but `{keys}` would not be applied");
    (!keys.is_empty()).then_some((name, why))
}
