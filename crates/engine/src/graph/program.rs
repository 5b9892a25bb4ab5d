//! Turns a tool's text into a program in which every value stays data.

use std::borrow::Cow;

use botferry_lang::plan::{Language, Slot, Template};
use botferry_shell::{Piece, Rendered, Site};
use serde_json::Value;

use super::{
    Interpreter, Program,
    expand::{Chunk, expand_template},
    failure::{Fault, UNSAFE_REFERENCE},
    scene::Scene,
    value,
};

enum Stretch<'a> {
    Code(String),
    Data(&'a Slot, Cow<'a, Value>),
}

/// `language` is `None` for a command or a postcondition. `variables` are the call's own.
pub(super) fn program(
    scene: &Scene,
    template: &Template,
    language: Option<Language>,
    variables: &[(String, String)],
) -> Result<Program, Fault> {
    let variable = |name: &str| {
        let own = || variables.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str());
        scene.run.secrets.expansion(name).or_else(own).or_else(|| scene.variable(name))
    };
    let (interpreter, site) = match language {
        None => (Interpreter::Bash, Some(Site::Command)),
        Some(Language::Sh) => (Interpreter::Sh, Some(Site::ShScript)),
        Some(Language::Bash) => (Interpreter::Bash, Some(Site::BashScript)),
        Some(Language::Node) => (Interpreter::Node, None),
        Some(Language::Python) => (Interpreter::Python, None),
    };
    let stretches = resolve(scene, expand_template(template, variable), language.is_some())?;
    let Some(site) = site else {
        let text = stretches.into_iter().map(|stretch| match stretch {
            Stretch::Code(code) => code,
            Stretch::Data(_, value) => value.to_string(),
        });
        return Ok(Program::Script(interpreter, text.collect()));
    };
    let pieces = stretches.iter().map(|stretch| match stretch {
        Stretch::Code(code) => Piece::Code(code.into()),
        Stretch::Data(slot, value) => Piece::Value { name: slot.name(), value, whole: slot.whole },
    });
    match botferry_shell::render(site, &pieces.collect::<Vec<_>>()) {
        Ok(Rendered::Direct(arguments)) => Ok(Program::Direct(arguments)),
        Ok(Rendered::Shell(text)) => Ok(Program::Script(interpreter, text)),
        Err(refusal) => Err(Fault::new(UNSAFE_REFERENCE, refusal.to_string())),
    }
}

fn resolve<'a>(
    scene: &Scene<'a>,
    chunks: Vec<Chunk<'a>>,
    in_script: bool,
) -> Result<Vec<Stretch<'a>>, Fault> {
    let mut stretches = Vec::new();
    let mut bytes = 0;
    for chunk in chunks {
        let code: Cow<str> = match chunk {
            Chunk::Text("") => continue,
            Chunk::Text(text) => scene.run.relocate(text),
            Chunk::Slot(slot) => {
                let found = scene.run.secrets.reveal(scene.look_up(&slot.reference)?)?;
                match &*found {
                    Value::Null if !in_script => slot.written.as_str().into(),
                    Value::String(text) if slot.raw => text.clone().into(),
                    other if slot.raw => other.to_string().into(),
                    data => {
                        bytes = value::within_limit(bytes + value::measure(data)?)?;
                        stretches.push(Stretch::Data(slot, found));
                        continue;
                    }
                }
            }
        };
        bytes = value::within_limit(bytes + code.len())?;
        match stretches.last_mut() {
            Some(Stretch::Code(earlier)) => earlier.push_str(&code),
            _ => stretches.push(Stretch::Code(code.into_owned())),
        }
    }
    scene.spend(bytes)?;
    Ok(stretches)
}
