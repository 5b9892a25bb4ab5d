//! The real interpreter and lifecycle among runners that crash, linger and lose replies, a broker
//! that delivers everything twice, and clocks that disagree.

use std::{collections::HashSet, sync::Arc, time::Duration};

use botferry_engine::{graph::*, lifecycle::*};
use botferry_lang::{Home, Plan, Source, SourceError};
use botferry_types::{RunnerId, Timestamp};
use bytes::Bytes;
use serde_json::json;

use crate::{checkpoints::reopen, support::*};

const MAIN: &str = r#"
tool first:
  command: `echo first`
router split:
  mode: fan_out_all
subbot left:
  source: "child.bot"
  isolated: true
tool right:
  command: `echo right`
human gate:
  await: wait_all
compute count:
  expr:
    turn: "loop.again.iteration"
tool last:
  command: `echo last`
workflow main:
  entry: first
  first -> split
  split -> left
  split -> right
  left -> gate
  right -> gate
  gate -> count
  count -> last
  last -> count as again(2)
  last -> done
"#;
const CHILD: &str = "
tool one:
  command: `echo one`
tool two:
  command: `echo two`
workflow child:
  entry: one
  one -> two
  two -> done
";
const EXPECTED: &str = "count count count first gate last last last left one right split two";

struct Files;

impl Source for Files {
    fn open_workflow(&mut self, _: &str) -> Result<Home, SourceError> {
        Ok(Home::Loose)
    }

    fn read(&mut self, path: &str) -> Result<Bytes, SourceError> {
        Ok(if path == "bot/main.bot" { MAIN } else { CHILD }.into())
    }

    fn list(&mut self, _: &str) -> Vec<String> {
        vec![]
    }
}

struct Worker {
    runner: RunnerId,
    dispatch: u64,
    reports: u64,
    machine: Machine,
    checkpoint: OpenCheckpoint,
    running: Vec<Ticket>,
}

struct World {
    random: fastrand::Rng,
    plan: Arc<Plan>,
    run: Run,
    blobs: Spill,
    messages: Vec<u64>,
    workers: Vec<Worker>,
    runners_started: u32,
    /// Whether a runner dies after each write that it makes.
    always_crashes: bool,
    /// Whether cancellations and timeouts race with the run.
    is_raced: bool,
}

impl World {
    fn now(&mut self) -> Timestamp {
        at(self.random.u64(..1000))
    }

    /// Each command comes twice, as it does when its reply is lost. Returns whether it held.
    fn write(&mut self, command: Command) -> bool {
        let now = self.now();
        let decision = decide(&self.run, &command, now);
        let held = decision.is_ok();
        if let Ok(Some(next)) = decision {
            assert!(self.run.end().is_none(), "an ended run changed");
            assert_eq!(next.revision, self.run.revision + 1);
            self.run = serde_json::from_str(&serde_json::to_string(&next).unwrap()).unwrap();
            assert!(
                !matches!(decide(&self.run, &command, now), Ok(Some(_))),
                "{command:?} held twice"
            );
            if self.run.state == State::Queued {
                self.messages.extend([self.run.dispatch; 2]);
            }
        }
        held
    }

    fn ended_operations(&self) -> Vec<EndedOperation> {
        let ended = events(&self.run).into_iter().filter_map(|event| match event.kind {
            EventKind::OperationEnded(operation) => Some(operation),
            _ => None,
        });
        ended.collect()
    }

    fn deliver(&mut self, dispatch: u64) {
        self.runners_started += 1;
        let runner = runner(self.runners_started);
        if !self.write(Command::Claim { dispatch, runner: runner.clone(), epoch: 0 }) {
            return;
        }
        let (checkpoint, entries) = reopen(&self.run.progress.checkpoint, &self.blobs);
        let setting = Setting {
            run_id: self.run.run_id.clone(),
            session_owner: self.run.session_owner().clone(),
            inputs: Inputs::default(),
            environment: Default::default(),
            collection_dir: "/collection".into(),
            secrets: Default::default(),
        };
        let mut machine = Machine::new(self.plan.clone(), setting, entries).unwrap();
        for answer in &self.run.answers {
            machine.answer(&answer.operation_key, answer.values.clone());
        }
        self.workers.push(Worker {
            runner,
            dispatch,
            reports: 0,
            machine,
            checkpoint,
            running: vec![],
        });
    }

