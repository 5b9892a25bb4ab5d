use std::collections::BTreeMap;

use botferry_engine::{graph::Entries, lifecycle::*};

/// Reads a checkpoint as another process would: from the record's text and the blobs.
pub fn reopen(head: &Checkpoint, blobs: &Spill) -> (OpenCheckpoint, Entries) {
    let head: Checkpoint = serde_json::from_str(&serde_json::to_string(head).unwrap()).unwrap();
    let parts = head.parts.iter().map(|part| serde_json::from_slice(&blobs.0[part]).unwrap());
    let open = OpenCheckpoint::new(head.clone(), parts.collect());
    let text = |stored: &Stored| match stored {
        Stored::Json(json) => json.get().to_owned(),
        Stored::Blob(digest) => String::from_utf8(blobs.0[digest].to_vec()).unwrap(),
    };
    let entries = open.entries().map(|(key, stored)| (key.to_owned(), text(stored))).collect();
    (open, entries)
}

#[test]
fn any_history_of_changes_reads_back_as_its_last_state() {
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut open, mut blobs, mut model) =
            (OpenCheckpoint::default(), Spill::default(), BTreeMap::new());
        let mut most_parts = 0;
        for step in 0..600 {
            let key = format!("k{}", random.u32(..150));
            let size = [10, 3000, 3000, 20_000][random.usize(..4)];
            let json = (random.u8(..4) > 0).then(|| format!("\"{step}{}\"", "x".repeat(size)));
            match json.clone() {
                Some(json) => model.insert(key.clone(), json),
                None => model.remove(&key),
            };
            open.apply(vec![(key, json)], &mut blobs);
            most_parts = most_parts.max(open.head().parts.len());
            if step % 20 == 0 {
                let entries;
                (open, entries) = reopen(open.head(), &blobs);
                assert!(entries == model, "seed {seed}, step {step}");
            }
        }
        assert!(most_parts > 1, "the history never needed several parts");
    }
}

#[test]
fn a_long_run_keeps_its_record_small_and_rewrites_little() {
    let (mut open, mut blobs, mut live_bytes) = (OpenCheckpoint::default(), Spill::default(), 0);
    for step in 0..5000 {
        let json = format!("\"{}\"", "x".repeat(1000));
        live_bytes += json.len();
        open.apply(vec![(format!("node-{step}"), Some(json))], &mut blobs);
        assert!(open.head().parts.len() <= 8);
    }
    assert!(serde_json::to_string(open.head()).unwrap().len() < 40 << 10);
    assert!(blobs.0.values().map(|blob| blob.len()).sum::<usize>() < 10 * live_bytes);
}
