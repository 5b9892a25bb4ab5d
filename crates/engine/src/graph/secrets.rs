//! The secrets of one attempt, by the workflow that declares them.
//!
//! No value of the interpreter's holds a secret, so no checkpoint or journal does. A reference gives
//! a stand-in, which is swapped only as a tool's program is put together. A stand-in has a tag that
//! did not exist before the run, so text from outside cannot pass for one.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use botferry_lang::{
    Plan,
    plan::{Secret, USUAL_SECRETS_DIR, Workflow},
};
use botferry_types::Digest;
use serde_json::Value;

use super::{
    expand::{Dialect, expand_text},
    failure::{Fault, SECRET_MISSING, VALUE_TOO_LARGE},
    value,
};
use crate::Reason;

/// Of all the secrets of a run. Masking takes memory in proportion.
pub const RUN_SECRETS_BYTES_MAX: usize = 512 << 10;
/// Names the directory of a workflow's secret files, in the environment of its calls.
pub const SECRETS_DIR_VARIABLE: &str = "BOTFERRY_SECRETS_DIR";

#[derive(Clone, Default)]
pub struct Secrets(BTreeMap<String, Arc<Granted>>);

/// What one workflow has. An optional secret that is missing is not among them.
#[derive(Default)]
pub(super) struct Granted {
    directory: String,
    tag: String,
    items: Vec<Item>,
}

struct Item {
    name: String,
    variable: String,
    is_file: bool,
    value: String,
    /// `${VARIABLE}`, for a shell to expand.
    expansion: String,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Secrets")
    }
}

impl Secrets {
    /// Files are to lie below `directory`. The runs that share a checkpoint share `workspace_id`.
    pub fn resolve(
        plan: &Plan,
        stored: &BTreeMap<&str, String>,
        environment: &BTreeMap<String, String>,
        directory: &str,
        workspace_id: &str,
    ) -> Result<Self, Reason> {
        let (mut secrets, mut bytes) = (Self::default(), 0);
        for workflow in &plan.workflows {
            let mut items = Vec::new();
            for secret in workflow.secrets() {
                let Some(value) = find(secret, stored, environment)? else { continue };
                bytes += value.len();
                if bytes > RUN_SECRETS_BYTES_MAX {
                    let kib = RUN_SECRETS_BYTES_MAX >> 10;
                    let message = format!("the run's secrets come to over {kib} KiB");
                    return Err(Reason::new(VALUE_TOO_LARGE, message));
                }
                let (name, variable) = (secret.name.into(), secret.variable());
                let expansion = format!("${{{variable}}}");
                items.push(Item { name, variable, is_file: secret.is_file(), value, expansion });
            }
            if !items.is_empty() {
                let short = |text: &str| Digest::of(text).hex()[..16].to_owned();
                let directory = format!("{directory}/{}", short(&workflow.path));
                let granted = Granted { directory, tag: short(workspace_id), items };
                secrets.0.insert(workflow.path.clone(), granted.into());
            }
        }
        Ok(secrets)
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(|granted| &granted.items).map(|item| item.value.as_str())
    }

    /// The names and contents of the files that belong in a directory.
    pub fn files_in(&self, directory: &str) -> impl Iterator<Item = (&str, &str)> {
        let granted = self.0.values().filter(move |granted| granted.directory == directory);
        granted.flat_map(|granted| granted.of_kind(true)).map(|item| (&*item.name, &*item.value))
    }

    pub(super) fn of(&self, workflow: &Workflow) -> Arc<Granted> {
        self.0.get(&workflow.path).cloned().unwrap_or_default()
    }
}

/// What the source gives, or if that comes to nothing, what is stored.
fn find(
    secret: Secret,
    stored: &BTreeMap<&str, String>,
    environment: &BTreeMap<String, String>,
) -> Result<Option<String>, Fault> {
    let variable = |name: &str| environment.get(name).map(String::as_str);
    let written = expand_text(secret.written(), Dialect::Setting, variable)?;
    let found = Some(written).filter(|it| !it.is_empty()).or(stored.get(secret.name).cloned());
    if found.is_some() || secret.is_optional() {
        return Ok(found);
    }
    let name = secret.name;
    let or_else = match secret.written() {
        "" => "",
        _ => ", or list the variables that its `value` reads in BOTFERRY_TOOLS_ENV",
    };
    let message = format!("the secret `{name}` is not set; run `botferry secrets set {name}`");
    Err(Fault::new(SECRET_MISSING, message + or_else))
}

