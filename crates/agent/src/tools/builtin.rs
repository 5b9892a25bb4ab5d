//! The tools that `claw` brings: their names, and what the model is told of them.

use serde_json::{Map, Value, json};

use super::Offer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Bash,
    ReadFile,
    WriteFile,
    FileEdit,
    Glob,
    Grep,
    WebFetch,
    Skill,
    AskUser,
    GitDiff,
    GitLog,
    GitStatus,
}

/// Each with its name here, and its name in permission rules and under the CLI backends.
pub const BUILTINS: [(Builtin, &str, &str); 12] = [
    (Builtin::Bash, "bash", "Bash"),
    (Builtin::ReadFile, "read_file", "Read"),
    (Builtin::WriteFile, "write_file", "Write"),
    (Builtin::FileEdit, "file_edit", "Edit"),
    (Builtin::Glob, "glob", "Glob"),
    (Builtin::Grep, "grep", "Grep"),
    (Builtin::WebFetch, "web_fetch", "WebFetch"),
    (Builtin::Skill, "skill", "Skill"),
    (Builtin::AskUser, "ask_user", "AskUserQuestion"),
    (Builtin::GitDiff, "git_diff", "git_diff"),
    (Builtin::GitLog, "git_log", "git_log"),
    (Builtin::GitStatus, "git_status", "git_status"),
];
/// Names in bots for what one of those does.
const SYNONYMS: [(Builtin, &str); 4] = [
    (Builtin::Bash, "run_command"),
    (Builtin::Glob, "list_files"),
    (Builtin::Glob, "tree"),
    (Builtin::Grep, "search_codebase"),
];

/// Its name, its type, and what it means. A name that ends in `?` is optional.
type Parameter = (&'static str, &'static str, &'static str);

const PATH: &str = "Absolute, or relative to the workspace";
const ONLY: Parameter = ("path?", "string", "Only this file or directory");
const ROOT: Parameter = ("path?", "string", "Where to search; the workspace by default");

impl Builtin {
    pub fn named(name: &str) -> Option<Self> {
        let names =
            BUILTINS.into_iter().flat_map(|(tool, own, other)| [(tool, own), (tool, other)]);
        names.chain(SYNONYMS).find(|(_, known)| *known == name).map(|(tool, _)| tool)
    }

    /// Whether Claude Code is given a tool of its own for it.
    pub fn is_shared(self) -> bool {
        !matches!(self, Self::AskUser | Self::GitDiff | Self::GitLog | Self::GitStatus)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::WriteFile | Self::FileEdit)
    }

    fn manual(self) -> (&'static str, &'static [Parameter]) {
        match self {
            Self::Bash => (
                "Run a command in a new bash shell, in the workspace, with no input.",
                &[
                    ("command", "string", "The command"),
                    ("timeout?", "integer", "In seconds: 120 by default, 3600 at most"),
                ],
            ),
            Self::ReadFile => (
                "Read a text file.",
                &[
                    ("path", "string", PATH),
                    ("offset?", "integer", "The first line to read, counted from 1"),
                    ("limit?", "integer", "How many lines to read"),
                ],
            ),
            Self::WriteFile => (
                "Create or replace a file, and the directories above it.",
                &[("path", "string", PATH), ("content", "string", "All of the file")],
            ),
            Self::FileEdit => (
                "Replace a piece of text in a file.",
                &[
                    ("file_path", "string", PATH),
                    ("old_string", "string", "The exact text, which must occur once"),
                    ("new_string", "string", "What takes its place"),
                    ("replace_all?", "boolean", "Replace every occurrence"),
                ],
            ),
            Self::Glob => (
                "List the files whose paths match a pattern.",
                &[("pattern", "string", "Such as src/**/*.{js,ts}"), ROOT],
            ),
            Self::Grep => (
                "Find the lines of text files that match a pattern.",
                &[
                    ("pattern", "string", "A POSIX extended regular expression"),
                    ROOT,
                    ("glob?", "string", "Only files that match this, such as *.py"),
                ],
            ),
            Self::WebFetch => {
                ("Fetch a public web page as text.", &[("url", "string", "An http or https URL")])
            }
            Self::Skill => (
                "Read one of this bot's skills: instructions for a kind of task.",
                &[("name", "string", "The skill's name")],
            ),
            Self::GitDiff => (
                "Show how the files that git tracks have changed.",
                &[
                    (
                        "revision?",
                        "string",
                        "Since this commit, or in a range such as main...HEAD; HEAD by default",
                    ),
                    ONLY,
                ],
            ),
            Self::GitLog => (
                "List commits, newest first.",
                &[
                    ("revision?", "string", "A branch or a range; HEAD by default"),
                    ONLY,
                    ("limit?", "integer", "How many; 20 by default"),
                ],
            ),
            Self::GitStatus => ("Show the branch, and the files that are changed or new.", &[]),
            Self::AskUser => (
                "Ask the user a question, and wait for the answer.",
                &[("question", "string", "With all that the user needs to answer it")],
            ),
        }
    }

    pub fn offer(self, name: &str) -> Offer {
        let (description, parameters) = self.manual();
        let properties = parameters.iter().map(|(name, kind, meaning)| {
            (name.trim_end_matches('?').to_owned(), json!({"type": kind, "description": meaning}))
        });
        let properties: Map<String, Value> = properties.collect();
        let names = parameters.iter().map(|parameter| parameter.0);
        let required: Vec<_> = names.filter(|name| !name.ends_with('?')).collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        Offer { name: name.into(), description: description.into(), schema }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use botferry_engine::graph::Backend;

    use super::*;
    use crate::tools::ANSWER_TOOL;

    #[test]
    fn a_launch_admits_exactly_the_tools_that_exist() {
        let names = BUILTINS.into_iter().flat_map(|(_, own, other)| [own, other]);
        let names = names.chain(SYNONYMS.map(|(_, name)| name)).chain([ANSWER_TOOL]);
        assert_eq!(BTreeSet::from_iter(names), BTreeSet::from_iter(Backend::CLAW_TOOLS.split(' ')));
    }
}
