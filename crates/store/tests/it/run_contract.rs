//! What every run store does. A case gets several handles on one store, as processes would have.

use std::{sync::Arc, time::Duration};

use botferry_store::{
    Dispatch, InLine, Lease, Leases, RECORD_BYTES_MAX, Room, RunQuery, RunRow, RunStore, Seats,
    Segment, Written,
    Written::{Applied, Refused},
};
use botferry_types::{Digest, RunId};
use futures::future::{join_all, try_join_all};

use crate::support::{assert_unusable, name, queued, row};

macro_rules! run_contract {
    ($with:ident) => {
        contract! { run_contract, $with:
            a_row_comes_back_as_written
            users_text_stays_text
            an_id_and_an_idempotency_key_are_taken_once_per_tenant
            replace_needs_the_previous_revision
            one_of_many_racing_writers_wins
            the_highest_projection_wins
            a_bad_row_fails_only_its_own_call
            concurrent_reads_get_their_own_rows
            lists_are_filtered_ordered_and_paged
            tags_and_audit_rows_follow_their_run
            segments_are_found_by_sequence
            the_outbox_tracks_confirms
            debts_are_settled_at_their_revision
            a_seat_has_one_holder
            lines_are_ordered_and_counted
            owners_are_tracked
            a_lease_lives_until_closed
            a_lapsed_lease_is_never_renewed
            described_leases_are_listed
            the_fleet_is_replaced_by_revision
            blobs_have_ages
        }
    };
}

pub type Handles = [Arc<dyn RunStore>; 4];

const HOUR: Duration = Duration::from_secs(3600);

/// Racing on a store that does not exist yet, so every case covers that race.
pub async fn prepare_at_once(stores: &Handles) {
    try_join_all(stores.iter().map(|store| store.prepare())).await.unwrap();
}

fn keyed(key: &str, revision: u64, idempotency_key: &str) -> RunRow {
    RunRow { idempotency_key: Some(idempotency_key.into()), ..row(key, revision) }
}