impl Granted {
    fn of_kind(&self, is_file: bool) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.is_file == is_file)
    }

    fn has_files(&self) -> bool {
        self.of_kind(true).next().is_some()
    }

    /// A file's path, or a value's stand-in.
    fn shown(&self, item: &Item) -> String {
        match item.is_file {
            true => format!("{}/{}", self.directory, item.name),
            false => format!("__SECRET_{}_{}__", item.name, self.tag),
        }
    }

    pub fn look_up(&self, path: &[String]) -> Value {
        let [name, members @ ..] = path else {
            return self.items.iter().map(|item| (&item.name, self.shown(item))).collect();
        };
        match (self.items.iter().find(|item| item.name == *name), members) {
            (None, _) => "".into(),
            (Some(item), []) => self.shown(item).into(),
            (Some(item), [member]) if item.is_file && member == "path" => self.shown(item).into(),
            _ => Value::Null,
        }
    }

    /// The variables that hold paths, which anything may read.
    pub fn open_variables(&self) -> impl Iterator<Item = (String, String)> {
        let directory = || (SECRETS_DIR_VARIABLE.into(), self.directory.clone());
        let paths = self.of_kind(true).map(|item| (item.variable.clone(), self.shown(item)));
        paths.chain(self.has_files().then(directory))
    }

    /// The variables that hold values, which only processes get.
    pub fn closed_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.of_kind(false).map(|item| (item.variable.clone(), item.value.clone()))
    }

    /// What leaves a closed variable to the shell. Inserted as text, its value would be code.
    pub fn expansion(&self, variable: &str) -> Option<&str> {
        self.of_kind(false).find(|item| item.variable == variable).map(|item| &*item.expansion)
    }

    /// Points a bot's own text at the place where its files really are.
    pub fn relocate<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.has_files() && text.contains(USUAL_SECRETS_DIR) {
            true => text.replace(USUAL_SECRETS_DIR, &self.directory).into(),
            false => text.into(),
        }
    }

    /// Swaps stand-ins for values, in what goes into a tool's program.
    pub fn reveal<'v>(&self, mut data: Cow<'v, Value>) -> Result<Cow<'v, Value>, Fault> {
        if self.of_kind(false).next().is_some() {
            self.reveal_within(data.to_mut(), &mut 0)?;
        }
        Ok(data)
    }

    fn reveal_within(&self, data: &mut Value, added: &mut usize) -> Result<(), Fault> {
        let mut reveal = |inner| self.reveal_within(inner, added);
        match data {
            Value::Array(items) => items.iter_mut().try_for_each(&mut reveal),
            Value::Object(fields) => fields.values_mut().try_for_each(&mut reveal),
            Value::String(text) if text.contains(&self.tag) => {
                for item in self.of_kind(false) {
                    let stand_in = self.shown(item);
                    let count = text.matches(&stand_in).count();
                    *added = value::within_limit(*added + count * item.value.len())?;
                    *text = text.replace(&stand_in, &item.value);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A model is given no value, but the variable from which its shell can read it.
    pub fn for_model(&self, text: String) -> String {
        self.of_kind(false)
            .fold(text, |text, item| text.replace(&self.shown(item), &item.expansion))
    }

    /// What an agent is told. It is empty if there is nothing to tell.
    pub fn note(&self) -> String {
        if self.items.is_empty() {
            return String::new();
        }
        let lines = self.items.iter().map(|Item { name, variable, is_file, .. }| match is_file {
            true => format!(
                "\n- `{name}` is in the file that ${variable} names. Use that, whatever other path \
                 a skill gives for it."
            ),
            false => format!("\n- `{name}` is in ${variable}."),
        });
        let advice = "Your shell has these secrets. Refer to them by their variables, and do not \
                      print them or copy them into the workspace.";
        advice.to_owned() + &lines.collect::<String>()
    }
}
