use std::time::Duration;

use botferry_engine::{Reason, graph::Outcome, lifecycle::*};

use crate::support::*;

fn after(run: &Run, command: Command) -> Run {
    decide(run, &command, at(100)).unwrap().expect("a change")
}

fn claimed(run: &Run, name: impl ToString) -> Run {
    after(run, Command::Claim { dispatch: run.dispatch, runner: runner(name), epoch: 0 })
}

fn last_report(run: &Run, stop: Stop) -> Command {
    Command::Report(Box::new(Report {
        runner: run.owner().unwrap().clone(),
        dispatch: run.dispatch,
        number: 1,
        happenings: vec![],
        progress: Progress { clock: Duration::from_secs(7), ..Default::default() },
        answers_taken: true,
        stop: Some(stop),
    }))
}

fn running() -> Run {
    claimed(&admission().into_run(at(50)), "a")
}

fn completion() -> Stop {
    Stop::Ended(Outcome::Completed { degraded: false })
}

fn failure() -> Stop {
    Stop::Ended(Outcome::Failed(Reason::new("TOOL_FAILED", "no")))
}

#[test]
fn a_one_step_run_is_three_revisions() {
    let run = running();
    let ended = after(&run, last_report(&run, completion()));
    assert_eq!((ended.revision, ended.status()), (3, Status::Completed));
    assert_eq!(ended.summary(None).quality, Some(Quality::Full));
}

#[test]
fn only_the_latest_dispatch_can_be_claimed_and_only_once() {
    let claim = |dispatch, name| Command::Claim { dispatch, runner: runner(name), epoch: 0 };
    let run = running();
    assert_eq!(decide(&run, &claim(1, "b"), at(0)).unwrap_err(), Refusal::Superseded);
    assert!(decide(&run, &claim(1, "a"), at(0)).unwrap().is_none());
    let queued = after(&run, Command::OwnerLost { runner: runner("a") });
    assert_eq!(decide(&queued, &claim(1, "b"), at(0)).unwrap_err(), Refusal::Superseded);
    assert_eq!(after(&queued, claim(2, "b")).attempts.len(), 2);
}

#[test]
fn an_earlier_attempt_is_fenced_even_on_the_same_runner() {
    let first = running();
    let second = claimed(&after(&first, Command::OwnerLost { runner: runner("a") }), "a");
    let late = last_report(&first, completion());
    assert_eq!(decide(&second, &late, at(0)).unwrap_err(), Refusal::Superseded);
}

#[test]
fn a_cancellation_waits_for_the_owner_and_outlives_it() {
    let asked = after(&running(), Command::Request(Request::Cancel));
    assert_eq!(asked.status(), Status::Running);
    assert!(decide(&asked, &Command::Request(Request::Pause), at(0)).unwrap().is_none());
    let halted = Stop::Halted { node: "n".into(), reason: Reason::new("X", "x") };
    for command in [
        last_report(&asked, Stop::Interrupted),
        last_report(&asked, halted),
        Command::OwnerLost { runner: runner("a") },
        Command::HandBack { runner: runner("a"), dispatch: 1 },
    ] {
        assert_eq!(after(&asked, command).status(), Status::Cancelled);
    }
    assert_eq!(after(&asked, last_report(&asked, completion())).status(), Status::Completed);
}

#[test]
fn a_run_that_keeps_losing_runners_is_parked_unless_one_was_only_cut_off() {
    let mut run = admission().into_run(at(0));
    for loss in 0..LOSSES_MAX {
        assert_eq!(run.status(), Status::Queued);
        run = after(&claimed(&run, loss), Command::OwnerLost { runner: runner(loss) });
    }
    assert_eq!(run.summary(None).reason.unwrap().code, "parked");
    let excused = after(&run, Command::HandBack { runner: runner(2), dispatch: 3 });
    assert_eq!(excused.status(), Status::Queued);
    assert!(after(&run, resumption(&run, None)).losses.is_empty());
}

#[test]
fn handing_back_never_parks() {
    let mut run = admission().into_run(at(0));
    for name in 0..2 * LOSSES_MAX {
        let dispatch = run.dispatch;
        run = after(&claimed(&run, name), Command::HandBack { runner: runner(name), dispatch });
        assert_eq!(run.status(), Status::Queued);
    }
}

#[test]
fn damaged_messages_are_replaced_until_that_repeats() {
    let mut run = admission().into_run(at(0));
    for dispatch in 1..=DAMAGED_MESSAGES_MAX.into() {
        assert_eq!((run.status(), run.dispatch), (Status::Queued, dispatch));
        run = after(&run, Command::MessageDamaged { dispatch, detail: "garbled".into() });
    }
    assert!(run.summary(None).reason.unwrap().message.contains("garbled"));
    assert_eq!(run.status(), Status::Paused);
}

#[test]
fn a_resume_does_not_land_on_a_later_pause() {
    let paused = after(&admission().into_run(at(0)), Command::Request(Request::Pause));
    let resume = resumption(&paused, None);
    let paused_again = after(&after(&paused, resume.clone()), Command::Request(Request::Pause));
    assert_eq!(decide(&paused_again, &resume, at(0)).unwrap_err(), Refusal::Superseded);
}

#[test]
fn a_run_is_resumed_up_to_its_limit_of_attempts() {
    let mut paused = after(&running(), last_report(&running(), Stop::Asking(vec![])));
    paused.attempts = vec![paused.attempts[0].clone(); ATTEMPTS_MAX - 1];
    let last = claimed(&after(&paused, resumption(&paused, None)), "a");
    let full = after(&last, last_report(&last, Stop::Asking(vec![])));
    assert_eq!(
        decide(&full, &resumption(&full, None), at(0)).unwrap_err(),
        Refusal::TooManyAttempts
    );
}

#[test]
fn retries_are_owed_within_the_policy_and_inherit_the_checkpoint() {
    let mut first = admission();
    first.launch.retry = Some(RetryPolicy { retries: 2, backoff: Duration::from_secs(3) });
    let mut run = claimed(&first.into_run(at(0)), "a");
    let cancelled = after(&run, Command::Request(Request::Cancel));
    assert!(!after(&cancelled, last_report(&cancelled, failure())).awaits_publisher());
    for (retry, wait) in [(1, 3), (2, 6)] {
        let failed = after(&run, last_report(&run, failure()));
        let mut next = admission();
        next.key.run_id = failed.end().unwrap().retried_as.clone().unwrap();
        (next.launch, next.invocation.retry) = (failed.launch.clone(), retry);
        next.parent = Some((&failed, Relation::Resume));
        let delayed = next.into_run(at(0));
        assert_eq!(delayed.state, State::Delayed { wait: Duration::from_secs(wait) });
        assert_eq!(delayed.progress.clock_inherited, Duration::from_secs(7));
        assert_eq!(delayed.workspace_id, admission().key.run_id);
        run = claimed(&after(&delayed, Command::BackoffPassed), "a");
    }
    assert!(!after(&run, last_report(&run, failure())).awaits_publisher());
}
