//! The audit of a journal's file records.

use botferry_engine::{graph::Operation, lifecycle::*, provenance::*};
use botferry_types::Digest;
use serde_json::json;

use crate::support::*;

struct NoBlobs;

impl Blobs for NoBlobs {
    type Error = Damage;

    fn get(&mut self, digest: &Digest) -> Result<&[u8], Damage> {
        Err(Damage(format!("{digest} is not stored")))
    }
}

/// A run whose only report publishes one artifact three times, and that report.
fn published() -> (Run, Command) {
    let claim = Command::Claim { dispatch: 1, runner: runner("a"), epoch: 0 };
    let run = decide(&admission().into_run(at(1)), &claim, at(2)).unwrap().unwrap();
    let (mut happenings, mut blobs) = (Vec::new(), NoBlobs);
    let mut recorder = Recorder::new(Occasion::of(&run, &run.progress, at(3)), &mut blobs);
    for pass in 0..3 {
        let (run_id, node, kind) = (run.run_id.clone(), "say".into(), "compute".into());
        let operation = Operation { run_id, node, kind, key: format!("key{pass}") };
        let output = Spill::default().store(&pass);
        happenings.push(Happening::OperationStarted(operation.clone()));
        happenings.push(Happening::OperationCompleted(operation.clone(), output));
        let (name, value, source) = ("out".into(), json!(pass).into(), Source::ToolCreated);
        recorder.publish(&Artifact { operation, name, value, source }).unwrap();
    }
    let (provenance, batches, _) = recorder.finish().unwrap();
    let report = Command::Report(Box::new(Report {
        runner: runner("a"),
        dispatch: 1,
        number: 1,
        happenings: happenings.into_iter().chain(batches).map(|it| (at(3), it)).collect(),
        progress: Progress { provenance, ..Progress::default() },
        answers_taken: true,
        stop: None,
    }));
    (decide(&run, &report, at(3)).unwrap().unwrap(), report)
}

fn audit(run: &Run, change: impl FnOnce(&mut Vec<Event>)) -> Result<(), String> {
    let (mut events, mut audit) = (events(run), Audit::default());
    change(&mut events);
    for (mut event, seq) in events.into_iter().zip(1..) {
        event.seq = seq;
        audit.see(&event, None).map_err(|flaw| flaw.what)?;
    }
    audit.finish(&run.progress.provenance, &mut NoBlobs).map_err(|damage| damage.0)
}

fn last_batch(events: &mut [Event]) -> &mut Batch {
    let EventKind::FileProvenance(batch) = &mut events.last_mut().unwrap().kind else {
        panic!("the journal ends in a batch");
    };
    batch
}

#[test]
fn a_report_that_arrives_twice_records_once() {
    let (run, report) = published();
    assert!(decide(&run, &report, at(4)).unwrap().is_none());
    assert_eq!(events(&run).iter().filter_map(|event| event.kind.batch()).count(), 3);
    audit(&run, |_| {}).unwrap();
}

#[test]
fn a_missing_reordered_or_altered_batch_is_a_flaw() {
    let (run, _) = published();
    let last = events(&run).len() - 1;
    let flaw = |change: &dyn Fn(&mut Vec<Event>)| audit(&run, change).err().unwrap();
    assert!(flaw(&|events| _ = events.pop()).contains("the last batch"));
    assert!(flaw(&|events| _ = events.remove(last - 1)).contains("does not follow"));
    assert!(flaw(&|events| _ = events.remove(last - 2)).contains("predecessor is missing"));
    assert!(flaw(&|events| events.swap(last - 1, last)).contains("does not follow"));
    assert!(flaw(&|events| last_batch(events).records[0].bytes = None).contains("its digest"));
    assert!(flaw(&|events| last_batch(events).cause.bot.push('x')).contains("its digest"));
    assert!(flaw(&|events| last_batch(events).cause_seq = Some(1)).contains("another event"));
}
