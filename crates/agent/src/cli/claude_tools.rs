//! Which of Claude Code's tools a node has, and which calls of them may be made.
//!
//! It gets no tool that is not named here, so a new one cannot open a way round a rule.

use botferry_engine::graph::{Access, Permission};
use serde_json::{Value, json};

use crate::tools::{
    action::Action,
    builtin::{BUILTINS, Builtin},
    permission::{Rules, Verdict, is_granted},
};

/// Claude Code adds it for a schema.
pub const ANSWER_TOOL: &str = "StructuredOutput";
/// What `claw` lacks, by a bot's name and Claude Code's.
const OWN_TOOLS: [(&str, &str); 2] = [("web_search", "WebSearch"), ("agent", "Agent")];

pub struct ClaudeTools<'a> {
    /// It has [`OWN_TOOLS`] under a bot's names only.
    access: Access,
    workspace: &'a str,
}

fn known() -> impl Iterator<Item = (&'static str, &'static str)> {
    let shared = BUILTINS.into_iter().filter(|entry| entry.0.is_shared());
    shared.map(|(_, name, its_name)| (name, its_name)).chain(OWN_TOOLS)
}

impl<'a> ClaudeTools<'a> {
    pub fn new(access: &Access, workspace: &'a str) -> Self {
        let mut access = access.clone();
        let Access { tools, tool_policy, permission: Permission { deny, allow, .. }, .. } =
            &mut access;
        for written in tools.iter_mut().chain([tool_policy, deny, allow]).flatten() {
            if let Some((name, _)) = OWN_TOOLS.iter().find(|(_, its_name)| its_name == written) {
                *written = (*name).into();
            }
        }
        Self { access, workspace }
    }

    pub fn rules(&self) -> Rules<'_> {
        Rules { permission: &self.access.permission, workspace: self.workspace }
    }

    pub fn offered(&self) -> Vec<&'static str> {
        let granted = known().filter(|(name, _)| is_granted(&self.access, name));
        granted.map(|(_, its_name)| its_name).collect()
    }

    /// What the node lists, and Claude Code has no tool for.
    pub fn lacking(&self) -> Vec<&str> {
        let is_known = |listed: &str| {
            listed.starts_with("mcp.")
                || Builtin::named(listed).is_some_and(Builtin::is_shared)
                || known().any(|(name, its_name)| [name, its_name].contains(&listed))
        };
        self.access
            .tools
            .iter()
            .flatten()
            .map(String::as_str)
            .filter(|name| !is_known(name))
            .collect()
    }

    /// Why this call may not be made.
    pub fn objection(&self, tool: &str, input: &Value) -> Option<String> {
        if tool == ANSWER_TOOL {
            return None;
        }
        let name = match known().find(|(_, its_name)| *its_name == tool) {
            Some((name, _)) => Some(name.to_owned()),
            None => tool.starts_with("mcp__").then(|| tool.replacen("__", ".", 2)),
        };
        let Some(name) = name.filter(|name| is_granted(&self.access, name)) else {
            return Some(format!("you have no tool `{tool}`"));
        };
        let action = Builtin::named(&name).map(|_| serde_json::from_value(json!({&name: input})));
        let action = match action.transpose() {
            // The bot's skills are a plugin of that name.
            Ok(Some(Action::Skill { name })) => {
                Some(Action::Skill { name: name.trim_start_matches("bot:").into() })
            }
            Ok(action) => action,
            Err(error) => return Some(format!("the arguments are invalid: {error}")),
        };
        let is_allowed = self.rules().judge(&name, action.as_ref()) == Verdict::Allow;
        (!is_allowed).then(|| "the bot's rules forbid this call".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_known_by_either_name_and_an_unknown_one_never_runs() {
        let mut access = Access::default();
        access.permission.deny = ["WebSearch", "agent", "Skill(deploy)"].map(String::from).into();
        let tools = ClaudeTools::new(&access, "/w");
        let refuses = |tool, skill| tools.objection(tool, &json!({"skill": skill})).is_some();
        for tool in ["WebSearch", "Agent", "Monitor", "Bash", "Skill"] {
            assert!(refuses(tool, "bot:deploy"), "{tool}");
        }
        for tool in ["Skill", "mcp__db__read", ANSWER_TOOL] {
            assert!(!refuses(tool, "bot:review"), "{tool}");
        }
    }
}
