//! What a model is asked for, and in which words.

use std::borrow::Cow;

use botferry_lang::plan::{
    Field, Model, ModelSettings, Node, NodeKind, PromptId, Router, Settings, Type, Workflow,
};
use serde_json::Value;

use super::{
    Consultation, questions,
    reply::{self, ANSWER_KEY, COMMAND_KEY, ESCALATION_KEY, QUESTION_KEY},
};
use crate::graph::{
    Backend,
    edges::{ROUTE_KEY, ROUTES_KEY},
    failure::{Fault, INVALID_SETTING},
    scene::Scene,
    value,
};

const RESCUE_TOOLS: [&str; 6] = ["bash", "read_file", "write_file", "file_edit", "glob", "grep"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Agent,
    /// Choose a router's edge.
    Route,
    /// Answer a human node.
    Fill {
        may_escalate: bool,
    },
    /// Answer an agent's question.
    Advise {
        may_escalate: bool,
    },
    /// Correct a command whose postcondition is unmet.
    Rewrite,
    /// Meet that postcondition with tools.
    Rescue,
    /// A rehearsal answers for a tool or a person.
    StandIn,
}

pub(super) struct Brief {
    pub system: String,
    pub user: String,
    pub schema: Option<Value>,
    pub images: Vec<String>,
}

impl Task {
    /// The settings of the model that does this task.
    pub fn settings(self, node: &Node) -> Cow<'_, Settings> {
        let own = node.kind.model().map(|model| &model.settings);
        let named = |name| own.and_then(|own| own.get(name));
        // A property that names only a model means the provider's API.
        let direct = |model: Option<&Value>| match model {
            Some(model) => {
                Settings::from([("model".into(), model.clone()), ("backend".into(), "claw".into())])
            }
            None => Settings::new(),
        };
        Cow::Owned(match (self, &node.kind, own) {
            (Self::Agent | Self::Route, _, Some(own)) => return Cow::Borrowed(own),
            (Self::Fill { .. }, ..) => direct(named("model").or(named("interaction_model"))),
            (Self::Advise { .. }, _, Some(own)) => {
                let mut settings = own.clone();
                settings.remove("fallbacks");
                if own.contains_key("interaction_model") {
                    settings.remove("provider");
                }
                settings.extend(direct(named("interaction_model")));
                settings
            }
            (Self::Rewrite | Self::Rescue, NodeKind::Tool(tool), _) => {
                let recovery = tool.settings.get("recovery").unwrap_or(&Value::Null);
                let mut settings = direct(recovery.get("model"));
                let tools = recovery.get("agent_tools").cloned();
                settings.insert("tools".into(), tools.unwrap_or(RESCUE_TOOLS.into()));
                settings
            }
            _ => Settings::new(),
        })
    }

    /// What the answer must hold. None if it may be any text.
    pub fn fields(self, workflow: &Workflow, node: &Node) -> Option<Vec<Field>> {
        let field = |name: &str, ty| Field { name: name.into(), ty, choices: Vec::new() };
        let declared = node.output.as_ref().and_then(|name| workflow.schemas.get(name));
        let declared = declared.map(|schema| schema.fields.clone());
        let escalating = |mut fields: Vec<Field>, may_escalate: bool| {
            if may_escalate && fields.iter().all(|field| field.name != ESCALATION_KEY) {
                fields.push(field(ESCALATION_KEY, Type::Bool));
            }
            Some(fields)
        };
        let answer = || vec![field(ANSWER_KEY, Type::String)];
        match (self, &node.kind) {
            (Self::Rescue, _) | (Self::StandIn, NodeKind::Tool(_)) => None,
            (Self::Agent | Self::StandIn, _) => declared,
            (Self::Rewrite, _) => Some(vec![field(COMMAND_KEY, Type::String)]),
            (Self::Advise { may_escalate }, _) => escalating(answer(), may_escalate),
            (Self::Fill { may_escalate }, _) => {
                escalating(declared.unwrap_or_else(answer), may_escalate)
            }
            (Self::Route, kind) => {
                let mut choice = match kind {
                    NodeKind::Router(Router::Llm { fan_out: Some(_), .. }) => {
                        field(ROUTES_KEY, Type::StringList)
                    }
                    _ => field(ROUTE_KEY, Type::String),
                };
                let targets = node.outgoing.iter().map(|edge| &workflow[workflow[*edge].to].name);
                choice.choices = targets.cloned().collect();
                choice.choices.sort();
                choice.choices.dedup();
                Some(vec![field("reasoning", Type::String), choice])
            }
        }
    }

    pub fn brief(
        self,
        scene: &Scene,
        node: &Node,
        settings: ModelSettings,
        backend: Backend,
        state: &Consultation,
    ) -> Result<Brief, Fault> {
        let none = Model::default();
        let model = node.kind.model().unwrap_or(&none);
        let prompt = |id: Option<PromptId>| {
            id.map_or(Ok(String::new()), |id| scene.prompt(&scene.workflow[id]))
        };
        let input = || scene.input(&[]).to_string();
        let mut fields = self.fields(scene.workflow, node);
        let (mut system, mut images) = (vec![prompt(model.system)?], Vec::new());
        let user = match (self, &node.kind) {
            (Self::Rewrite | Self::Rescue, NodeKind::Tool(tool)) => {
                state.recovery.request(scene, tool)?
            }
            (Self::Advise { .. }, _) => {
                system = vec![prompt(model.interaction_prompt)?];
                let question = state.question.as_ref().map_or("", |asked| &asked.text);
                format!("{question}\n\nThe agent that asks has this input:\n{}", input())
            }
            (_, NodeKind::Human(human)) => {
                system.push(prompt(model.interaction_prompt)?);
                let text = human.instructions.map(|id| scene.instructions(&scene.workflow[id]));
                joined([text.transpose()?.unwrap_or_default(), format!("Input:\n{}", input())])
            }
            _ => Some(prompt(model.user)?).filter(|it| !it.trim().is_empty()).unwrap_or_else(input),
        };
        system.push(self.note().into());
        if self == Self::Agent {
            if questions::allowed_by(settings.text("interaction")) {
                system.push(asking_note(backend, fields.as_mut()));
            }
            system.push(scene.run.secrets.note());
            system.push(cursors(scene, settings)?);
            system.push(focus(scene, settings)?);
            for image in &model.images {
                images.extend(Some(scene.text_of(image)?).filter(|path| !path.is_empty()));
            }
        }
        let schema = fields.as_deref().map(reply::schema);
        let [system, user] = [joined(system), user]
            .map(|text| scene.run.secrets.for_model(scene.run.relocate(&text).into()));
        Ok(Brief { system, user, schema, images })
    }

    fn note(self) -> &'static str {
        match self {
            Self::Agent | Self::StandIn => "",
            Self::Route => "Choose which step of a workflow comes next, and give your reason.",
            Self::Fill { may_escalate: false } | Self::Advise { may_escalate: false } => {
                "You answer in place of the person who oversees a workflow."
            }
            Self::Fill { .. } | Self::Advise { .. } => {
                "You answer in place of the person who oversees a workflow. If you are unsure, or \
                 the decision should be theirs, set `needs_human_input` to true."
            }
            Self::Rewrite => {
                "A step of a workflow has not reached its goal. Write a bash command that reaches \
                 it. Do the real work, and do not merely satisfy the check."
            }
            Self::Rescue => {
                "A step of a workflow has not reached its goal. Reach it with your tools. Do the \
                 real work, and do not merely satisfy the check."
            }
        }
    }
}

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A CLI has no tool for asking, so it asks in its answer.
fn asking_note(backend: Backend, fields: Option<&mut Vec<Field>>) -> String {
    let how = match (backend, fields) {
        (Backend::Claw, _) => "call `ask_user`".into(),
        (_, None) => format!("end with only the JSON object {{\"{QUESTION_KEY}\": \"...\"}}"),
        (_, Some(fields)) => {
            fields.push(Field { name: QUESTION_KEY.into(), ty: Type::String, choices: Vec::new() });
            format!(
                "put your question in `{QUESTION_KEY}` of your result, whose other fields are then \
                 ignored; otherwise leave it empty"
            )
        }
    };
    format!("If you cannot go on without a decision or a fact from the user, {how}.")
}

