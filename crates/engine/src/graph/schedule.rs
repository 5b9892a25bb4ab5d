//! Which branches of a fan-out may start, and which have ended.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{
    failure::{Fault, INVALID_COLLECTION},
    value::{printed, shown},
};

/// Branches per saved page of marks: the end of one rewrites only its page.
const PAGE: usize = 256;
const PENDING: u8 = b'.';
const COMPLETED: u8 = b'c';
const FAILED: u8 = b'f';

pub(super) struct Schedule {
    marks: Vec<u8>,
    /// How many unfinished branches each one waits for.
    blockers: Vec<usize>,
    dependents: Vec<Vec<usize>>,
    ready: BTreeSet<usize>,
    touched_pages: BTreeSet<usize>,
    pub failures: usize,
}

impl Schedule {
    pub fn independent(count: usize) -> Self {
        Self {
            marks: vec![PENDING; count],
            blockers: vec![0; count],
            dependents: vec![Vec::new(); count],
            ready: (0..count).collect(),
            touched_pages: BTreeSet::new(),
            failures: 0,
        }
    }

    /// Refuses missing, duplicate and unknown ids, and cycles.
    pub fn keyed(items: &[Value], key: &str, depends_on: Option<&str>) -> Result<Self, Fault> {
        let invalid = |message: String| Fault::new(INVALID_COLLECTION, message);
        let mut indexes = HashMap::new();
        for (index, item) in items.iter().enumerate() {
            let id = &item[key];
            if printed(id).is_empty() {
                return Err(invalid(format!("item {index} has no `{key}`")));
            }
            if indexes.insert(printed(id), index).is_some() {
                return Err(invalid(format!("two items have the id {}", shown(id))));
            }
        }
        let mut schedule = Self::independent(items.len());
        let Some(depends_on) = depends_on else { return Ok(schedule) };
        for (index, item) in items.iter().enumerate() {
            let needed = match &item[depends_on] {
                Value::Array(ids) => ids.as_slice(),
                none if printed(none).is_empty() => &[],
                id => std::slice::from_ref(id),
            };
            for id in needed {
                let Some(&blocker) = indexes.get(&printed(id)) else {
                    let (item, id) = (shown(&item[key]), shown(id));
                    return Err(invalid(format!("item {item} depends on the unknown id {id}")));
                };
                schedule.dependents[blocker].push(index);
                schedule.blockers[index] += 1;
                schedule.ready.remove(&index);
            }
        }
        match schedule.never_ready() {
            Some(index) => {
                Err(invalid(format!("item {} waits on a cycle", shown(&items[index][key]))))
            }
            None => Ok(schedule),
        }
    }

    fn never_ready(&self) -> Option<usize> {
        let mut blockers = self.blockers.clone();
        let mut free: Vec<_> = self.ready.iter().copied().collect();
        while let Some(index) = free.pop() {
            for &dependent in &self.dependents[index] {
                blockers[dependent] -= 1;
                if blockers[dependent] == 0 {
                    free.push(dependent);
                }
            }
        }
        blockers.iter().position(|&count| count > 0)
    }

    /// Continues from saved pages, with these branches under way. `None` if they do not fit.
    pub fn restore(mut self, pages: &BTreeMap<usize, &str>, live: &[usize]) -> Option<Self> {
        for (page, marks) in pages {
            for (offset, mark) in marks.bytes().enumerate().filter(|(_, mark)| *mark != PENDING) {
                let index = page.checked_mul(PAGE)?.checked_add(offset)?;
                (*self.marks.get(index)? == PENDING).then(|| self.mark(index, mark))?;
            }
        }
        for index in live {
            self.ready.remove(index).then_some(())?;
        }
        self.touched_pages.clear();
        Some(self)
    }

    pub fn start_next(&mut self) -> Option<usize> {
        self.ready.pop_first()
    }

    pub fn complete(&mut self, index: usize) {
        self.mark(index, COMPLETED);
    }

    /// Returns the branches that depend on this one, and so will never start.
    pub fn fail(&mut self, index: usize) -> Vec<usize> {
        self.mark(index, FAILED);
        let mut skipped = Vec::new();
        let mut doomed = std::mem::take(&mut self.dependents[index]);
        while let Some(dependent) = doomed.pop() {
            if self.marks[dependent] == PENDING {
                self.mark(dependent, FAILED);
                skipped.push(dependent);
                doomed.append(&mut self.dependents[dependent]);
            }
        }
        skipped
    }

    fn mark(&mut self, index: usize, mark: u8) {
        self.marks[index] = mark;
        self.ready.remove(&index);
        self.touched_pages.insert(index / PAGE);
        if mark != COMPLETED {
            self.failures += 1;
            return;
        }
        for &dependent in &self.dependents[index] {
            self.blockers[dependent] -= 1;
            if self.blockers[dependent] == 0 && self.marks[dependent] == PENDING {
                self.ready.insert(dependent);
            }
        }
    }

    pub fn take_touched_pages(&mut self) -> Vec<(usize, String)> {
        let page = |page: usize| {
            let marks = self.marks[page * PAGE..].iter().take(PAGE);
            (page, marks.copied().map(char::from).collect())
        };
        std::mem::take(&mut self.touched_pages).into_iter().map(page).collect()
    }
}
