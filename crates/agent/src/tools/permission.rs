//! `tool_policy`, and the rules of `permission`.
//!
//! Rules read a call as it is written. They keep an agent from a mistake. What holds against one
//! that tries to get round them is the isolation, and the list of tools.

use std::path::{Component, Path, PathBuf};

use botferry_engine::graph::{Access, Permission, PermissionMode};
use globset::{GlobBuilder, GlobSet};
use reqwest::Url;

use super::{action::Action, builtin::Builtin};

/// They nest, and the library recurses into them.
const BRACES_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

/// `name`, `prefix.*` or `*`.
pub fn is_named_by(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

/// Whether an item of `tools` names any tool of this MCP server.
pub fn reaches_server(pattern: &str, server: &str) -> bool {
    let prefix = format!("mcp.{server}.");
    pattern.starts_with(&prefix) || is_named_by(pattern, &prefix)
}

/// Whether `tools`, `tool_policy` and `readonly` leave an agent this tool. No list bars none.
pub fn is_granted(access: &Access, tool: &str) -> bool {
    let builtin = Builtin::named(tool);
    let names = |list: &[String]| {
        let is_alias = |name: &str| builtin.is_some() && Builtin::named(name) == builtin;
        list.iter().any(|name| is_named_by(name, tool) || is_alias(name))
    };
    access.tools.as_deref().is_none_or(names)
        && (access.tool_policy.is_empty() || names(&access.tool_policy))
        && !(access.readonly && builtin.is_some_and(Builtin::writes))
}

pub struct Rules<'a> {
    pub permission: &'a Permission,
    pub workspace: &'a str,
}

