//! Checks a record's attempts and plan deltas: against their ids, each other and the journal.

use std::collections::{BTreeMap, HashMap};

use botferry_engine::lifecycle::Run;

use crate::{
    Fault::{Altered, Inconsistent, Missing, OutOfOrder},
    Verdict,
    journal::History,
};

pub fn check(run: &Run, history: Option<&History>, verdict: &mut Verdict) {
    let problems_before = verdict.problems.len();
    check_deltas(run, history, verdict);
    let is_chain_sound = verdict.problems.len() == problems_before;
    check_attempts(run, history, verdict);
    if is_chain_sound {
        check_plans_in_use(run, verdict);
    }
}

fn check_deltas(run: &Run, history: Option<&History>, verdict: &mut Verdict) {
    let object = |ordinal: u64| format!("plan delta {ordinal}");
    let mut by_ordinal = BTreeMap::new();
    for delta in &run.deltas {
        let name = object(delta.ordinal);
        if delta.digest(&run.run_id) != delta.id {
            verdict.note(Altered.of(&name, "it does not match its id"));
        }
        let highest = by_ordinal.keys().next_back().copied();
        if by_ordinal.insert(delta.ordinal, delta).is_some() {
            verdict.note(Inconsistent.of(name, "two deltas have this ordinal"));
        } else if let Some(later) = highest.filter(|highest| *highest > delta.ordinal) {
            verdict.note(OutOfOrder.of(name, format_args!("it stands after delta {later}")));
        }
    }
    for (&ordinal, delta) in by_ordinal.range(2..) {
        match by_ordinal.get(&(ordinal - 1)) {
            None => verdict.note(Missing.of(object(ordinal - 1), "the record lacks it")),
            Some(before) if before.id != delta.previous => {
                let message = format_args!("it does not follow from delta {}", before.ordinal);
                verdict.note(Inconsistent.of(object(ordinal), message));
            }
            Some(_) => {}
        }
    }
    let Some(History { deltas: journaled, .. }) = history else { return };
    for delta in journaled {
        match by_ordinal.remove(&delta.ordinal) {
            None => verdict.note(Missing.of(object(delta.ordinal), "the record lacks it")),
            Some(recorded) if recorded.id != delta.id => {
                verdict.note(Altered.of(object(delta.ordinal), "the journal has another"));
            }
            Some(_) => {}
        }
    }
    for ordinal in by_ordinal.into_keys() {
        verdict.note(Inconsistent.of(object(ordinal), "the journal lacks it"));
    }
}

fn check_attempts(run: &Run, history: Option<&History>, verdict: &mut Verdict) {
    let object = |index: usize| format!("attempt {}", index + 1);
    for (index, attempt) in run.attempts.iter().enumerate() {
        if attempt.digest(&run.run_id) != attempt.id {
            verdict.note(Altered.of(object(index), "it does not match its id"));
        }
    }
    let Some(History { attempts: opened, .. }) = history else { return };
    for index in 0..opened.len().max(run.attempts.len()) {
        let recorded = run.attempts.get(index).map(|attempt| (attempt.id, attempt.first_event));
        match (recorded, opened.get(index)) {
            (None, _) => verdict.note(Missing.of(object(index), "the record lacks it")),
            (Some(recorded), Some(opened)) if recorded == *opened => {}
            _ => verdict.note(Inconsistent.of(object(index), "the journal does not open it")),
        }
    }
}

fn check_plans_in_use(run: &Run, verdict: &mut Verdict) {
    let base = run.deltas.first().map_or(run.code.plan, |first| first.previous);
    let changed = run.deltas.iter().map(|delta| (delta.id, delta.plan));
    let plans: HashMap<_, _> = changed.chain([(base, base)]).collect();
    for (number, attempt) in (1..).zip(&run.attempts) {
        if plans.get(&attempt.active_plan) != Some(&attempt.plan) {
            let message = "its plan is not where it says in the run's chain of plans";
            verdict.note(Inconsistent.of(format_args!("attempt {number}"), message));
        }
    }
    if plans.get(&run.active_plan()) != Some(&run.code.plan) {
        verdict.note(Inconsistent.of("the run's plan", "it is not that of the last delta"));
    }
}
