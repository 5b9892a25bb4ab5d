//! All that a run remembers, as entries that are saved one by one.
//!
//! An entry's key is `SCOPE:KIND:NAME`. A scope belongs to one strand, and spells its position:
//! `r` is the root run, `.HASH` steps into the child of that operation, `~HASH` is a branch, and a
//! final `~` is where a fan-out gathers what its finished branches left. No key holds a run id, so
//! a checkpoint can continue under another one.

use std::{collections::BTreeMap, fmt, ops::Bound, sync::Arc};

use botferry_types::{Digest, RunId};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Changes, Entries,
    failure::{CHECKPOINT_INVALID, Fault, VALUE_TOO_LARGE},
    value,
};

/// All values that a run holds at once, as JSON. It bounds the memory and the checkpoint.
pub const STATE_BYTES_MAX: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub(super) struct Scope(Arc<str>);

impl Scope {
    pub fn root() -> Self {
        Self("r".into())
    }

    /// The main strand of the child that the operation at `position` starts.
    pub fn child(&self, position: &str) -> Self {
        Self(format!("{}.{position}", self.main()).into())
    }

    pub fn branch(&self, position: &str, index: usize) -> Self {
        Self(format!("{}~{}", self.main(), short_hash(&format!("{position}/{index}"))).into())
    }

    pub fn gathered(&self) -> Self {
        Self(format!("{self}~").into())
    }

    /// Names the strand's operation number `step`, whatever other strands did meanwhile.
    pub fn position(&self, node: &str, step: u64) -> String {
        short_hash(&format!("{self}/{step}/{node}"))
    }

    /// How many subbots lie between the root run and this scope's.
    pub fn depth(&self) -> usize {
        self.0.matches('.').count()
    }

    pub fn run_id(&self, root: &RunId) -> RunId {
        let positions = self.main().split('.').skip(1);
        positions.fold(root.clone(), |run, position| root.child(&operation_key(&run, position)))
    }