/// What a rule's parentheses are compared with.
enum Subject<'a> {
    Command(&'a str),
    Path(&'a str),
    Url(&'a str),
    Name(&'a str),
}

impl Rules<'_> {
    /// `tool` is a built-in's name, or `mcp.SERVER.TOOL` with no `action`.
    pub fn judge(&self, tool: &str, action: Option<&Action>) -> Verdict {
        let mut is_plain = true;
        let subjects = match action {
            Some(Action::Bash { command, .. }) => {
                is_plain = !command.replace("2>&1", "").contains(['<', '>', '`', '(']);
                let parts = command.split("2>&1").flat_map(|part| {
                    part.split([';', '&', '|', '\n', '`', '(', ')']).map(str::trim)
                });
                parts.filter(|part| !part.is_empty()).map(Subject::Command).collect()
            }
            Some(
                Action::ReadFile { path, .. }
                | Action::WriteFile { path, .. }
                | Action::FileEdit { file_path: path, .. },
            ) => vec![Subject::Path(path)],
            Some(
                Action::Glob { path, .. }
                | Action::Grep { path, .. }
                | Action::GitDiff { path, .. },
            ) => {
                vec![Subject::Path(path.as_deref().unwrap_or("."))]
            }
            Some(Action::WebFetch { url }) => vec![Subject::Url(url)],
            Some(Action::Skill { name }) => vec![Subject::Name(name)],
            Some(Action::AskUser { .. }) => return Verdict::Allow,
            Some(Action::GitLog { .. } | Action::GitStatus {}) | None => Vec::new(),
        };
        let Permission { mode, deny, ask, allow } = self.permission;
        let has = |rules: &[String], subject: Option<&Subject>| {
            rules.iter().any(|rule| self.matches(rule, tool, subject))
        };
        let has_any = |rules| has(rules, None) || subjects.iter().any(|one| has(rules, Some(one)));
        let allows_each = is_plain
            && !subjects.is_empty()
            && subjects.iter().all(|subject| has(allow, Some(subject)));
        match mode {
            _ if has_any(deny) => Verdict::Deny,
            _ if has_any(ask) => Verdict::Ask,
            _ if has(allow, None) || allows_each => Verdict::Allow,
            PermissionMode::Off => Verdict::Allow,
            PermissionMode::Ask => Verdict::Ask,
            PermissionMode::Deny => Verdict::Deny,
        }
    }

    /// The paths that may not be read without more ado.
    pub fn hidden_patterns(&self) -> impl Iterator<Item = &str> {
        let rules = self.permission.deny.iter().chain(&self.permission.ask).map(|rule| split(rule));
        rules.filter_map(|(name, pattern)| {
            (Builtin::named(name) == Some(Builtin::ReadFile) && pattern != "*").then_some(pattern)
        })
    }

    /// A search leaves out the files that could not be read one by one.
    pub fn remove_hidden(&self, paths: &mut Vec<String>) {
        for pattern in self.hidden_patterns() {
            let fits = self.path_test(pattern);
            paths.retain(|path| !fits(path));
        }
    }

    fn path_test(&self, pattern: &str) -> impl Fn(&str) -> bool {
        // As in ignore files, a bare name matches in any directory.
        let pattern = match pattern.contains('/') {
            true => self.resolve(pattern),
            false => Path::new("/**").join(pattern),
        };
        let matcher = compile(&pattern.to_string_lossy(), true);
        move |path| self.resolve(path).ancestors().any(|above| matcher.is_match(above))
    }

    fn matches(&self, rule: &str, tool: &str, subject: Option<&Subject>) -> bool {
        let (name, pattern) = split(rule);
        let covers = match (Builtin::named(name), Builtin::named(tool)) {
            (Some(Builtin::ReadFile), Some(Builtin::Glob | Builtin::Grep | Builtin::GitDiff)) => {
                true
            }
            (Some(ruled), Some(used)) => ruled == used || (ruled.writes() && used.writes()),
            _ => {
                let (name, tool) = (name.replace("__", "."), tool.replace("__", "."));
                is_named_by(&name, &tool) || tool.starts_with(&format!("{name}."))
            }
        };
        covers && (pattern == "*" || subject.is_some_and(|subject| self.fits(pattern, subject)))
    }

    fn fits(&self, pattern: &str, subject: &Subject) -> bool {
        match *subject {
            Subject::Command(command) => {
                let command = command.split_whitespace().collect::<Vec<_>>().join(" ");
                match pattern.strip_suffix(":*").or(pattern.strip_suffix(" *")) {
                    Some(start) => wildcard(&format!("{start} *"), &format!("{command} ")),
                    None => wildcard(pattern, &command),
                }
            }
            Subject::Path(path) => self.path_test(pattern)(path),
            Subject::Url(url) => match (pattern.strip_prefix("domain:"), Url::parse(url)) {
                (Some(domain), Ok(url)) => {
                    wildcard(domain, url.host_str().unwrap_or("").trim_end_matches('.'))
                }
                _ => wildcard(pattern, url),
            },
            Subject::Name(name) => wildcard(pattern, name),
        }
    }

    /// Absolute, without `.` and `..`. The workspace's own path is not a pattern, so it gives way
    /// to a plain name.
    fn resolve(&self, path: &str) -> PathBuf {
        let mut resolved = PathBuf::new();
        for part in Path::new(self.workspace).join(path).components() {
            match part {
                Component::ParentDir => _ = resolved.pop(),
                _ => resolved.push(part),
            }
        }
        match resolved.strip_prefix(self.workspace) {
            Ok(inside) => Path::new("/$PROJECT_DIR").join(inside),
            Err(_) => resolved,
        }
    }
}

/// A rule's tool and pattern.
fn split(rule: &str) -> (&str, &str) {
    let rule = rule.trim();
    rule.strip_suffix(')').and_then(|rule| rule.split_once('(')).unwrap_or((rule, "*"))
}

/// In a path, `*` stops at `/`.
pub fn compile_glob(pattern: &str, is_path: bool) -> Result<GlobSet, String> {
    if pattern.matches('{').count() > BRACES_MAX {
        return Err(format!("the pattern has over {BRACES_MAX} braces"));
    }
    let glob = GlobBuilder::new(pattern).literal_separator(is_path).backslash_escape(false).build();
    // Unlike a single matcher, a set returns an error for a pattern that is too large.
    glob.and_then(|glob| GlobSet::new([glob])).map_err(|error| error.to_string())
}

/// What is no valid pattern stands for itself.
fn compile(pattern: &str, is_path: bool) -> GlobSet {
    let literal = |_| compile_glob(&globset::escape(pattern), is_path);
    compile_glob(pattern, is_path).or_else(literal).unwrap_or_default()
}

/// Only `*` is special.
fn wildcard(pattern: &str, text: &str) -> bool {
    let pieces: Vec<_> = pattern.split('*').map(globset::escape).collect();
    compile(&pieces.join("*"), false).is_match(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Verdict::*, *};

    fn judge(tool: &str, key: &str, value: &str) -> Verdict {
        let list = |rules: &[&str]| rules.iter().map(|&rule| rule.into()).collect();
        let permission = Permission {
            mode: PermissionMode::Ask,
            deny: list(&["Bash(git push:*)", "Read(.env)", "Edit(./ci/**)", "mcp__db__drop"]),
            ask: list(&["Bash(git commit *)"]),
            allow: list(&[
                "Bash(git:*)",
                "Bash(ls)",
                "Read",
                "Write(src/**)",
                "mcp__db",
                "WebFetch(domain:*.example.com)",
            ]),
        };
        let action = json!({tool: {key: value, "content": ""}});
        let action: Option<Action> = serde_json::from_value(action).ok();
        Rules { permission: &permission, workspace: "/w[1]" }.judge(tool, action.as_ref())
    }

    #[test]
    fn every_part_of_a_command_is_judged() {
        let cases = [
            ("git status 2>&1 | ls", Allow),
            ("git", Allow),
            ("gitk", Ask),
            ("ls -l", Ask),
            ("git commit -m x", Ask),
            ("git log; rm x", Ask),
            ("git log > x", Ask),
            ("git log $(ls)", Ask),
            ("ls && git  push origin", Deny),
            ("echo `git push`", Deny),
        ];
        for (command, verdict) in cases {
            assert_eq!(judge("bash", "command", command), verdict, "{command}");
        }
    }

    #[test]
    fn paths_domains_and_servers_are_judged_by_what_they_name() {
        assert_eq!(judge("read_file", "path", "a/b.txt"), Allow);
        assert_eq!(judge("read_file", "path", "a/.env"), Deny);
        assert_eq!(judge("write_file", "path", "/w[1]/src/a/b.rs"), Allow);
        assert_eq!(judge("write_file", "path", "src/../ci/run"), Deny);
        assert_eq!(judge("write_file", "path", "../src/a"), Ask);
        assert_eq!(judge("web_fetch", "url", "https://docs.example.com/a"), Allow);
        assert_eq!(judge("web_fetch", "url", "https://docs.example.com@other.example/"), Ask);
        assert_eq!(judge("mcp.db.read", "", ""), Allow);
        assert_eq!(judge("mcp.db.drop", "", ""), Deny);
        assert_eq!(judge("mcp.dbx.read", "", ""), Ask);
    }
}
