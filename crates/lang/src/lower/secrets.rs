//! Lowers `secrets:`, and sees that each has a variable of its own.

use std::collections::BTreeSet;

use super::{
    Lowering,
    features::Feature,
    properties,
    shapes::{self, Shape},
};
use crate::{
    code::Code,
    plan::{Secret, Settings, USUAL_SECRETS_DIR},
    syntax::{Kind, Value},
};

const BUILT_VARIABLES: &str = "HOME LANG PATH PWD TMPDIR BUNDLE_DIR BUNDLE_SKILLS_DIR PROJECT_DIR \
    PROJECT_MEMORY_DIR PROJECT_SCRATCH_DIR BOTFERRY_NODE BOTFERRY_OPERATION_KEY BOTFERRY_RUN_ID \
    BOTFERRY_SECRETS_DIR";

impl Lowering<'_, '_> {
    pub(super) fn secrets(&mut self) {
        let (mut secrets, mut variables) = (Settings::new(), BTreeSet::new());
        for entry in self.merged(Kind::Secrets) {
            let (name, span) = (entry.name(), entry.key.span);
            let secret = self.properties(name, entry.block(), shapes::SECRET);
            if let Some(hosts) = secret.written("hosts") {
                self.note(Feature::SECRET_HOSTS, hosts.key.span);
            }
            let is_usual = *secret.peek("mount_path") == format!("{USUAL_SECRETS_DIR}/{name}");
            if let Some(path) = secret.written("mount_path").filter(|_| !is_usual) {
                self.note(Feature::SECRET_MOUNTS, path.key.span);
            }
            let mut secret = secret.into_settings();
            if let Some(value) = entry.value.scalar() {
                secret.entry("value".into()).or_insert(value.as_str().into());
            } else if let Value::List(_) = entry.value {
                properties::json(entry, Shape::Text, self.report);
            }
            let properties = secret.into_iter().collect();
            let variable = Secret { name, properties: &properties }.variable();
            if let Err(message) = Secret::check_name(name) {
                self.report.add_hinted(Code::BadValue, span, message, "rename it");
            } else if let Some(flaw) = flaw(&variable, &mut variables) {
                let message = format_args!("the secret's variable `{variable}` {flaw}");
                self.report.add_hinted(Code::BadValue, span, message, "name another with `env`");
            }
            secrets.insert(name.into(), properties);
        }
        self.keep(Kind::Secrets, secrets);
    }
}

fn flaw(variable: &str, taken: &mut BTreeSet<String>) -> Option<&'static str> {
    let is_name = variable.starts_with(|first: char| !first.is_ascii_digit())
        && variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_built = BUILT_VARIABLES.split(' ').any(|built| built == variable);
    let flaws = [
        (!is_name, "is no name that a shell can read"),
        (is_built, "is reserved for Botferry"),
        (!taken.insert(variable.into()), "is another secret's too"),
    ];
    flaws.into_iter().find_map(|(applies, flaw)| applies.then_some(flaw))
}
