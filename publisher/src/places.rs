//! Keeps one tenant from taking all of something that tenants share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use botferry_types::Tenant;
use tokio::sync::Semaphore;

/// So many places for each tenant.
#[derive(Default)]
pub struct Places<const EACH: usize>(Mutex<HashMap<Tenant, Arc<Semaphore>>>);

impl<const EACH: usize> Places<EACH> {
    pub fn of(&self, tenant: &Tenant) -> Arc<Semaphore> {
        let mut tenants = self.0.lock().expect("no holder panics");
        tenants.entry(tenant.clone()).or_insert_with(|| Semaphore::new(EACH).into()).clone()
    }
}
