//! What the strands of one run share: the root's, or a child's while it executes.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use botferry_lang::plan::{Timeout, Workflow, parse_duration};
use botferry_types::RunId;
use serde_json::Value;

use super::{
    InputError, Inputs, Operation, Setting,
    budget::{Budget, Usage},
    expand::{Dialect, expand_text},
    failure::{Fault, INVALID_DURATION, INVALID_INPUT},
    inputs::{convert_vars, override_budget, preset_named},
    mentions::Mentions,
    resources::Pools,
    secrets::Granted,
    store::Scope,
    value,
};

/// Enough for foreaches that nest, each over its own JSON text.
const PARSED_TEXTS_MAX: usize = 4;
/// Where bots that were written for containers expect their own bundle.
const USUAL_BUNDLE_DIR: &str = "/run/iterion/bundle";

pub(super) struct Run {
    pub id: RunId,
    /// An object. A var without a value is not in it.
    pub vars: Value,
    pub preset: Option<String>,
    /// What this run adds to the environment of its tools.
    pub variables: Vec<(String, String)>,
    pub secrets: Arc<Granted>,
    pub budget: Budget,
    pub mentions: Mentions,
    pub pools: Pools,
    /// The strands that wait for each event.
    pub listeners: BTreeMap<String, BTreeSet<Scope>>,
    parsed: RefCell<Vec<(String, Arc<Value>)>>,
}

impl Run {
    /// `inputs` come from the launch or from the parent, and are never expanded.
    pub fn new(
        id: RunId,
        workflow: &Workflow,
        inputs: &Inputs,
        setting: &Setting,
        usage: Usage,
        mentions: Mentions,
    ) -> Result<Self, Fault> {
        let bundle = match workflow.bundle_dir.as_str() {
            "" => setting.collection_dir.clone(),
            directory => format!("{}/{directory}", setting.collection_dir),
        };
        let mut variables = vec![
            (
                "BUNDLE_SKILLS_DIR".into(),
                super::skills_dir(&setting.collection_dir, &workflow.bundle_dir),
            ),
            ("BUNDLE_DIR".into(), bundle),
            ("BOTFERRY_RUN_ID".into(), id.to_string()),
        ];
        // Nothing is kept between runs. A launch that uses this directory has waived `memory`.
        let scratch = setting.environment.get("PROJECT_SCRATCH_DIR");
        variables.extend(scratch.map(|scratch| ("PROJECT_MEMORY_DIR".into(), scratch.clone())));
        let secrets = setting.secrets.of(workflow);
        variables.extend(secrets.open_variables());
        let mut caps = workflow.budget.clone();
        override_budget(&mut caps, &inputs.budget)?;
        let mut run = Self {
            id,
            vars: Value::Null,
            preset: inputs.preset.clone(),
            variables,
            secrets,
            budget: Budget { caps, duration_max: None, usage },
            mentions,
            pools: Pools::default(),
            listeners: BTreeMap::new(),
            parsed: RefCell::default(),
        };
        if let Some(limit) = &run.budget.caps.max_duration {
            let limit = run.duration(limit, &setting.environment);
            run.budget.duration_max = limit.map_err(|fault| fault.within("max_duration"))?;
        }
        run.vars = run.bind_vars(workflow, inputs, &setting.environment)?;
        Ok(run)
    }

    fn bind_vars(
        &self,
        workflow: &Workflow,
        inputs: &Inputs,
        environment: &BTreeMap<String, String>,
    ) -> Result<Value, Fault> {
        let preset = inputs.preset.as_ref().map(|name| preset_named(workflow, name)).transpose()?;
        let mut vars = convert_vars(workflow, inputs.vars.clone())?;
        let mut bytes = 0;
        for (name, var) in &workflow.vars {
            let written = preset.and_then(|preset| preset.vars.get(name)).or(var.default.as_ref());
            if let Some(written) = written.filter(|_| !vars.contains_key(name)) {
                value::measure(written)?;
                let mut value = written.clone();
                self.expand_strings(&mut value, environment, &mut bytes)?;
                vars.insert(name.clone(), value);
            }
        }
        let mut vars = vars.into();
        value::normalize(&mut vars);
        Ok(vars)
    }

    fn expand_strings(
        &self,
        value: &mut Value,
        environment: &BTreeMap<String, String>,
        bytes: &mut usize,
    ) -> Result<(), Fault> {
        let mut expand = |inner| self.expand_strings(inner, environment, bytes);
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(&mut expand),
            Value::Object(fields) => fields.values_mut().try_for_each(&mut expand),
            Value::String(text) => {
                let variable = |name: &str| self.variable(environment, name);
                *text = expand_text(&self.relocate(text), Dialect::Var, variable)?;
                *bytes = value::within_limit(*bytes + text.len())?;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Points a bot's own text at the places where its bundle and its secret files really are.
    pub fn relocate<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let text = self.secrets.relocate(text);
        match self.variables.iter().find(|(name, _)| name == "BUNDLE_DIR") {
            Some((_, bundle)) if text.contains(USUAL_BUNDLE_DIR) => {
                text.replace(USUAL_BUNDLE_DIR, bundle).into()
            }
            _ => text,
        }
    }

    pub fn variable<'a>(
        &'a self,
        environment: &'a BTreeMap<String, String>,
        name: &str,
    ) -> Option<&'a str> {
        let own = self.variables.iter().find(|(own, _)| own == name).map(|(_, value)| value);
        own.or_else(|| environment.get(name)).map(String::as_str)
    }

    /// What an operation's processes find besides the built environment.
    pub fn environment_of(&self, operation: &Operation) -> Vec<(String, String)> {
        let mut environment = self.variables.clone();
        environment.push(("BOTFERRY_NODE".into(), operation.node.clone()));
        environment.push(("BOTFERRY_OPERATION_KEY".into(), operation.key.clone()));
        environment.extend(self.secrets.closed_variables());
        environment
    }

    /// `None` if it comes to nothing or to zero.
    pub fn duration(
        &self,
        timeout: &Timeout,
        environment: &BTreeMap<String, String>,
    ) -> Result<Option<Duration>, Fault> {
        let duration = match timeout {
            Timeout::Millis(millis) => Duration::from_millis(*millis),
            Timeout::Expand(text) => {
                match expand_text(text, Dialect::Setting, |name| self.variable(environment, name))?
                {
                    text if text.trim().is_empty() => Duration::ZERO,
                    text => parse_duration(&text).ok_or_else(|| {
                        let text = value::clipped(&text);
                        let message = format!("{text:?} is not a duration such as 90s or 1h30m");
                        Fault::new(INVALID_DURATION, message)
                    })?,
                }
            }
        };
        Ok((!duration.is_zero()).then_some(duration))
    }

    /// Parses JSON text. A foreach reads its list at every pass, so the latest ones are kept.
    pub fn parsed(&self, text: &str) -> Option<Arc<Value>> {
        let mut recent = self.parsed.borrow_mut();
        if let Some((_, value)) = recent.iter().find(|(known, _)| known == text) {
            return Some(value.clone());
        }
        let value = Arc::new(value::parse(text)?);
        recent.truncate(PARSED_TEXTS_MAX - 1);
        recent.insert(0, (text.into(), value.clone()));
        Some(value)
    }
}

impl From<InputError> for Fault {
    fn from(error: InputError) -> Self {
        Self::new(INVALID_INPUT, error.to_string())
    }
}
