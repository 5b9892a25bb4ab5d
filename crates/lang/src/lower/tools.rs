//! Lowers tool nodes, and checks that their references can stay data.

use botferry_shell::{Piece, Site as Shell};

use super::{
    Lowering,
    features::Feature,
    properties::{Properties, is_one_of},
    references::Site,
};
use crate::{
    code::Code,
    plan::{Action, Language, NodeId, Part, Policy, Root, Template, Tool, Type},
    syntax::{Declaration, template::markers},
    text::{Span, Text, is_name_part},
};

/// Alone in a `command`, these name a model's tool and no program.
const BUILTIN_TOOLS: &str = "bash read_file write_file file_edit glob grep web_fetch web_search \
    read_image skill agent ask_user todo_write privacy_filter privacy_unfilter";
const BUILTIN_FAMILIES: &[&str] = &["task_", "team_", "cron_", "worker_"];
/// With one of these last, `mcp.a.b` is a script and not a server's tool.
const SCRIPT_SUFFIXES: &str = "sh bash py js mjs cjs ts rb pl";

impl<'a> Lowering<'a, '_> {
    pub(super) fn tool(
        &mut self,
        id: NodeId,
        declaration: &Declaration,
        mut properties: Properties<'a>,
    ) -> Tool {
        let action = self.action(id, declaration, &mut properties);
        let written_policy = properties.written("policy");
        let policy = properties.value("policy").unwrap_or_default();
        let postcondition = properties.text("postcondition").filter(|text| !text.text.is_empty());
        if let Some(entry) = written_policy
            && postcondition.is_none()
            && policy != Policy::Required
        {
            let message = "`policy` applies only to a `postcondition`";
            self.report.add(Code::NoEffect, entry.key.span, message);
        }
        Tool {
            action,
            postcondition: postcondition.map(|text| self.code(id, text, Some(Shell::Command))),
            policy,
            parallel_safe: properties.flag("parallel_safe"),
            timeout: properties.text("timeout").and_then(|text| self.optional_timeout(text)),
            settings: properties.into_settings(),
        }
    }

    fn action(&mut self, id: NodeId, owner: &Declaration, tool: &mut Properties<'a>) -> Action {
        if tool.written("command").is_some() {
            self.exclude(tool, "script action", "does not go with `command`");
            if let Some(language) = tool.entry("language") {
                let message = "`language` applies only to a `script`; bash runs a `command`";
                self.report.add(Code::NoEffect, language.key.span, message);
            }
        } else if tool.written("script").is_some() {
            self.exclude(tool, "action", "does not go with `script`");
        } else if tool.written("action").is_none() {
            self.missing(owner, "`command`, `script` or `action`");
        }
        if let Some(command) = tool.text("command") {
            if is_builtin(command.text.trim()) {
                self.note(Feature::BUILTIN_TOOLS, command.span);
                return Action::Builtin(command.text.trim().into());
            }
            return Action::Command(self.code(id, command, Some(Shell::Command)));
        }
        if let Some(script) = tool.text("script") {
            let (language, shell) = match tool.text("language").map_or("sh", Text::as_str) {
                "sh" => (Language::Sh, Some(Shell::ShScript)),
                "bash" => (Language::Bash, Some(Shell::BashScript)),
                "js" | "node" => (Language::Node, None),
                _ => (Language::Python, None),
            };
            return Action::Script { language, text: self.code(id, script, shell) };
        }
        let Some(action) = tool.text("action") else { return Action::Command(Template::default()) };
        self.note(Feature::CONNECTORS, action.span);
        if tool.written("connection").is_none() {
            self.missing(owner, "`connection`");
        }
        self.mapping(tool.written("params").map_or(&[], |params| params.block()), Site::Node(id));
        Action::Connector(action.text.clone())
    }

    /// A command or a script.
    fn code(&mut self, id: NodeId, text: &Text, shell: Option<Shell>) -> Template {
        self.note_memory_directory(text.as_str(), text.span);
        let mut template = self.template(text, Site::Node(id));
        let inputs = self.workflow[id].input.as_deref().map(|schema| &self.fields[schema]);
        let mut markers = markers(text.as_str());
        let mut spans = Vec::new();
        for part in &mut template.parts {
            let Part::Slot(slot) = part else {
                spans.push(text.span);
                continue;
            };
            if let (Root::Input, [field]) = (slot.reference.root, slot.reference.path.as_slice()) {
                slot.whole =
                    inputs.and_then(|types| types.get(field.as_str())) == Some(&Type::Json);
            }
            let marker = markers.find(|marker| text.text[marker.range.clone()] == slot.written);
            let span = marker.map_or(text.span, |marker| text.span_at(marker.range.start));
            spans.push(span);
            if slot.raw {
                let message = format_args!("the value of `{}` is run as code", slot.written);
                self.report.add(Code::RawReference, span, message);
            }
        }
        if let Some(shell) = shell.filter(|_| template.slots().any(|slot| !slot.raw)) {
            self.check_quoting(shell, &template, &spans);
        }
        template
    }

    fn check_quoting(&mut self, shell: Shell, template: &Template, spans: &[Span]) {
        let pieces = template.parts.iter().map(|part| match part {
            Part::Text(text) => Piece::Code(text.into()),
            // Its text is known only at run time, when the check is made again.
            Part::Slot(slot) if slot.raw => Piece::Code("raw".into()),
            Part::Slot(slot) => Piece::Value {
                name: slot.name(),
                value: &serde_json::Value::Null,
                whole: slot.whole,
            },
        });
        for found in botferry_shell::check(shell, &pieces.collect::<Vec<_>>()) {
            let message = format_args!("`{{{{{}}}}}` {}", found.name, found.reason);
            self.report.add_hinted(Code::UnsafeReference, spans[found.piece], message, found.hint);
        }
    }
}

fn is_builtin(command: &str) -> bool {
    if let Some((server, tool)) = command.strip_prefix("mcp.").and_then(|it| it.split_once('.')) {
        let is_word = |word: &str| word.chars().all(|c| is_name_part(c) || c == '-');
        return is_word(server) && is_word(tool) && !is_one_of(tool, SCRIPT_SUFFIXES);
    }
    is_one_of(command, BUILTIN_TOOLS)
        || BUILTIN_FAMILIES.iter().any(|family| command.starts_with(family))
            && command.chars().all(is_name_part)
}