    /// Goes on until the worker has written something. Returns whether it still has the run.
    fn work(&mut self, worker: &mut Worker) -> bool {
        let mut happenings = vec![];
        let mut has_result = false;
        let (stop, calls) = loop {
            if !worker.running.is_empty() {
                let ticket = worker.running.swap_remove(self.random.usize(..worker.running.len()));
                let result = ToolResult::Exited {
                    status: 0,
                    stdout: b"ok".into(),
                    stderr_tail: String::new(),
                };
                worker.machine.tool_ended(ticket, result);
                has_result = true;
            }
            let (effects, standing) = worker.machine.advance(Duration::ZERO);
            let mut calls = vec![];
            for effect in effects {
                match (Happening::of(&effect, &mut self.blobs), effect) {
                    (Some(happening), _) => happenings.push((self.now(), happening)),
                    (None, Effect::StartTool(call)) => calls.push(call),
                    (None, other) => panic!("unexpected {other:?}"),
                }
            }
            match standing {
                Standing::Ended(outcome) => break (Some(Stop::Ended(outcome)), calls),
                Standing::Asking(questions) => break (Some(Stop::Asking(questions)), calls),
                _ if self.run.request().is_some() => break (Some(Stop::Interrupted), calls),
                _ if self.is_raced && self.random.u8(..40) == 0 => {
                    break (Some(Stop::TimedOut), calls);
                }
                _ if has_result => break (None, calls),
                _ => self.start(worker, calls),
            }
        };
        worker.checkpoint.apply(worker.machine.take_changes(), &mut self.blobs);
        worker.reports += 1;
        let goes_on = stop.is_none();
        let held = self.write(Command::Report(Box::new(Report {
            runner: worker.runner.clone(),
            dispatch: worker.dispatch,
            number: worker.reports,
            happenings,
            progress: Progress {
                checkpoint: worker.checkpoint.head().clone(),
                ..Default::default()
            },
            answers_taken: true,
            stop,
        })));
        if held && goes_on {
            self.start(worker, calls);
        }
        held && goes_on
    }

    fn start(&self, worker: &mut Worker, calls: Vec<ToolCall>) {
        // A runner without its lease starts nothing, but may not know yet that it has lost the run.
        let is_owner = self.run.owner() == Some(&worker.runner);
        for call in calls {
            let is_committed =
                self.ended_operations().iter().any(|ended| ended.key == call.operation.key);
            assert!(!(is_owner && is_committed), "{} ran again", call.operation.key);
            worker.running.push(call.ticket);
        }
    }

    fn step(&mut self) {
        match self.random.u8(..20) {
            0..6 if !self.messages.is_empty() => {
                let dispatch = self.messages.swap_remove(self.random.usize(..self.messages.len()));
                self.deliver(dispatch);
            }
            6..14 if !self.workers.is_empty() => {
                let mut worker = self.workers.swap_remove(self.random.usize(..self.workers.len()));
                if self.work(&mut worker) && !self.always_crashes && self.random.u8(..5) > 0 {
                    self.workers.push(worker);
                }
            }
            14 | 15 => {
                // The owner may be dead, or only frozen, and come back with its next report.
                if let Some(runner) = self.run.owner().cloned() {
                    self.write(Command::OwnerLost { runner });
                }
            }
            16 | 17 if self.run.status() == Status::Paused => {
                let answer = self.run.questions().first().map(|question| Answer {
                    operation_key: question.operation_key.clone(),
                    values: json!({"go": true}).as_object().unwrap().clone(),
                });
                self.write(resumption(&self.run, answer));
            }
            18 if self.random.u8(..4) == 0 => drop(self.write(Command::Request(Request::Pause))),
            19 if self.is_raced && self.random.u8(..6) == 0 => {
                self.write(Command::Request(Request::Cancel));
            }
            _ => {}
        }
    }

    fn check_history(&self) {
        let is_end = |event: &Event| {
            use EventKind::*;
            matches!(
                event.kind,
                RunCompleted {} | RunFailed { .. } | RunCancelled { .. } | RunTimedOut { .. }
            )
        };
        let (events, summary) = (events(&self.run), self.run.summary(None));
        let ended: Vec<_> =
            events.iter().filter(|event| is_end(event)).map(|event| &event.run_id).collect();
        let runs: HashSet<_> = events.iter().map(|event| &event.run_id).collect();
        assert_eq!(
            (ended.len(), ended.iter().copied().collect()),
            (runs.len(), runs),
            "one end each"
        );
        assert!(events.iter().map(|event| event.seq).eq(1..=self.run.journal.last));
        let times = [Some(summary.created_at), summary.started_at, summary.ended_at];
        assert!(times.iter().flatten().is_sorted());
        assert!(self.run.open.is_empty());

        let operations = self.ended_operations();
        let keys: HashSet<_> = operations.iter().map(|operation| &operation.key).collect();
        assert_eq!(keys.len(), operations.len(), "an operation ended twice");
        if summary.status == Status::Completed {
            let mut nodes: Vec<_> = operations.iter().map(|operation| &*operation.node).collect();
            nodes.sort_unstable();
            assert_eq!(nodes.join(" "), EXPECTED);
        }
    }
}

#[test]
fn a_run_has_one_outcome_and_repeats_nothing_committed() {
    let compilation = botferry_lang::compile(&mut Files, "bot/main.bot");
    let plan =
        Arc::new(compilation.plan.unwrap_or_else(|| panic!("{:#?}", compilation.diagnostics)));
    let mut outcomes = HashSet::new();
    for seed in 0..300 {
        println!("seed {seed}");
        let mut world = World {
            random: fastrand::Rng::with_seed(seed),
            plan: plan.clone(),
            run: admission().into_run(at(500)),
            blobs: Spill::default(),
            messages: vec![1, 1],
            workers: vec![],
            runners_started: 0,
            always_crashes: seed % 3 == 0,
            is_raced: seed % 2 == 0,
        };
        // It goes on past the end, so that every straggler has its say.
        for _ in 0..3000 {
            world.step();
        }
        assert!(world.run.end().is_some(), "the run is stuck as {:?}", world.run.state);
        assert!(world.is_raced || world.run.status() == Status::Completed);
        world.check_history();
        outcomes.insert(world.run.status().to_string());
    }
    assert_eq!(outcomes, ["completed", "cancelled", "timed_out"].map(String::from).into());
}
