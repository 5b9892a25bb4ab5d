//! What must hold before a model is paid: the tenant is below its daily cap, and this runner has
//! the programs without which the run cannot complete.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use botferry_engine::{
    Reason,
    graph::{Needs, Operation, PROGRAMS_WAIVER},
};
use botferry_lang::Plan;
use botferry_ledger::{DailyCosts, Ledger, Membership, patiently};
use botferry_types::Tenant;

use crate::{Runner, attempt::Abort, reporter::Reporter, scratch::Site};

pub struct Checks {
    ledger: Ledger,
    membership: Arc<Membership>,
    daily_costs: Arc<DailyCosts>,
    plan: Arc<Plan>,
    /// Empty if the plan calls no model.
    search_path: Vec<PathBuf>,
    /// Worked out at the first call.
    needs: Option<Needs>,
    has_warned: bool,
}

impl Checks {
    pub fn new(
        runner: &Runner,
        plan: &Arc<Plan>,
        site: &Site,
        environment: &BTreeMap<String, String>,
    ) -> Self {
        let path = environment.get("PATH").filter(|_| plan.calls_models());
        let directories = path.into_iter().flat_map(std::env::split_paths);
        Self {
            ledger: runner.ledger.clone(),
            membership: runner.membership.clone(),
            daily_costs: runner.daily_costs.clone(),
            plan: plan.clone(),
            search_path: directories.map(|it| Path::new(&site.workspace()).join(it)).collect(),
            needs: None,
            has_warned: false,
        }
    }

    /// It reads nothing for a tenant without a cap.
    pub async fn daily_cap(&self, tenant: &Tenant) -> Result<(), Abort> {
        let limits = self.membership.permit().ok_or(Abort::Disowned)?.fleet.limits.of(tenant);
        let Some(&cap) = limits.daily_cost_usd.get() else { return Ok(()) };
        let bar = patiently(|| self.daily_costs.bar(&self.ledger, tenant, cap)).await?;
        bar.map_or(Ok(()), |why| Err(Abort::failed(Reason::new("DAILY_CAP_REACHED", why))))
    }

    /// Looks again before each call, since a tool may have installed something.
    pub fn programs(&mut self, call: &Operation, reporter: &mut Reporter) -> Result<(), Abort> {
        let launch = &reporter.run().launch;
        if launch.without.iter().any(|name| name == PROGRAMS_WAIVER) {
            return Ok(());
        }
        let is_installed = |program: &str| {
            let mut found =
                self.search_path.iter().filter_map(|it| fs::metadata(it.join(program)).ok());
            found.any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let needs = self.needs.get_or_insert_with(|| Needs::of(&self.plan));
        let Some(unmet) = needs.unmet(is_installed) else { return Ok(()) };
        let lack =
            format!("the PATH of pool {} has no {}", launch.pool, unmet.describe(&self.plan));
        if unmet.block(&self.plan, call) {
            let message = format!(
                "{lack}, so the run could not complete; if the bot installs that itself, add \
                 --without {PROGRAMS_WAIVER}"
            );
            return Err(Abort::failed(Reason::new("PROGRAM_MISSING", message)));
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            reporter.notice("PROGRAM_ABSENT", format!("{lack}; the run may not come to need that"));
        }
        Ok(())
    }
}
