use botferry_engine::fleet::Process;

use crate::support::*;

#[test]
fn the_next_step_follows_a_rollout() {
    let (old, new) =
        ([publisher(0, OLD), runner("a", 0, OLD)], [publisher(1, BOTH), runner("a", 1, BOTH)]);
    let all = [old.clone(), new.clone()].concat();
    for (census, step) in [
        (census(0, 1, &old), "none"),
        (census(0, 1, &all[..3]), "promoting epoch 1 would leave no ready runner of pool a"),
        (census(0, 1, &all), "`botferry rollout promote 1`"),
        (census(1, 1, &all), "remove the processes below epoch 1"),
        (census(1, 1, &new), "`botferry rollout finalize`"),
        (census(1, 2, &new), "none"),
    ] {
        let status = census.status(Vec::new(), &[]);
        assert!(status.next_step.starts_with(step), "{status:?}");
        assert_eq!(status.alert, None);
    }
}

#[test]
fn a_role_that_is_wholly_below_the_mark_alerts() {
    let leaving = changed(runner("a", 3, OLD), |process| process.member.leaving = true);
    let status = census(3, 1, &[publisher(3, OLD), runner("a", 2, OLD), leaving])
        .status(vec![queued("a", 1)], &[]);
    let alert = status.alert.unwrap();
    assert!(alert.starts_with("every runner of pool a is below the mark of 3"), "{alert}");
    assert!(status.next_step.ends_with("`botferry rollout promote 4`"), "{}", status.next_step);
}

#[test]
fn the_way_back_does_not_reuse_a_canarys_epoch() {
    let census = census(3, 1, &[publisher(2, OLD), runner("a", 4, BOTH)]);
    let fix = census.status(Vec::new(), &[]).next_step;
    assert!(fix.ends_with("`botferry rollout promote 5`"), "{fix}");
}

#[test]
fn a_build_answers_for_its_departed_processes_too() {
    let departed = |leaving| {
        changed(runner("a", 1, OLD), |process| {
            process.is_live = false;
            (process.member.leaving, process.member.completed, process.member.failed) =
                (leaving, 5, 2);
        })
    };
    let unready = changed(runner("a", 1, OLD), |process| process.member.ready = false);
    let processes = [departed(true), departed(false), unready, runner("a", 1, OLD)];
    let status = census(1, 1, &processes).status(Vec::new(), &[]);
    let ([group], [build]) = (&status.processes[..], &status.builds[..]) else {
        panic!("{status:?}")
    };
    assert_eq!((group.count, group.ready), (2, 1));
    assert_eq!((build.completed, build.failed, build.lost_leases), (10, 4, 1));
}

fn step(mark: u64, processes: &[Process]) -> String {
    census(mark, 1, processes).status(Vec::new(), &[]).next_step
}

#[test]
fn abandoning_is_offered_only_if_the_mark_can_do_all_the_work() {
    let all = [publisher(1, OLD), runner("a", 1, OLD), publisher(0, OLD), runner("a", 0, OLD)];
    assert_eq!(step(0, &all), "`botferry rollout promote 1`, or remove epoch 1 to abandon it");
    assert_eq!(step(0, &all[..3]), "`botferry rollout promote 1`");
}

#[test]
fn a_small_canary_is_to_grow_before_it_is_promoted() {
    let mut all = vec![publisher(1, OLD), runner("a", 1, OLD)];
    all.extend(vec![runner("a", 0, OLD); 20]);
    assert_eq!(
        step(0, &all),
        "bring the rest to epoch 1 (runner of pool a: 1 of 21), then `botferry rollout promote 1`"
    );
}

#[test]
fn any_retired_process_brings_the_way_back() {
    let all = [publisher(5, OLD), publisher(4, OLD), publisher(6, OLD)];
    for (processes, epoch) in [(&all[..2], 6), (&all[..], 7)] {
        let step = step(5, processes);
        assert!(step.contains("if you meant to roll back"), "{step}");
        assert!(step.ends_with(&format!("`botferry rollout promote {epoch}`")), "{step}");
    }
    let leaving = changed(publisher(4, OLD), |process| process.member.leaving = true);
    assert_eq!(census(5, 1, &[&all[..], &[leaving]].concat()).retired(), 1);
}

#[test]
fn a_blocked_queue_is_a_next_step() {
    let census = census(1, 2, &[publisher(1, NEW), runner("a", 1, NEW)]);
    assert_eq!(
        census.status(vec![queued("a", 1), queued("a", 2)], &[]).next_step,
        "unblock the queue of pool a: it waits for a runner of pool a that reads version 1"
    );
}
