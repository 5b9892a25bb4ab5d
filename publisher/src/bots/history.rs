//! A stored bot's versions, and what a push, a rollback and a removal make of them.
//!
//! A number is never used twice, not even after a removal, because runs record it.

use botferry_bundle::LayerRef;
use botferry_ledger::Kind;
use botferry_types::{Digest, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each keeps its layer in the blob store, and all of them are read with the bot.
const VERSIONS_KEPT_MAX: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BotVersion {
    pub version: u64,
    /// Of the bundle's layer, as are `bytes` and `files`.
    pub digest: Digest,
    pub bytes: u64,
    pub files: usize,
    /// The waivers that every launch of this version has.
    #[serde(default)]
    pub without: Vec<String>,
    pub pushed_at: Timestamp,
    pub pushed_by: String,
}

impl BotVersion {
    pub fn layer(&self, name: &str) -> LayerRef {
        LayerRef { name: name.into(), digest: self.digest, bytes: self.bytes, files: self.files }
    }
}

/// Named after the bot, in its team or in the platform. Every digest in it is a layer's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredBot {
    /// None once the bot is removed.
    current: Option<u64>,
    pushes: u64,
    /// Newest first.
    pub versions: Vec<BotVersion>,
}

impl Kind for StoredBot {
    const KIND: &'static str = "bot";
}

impl StoredBot {
    pub fn current(&self) -> Option<&BotVersion> {
        self.versions.iter().find(|kept| Some(kept.version) == self.current)
    }

    /// Changes nothing if the current version has these bytes and waivers.
    pub fn push(
        &mut self,
        layer: &LayerRef,
        without: &[String],
        pushed_by: &str,
        pushed_at: Timestamp,
    ) {
        if self
            .current()
            .is_some_and(|current| current.digest == layer.digest && current.without == without)
        {
            return;
        }
        self.pushes += 1;
        self.current = Some(self.pushes);
        let LayerRef { digest, bytes, files, .. } = *layer;
        let (version, without, pushed_by) = (self.pushes, without.to_vec(), pushed_by.into());
        self.versions
            .insert(0, BotVersion { version, digest, bytes, files, without, pushed_at, pushed_by });
        self.versions.truncate(VERSIONS_KEPT_MAX);
    }

    /// By default to the version before the current one. False if no such version is kept.
    pub fn roll_back(&mut self, to: Option<u64>) -> bool {
        let wanted = |version: &u64| to.map_or(Some(*version) < self.current, |to| *version == to);
        let found = self.versions.iter().map(|kept| kept.version).find(wanted);
        self.current = found.or(self.current);
        found.is_some()
    }

    pub fn remove(&mut self) {
        *self = Self { pushes: self.pushes, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_version_goes_at_the_limit() {
        let mut bot = StoredBot::default();
        let push = |bot: &mut StoredBot, n: usize| {
            let digest = Digest::of(n.to_string());
            let layer = LayerRef { name: "bot".into(), digest, bytes: 1, files: 1 };
            bot.push(&layer, &[], "admin", Timestamp::default());
        };
        (0..VERSIONS_KEPT_MAX).for_each(|n| push(&mut bot, n));
        assert!(bot.roll_back(Some(1)));
        push(&mut bot, VERSIONS_KEPT_MAX);
        assert!(!bot.roll_back(Some(1)));
        assert_eq!(bot.current().unwrap().version, VERSIONS_KEPT_MAX as u64 + 1);
        assert!(bot.roll_back(Some(2)) && !bot.roll_back(None));
    }
}
