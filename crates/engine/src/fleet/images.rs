//! Which pools stand in for the images that bots declare. The operator vouches for each.

use std::collections::BTreeSet;

use botferry_types::{PoolName, Tenant};

use super::{Fleet, FleetRefusal};

/// Every process reads them all each second.
pub const IMAGES_MAX: usize = 256;

impl Fleet {
    /// Without pools, it removes the image.
    pub fn map_image(&self, image: &str, pools: &[PoolName]) -> Result<Self, FleetRefusal> {
        if self.images.get(image).map_or(&[][..], Vec::as_slice) == pools {
            return Ok(self.clone());
        }
        let mut next = self.next();
        match pools {
            [] => next.images.remove(image),
            _ => next.images.insert(image.into(), pools.to_vec()),
        };
        if next.images.len() > IMAGES_MAX { Err(FleetRefusal::TooManyImages) } else { Ok(next) }
    }

    /// The pools that the tenant may use and that stand in for all of the images, best first.
    pub fn pools_with(&self, tenant: &Tenant, images: &BTreeSet<&str>) -> Vec<PoolName> {
        let pools_of = |image: &str| self.images.get(image).map_or(&[][..], Vec::as_slice);
        let limits = self.limits.of(tenant);
        let has_all = |pool: &&PoolName| images.iter().all(|image| pools_of(image).contains(pool));
        let first = images.first().into_iter().flat_map(|image| pools_of(image));
        first.filter(has_all).filter(|pool| limits.allows(pool)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Window;

    #[test]
    fn the_images_of_one_run_need_one_pool_and_their_number_is_bounded() {
        let [a, b] = ["a", "b"].map(|name| name.parse::<PoolName>().unwrap());
        let fleet = Fleet::new(Window { min: 1, max: 1 });
        let fleet = fleet.map_image("x", &[a.clone(), b.clone()]).unwrap();
        let mut fleet = fleet.map_image("y", std::slice::from_ref(&b)).unwrap();
        assert_eq!(
            fleet.pools_with(&Tenant::default(), &["x", "y"].into()),
            std::slice::from_ref(&b)
        );
        assert_eq!(fleet.pools_with(&Tenant::default(), &["x", "z"].into()), []);

        let pools = [a];
        for n in fleet.images.len()..IMAGES_MAX {
            fleet = fleet.map_image(&n.to_string(), &pools).unwrap();
        }
        assert_eq!(fleet.map_image("more", &pools), Err(FleetRefusal::TooManyImages));
    }
}
