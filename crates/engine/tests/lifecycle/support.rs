use std::time::Duration;

use botferry_engine::{graph::Inputs, lifecycle::*};
use botferry_types::{Digest, RunnerId, Timestamp};

pub fn at(seconds: u64) -> Timestamp {
    Timestamp::default().plus(Duration::from_secs(seconds))
}

pub fn runner(name: impl ToString) -> RunnerId {
    name.to_string().parse().unwrap()
}

pub fn admission<'a>() -> Admission<'a> {
    let key: botferry_types::RunKey =
        "default/019b7d3e-5a00-7000-8000-000000000000".parse().unwrap();
    Admission {
        launch: Launch {
            callback: None,
            repository: None,
            bot: "bot".into(),
            named: true,
            pool: Default::default(),
            inputs: Spill::default().store(&Inputs::default()),
            budget: Default::default(),
            labels: Default::default(),
            timeout: None,
            without: vec![],
            waived: false,
            rebuildable: vec![],
            retry: None,
            sharing: Sharing::default(),
            rehearsal: false,
            warnings: vec![],
        },
        code: Code {
            snapshot: Digest::of("s"),
            plan: Digest::of("p"),
            workflow_hash: Digest::of("w"),
            bundles: Default::default(),
        },
        invocation: Invocation {
            id: key.run_id.clone(),
            actor: "me".into(),
            trigger: Trigger::Api,
            client: Client::default(),
            workflow: "main".into(),
            retry: 0,
            idempotency: None,
            traceparent: None,
        },
        key,
        version: 1,
        parent: None,
        note: None,
    }
}

pub fn resumption(run: &Run, answer: Option<Answer>) -> Command {
    Command::Resume(Box::new(Resumption {
        dispatch: run.dispatch,
        actor: "me".into(),
        answer,
        code: run.code.clone(),
        launch: run.launch.clone(),
        entry: Entry::default(),
    }))
}

pub fn events(run: &Run) -> Vec<Event> {
    run.journal.tail.iter().map(|event| serde_json::from_str(event.get()).unwrap()).collect()
}
