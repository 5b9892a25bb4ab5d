//! Notes what a workflow asks for and this version does not execute.

use super::{Lowering, properties::Properties};
use crate::{
    Effect::{self, Ignored, Refused, Waivable},
    Unsupported,
    syntax::Entry,
    text::{Span, is_name_part},
};

#[derive(Clone, Copy)]
pub struct Feature(&'static str, Effect, &'static str);

impl Feature {
    pub const BACKENDS: Self = Self("backends", Refused, "the backend does not exist");
    pub const RESTRICTIONS: Self =
        Self("restrictions", Refused, "the backend cannot enforce a restriction");
    pub const MISSING_TOOLS: Self =
        Self(crate::plan::MISSING_TOOLS, Waivable, "an agent would go without a tool");
    pub const ASYNC_QUESTIONS: Self = Self(
        "async-questions",
        Waivable,
        "a question would pause its agent, and `await_answers` would give nothing",
    );
    pub const FALLBACK_CONDITIONS: Self =
        Self("fallback-conditions", Waivable, "a fallback with `when` would never be taken");
    pub const MCP_AUTH: Self =
        Self("mcp-auth", Waivable, "the MCP server would be called without signing in");
    pub const BUILTIN_TOOLS: Self =
        Self("builtin-tools", Refused, "the command names a model's built-in tool");
    pub const BOT_SOURCES: Self = Self(
        "bot-sources",
        Refused,
        "a `bot://` source is not resolved; name a sibling bundle's file, as in `../other/main.bot`",
    );
    pub const FILE_ANSWERS: Self =
        Self("file-answers", Waivable, "the answer to a `file` field would be text, and no upload");
    pub const SECRET_HOSTS: Self =
        Self("secret-hosts", Waivable, "nothing confines a secret to its `hosts`");
    pub const SECRET_MOUNTS: Self = Self(
        "secret-mounts",
        Waivable,
        "the file would lie where the secret's variable says, and not at its `mount_path`",
    );
    pub const REVIEW: Self =
        Self("review", Waivable, "a review gate would only ask its question, and merge nothing");
    pub const CONNECTORS: Self =
        Self("connectors", Waivable, "a connector's action would not be called");
    pub const SUPERVISORS: Self =
        Self("supervisors", Waivable, "no supervisor would watch the run");
    const CAPABILITIES: Self =
        Self("capabilities", Waivable, "there is no board for agents to act on");
    const SANDBOX: Self = Self(
        crate::plan::SANDBOX,
        Waivable,
        "tools would run on the runner, unless a pool stands in for the image",
    );
    const DEVBOX: Self = Self("devbox", Waivable, "the devbox toolchain would not be installed");
    const NETWORK: Self = Self("network", Waivable, "network rules would not be enforced");
    const MEMORY: Self = Self("memory", Waivable, "nothing would be remembered between runs");
    const COMPRESS: Self = Self("compress", Ignored, "command output is not compressed");
    const LABELS: Self = Self("artifact-labels", Ignored, "artifacts carry no labels");
    const INTEGRATIONS: Self =
        Self("integrations", Ignored, "the manifest sets up no launches, retries or forge access");
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn note(&mut self, feature: Feature, span: Span) {
        self.note_as(feature, None, span);
    }

    /// With a `message` that says more than the feature's own.
    pub(super) fn note_as(&mut self, feature: Feature, message: Option<String>, span: Span) {
        let Feature(name, effect, general) = feature;
        // Workflows that share a bundle or a fragment meet the same line.
        if self.features.insert(name) && self.collection.noted.insert((name, span)) {
            let files = &self.report.files;
            let (file, line) = (files.path(span.file).to_string(), files.line(span));
            let message = message.unwrap_or_else(|| general.into());
            let noted = Unsupported { name: name.into(), effect, file, line, message };
            self.collection.unsupported.push(noted);
        }
    }

    /// Looks for the directory that outlives a run, in text that can read the environment.
    pub(super) fn note_memory_directory(&mut self, text: &str, span: Span) {
        let is_whole = |(at, name): (usize, &str)| {
            !text[..at].ends_with(is_name_part)
                && !text[at + name.len()..].starts_with(is_name_part)
        };
        if text.match_indices("PROJECT_MEMORY_DIR").any(is_whole) {
            self.note(Feature::MEMORY, span);
        }
    }

    pub(super) fn note_bundle_features(&mut self) {
        if let Some(span) = self.unit.bundle.devbox {
            self.note(Feature::DEVBOX, span);
        }
        if let Some(key) = &self.unit.bundle.host_key {
            self.note(Feature::INTEGRATIONS, key.span);
        }
    }

    /// Looks at the properties that say how a workflow or a node is executed.
    pub(super) fn check_execution(&mut self, properties: &Properties<'a>) {
        let is_set = |name| properties.peek(name).as_array().is_some_and(|list| !list.is_empty());
        let is_on = |name| properties.peek(name).as_str().is_some_and(|switch| switch != "off");
        let (memory, sandbox) = (properties.peek("memory"), properties.peek("sandbox"));
        let network = &sandbox["network"];
        let describes_container = |entry: &Entry| {
            entry.block().iter().any(|key| !matches!(key.name(), "mode" | "network" | "host_state"))
        };
        let container = properties.written("sandbox").is_some_and(describes_container);
        let uses = [
            ("capabilities", Feature::CAPABILITIES, is_set("capabilities")),
            ("sandbox", Feature::SANDBOX, container && sandbox["mode"] != "none"),
            ("sandbox", Feature::NETWORK, network.is_object() && network["mode"] != "open"),
            ("repo_devbox", Feature::DEVBOX, is_on("repo_devbox")),
            ("memory", Feature::MEMORY, memory.is_object() && memory["enabled"] != false),
            ("auto_memory", Feature::MEMORY, is_on("auto_memory")),
            ("rtk", Feature::COMPRESS, is_on("rtk")),
            ("compress", Feature::COMPRESS, is_on("compress")),
            ("artifact_labels", Feature::LABELS, is_set("artifact_labels")),
        ];
        for (name, feature, _) in uses.into_iter().filter(|(.., used)| *used) {
            if let Some(entry) = properties.written(name) {
                self.note(feature, entry.key.span);
            }
        }
        self.check_sandbox(properties);
    }
}