fn cursors(scene: &Scene, settings: ModelSettings) -> Result<String, Fault> {
    let set = settings.get("cursors");
    let mut lines = Vec::new();
    for (name, position) in set.as_object().into_iter().flatten() {
        // The compiler has warned of a cursor that is not declared.
        let cursor = &settings.get("cursor")[name];
        let position = scene.setting(position.as_str().unwrap_or_default())?;
        let Some(position) = position.filter(|_| cursor.is_object() && set["enabled"] != "false")
        else {
            continue;
        };
        let text = text_at(cursor, &position).ok_or_else(|| {
            let position = value::clipped(&position);
            Fault::new(INVALID_SETTING, format!("cursor `{name}` has no position {position:?}"))
        })?;
        lines.push(format!("- {name}: {}", text.trim()));
    }
    Ok(titled("Calibration", lines.join("\n")))
}

/// A position is a value's name, or a number from 0 to 1.
fn text_at<'c>(cursor: &'c Value, position: &str) -> Option<&'c str> {
    let number = position.parse::<f64>().ok().filter(|number| (0.0..=1.0).contains(number));
    let found = match cursor["values"].as_array() {
        Some(values) => values.iter().find(|pair| pair[0] == position).or_else(|| {
            let index = (number? * values.len() as f64) as usize;
            values.get(index).or(values.last())
        }),
        None => cursor["bands"].as_array()?.iter().find(|pair| {
            let holds = || {
                let (low, high) = pair[0].as_str()?.split_once("..")?;
                Some((low.trim().parse().ok()?..=high.trim().parse().ok()?).contains(&number?))
            };
            holds() == Some(true)
        }),
    };
    found?[1].as_str()
}

/// The preset's text, and the skills that it or the node points to.
fn focus(scene: &Scene, settings: ModelSettings) -> Result<String, Fault> {
    let preset = scene.run.preset.as_ref().and_then(|name| scene.workflow.presets.get(name));
    let text = preset.and_then(|preset| preset.focus.as_ref()).map(|text| scene.prompt(text));
    let hinted = preset.iter().flat_map(|preset| &preset.skills).map(String::as_str);
    let skills = hinted.chain(settings.both("skills")).collect::<Vec<_>>().join(", ");
    let hint = (!skills.is_empty()).then(|| format!("These skills apply: {skills}."));
    Ok(titled("Focus", joined(text.transpose()?.into_iter().chain(hint))))
}

fn titled(title: &str, text: String) -> String {
    if text.is_empty() { text } else { format!("## {title}\n\n{text}") }
}
