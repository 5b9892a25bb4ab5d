use botferry_engine::fleet::{Backlog, Census, Fleet, FleetRefusal, Process, Scope};

use crate::support::*;

fn lacking(census: &Census, backlog: &[Backlog]) -> Vec<String> {
    match census.promote(1, backlog, &[]) {
        Ok(_) => Vec::new(),
        Err(FleetRefusal::WouldStrand { lacking, .. }) => lacking,
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_process_works_from_the_mark_up_and_within_its_window() {
    let fleet = census(5, 2, &[]).fleet;
    let admits = |epoch, window| fleet.admits(&publisher(epoch, window).member.identity);
    assert_eq!((admits(5, BOTH), admits(6, NEW)), (Ok(()), Ok(())));
    assert_eq!(admits(4, BOTH), Err(FleetRefusal::BelowMark { epoch: 4, mark: 5 }));
    assert_eq!(admits(5, OLD), Err(FleetRefusal::OutsideWindow { write_version: 2, window: OLD }));
    assert_eq!([1, 2, 3].map(|version| fleet.check_writable(version).is_ok()), [true, true, false]);
    assert_eq!(Fleet::new(BOTH).write_version, 2);
}

#[test]
fn the_mark_only_rises() {
    let census = census(5, 1, &[publisher(7, OLD)]);
    assert_eq!(census.promote(4, &[], &[]), Err(FleetRefusal::MarkIsHigher { mark: 5 }));
    assert_eq!(census.promote(5, &[], &[]).as_ref(), Ok(&census.fleet));
    assert_eq!(
        census.promote(7, &[], &[]),
        Ok(Fleet { mark: 7, revision: 2, ..census.fleet.clone() })
    );
    assert!(census.promote(8, &[], &[]).is_err());
}

#[test]
fn only_a_live_ready_and_staying_process_of_the_epoch_counts() {
    let unfit: [fn(&mut Process); 6] = [
        |process| process.is_live = false,
        |process| process.member.ready = false,
        |process| process.member.leaving = true,
        |process| process.member.identity.epoch = 0,
        |process| process.member.identity.epoch = 2,
        |process| process.member.identity.window = NEW,
    ];
    for change in unfit {
        let heirs = [publisher(1, OLD), runner("a", 1, OLD)].map(|heir| changed(heir, change));
        let census = census(0, 1, &[&heirs[..], &[runner("a", 0, OLD)]].concat());
        assert_eq!(lacking(&census, &[]), ["publisher", "runner of pool a"]);
    }
}

#[test]
fn a_pool_blocks_only_with_runners_in_service_or_queued_runs() {
    let departed = changed(runner("a", 0, OLD), |process| process.is_live = false);
    let leaving = changed(runner("b", 0, OLD), |process| process.member.leaving = true);
    let census = census(0, 1, &[publisher(1, OLD), departed, leaving]);
    assert!(lacking(&census, &[]).is_empty());
    assert_eq!(lacking(&census, &[queued("a", 1), queued("a", 2)]), ["runner of pool a"]);
}

#[test]
fn each_queued_version_needs_a_reader() {
    let census = census(0, 2, &[publisher(1, NEW), runner("a", 1, NEW), runner("a", 0, BOTH)]);
    assert!(lacking(&census, &[queued("a", 2)]).is_empty());
    assert_eq!(lacking(&census, &[queued("a", 1)]), ["runner of pool a that reads version 1"]);
}

#[test]
fn a_held_epoch_is_not_promoted_and_a_held_pool_does_not_block() {
    for (scope, is_refused) in [(Scope::Epoch(1), true), (Scope::Pool(name("a")), false)] {
        let mut census = census(0, 1, &[publisher(1, OLD), runner("a", 1, OLD)]);
        census.fleet = census.fleet.hold(hold("t", scope)).unwrap();
        assert_eq!(census.promote(1, &[], &[]).is_err(), is_refused);
    }
}

#[test]
fn finalize_needs_every_live_process_to_read_the_version() {
    let finalize = |other| census(1, 1, &[publisher(1, BOTH), other]).finalize();
    let blockers = vec!["a runner of pool a of epoch 0".into()];
    assert_eq!(
        finalize(runner("a", 0, OLD)),
        Err(FleetRefusal::StillNeeded { version: 2, blockers })
    );
    let departed = changed(runner("a", 0, OLD), |process| process.is_live = false);
    assert_eq!(finalize(departed).unwrap().write_version, 2);
    for done in [census(0, 2, &[publisher(0, BOTH)]), census(0, 2, &[publisher(0, OLD)])] {
        assert_eq!(done.finalize(), Ok(done.fleet));
    }
}

#[test]
fn a_queue_says_what_keeps_runners_from_it() {
    let mut census =
        census(1, 2, &[runner("a", 1, NEW), runner("a", 2, NEW), runner("b", 0, BOTH)]);
    let code = |census: &Census, pool, version| {
        census
            .obstacle(&name(pool), version)
            .map_or(String::new(), |reason| reason.code.to_string())
    };
    assert_eq!([code(&census, "a", 2), code(&census, "a", 1)], ["", "version"]);
    assert_eq!(code(&census, "b", 2), "no_runner");
    for (epoch, expected) in [(1, ""), (2, "held")] {
        census.fleet = census.fleet.hold(hold("t", Scope::Epoch(epoch))).unwrap();
        assert_eq!(code(&census, "a", 2), expected);
    }
}

#[test]
fn a_process_counts_once_it_has_reached_the_broker() {
    let cut_off = changed(publisher(1, OLD), |process| process.member.has_reached_broker = false);
    let mut census = census(0, 1, &[cut_off]);
    assert_eq!(lacking(&census, &[]), ["publisher that has reached the broker"]);
    assert_eq!(census.status(Vec::new(), &[]).processes[0].ready, 0);
    census.processes.push(publisher(1, OLD));
    assert!(lacking(&census, &[]).is_empty());
}

#[test]
fn each_version_that_a_running_run_may_have_needs_a_reader() {
    let owner = changed(runner("a", 0, BOTH), |process| process.id = name("owner"));
    let promote = |write_version, heir, owners: &[_]| {
        let processes = [publisher(1, BOTH), runner("a", 1, heir), owner.clone()];
        census(0, write_version, &processes).promote(1, &[], owners).map(drop)
    };
    let lacking = vec!["runner of pool a that reads version 1".into()];
    assert_eq!(
        promote(2, NEW, &[name("owner")]),
        Err(FleetRefusal::WouldStrand { epoch: 1, lacking })
    );
    assert_eq!(promote(2, NEW, &[name("gone")]), Ok(()));
    assert_eq!(promote(2, BOTH, &[name("owner")]), Ok(()));
    // A rollback: version 2 has not been written.
    assert_eq!(promote(1, OLD, &[name("owner")]), Ok(()));
}

#[test]
fn runs_that_are_kept_back_need_their_version_read_only_in_a_pool_that_has_runners() {
    let kept_back = [Backlog { runs: 0, kept_back: 5, ..queued("gpu", 1) }];
    assert!(lacking(&census(0, 2, &[publisher(1, BOTH)]), &kept_back).is_empty());
    let served = census(0, 2, &[publisher(1, BOTH), runner("gpu", 1, NEW)]);
    assert_eq!(lacking(&served, &kept_back), ["runner of pool gpu that reads version 1"]);
}
