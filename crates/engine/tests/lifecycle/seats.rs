//! Runs that contend for keys and places, among publishers that act on stale views, runners that
//! vanish, and a limit that changes. The store's part is played by a check for seats held twice.

use std::{collections::HashSet, time::Duration};

use botferry_engine::{Reason, fleet::*, graph::Outcome, lifecycle::*};
use botferry_types::Tenant;

use crate::support::*;

struct World {
    random: fastrand::Rng,
    fleet: Fleet,
    limit: u32,
    runs: Vec<Run>,
}

fn seats(run: &Run) -> Vec<String> {
    let key = run.concurrency_key().filter(|_| run.seating.has_key).map(String::from);
    key.into_iter().chain(run.seating.running.map(|place| place.to_string())).collect()
}

impl World {
    fn set_limit(&mut self, limit: u32) {
        let changes = LimitSettings { running: Some(Limit::To(limit)), ..Default::default() };
        self.fleet = self.fleet.limit(Some(&Tenant::default()), changes).unwrap();
        self.limit = limit;
    }

    fn launch(&mut self) {
        let mut admission = admission();
        let key = self.random.choice(["a", "b", ""]).filter(|key| !key.is_empty());
        admission.launch.sharing = Sharing {
            concurrency: key.map(|key| Concurrency { key: key.into(), policy: Overlap::Queue }),
            pause_timeout: self.random.bool().then_some(Duration::from_secs(9)),
            ..Sharing::default()
        };
        let mut run = admission.into_run(at(0));
        // Its publisher may not know of the limit yet.
        run.enter(Entry { queued: None, is_limited: self.random.bool() }, false);
        self.runs.push(run);
    }

    fn write(&mut self, index: usize, command: &Command) {
        let Ok(Some(next)) = decide(&self.runs[index], command, at(1)) else { return };
        assert!(!matches!(decide(&next, command, at(1)), Ok(Some(_))), "{command:?} held twice");
        let others = self.runs.iter().enumerate().filter(|(other, _)| *other != index);
        let taken: HashSet<_> = others.flat_map(|(_, run)| seats(run)).collect();
        if seats(&next).iter().all(|seat| !taken.contains(seat)) {
            self.runs[index] =
                serde_json::from_str(&serde_json::to_string(&next).unwrap()).unwrap();
        }
    }

    fn report(&mut self, run: &Run) -> Command {
        let stop = match self.random.u8(..4) {
            0 => Stop::Halted { node: "n".into(), reason: Reason::new("STOP", "look") },
            1 => Stop::Interrupted,
            _ => Stop::Ended(Outcome::Completed { degraded: false }),
        };
        Command::Report(Box::new(Report {
            runner: runner("r"),
            dispatch: run.dispatch,
            number: 1,
            happenings: vec![],
            progress: Progress::default(),
            answers_taken: true,
            stop: Some(stop),
        }))
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.runs.len());
        let run = self.runs[index].clone();
        let dispatch = run.dispatch;
        let command = match self.random.u8(..40) {
            0..8 if self.fleet.has_place_for(&run) => {
                Command::Claim { dispatch, runner: runner("r"), epoch: 0 }
            }
            0..8 => Command::KeepBack { dispatch },
            8..14 => Command::TakeKey,
            14..22 => Command::TakePlace(Some(self.random.u32(..self.limit))),
            22..27 => self.report(&run),
            27 | 28 => Command::OwnerLost { runner: runner("r") },
            29..32 => resumption(&run, None),
            32 => Command::Hold { dispatch, why: "hold".into() },
            33..36 => Command::Release,
            36 => Command::PauseTimedOut { dispatch: dispatch - self.random.u64(..2) },
            37 if self.random.u8(..4) == 0 => Command::Request(Request::Pause),
            38 if self.random.u8(..20) == 0 => Command::Replace { by: run.run_id.successor() },
            _ => return,
        };
        self.write(index, &command);
    }

    fn check(&self) {
        let running = self.runs.iter().filter(|run| run.status() == Status::Running);
        assert!(running.count() <= self.limit as usize);
        for key in ["a", "b"] {
            let live = self.runs.iter().filter(|run| run.end().is_none());
            let begun = live.filter(|run| !run.attempts.is_empty() || run.state == State::Queued);
            assert!(begun.filter(|run| run.concurrency_key() == Some(key)).count() <= 1);
        }
        for run in &self.runs {
            let uses_a_place = matches!(run.state, State::Queued | State::Running { .. });
            assert!(uses_a_place || run.seating.running.is_none(), "{:?}", run.state);
        }
    }
}

#[test]
fn keys_and_limits_are_never_exceeded_and_every_run_gets_its_turn() {
    let mut reasons = HashSet::new();
    for seed in 0..40 {
        println!("seed {seed}");
        let (random, fleet) =
            (fastrand::Rng::with_seed(seed), Fleet::new(Window { min: 1, max: 1 }));
        let mut world = World { random, fleet, limit: 0, runs: Vec::new() };
        world.set_limit(1 + seed as u32 % 3);
        (0..12).for_each(|_| world.launch());
        for step in 0.. {
            assert!(step < 100_000, "a run is stuck");
            if step == 500 {
                world.set_limit(world.limit + 1);
            }
            world.step();
            world.check();
            if world.runs.iter().all(|run| run.end().is_some()) {
                break;
            }
        }
        assert!(world.runs.iter().all(|run| seats(run).is_empty()));
        reasons.extend(world.runs.iter().filter_map(|run| Some(run.summary(None).reason?.code)));
    }
    assert_eq!(reasons, ["PAUSE_TIMEOUT", "REPLACED"].map(String::from).into());
}

#[test]
fn runs_without_a_seat_and_seats_above_the_limit_leave_fewer_vacant() {
    let vacant = |taken: &[u32], unseated| Vec::from_iter(vacant_seats(4, taken.into(), unseated));
    assert_eq!(vacant(&[2, 0], 0), [1, 3]);
    assert_eq!(vacant(&[9, 0], 1), [1]);
    assert!(vacant(&[0], 7).is_empty());
}

#[test]
fn only_so_many_tenants_have_limits_of_their_own() {
    let limit = |fleet: &Fleet, n: usize| {
        fleet.limit(Some(&format!("t{n}").parse().unwrap()), LimitSettings::default())
    };
    let empty = Fleet::new(Window { min: 1, max: 1 });
    let full = (0..TENANTS_WITH_LIMITS_MAX).fold(empty, |fleet, n| limit(&fleet, n).unwrap());
    assert!(limit(&full, 0).is_ok());
    assert_eq!(limit(&full, TENANTS_WITH_LIMITS_MAX), Err(FleetRefusal::TooManyLimits));
}
