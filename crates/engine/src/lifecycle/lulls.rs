//! Where a journal has no operation's end, so that listing operations need not read it there.
//!
//! Logs and children can make up nearly all of a journal. So a long lull gets a segment of its own,
//! and the record notes it. A lull that is not noted is only read for nothing.

use std::ops::RangeInclusive;

use botferry_types::RunId;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Journal;

/// The tail is rewritten at every step. Beyond this, one more write is the cheaper way.
const TAIL_BYTES_MAX: usize = 16 << 10;
/// The oldest is forgotten. It is as many as the operations that a run shows.
const LULLS_MAX: usize = 1000;

/// The highest rank of run that has an operation's end among some events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ends {
    None,
    Child,
    Root,
}

/// The first and the last of some events in a row, and what ends among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passage(pub u64, pub u64, pub Ends);

#[derive(Deserialize)]
struct Heading<'a> {
    run_id: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
}

fn ends(event: &RawValue, root: &RunId) -> Ends {
    match serde_json::from_str::<Heading>(event.get()) {
        Ok(heading) if heading.kind != "operation_ended" => Ends::None,
        Ok(heading) if heading.run_id != root.as_str() => Ends::Child,
        _ => Ends::Root,
    }
}

impl Journal {
    /// The segments that a full tail becomes, in order. None while it has room.
    pub fn cut_tail(&self, root: &RunId) -> Vec<Passage> {
        let sizes = self.tail.iter().map(|event| event.get().len());
        if sizes.clone().sum::<usize>() <= TAIL_BYTES_MAX {
            return Vec::new();
        }
        let events: Vec<_> = self.tail.iter().map(|event| ends(event, root)).zip(sizes).collect();
        let (mut passages, mut first, mut was_long) = (Vec::new(), self.tail_start(), true);
        for alike in events.chunk_by(|one, next| one.0 == next.0) {
            let (last, ends) = (first + alike.len() as u64 - 1, alike[0].0);
            let bytes: usize = alike.iter().map(|(_, bytes)| bytes).sum();
            let is_long = ends == Ends::None && bytes > TAIL_BYTES_MAX;
            match passages.last_mut() {
                Some(Passage(_, open, most)) if !is_long && !was_long => {
                    (*open, *most) = (last, ends.max(*most));
                }
                _ => passages.push(Passage(first, last, ends)),
            }
            (first, was_long) = (last + 1, is_long);
        }
        passages
    }

    /// Lets go of the start of the tail, which a segment now holds.
    pub fn shed(&mut self, passage: Passage) {
        let Passage(first, last, ends) = passage;
        self.tail.drain(..=(last - first) as usize);
        match self.lulls.last_mut() {
            _ if ends == Ends::Root => {}
            Some(lull) if (lull.1 + 1, lull.2) == (first, ends) => lull.1 = last,
            _ => self.lulls.push(passage),
        }
        self.lulls.drain(..self.lulls.len().saturating_sub(LULLS_MAX));
    }

    /// Events around this one that hold no end of such a rank, or of a higher one.
    pub fn lull_at(&self, seq: u64, wanted: Ends) -> Option<RangeInclusive<u64>> {
        let Passage(first, last, ends) =
            *self.lulls.get(self.lulls.partition_point(|lull| lull.1 < seq))?;
        (first <= seq && ends < wanted).then_some(first..=last)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, value::to_raw_value};

    use super::*;

    /// Adds an event for each letter, and cuts the tail. `L` is a long log.
    fn grow(journal: &mut Journal, letters: &str) -> Vec<(u64, u64)> {
        for letter in letters.chars() {
            let (run_id, kind) = match letter {
                'r' => ("root", "operation_ended"),
                'c' => ("root_1", "operation_ended"),
                _ => ("root", "log"),
            };
            let data = "x".repeat(if letter == 'L' { TAIL_BYTES_MAX } else { 0 });
            let event = json!({"run_id": run_id, "type": kind, "data": data});
            journal.tail.push(to_raw_value(&event).unwrap());
            journal.last += 1;
        }
        let passages = journal.cut_tail(&"root".parse().unwrap());
        passages.iter().for_each(|passage| journal.shed(*passage));
        passages.iter().map(|passage| (passage.0, passage.1)).collect()
    }

    #[test]
    fn long_logs_are_cut_out_and_no_lull_hides_what_is_wanted() {
        let mut journal = Journal::default();
        assert_eq!(grow(&mut journal, "lrl"), []);
        assert_eq!(grow(&mut journal, "rlLrlr"), [(1, 4), (5, 6), (7, 9)]);
        assert_eq!(grow(&mut journal, "LcL"), [(10, 10), (11, 11), (12, 12)]);
        assert!(journal.tail.is_empty());
        let lulls = |wanted| [4, 5, 6, 7, 11, 13].map(|seq| journal.lull_at(seq, wanted));
        assert_eq!(lulls(Ends::Root), [None, Some(5..=6), Some(5..=6), None, Some(11..=11), None]);
        assert_eq!(lulls(Ends::Child), [None, Some(5..=6), Some(5..=6), None, None, None]);
    }

    #[test]
    fn the_oldest_lulls_are_forgotten() {
        let mut journal = Journal::default();
        (0..=LULLS_MAX).for_each(|_| drop(grow(&mut journal, "Lr")));
        assert_eq!([1, 3].map(|seq| journal.lull_at(seq, Ends::Root)), [None, Some(3..=3)]);
    }
}