fn dispatch(key: &str, dispatch: u64) -> Dispatch {
    Dispatch { key: name(key), dispatch }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

pub async fn a_row_comes_back_as_written([store, other, ..]: Handles) {
    store.ping().await.unwrap();
    let full = RunRow {
        idempotency_key: Some("key".into()),
        owner: Some(name("runner")),
        has_request: true,
        owes: true,
        seats: Seats { key: Some("$é".into()), running: Some(0), queued: Some(u32::MAX) },
        line: Some(InLine { position: "a\nb".into(), queue: "gpu".into() }),
        ..queued("t/a", 1, "gpu", i64::MAX as u64)
    };
    assert_eq!(store.get(&full.key).await.unwrap(), None);
    assert_eq!(store.insert(full.clone()).await.unwrap(), Applied);
    other.prepare().await.unwrap();
    assert_eq!(other.get(&full.key).await.unwrap(), Some(full));
    assert_eq!(other.get(&name("u/a")).await.unwrap(), None);

    assert_eq!(store.replace(row("t/a", 2)).await.unwrap(), Applied);
    assert_eq!(other.get(&name("t/a")).await.unwrap(), Some(row("t/a", 2)));
}

pub async fn users_text_stays_text([store, ..]: Handles) {
    let texts = ["$status", "$$NOW", "a", "a\0b", "a\0c", "", "' OR 1=1 --", "\u{feff}é\r\n", "A"];
    for (index, text) in texts.into_iter().enumerate() {
        let key = format!("t/r{index}");
        let with_text = |revision| RunRow {
            status: text.into(),
            bot: text.into(),
            summary: text.into(),
            body: text.into(),
            ..keyed(&key, revision, text)
        };
        assert_eq!(store.insert(with_text(1)).await.unwrap(), Applied, "{text:?}");
        assert_eq!(store.replace(with_text(2)).await.unwrap(), Applied);
        store.project(with_text(3)).await.unwrap();
        let found = store.get_by_idempotency_key(&name("t"), text).await.unwrap();
        assert_eq!(found, Some(with_text(3)));
        let query = RunQuery { bot: Some(text.into()), limit: 9, ..RunQuery::default() };
        let listed = store.list(&name("t"), &query).await.unwrap();
        assert_eq!(listed, [(with_text(3).key.run_id, text.into())]);
    }
}

pub async fn an_id_and_an_idempotency_key_are_taken_once_per_tenant([store, ..]: Handles) {
    for (row, expected) in [
        (keyed("t/a", 1, "key"), Applied),
        (row("t/a", 5), Refused),
        (keyed("t/b", 1, "key"), Refused),
        (keyed("u/a", 1, "key"), Applied),
        (row("t/c", 1), Applied),
        (row("t/d", 1), Applied),
    ] {
        assert_eq!(store.insert(row.clone()).await.unwrap(), expected, "{row:?}");
    }
    assert_eq!(store.replace(keyed("t/c", 2, "key")).await.unwrap(), Refused);
    assert_unusable(store.project(keyed("t/e", 1, "key")).await, "idempotency");
    assert_eq!(store.get(&name("t/b")).await.unwrap(), None);
    for (tenant, holder) in [("t", Some("t/a")), ("u", Some("u/a")), ("v", None)] {
        let found = store.get_by_idempotency_key(&name(tenant), "key").await.unwrap();
        assert_eq!(found, holder.map(|holder| keyed(holder, 1, "key")));
    }
}

pub async fn replace_needs_the_previous_revision([store, ..]: Handles) {
    store.insert(row("t/a", 1)).await.unwrap();
    for stale in [row("t/a", 0), row("t/a", 1), row("t/a", 3), row("u/a", 2), row("t/b", 1)] {
        assert_eq!(store.replace(stale).await.unwrap(), Refused);
    }
    assert_eq!(store.get(&name("t/a")).await.unwrap(), Some(row("t/a", 1)));
    assert_eq!(store.get(&name("t/b")).await.unwrap(), None);
}

pub async fn one_of_many_racing_writers_wins(stores: Handles) {
    for revision in 1..=10 {
        let rivals = stores.iter().cycle().take(64).enumerate().map(async |(rival, store)| {
            // The first round races for an idempotency key and for ids, the others for a revision.
            let (key, stored) = if revision == 1 {
                (format!("t/r{}", rival % 8), None)
            } else {
                let stored = store.get_by_idempotency_key(&name("t"), "key").await.unwrap();
                (stored.as_ref().unwrap().key.to_string(), stored)
            };
            let mine = RunRow { body: rival.to_string(), ..keyed(&key, revision, "key") };
            let written = match stored {
                None => store.insert(mine.clone()).await.unwrap(),
                Some(_) => store.replace(mine.clone()).await.unwrap(),
            };
            let seen = store.get_by_idempotency_key(&name("t"), "key").await.unwrap();
            (written, mine, seen)
        });
        let results: Vec<(Written, _, _)> = join_all(rivals).await;
        let winners: Vec<_> = results.iter().filter(|result| result.0 == Applied).collect();
        assert_eq!(winners.len(), 1);
        // Whoever was refused can read the write that it lost to.
        assert!(results.iter().all(|(_, _, seen)| seen.as_ref() == Some(&winners[0].1)));
    }
}

pub async fn the_highest_projection_wins(stores: Handles) {
    for run in 0..20 {
        let key = format!("t/r{run}");
        let racing = stores.iter().cycle().zip(0..16);
        let racing = racing.map(|(store, n)| store.project(row(&key, (n * 7 + run) % 16)));
        try_join_all(racing).await.unwrap();
        stores[0].project(RunRow { body: "again".into(), ..row(&key, 15) }).await.unwrap();
        assert_eq!(stores[1].get(&name(&key)).await.unwrap(), Some(row(&key, 15)));
    }
}

pub async fn a_bad_row_fails_only_its_own_call([store, ..]: Handles) {
    let sized = |key, revision, bytes: usize| {
        let row = RunRow { summary: String::new(), ..row(key, revision) };
        RunRow { body: "x".repeat(bytes - row.status.len() - row.bot.len()), ..row }
    };
    let segment = |bytes| Segment { first: 1, last: 1, body: "x".repeat(bytes) };
    store.insert(keyed("t/taken", 1, "key")).await.unwrap();
    store.insert(row("t/thief", 1)).await.unwrap();
    let key = name("t/full");
    let (before, over, huge, twice, thief, after, full, long, longest) = tokio::join!(
        store.insert(row("t/before", 1)),
        store.insert(sized("t/over", 1, RECORD_BYTES_MAX + 1)),
        store.insert(row("t/huge", u64::MAX)),
        store.insert(row("t/taken", 1)),
        store.replace(keyed("t/thief", 2, "key")),
        store.insert(row("t/after", 1)),
        store.insert(sized("t/full", 1, RECORD_BYTES_MAX)),
        store.put_segment(&key, segment(RECORD_BYTES_MAX + 1)),
        store.put_segment(&key, segment(RECORD_BYTES_MAX)),
    );
    assert_unusable(over, "15728641 bytes, over the limit of 15728640");
    assert_unusable(long, "over the limit");
    assert_unusable(huge, "over the limit");
    assert_eq!(thief.unwrap(), Refused);
    longest.unwrap();
    let written = [before, twice, after, full].map(Result::unwrap);
    assert_eq!(written, [Applied, Refused, Applied, Applied]);

    assert_eq!(store.replace(sized("t/full", 2, RECORD_BYTES_MAX)).await.unwrap(), Applied);
    store.project(sized("t/also", 1, RECORD_BYTES_MAX)).await.unwrap();
    let also = name("t/also");
    let both = tokio::try_join!(store.get(&key), store.get(&also)).unwrap();
    assert!(both.0 == Some(sized("t/full", 2, RECORD_BYTES_MAX)));
    assert!(both.1 == Some(sized("t/also", 1, RECORD_BYTES_MAX)));
}

pub async fn concurrent_reads_get_their_own_rows([store, ..]: Handles) {
    let stored = |n: u64| (!n.is_multiple_of(3)).then(|| row(&format!("t/r{n}"), n));
    try_join_all((0..600).filter_map(stored).map(|row| store.insert(row))).await.unwrap();
    let reads = (0..1200).map(|n| n / 2).map(async |n| {
        assert_eq!(store.get(&name(&format!("t/r{n}"))).await.unwrap(), stored(n));
    });
    join_all(reads).await;
}

pub async fn lists_are_filtered_ordered_and_paged([store, ..]: Handles) {
    let ids = ["0", "a", "a-1", "a0", "a_1", "b", "z", "zz"];
    let run = |tenant: &str, index: usize| RunRow {
        status: ["queued", "failed"][index % 2].into(),
        bot: ["one", "two", "three"][index % 3].into(),
        ..row(&format!("{tenant}/{}", ids[index]), 1)
    };
    for tenant in ["t", "s", "t-", "t0", "t_"] {
        try_join_all((0..ids.len()).map(|index| store.insert(run(tenant, index)))).await.unwrap();
    }
    for status in [None, Some("failed"), Some("absent")] {
        for bot in [None, Some("two")] {
            for (before, limit) in [(None, usize::MAX), (None, 0), (None, 2), (Some("a_1"), 3)] {
                let before: Option<RunId> = before.map(name);
                let expected: Vec<_> = (0..ids.len())
                    .rev()
                    .map(|index| run("t", index))
                    .filter(|run| status.is_none_or(|status| run.status == status))
                    .filter(|run| bot.is_none_or(|bot| run.bot == bot))
                    .filter(|run| before.as_ref().is_none_or(|before| run.key.run_id < *before))
                    .map(|run| (run.key.run_id, run.summary))
                    .take(limit)
                    .collect();
                let (status, bot) = (status.map(String::from), bot.map(String::from));
                let query = RunQuery { status, bot, before, limit, tags: vec![] };
                assert_eq!(store.list(&name("t"), &query).await.unwrap(), expected, "{query:?}");
            }
        }
    }
}

pub async fn tags_and_audit_rows_follow_their_run([store, ..]: Handles) {
    let texts = |words: &str| words.split_whitespace().map(String::from).collect::<Vec<_>>();
    let tagged = |key: &str, revision, tags| RunRow {
        tags: texts(tags),
        audit: Some(key.into()),
        ..row(key, revision)
    };
    let done = RunRow { status: "done".into(), ..tagged("t/c", 1, "$x é") };
    let others = [tagged("u/d", 1, "$x"), row("t/e", 1)];
    for run in [tagged("t/a", 1, "$x"), tagged("t/b", 1, "é $x"), done].into_iter().chain(others) {
        store.insert(run).await.unwrap();
    }
    let listed = async |tags, status: Option<&str>| {
        let status = status.map(String::from);
        let query = RunQuery { tags: texts(tags), status, limit: 9, ..RunQuery::default() };
        let rows = store.list(&name("t"), &query).await.unwrap();
        rows.into_iter().map(|(id, _)| id.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(listed("$x", None).await, ["c", "b", "a"]);
    assert_eq!(listed("$x é", None).await, ["c", "b"]);
    assert_eq!(listed("é", Some("queued")).await, ["b"]);
    store.replace(tagged("t/b", 2, "y")).await.unwrap();
    assert_eq!(listed("$x", None).await, ["c", "a"]);
    assert_eq!(store.get(&name("t/b")).await.unwrap(), Some(tagged("t/b", 2, "y")));
    assert_eq!(store.audit_rows(&name("t"), None, None, 2).await.unwrap(), ["t/c", "t/b"]);
    store.insert(RunRow { bot: "rare".into(), ..tagged("t/aa", 1, "") }).await.unwrap();
    for (bot, rows) in [(None, &["t/aa", "t/a"][..]), (Some("rare"), &["t/aa"])] {
        assert_eq!(store.audit_rows(&name("t"), bot, Some(&name("b")), 9).await.unwrap(), rows);
    }
}

pub async fn segments_are_found_by_sequence([store, ..]: Handles) {
    let segment = |first, last| Segment { first, last, body: format!("$\0{first} to {last}") };
    let key = name("t/a");
    for (first, last) in [(10, 100), (1, 9), (10, 20), (15, 20)] {
        store.put_segment(&key, segment(first, last)).await.unwrap();
    }
    store.put_segment(&key, Segment { body: "other".into(), ..segment(1, 9) }).await.unwrap();
    for neighbour in ["t/a_1", "t/a-1", "t/a0", "u/a"] {
        store.put_segment(&name(neighbour), segment(1, 500)).await.unwrap();
    }
    for (sequence, range) in [
        (0, Some((1, 9))),
        (9, Some((1, 9))),
        (10, Some((10, 20))),
        (21, Some((10, 100))),
        (101, None),
        (u64::MAX, None),
    ] {
        let expected = range.map(|(first, last)| segment(first, last));
        assert_eq!(store.segment_reaching(&key, sequence).await.unwrap(), expected);
    }
}

pub async fn the_outbox_tracks_confirms([store, ..]: Handles) {
    let (cpu, gpu) = (String::from("cpu"), String::from("gpu"));
    for row in [
        queued("t/c", 1, "cpu", 1),
        queued("u/a", 1, "cpu", 7),
        queued("t/b", 1, "gpu", 2),
        row("t/idle", 1),
    ] {
        store.insert(row).await.unwrap();
    }
    let [a, b, c] = [dispatch("u/a", 7), dispatch("t/b", 2), dispatch("t/c", 1)];
    assert_eq!(store.unconfirmed(2).await.unwrap(), [a.clone(), b.clone()]);
    assert_eq!(store.unconfirmed(0).await.unwrap(), []);

    let counts = sorted(store.unconfirmed_counts().await.unwrap());
    assert_eq!(counts, [(name("cpu"), 2), (name("gpu"), 1)]);

    let stale = [dispatch("t/b", 1), dispatch("t/idle", 0), dispatch("t/a", 7)];
    store.confirm(&stale).await.unwrap();
    store.confirm(&[]).await.unwrap();
    assert_eq!(store.confirmed_counts().await.unwrap(), []);

    store.confirm(&[c.clone(), a.clone(), b.clone()]).await.unwrap();
    assert_eq!(store.unconfirmed(9).await.unwrap(), []);
    let counts = sorted(store.confirmed_counts().await.unwrap());
    assert_eq!(counts, [(name("cpu"), 2), (name("gpu"), 1)]);
    assert_eq!(store.confirmed(&cpu, 9).await.unwrap(), [a.clone(), c.clone()]);
    assert_eq!(store.confirmed(&cpu, 1).await.unwrap(), [a]);
    assert_eq!(store.get(&b.key).await.unwrap(), Some(queued("t/b", 1, "gpu", 2)));

    assert_eq!(store.replace(queued("t/c", 2, "cpu", 1)).await.unwrap(), Applied);
    assert_eq!(store.replace(row("t/b", 2)).await.unwrap(), Applied);
    assert_eq!(store.unconfirmed(9).await.unwrap(), [c]);
    assert_eq!(store.confirmed(&gpu, 9).await.unwrap(), []);
    assert_eq!(store.confirmed_counts().await.unwrap(), [(cpu, 1)]);
}

pub async fn debts_are_settled_at_their_revision([store, ..]: Handles) {
    for (key, owes) in [("t/a", true), ("u/b", true), ("t/c", false)] {
        store.insert(RunRow { owes, ..row(key, 2) }).await.unwrap();
    }
    store.settle(&name("t/a"), 1).await.unwrap();
    assert_eq!(sorted(store.owing(9).await.unwrap()), [name("t/a"), name("u/b")]);
    assert_eq!(store.owing(1).await.unwrap().len(), 1);
    store.settle(&name("t/a"), 2).await.unwrap();
    assert_eq!(store.owing(9).await.unwrap(), [name("u/b")]);
    assert_eq!(store.get(&name("t/a")).await.unwrap(), Some(row("t/a", 2)));
}

pub async fn a_seat_has_one_holder(stores: Handles) {
    let (store, tenant) = (&stores[0], name("t"));
    let seated = |key: &str, revision, seats: &Seats| RunRow {
        seats: seats.clone(),
        audit: Some("audit".into()),
        ..row(key, revision)
    };
    let none = Seats::default();
    let kinds = [
        Seats { key: Some("night".into()), ..none.clone() },
        Seats { running: Some(0), ..none.clone() },
        Seats { queued: Some(7), ..none.clone() },
    ];
    for (kind, seats) in kinds.iter().enumerate() {
        let rivals = stores.iter().cycle().take(16).enumerate().map(async |(rival, store)| {
            let key = format!("t/r{kind}-{rival}");
            store.insert(seated(&key, 1, &none)).await.unwrap();
            (store.replace(seated(&key, 2, seats)).await.unwrap() == Applied).then_some(key)
        });
        let winners = Vec::from_iter(join_all(rivals).await.into_iter().flatten());
        let [winner] = &winners[..] else { panic!("{winners:?}") };
        let late = seated(&format!("t/late{kind}"), 1, seats);
        assert_eq!(store.insert(late.clone()).await.unwrap(), Refused);
        assert_eq!(store.insert(seated(&format!("u/r{kind}"), 1, seats)).await.unwrap(), Applied);
        assert_eq!(store.replace(seated(winner, 3, &none)).await.unwrap(), Applied);
        assert_eq!(store.insert(late).await.unwrap(), Applied);
    }
    store.insert(row("t/child", 1)).await.unwrap();
    assert_eq!(store.key_holder(&tenant, "night").await.unwrap(), Some(name("late0")));
    assert_eq!(store.key_holder(&tenant, "day").await.unwrap(), None);
    assert_eq!(store.seats_taken(&tenant, Room::Running).await.unwrap(), [0]);
    assert_eq!(store.seats_taken(&tenant, Room::Queued).await.unwrap(), [7]);
    assert_eq!(store.unseated(&tenant, Room::Queued, "queued").await.unwrap(), 3 * 16 + 2);
    assert_eq!(store.unseated(&tenant, Room::Running, "running").await.unwrap(), 0);
}

pub async fn lines_are_ordered_and_counted([store, ..]: Handles) {
    let runs =
        [("t/a", "b\né", "x"), ("u/b", "b\nZ", "y"), ("t/c", "b\na", "x"), ("t/d", "c", "x")];
    for (key, position, queue) in runs {
        let line = Some(InLine { position: position.into(), queue: queue.into() });
        store.insert(RunRow { line, ..row(key, 1) }).await.unwrap();
    }
    let positions = || "b".to_owned().."c".to_owned();
    let first = store.in_line(positions(), 2).await.unwrap();
    assert_eq!(first, [("b\nZ".into(), name("u/b")), ("b\na".into(), name("t/c"))]);
    let counts = sorted(store.line_counts(positions()).await.unwrap());
    assert_eq!(counts, [("x".into(), 2), ("y".into(), 1)]);
    store.replace(row("u/b", 2)).await.unwrap();
    assert_eq!(store.in_line(positions(), 9).await.unwrap().len(), 2);
    let (clock, now) = (store.clock().await.unwrap(), botferry_types::Timestamp::now());
    assert!(clock.since(now).max(now.since(clock)) < HOUR);
}

pub async fn owners_are_tracked([store, ..]: Handles) {
    for (key, owner, has_request) in [
        ("t/a", Some("one"), false),
        ("u/b", Some("one"), true),
        ("t/c", Some("two"), false),
        ("t/d", None, false),
    ] {
        store.insert(RunRow { owner: owner.map(name), has_request, ..row(key, 1) }).await.unwrap();
    }
    assert_eq!(sorted(store.owners().await.unwrap()), [(name("one"), 2), (name("two"), 1)]);
    let owned = sorted(store.owned_by(&name("one")).await.unwrap());
    assert_eq!(owned, [(name("t/a"), false), (name("u/b"), true)]);
    store.replace(row("t/c", 2)).await.unwrap();
    assert_eq!(store.owners().await.unwrap(), [(name("one"), 2)]);
    assert_eq!(store.owned_by(&name("two")).await.unwrap(), []);
}

pub async fn a_lease_lives_until_closed([store, other, ..]: Handles) {
    let runner = name("runner");
    assert_eq!(store.renew_lease(&runner, HOUR).await.unwrap(), Refused);
    assert!(!other.lease_is_live(&runner).await.unwrap());
    store.open_lease(&runner, HOUR).await.unwrap();
    store.open_lease(&runner, Duration::ZERO).await.unwrap();
    assert!(other.lease_is_live(&runner).await.unwrap());
    assert_eq!(store.renew_lease(&runner, Duration::MAX).await.unwrap(), Applied);
    assert!(other.lease_is_live(&runner).await.unwrap());

    store.close_lease(&runner).await.unwrap();
    store.open_lease(&runner, HOUR).await.unwrap();
    assert_eq!(store.renew_lease(&runner, HOUR).await.unwrap(), Refused);
    assert!(!other.lease_is_live(&runner).await.unwrap());
}

pub async fn a_lapsed_lease_is_never_renewed([store, other, ..]: Handles) {
    let unobserved = name("unobserved");
    store.open_lease(&unobserved, HOUR).await.unwrap();
    assert_eq!(store.renew_lease(&unobserved, Duration::ZERO).await.unwrap(), Applied);
    store.open_lease(&unobserved, HOUR).await.unwrap();
    assert_eq!(store.renew_lease(&unobserved, HOUR).await.unwrap(), Refused);
    assert!(!other.lease_is_live(&unobserved).await.unwrap());

    // Terms so short that some end while their renewal is on its way.
    for millis in 0..20 {
        let runner = name(&format!("runner-{millis}"));
        store.open_lease(&runner, Duration::from_millis(millis)).await.unwrap();
        let racing =
            tokio::try_join!(store.renew_lease(&runner, HOUR), other.lease_is_live(&runner));
        let (renewed, seen_live) = racing.unwrap();
        assert!(seen_live || renewed == Refused);
        assert_eq!(other.lease_is_live(&runner).await.unwrap(), renewed == Applied);
    }
}

pub async fn described_leases_are_listed([store, other, ..]: Handles) {
    for (runner, term) in [("closed", HOUR), ("lapsed", Duration::ZERO), ("live", HOUR)] {
        store.open_lease(&name(runner), term).await.unwrap();
        store.describe_lease(&name(runner), "outdated".into()).await.unwrap();
        store.describe_lease(&name(runner), format!("${runner}")).await.unwrap();
    }
    store.open_lease(&name("silent"), HOUR).await.unwrap();
    store.describe_lease(&name("unknown"), "nobody".into()).await.unwrap();
    store.close_lease(&name("closed")).await.unwrap();

    let lease = |runner: &str| Lease {
        holder: name(runner),
        is_live: runner == "live",
        about: format!("${runner}"),
    };
    assert_eq!(other.leases(Leases::Live).await.unwrap(), [lease("live")]);
    let mut all = other.leases(Leases::All).await.unwrap();
    all.sort_by(|a, b| a.holder.cmp(&b.holder));
    assert_eq!(all, ["closed", "lapsed", "live"].map(lease));
}

pub async fn the_fleet_is_replaced_by_revision(stores: Handles) {
    assert_eq!(stores[0].replace_fleet(2, "early".into()).await.unwrap(), Refused);
    assert_eq!(stores[0].fleet().await.unwrap(), None);
    for revision in [1, 2] {
        let racers =
            stores.iter().zip(0..).map(|(store, n)| store.replace_fleet(revision, format!("${n}")));
        let outcomes = try_join_all(racers).await.unwrap();
        let winners: Vec<_> =
            (0..4).filter(|n| outcomes[*n] == Applied).map(|n| format!("${n}")).collect();
        assert_eq!(winners, [stores[1].fleet().await.unwrap().unwrap()]);
    }
}

pub async fn blobs_have_ages(stores: Handles) {
    let (store, tenant) = (&stores[0], name("t"));
    let digests = sorted((0..300).map(|n| Digest::of(n.to_string())).collect());
    store.touch_blobs(&tenant, &[]).await.unwrap();
    assert_eq!(store.blob_records(&tenant, &[]).await.unwrap(), []);
    let touches = stores.iter().map(|store| store.touch_blobs(&tenant, &digests[1..]));
    try_join_all(touches).await.unwrap();
    store.forget_blob(&tenant, &digests[1]).await.unwrap();
    store.forget_blob(&name("u"), &digests[2]).await.unwrap();

    let twice = [digests.clone(), digests.clone()].concat();
    let ages = store.blob_records(&tenant, &twice).await.unwrap();
    assert_eq!(sorted(ages.iter().map(|record| record.digest).collect()), digests[2..]);
    assert!(ages.iter().all(|record| record.age < HOUR));
    assert_eq!(store.blob_records(&name("u"), &digests).await.unwrap(), []);

    // Of two blobs that have begun to age, the one touched again is the younger.
    let (old, new) = (digests[2], digests[3]);
    while store.blob_records(&tenant, &[old]).await.unwrap()[0].age < Duration::from_millis(5) {}
    store.touch_blobs(&tenant, &[new]).await.unwrap();
    let new_age = store.blob_records(&tenant, &[new]).await.unwrap()[0].age;
    let old_age = store.blob_records(&tenant, &[old]).await.unwrap()[0].age;
    assert!(old_age >= new_age + Duration::from_millis(4));
}
