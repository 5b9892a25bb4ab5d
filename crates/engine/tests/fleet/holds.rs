use botferry_engine::fleet::{
    Fleet, FleetRefusal, HOLDS_MAX, Hold, Process, Scope, TENANT_HOLDS_MAX,
};
use botferry_types::Digest;

use crate::support::*;

fn holding(scope: Scope) -> Fleet {
    Fleet::new(OLD).hold(hold("t", scope)).unwrap()
}

#[test]
fn a_hold_on_code_covers_its_tenants_bot_with_each_workflow_or_its_snapshot() {
    let covers = |fleet: &Fleet, tenant, bot, code| {
        fleet.hold_on_code(&name(tenant), bot, &Digest::of(code)).is_some()
    };
    let bundle = holding(Scope::Bot("a".into()));
    let bots = ["a", "a/side.bot", "ab", "b/a"];
    assert_eq!(bots.map(|bot| covers(&bundle, "t", bot, "x")), [true, true, false, false]);
    let workflow = holding(Scope::Bot("a/side.bot".into()));
    assert_eq!(bots.map(|bot| covers(&workflow, "t", bot, "x")), [false, true, false, false]);
    let snapshot = holding(Scope::Snapshot(Digest::of("x")));
    assert_eq!(["x", "y"].map(|code| covers(&snapshot, "t", "a", code)), [true, false]);
    assert!(!covers(&bundle, "u", "a", "x") && !covers(&snapshot, "u", "a", "x"));
}

#[test]
fn a_hold_on_processes_covers_runners_only() {
    let processes =
        [runner("a", 1, OLD), runner("a", 2, OLD), runner("b", 1, OLD), publisher(1, OLD)];
    let covered = |scope| {
        let fleet = holding(scope);
        let covers = |process: &Process| fleet.hold_on_process(&process.member.identity).is_some();
        processes.each_ref().map(covers)
    };
    assert_eq!(covered(Scope::Pool(name("a"))), [true, true, false, false]);
    assert_eq!(covered(Scope::Epoch(1)), [true, false, true, false]);
}

#[test]
fn holding_again_replaces_the_reason_and_one_release_ends_it() {
    let scope = Scope::Bot("a".into());
    let again = Hold { reason: Some("why".into()), ..hold("t", scope.clone()) };
    let fleet = holding(scope.clone()).hold(again.clone()).unwrap();
    assert_eq!((fleet.revision, &fleet.holds), (3, &vec![again]));
    assert_eq!(fleet.release(&name("u"), &scope), Err(FleetRefusal::NotHeld(scope.clone())));
    assert_eq!(fleet.release(&name("t"), &scope).unwrap().holds, []);
}

#[test]
fn holds_have_a_limit() {
    let add = |fleet: Fleet, epoch| fleet.hold(hold("t", Scope::Epoch(epoch)));
    let full = (0..HOLDS_MAX as u64).try_fold(Fleet::new(OLD), add).unwrap();
    assert!(add(full.clone(), 0).is_ok());
    assert_eq!(add(full, HOLDS_MAX as u64), Err(FleetRefusal::TooManyHolds));
}

#[test]
fn tenants_have_a_share_of_the_holds_and_leave_room_for_the_platform() {
    let add = |fleet: &Fleet, tenant: usize, bot: usize| {
        fleet.hold_for_tenant(hold(&format!("t{tenant}"), Scope::Bot(bot.to_string())))
    };
    let mut fleet = Fleet::new(OLD);
    let tenants = HOLDS_MAX / TENANT_HOLDS_MAX - 1;
    for tenant in 0..tenants {
        for bot in 0..TENANT_HOLDS_MAX {
            fleet = add(&fleet, tenant, bot).unwrap();
        }
        assert_eq!(add(&fleet, tenant, TENANT_HOLDS_MAX), Err(FleetRefusal::TooManyTenantHolds));
        assert!(add(&fleet, tenant, 0).is_ok());
    }
    assert_eq!(add(&fleet, tenants, 0), Err(FleetRefusal::TooManyTenantHolds));
    assert!(fleet.hold(hold("t0", Scope::Epoch(1))).is_ok());
}

#[test]
fn the_record_survives_json_and_fields_of_a_newer_build() {
    let scopes = [Scope::Snapshot(Digest::of("x")), Scope::Pool(name("a")), Scope::Epoch(u64::MAX)];
    let add = |fleet: Fleet, scope| fleet.hold(hold("t", scope));
    let fleet = scopes.into_iter().try_fold(holding(Scope::Bot("é".into())), add).unwrap();
    let mut stored = serde_json::to_value(&fleet).unwrap();
    stored["newer"] = true.into();
    assert_eq!(serde_json::from_str::<Fleet>(&stored.to_string()).unwrap(), fleet);
}
