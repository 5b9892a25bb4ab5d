//! The secrets that a workflow declares.

use serde_json::Value;

use super::{NodeKind, Plan, Policy, Router, Workflow};

/// Where bots that were written for containers expect their secret files.
pub const USUAL_SECRETS_DIR: &str = "/run/iterion/secrets";
/// A name is also that of a file.
const NAME_BYTES_MAX: usize = 128;

#[derive(Clone, Copy)]
pub struct Secret<'a> {
    pub name: &'a str,
    pub properties: &'a Value,
}

impl<'a> Secret<'a> {
    pub fn check_name(name: &str) -> Result<(), String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.bytes().all(allowed) {
            return Ok(());
        }
        Err(format!(
            "a secret's name takes 1 to {NAME_BYTES_MAX} ASCII letters, digits, `_` and `-`"
        ))
    }

    /// What the source gives, before `${NAME}` is expanded. It may be empty.
    pub fn written(self) -> &'a str {
        self.properties["value"].as_str().unwrap_or_default()
    }

    /// Whether it may come to the stored secret of its name.
    pub fn may_be_stored(self) -> bool {
        self.written().is_empty() || self.written().contains('$')
    }

    pub fn is_file(self) -> bool {
        self.properties["as"] == "file"
    }

    pub fn is_optional(self) -> bool {
        self.properties["optional"] == true
    }

    /// The variable that holds its value, or its file's path.
    pub fn variable(self) -> String {
        let named = self.properties["env"].as_str().map(String::from);
        named.unwrap_or_else(|| self.name.to_ascii_uppercase().replace('-', "_"))
    }
}

impl Workflow {
    pub fn secrets(&self) -> impl Iterator<Item = Secret<'_>> {
        let declared = self.settings.get("secrets").and_then(Value::as_object);
        declared.into_iter().flatten().map(|(name, properties)| Secret { name, properties })
    }
}

impl Plan {
    /// Of every workflow, so a name may come twice.
    pub fn secrets(&self) -> impl Iterator<Item = Secret<'_>> {
        self.workflows.iter().flat_map(Workflow::secrets)
    }

    /// Whether a run may need a provider's key.
    pub fn calls_models(&self) -> bool {
        self.workflows.iter().flat_map(|workflow| &workflow.nodes).any(|node| match &node.kind {
            NodeKind::Agent(_) | NodeKind::Judge(_) | NodeKind::Router(Router::Llm { .. }) => true,
            NodeKind::Human(human) => human.interaction.asks_a_model(),
            NodeKind::Tool(tool) => tool.policy == Policy::Recover,
            _ => false,
        })
    }
}
