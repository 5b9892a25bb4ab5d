//! A call of a built-in tool, with its arguments checked.

use serde::Deserialize;

/// Aliases are the names that models know from other agents.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Bash {
        command: String,
        timeout: Option<u64>,
    },
    ReadFile {
        #[serde(alias = "file_path")]
        path: String,
        offset: Option<usize>,
        limit: Option<usize>,
    },
    WriteFile {
        #[serde(alias = "file_path")]
        path: String,
        content: String,
    },
    FileEdit {
        #[serde(alias = "path")]
        file_path: String,
        old_string: String,
        new_string: String,
        replace_all: Option<bool>,
    },
    Glob {
        pattern: String,
        path: Option<String>,
    },
    Grep {
        pattern: String,
        path: Option<String>,
        glob: Option<String>,
    },
    WebFetch {
        url: String,
    },
    Skill {
        #[serde(alias = "skill")]
        name: String,
    },
    AskUser {
        question: String,
    },
    GitDiff {
        revision: Option<String>,
        path: Option<String>,
    },
    GitLog {
        revision: Option<String>,
        path: Option<String>,
        limit: Option<usize>,
    },
    GitStatus {},
}