    fn main(&self) -> &str {
        self.0.split_once('~').map_or(&self.0, |(main, _)| main)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn operation_key(run_id: &RunId, position: &str) -> String {
    format!("{run_id}-{position}")
}

fn short_hash(text: &str) -> String {
    let mut hex = Digest::of(text).hex();
    hex.truncate(20);
    hex
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $tag:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            pub fn tag(self) -> &'static str {
                match self {
                    $(Self::$kind => $tag,)*
                }
            }

            fn tagged(tag: &str) -> Option<Self> {
                match tag {
                    $($tag => Some(Self::$kind),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    /// The format, the clock and a failure that is not yet reported.
    Header "header",
    /// Where a strand stands.
    Strand "at",
    /// What a run has spent.
    Usage "usage",
    Output "out",
    /// The workflow no longer sees this node's output. The run's record still shows it.
    Hidden "hidden",
    Artifact "artifact",
    Event "event",
    /// A loop's counter.
    Loop "loop",
    /// The source's output at a loop's latest crossing.
    Latest "latest",
    /// The same, one crossing earlier.
    Previous "previous",
    /// A foreach's index.
    Each "each",
    /// How often a round-robin router chose.
    Turn "turn",
    /// A command's output, until its postcondition has been checked.
    Draft "draft",
    /// An answer that its human node has not yet taken.
    Answer "answer",
    /// What a node that consults a model has come to.
    Consultation "model",
    /// A conversation, and the runs that use it.
    Session "session",
    /// How many sessions a run has taken up.
    Linked "linked",
    /// The session that a node with `session: persist` goes on with.
    Slot "slot",
    /// How many of a node's scripted answers a rehearsal has given.
    Cue "cue",
    /// The elements of a `fan_out_each`.
    Items "items",
    /// The edges of a `fan_out_all`.
    Targets "targets",
    /// What a branch of a `fan_out_each` sees under its router.
    Item "item",
    /// Which branches have ended, a page at a time.
    Marks "marks",
    /// An edge on which a branch reached a collector.
    Arrival "arrival",
    /// The node that a branch finished last.
    Last "last",
    /// The branch from which a gathered entry comes.
    Rank "rank",
    /// A failed branch under `best_effort`.
    Failure "failure",
}

/// The node whose output this entry holds, if it belongs to `run_id`: `root` or a child of it.
///
/// Outputs of branches that have not joined count too. In key order they come after the output
/// that they will replace.
pub fn output_node(entry_key: &str, root: &RunId, run_id: &RunId) -> Option<String> {
    let (scope, kind, node) = parse_key(entry_key)?;
    (kind == Kind::Output && Scope(scope.into()).run_id(root) == *run_id).then(|| node.into())
}

pub(super) fn kind_of(entry_key: &str) -> Option<Kind> {
    parse_key(entry_key).map(|(_, kind, _)| kind)
}

fn key(scope: &Scope, kind: Kind, name: &str) -> String {
    [&scope.0, kind.tag(), name].join(":")
}

fn parse_key(key: &str) -> Option<(&str, Kind, &str)> {
    let mut parts = key.splitn(3, ':');
    Some((parts.next()?, Kind::tagged(parts.next()?)?, parts.next()?))
}

/// A value within the limits, with the length of its JSON text.
#[derive(Clone, Debug)]
pub(super) struct Held {
    pub value: Arc<Value>,
    bytes: usize,
}

impl Held {
    pub fn new(value: Value) -> Result<Self, Fault> {
        Ok(Self { bytes: value::measure(&value)?, value: Arc::new(value) })
    }
}

#[derive(Default)]
pub(super) struct Store {
    entries: BTreeMap<String, Held>,
    /// The keys changed since the last save, and whether that save has them.
    touched: BTreeMap<String, bool>,
    bytes: usize,
    /// Bytes put since the interpreter last reset it.
    pub written: usize,
}

impl Store {
    pub fn load(checkpoint: Entries) -> Result<Self, Fault> {
        let mut store = Self::default();
        for (key, text) in checkpoint {
            parse_key(&key).ok_or_else(|| damaged(&key, "its kind is unknown"))?;
            let value = serde_json::from_str(&text).map_err(|error| damaged(&key, error))?;
            store.bytes += text.len();
            store.entries.insert(key, Held { value: Arc::new(value), bytes: text.len() });
        }
        Ok(store)
    }

    pub fn held(&self, scope: &Scope, kind: Kind, name: &str) -> Option<&Held> {
        self.entries.get(&key(scope, kind, name))
    }

    pub fn get(&self, scope: &Scope, kind: Kind, name: &str) -> Option<&Value> {
        self.held(scope, kind, name).map(|held| &*held.value)
    }

    /// The entry of the first scope that has one: a branch's own, else its parents'.
    pub fn nearest(&self, scopes: &[Scope], kind: Kind, name: &str) -> Option<&Held> {
        for scope in scopes {
            if kind == Kind::Output && self.held(scope, Kind::Hidden, name).is_some() {
                break;
            }
            if let Some(held) = self.held(scope, kind, name) {
                return Some(held);
            }
        }
        None
    }

    /// The nearest entry that [`Self::note`] wrote, or the default.
    pub fn noted<T: DeserializeOwned + Default>(
        &self,
        scopes: &[Scope],
        kind: Kind,
        name: &str,
    ) -> Result<T, Fault> {
        let Some(held) = self.nearest(scopes, kind, name) else { return Ok(T::default()) };
        T::deserialize(&*held.value).map_err(|error| damaged(&key(&scopes[0], kind, name), error))
    }

    /// A scope's entries of one kind, by name.
    pub fn all(&self, scope: &Scope, kind: Kind) -> impl Iterator<Item = (&str, &Held)> {
        let prefix = key(scope, kind, "");
        let length = prefix.len();
        self.below(prefix).map(move |(key, held)| (&key[length..], held))
    }

    /// The entries of one kind in all scopes.
    pub fn everywhere(&self, kind: Kind) -> impl Iterator<Item = (Scope, &Value)> {
        self.entries.iter().filter_map(move |(key, held)| {
            let (scope, found, _) = parse_key(key)?;
            (found == kind).then(|| (Scope(scope.into()), &*held.value))
        })
    }

    fn below(&self, prefix: String) -> impl Iterator<Item = (&String, &Held)> {
        let rest = self.entries.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        rest.take_while(move |(key, _)| key.starts_with(&prefix))
    }

    /// Refuses a new value that the run cannot hold besides the others.
    pub fn check_room(&self, held: &Held) -> Result<(), Fault> {
        if self.bytes + held.bytes <= STATE_BYTES_MAX {
            return Ok(());
        }
        let limit = STATE_BYTES_MAX >> 20;
        let message = format!("the run's values exceed {limit} MiB; keep large data in files");
        Err(Fault::new(VALUE_TOO_LARGE, message))
    }

    pub fn put(&mut self, scope: &Scope, kind: Kind, name: &str, held: Held) {
        if kind == Kind::Output {
            self.remove(scope, Kind::Hidden, name);
        }
        let key = key(scope, kind, name);
        self.bytes += held.bytes;
        self.written += held.bytes;
        let old = self.entries.insert(key.clone(), held);
        self.touched.entry(key).or_insert(old.is_some());
        self.bytes -= old.map_or(0, |old| old.bytes);
    }

    /// Keeps one of the interpreter's own records, which are small next to the limits.
    pub fn note(&mut self, scope: &Scope, kind: Kind, name: &str, record: impl Serialize) {
        let value = serde_json::to_value(record).expect("records have string keys");
        self.put(scope, kind, name, Held { value: Arc::new(value), bytes: 0 });
    }

    /// As [`Self::note`], but a record that is the same as before is no change to save.
    pub fn update(&mut self, scope: &Scope, kind: Kind, name: &str, record: impl Serialize) {
        let value = serde_json::to_value(record).expect("records have string keys");
        if self.get(scope, kind, name) != Some(&value) {
            self.note(scope, kind, name, value);
        }
    }

    pub fn remove(&mut self, scope: &Scope, kind: Kind, name: &str) -> Option<Held> {
        self.remove_key(key(scope, kind, name))
    }

    pub fn clear(&mut self, scope: &Scope) {
        let keys: Vec<_> = self.below(format!("{scope}:")).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.remove_key(key);
        }
    }

    fn remove_key(&mut self, key: String) -> Option<Held> {
        let old = self.entries.remove(&key)?;
        self.bytes -= old.bytes;
        if !*self.touched.entry(key.clone()).or_insert(true) {
            self.touched.remove(&key);
        }
        Some(old)
    }

    /// Hides an output from the first of these scopes, until its node gives a new one.
    pub fn hide_output(&mut self, scopes: &[Scope], node: &str) {
        if self.nearest(scopes, Kind::Output, node).is_some() {
            self.note(&scopes[0], Kind::Hidden, node, true);
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.touched.is_empty()
    }

    pub fn take_changes(&mut self) -> Changes {
        let text = |held: &Held| serde_json::to_string(&*held.value).expect("a value is JSON");
        let change = |key: String| {
            let text = self.entries.get(&key).map(text);
            (key, text)
        };
        std::mem::take(&mut self.touched).into_keys().map(change).collect()
    }
}

pub(super) fn damaged(key: &str, problem: impl fmt::Display) -> Fault {
    let key = value::clipped(key);
    Fault::new(CHECKPOINT_INVALID, format!("checkpoint entry {key:?} cannot be read: {problem}"))
}
