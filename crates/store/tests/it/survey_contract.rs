//! What every run store says when it is surveyed.

use botferry_store::{
    Dispatch, Glance, InLine, Pending, RecordKey, RecordRow, RecordWrite, RunRow,
};
use botferry_types::Timestamp;

use crate::{
    run_contract::Handles,
    support::{name, queued, row},
};

macro_rules! survey_contract {
    ($with:ident) => {
        contract! { survey_contract, $with:
            each_list_is_pending_while_it_has_an_entry
            a_glance_gives_revisions_and_statuses
        }
    };
}

pub async fn each_list_is_pending_while_it_has_an_entry([store, ..]: Handles) {
    let (pending, nothing) =
        (async || store.pending(&["a", "b"]).await.unwrap(), Pending::default());
    assert_eq!(pending().await, nothing);
    store.insert(queued("t/a", 1, "cpu", 1)).await.unwrap();
    assert_eq!(pending().await, Pending { unconfirmed: true, ..nothing });
    store.confirm(&[Dispatch { key: name("t/a"), dispatch: 1 }]).await.unwrap();
    assert_eq!(pending().await, Pending { confirmed: true, ..nothing });
    let (owner, line) = (Some(name("r")), Some(InLine { position: "p".into(), queue: "q".into() }));
    for (next, expected) in [
        (RunRow { owner, ..row("t/a", 2) }, Pending { owned: true, ..nothing }),
        (row("t/a", 3), nothing),
        (
            RunRow { owes: true, line, ..row("t/a", 4) },
            Pending { owing: true, in_line: true, ..nothing },
        ),
        (row("t/a", 5), nothing),
    ] {
        store.replace(next).await.unwrap();
        assert_eq!(pending().await, expected);
    }
    let (past, future) = (Timestamp::from_millis(1), Timestamp::from_millis(1 << 45));
    for (kind, due, is_due) in [("other", past, false), ("a", future, false), ("b", past, true)] {
        let key = RecordKey { tenant: name("t"), kind: kind.into(), name: "n".into() };
        let record = RecordRow { key, revision: 1, due: Some(due), body: String::new() };
        store.commit(vec![RecordWrite::Create(record)]).await.unwrap();
        assert_eq!(pending().await, Pending { due: is_due, ..nothing });
    }
}

pub async fn a_glance_gives_revisions_and_statuses([store, ..]: Handles) {
    store.insert(RunRow { status: "done".into(), ..row("t/a", 7) }).await.unwrap();
    store.insert(row("u/b", 1)).await.unwrap();
    let expected = Glance { key: name("t/a"), revision: 7, status: "done".into() };
    assert_eq!(store.glance(&[name("t/b"), name("t/a"), name("u/a")]).await.unwrap(), [expected]);
    assert_eq!(store.glance(&[]).await.unwrap(), []);
}
