//! Lowers nodes: first what others refer to (names, schemas, artifacts), then each kind's own part.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Lowering, What,
    features::Feature,
    groups::Placed,
    properties::{Properties, is_one_of},
    references::Site,
    shapes,
};
use crate::{
    code::Code,
    files::{directory_of, resolve},
    plan::{
        Fail, FanOut, FanOutEach, Human, Interaction, Model, Node, NodeId, NodeKind, Router,
        Subbot, Template, Timeout, WorkflowId,
    },
    syntax::{Declaration, Entry, Kind, NodeKind as Keyword, Value},
    text::{Span, Text},
};

/// The codes with which the engine itself ends a run, so that a bot cannot pass for it.
const ENGINE_CODES: &str = "NO_OUTGOING_EDGE LOOP_EXHAUSTED WORKSPACE_SAFETY BUDGET_EXCEEDED \
    EXECUTION_FAILED FAIL_NODE TIMEOUT CANCELLED";

/// A node whose own part is still to be lowered.
pub struct Pending<'a> {
    id: NodeId,
    keyword: Keyword,
    placed: &'a Placed<'a, Declaration>,
    properties: Properties<'a>,
}

fn bare_node(name: String, kind: NodeKind) -> Node {
    Node {
        name,
        kind,
        input: None,
        output: None,
        publish: None,
        awaits: None,
        needs: Vec::new(),
        outgoing: Vec::new(),
        incoming: Vec::new(),
    }
}

impl<'a> Lowering<'a, '_> {
    pub(super) fn declare_nodes(
        &mut self,
        nodes: &'a [Placed<'a, Declaration>],
    ) -> Vec<Pending<'a>> {
        self.workflow.nodes.reserve_exact(nodes.len() + 2);
        self.node_ids.reserve(nodes.len() + 2);
        let start = self.unit.file.at(0);
        self.add_node(bare_node("done".into(), NodeKind::Done), start);
        self.add_node(bare_node("fail".into(), NodeKind::Fail(Fail::default())), start);
        nodes.iter().filter_map(|placed| self.declare_node(placed)).collect()
    }

    fn add_node(&mut self, node: Node, span: Span) -> NodeId {
        let id = NodeId(self.workflow.nodes.len() as u32);
        self.node_ids.insert(node.name.clone(), id);
        self.workflow.nodes.push(node);
        self.places.nodes.push(span);
        id
    }

    fn declare_node(&mut self, placed: &'a Placed<'a, Declaration>) -> Option<Pending<'a>> {
        let Declaration { kind: kind @ Kind::Node(keyword), name, entries, .. } = placed.item()
        else {
            return None;
        };
        self.instance = placed.instance();
        let mut node = bare_node(self.qualified(name.as_str()), NodeKind::Done);
        let is_built_in = matches!(name.as_str(), "done" | "fail");
        if is_built_in || self.node_ids.contains_key(&node.name) {
            let how = if is_built_in { "built in" } else { "declared twice" };
            self.report.add(
                Code::Duplicate,
                name.span,
                format_args!("node `{}` is {how}", node.name),
            );
            return None;
        }
        let mut properties = self.properties(kind.keyword(), entries, table(*keyword));
        properties.entry("description");
        node.input = self.schema_named(properties.text("input"), false);
        node.output = self.schema_named(properties.text("output"), *keyword != Keyword::Human);
        node.awaits = properties.value("await");
        if let Some(artifact) = properties.text("publish") {
            self.artifacts.insert(artifact.as_str());
            node.publish = Some(artifact.text.clone());
        }
        let mut needs = BTreeSet::new();
        for resource in properties.entry("needs").iter().flat_map(|list| list.value.items()) {
            if !self.workflow.resources.contains_key(resource.as_str()) {
                self.unknown(
                    Code::UnknownName,
                    What::Other("resource"),
                    &resource.text,
                    resource.span,
                );
            }
            needs.insert(resource.text.clone());
        }
        node.needs = needs.into_iter().collect();
        Some(Pending { id: self.add_node(node, name.span), keyword: *keyword, placed, properties })
    }

    fn schema_named(&mut self, name: Option<&Text>, refuse_files: bool) -> Option<String> {
        let name = name?;
        if !self.fields.contains_key(name.as_str()) {
            self.unknown(Code::UnknownSchema, What::Schema, name.as_str(), name.span);
            return None;
        }
        if refuse_files && self.schemas_with_files.contains(name.as_str()) {
            let message =
                format_args!("`{}` has a `file` field, which only a human fills", name.text);
            self.report.add(Code::BadValue, name.span, message);
        }
        Some(name.text.clone())
    }

    pub(super) fn nodes(&mut self, pending: Vec<Pending<'a>>) {
        for Pending { id, keyword, placed, properties } in pending {
            self.instance = placed.instance();
            self.check_execution(&properties);
            self.workflow.nodes[id.index()].kind =
                self.kind(id, keyword, placed.item(), properties);
        }
        self.instance = None;
    }

    fn kind(
        &mut self,
        id: NodeId,
        keyword: Keyword,
        declaration: &Declaration,
        mut node: Properties<'a>,
    ) -> NodeKind {
        let site = Site::Node(id);
        match keyword {
            Keyword::Agent => NodeKind::Agent(self.agent(id, node)),
            Keyword::Judge => NodeKind::Judge(self.agent(id, node)),
            Keyword::Tool => NodeKind::Tool(self.tool(id, declaration, node)),
            Keyword::Router => NodeKind::Router(self.router(id, declaration, node)),
            Keyword::Human => NodeKind::Human(self.human(id, node)),
            Keyword::Subbot => NodeKind::Subbot(self.subbot(id, declaration, node)),
            Keyword::Fail => NodeKind::Fail(self.fail(id, node)),
            Keyword::Compute => self.compute(id, declaration, node),
            Keyword::Emit => NodeKind::Emit {
                event: self.event(declaration, &mut node),
                with: self.mapping(node.block("with"), site),
            },
            Keyword::Wait => NodeKind::Wait {
                event: self.event(declaration, &mut node),
                timeout: self.required_timeout(declaration, &mut node),
            },
            Keyword::AwaitAnswers => {
                self.note(Feature::ASYNC_QUESTIONS, declaration.name.span);
                NodeKind::AwaitAnswers {
                    from: node.text("from").and_then(|from| self.node_named(from)),
                    timeout: self.required_timeout(declaration, &mut node),
                }
            }
        }
    }

    fn event(&mut self, owner: &Declaration, node: &mut Properties<'a>) -> String {
        self.required(node, "event", owner).map(|event| event.text.clone()).unwrap_or_default()
    }

    fn required_timeout(&mut self, owner: &Declaration, node: &mut Properties<'a>) -> Timeout {
        self.required(node, "timeout", owner).map_or(Timeout::Millis(0), |text| self.timeout(text))
    }

    fn compute(&mut self, id: NodeId, owner: &Declaration, mut node: Properties<'a>) -> NodeKind {
        let is_empty =
            |entry: &Entry| matches!(entry.value, Value::Absent) && entry.children.is_empty();
        if node.written("expr").is_none_or(is_empty) {
            self.missing(owner, "`expr`, with at least one field");
        }
        let mut fields = BTreeMap::new();
        for field in node.block("expr") {
            let expr = field.value.scalar().and_then(|text| self.expression(text, Site::Node(id)));
            fields.extend(expr.map(|expr| (field.name().into(), expr)));
        }
        NodeKind::Compute(fields.into_iter().collect())
    }

    fn agent(&mut self, id: NodeId, node: Properties<'a>) -> Model {
        self.check_cursors(&node);
        self.check_fallbacks(&node);
        if let Some(timeout) = node.written("timeout").and_then(|entry| entry.value.scalar()) {
            self.optional_timeout(timeout);
        }
        let continues = matches!(node.peek("session").as_str(), Some("inherit" | "fork"));
        if continues && self.workflow[id].awaits.is_some() {
            self.exclude(&node, "session", "cannot continue one conversation after `await`");
        }
        self.model(id, node)
    }

    fn model(&mut self, id: NodeId, mut node: Properties<'a>) -> Model {
        let images = node.entry("images").into_iter().flat_map(|list| list.value.items());
        Model {
            images: images.map(|path| self.template(path, Site::Node(id))).collect(),
            system: self.prompt(node.entry("system"), Site::Node(id)),
            user: self.prompt(node.entry("user"), Site::Node(id)),
            interaction_prompt: self.prompt(node.entry("interaction_prompt"), Site::Anywhere),
            settings: node.into_settings(),
        }
    }

    fn human(&mut self, id: NodeId, mut node: Properties<'a>) -> Human {
        let span = self.places.nodes[id.index()];
        let interaction = node.value("interaction").unwrap_or_default();
        if interaction == Interaction::Review {
            self.note(Feature::REVIEW, span);
        }
        let output = self.workflow[id].output.as_deref();
        if output.is_some_and(|schema| self.schemas_with_files.contains(schema)) {
            self.note(Feature::FILE_ANSWERS, span);
        }
        let instructions = self.prompt(node.entry("instructions"), Site::Node(id));
        Human { instructions, interaction, model: self.model(id, node) }
    }

    fn router(&mut self, id: NodeId, owner: &Declaration, mut node: Properties<'a>) -> Router {
        let unwritten = node.written("mode").is_none().then_some("fan_out_all");
        let Some(mode) = node.text("mode").map(Text::as_str).or(unwritten) else {
            return Router::RoundRobin;
        };
        if mode != "llm" {
            let names = "model backend system user multi reasoning_effort";
            self.exclude(&node, names, "needs `mode: llm`");
        }
        if mode != "fan_out_each" {
            self.exclude(&node, "over as key depends_on", "needs `mode: fan_out_each`");
        } else if node.written("key").is_none() {
            self.exclude(&node, "depends_on", "needs a `key`");
        }
        match mode {
            "condition" => Router::Condition,
            "round_robin" => Router::RoundRobin,
            "fan_out_all" => Router::FanOutAll(FanOut::default()),
            "fan_out_each" => {
                let over = self.required(&mut node, "over", owner);
                Router::FanOutEach(FanOutEach {
                    over: over.map_or_else(Template::default, |t| self.template(t, Site::Node(id))),
                    alias: node.value("as").unwrap_or_else(|| "item".into()),
                    key: node.value("key"),
                    depends_on: node.value("depends_on"),
                    fan_out: FanOut::default(),
                })
            }
            _ => {
                let fan_out = node.flag("multi").then(FanOut::default);
                Router::Llm { model: self.model(id, node), fan_out }
            }
        }
    }

    fn fail(&mut self, id: NodeId, mut node: Properties<'a>) -> Fail {
        let code = node.text("code");
        if let Some(Text { text, span, .. }) = code {
            let is_upper_snake = text.starts_with(|c: char| c.is_ascii_uppercase())
                && text.bytes().all(|b| matches!(b, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
            if !is_upper_snake {
                let message = format_args!("`{text}` is not a code such as `OVER_QUOTA`");
                self.report.add(Code::BadValue, *span, message);
            } else if is_one_of(text, ENGINE_CODES) {
                let message = format_args!("`{text}` is one of the engine's own codes");
                self.report.add(Code::BadValue, *span, message);
            }
        }
        Fail {
            code: code.map(|code| code.text.clone()),
            message: node.text("message").map(|text| self.template(text, Site::Node(id))),
            resumable: node.flag("resumable"),
        }
    }

    fn subbot(&mut self, id: NodeId, owner: &Declaration, mut node: Properties<'a>) -> Subbot {
        let child = self.required(&mut node, "source", owner).and_then(|source| self.child(source));
        let with = node.block("with");
        if let Some(child) = child {
            self.collection.passed_vars.extend(with.iter().map(|entry| (child, entry.key.clone())));
        }
        Subbot {
            workflow: child,
            with: self.mapping(with, Site::Node(id)),
            isolated: node.flag("isolated"),
        }
    }

    fn child(&mut self, source: &Text) -> Option<WorkflowId> {
        let (written, span) = (source.as_str(), source.span);
        if written.starts_with("bot://") {
            self.note(Feature::BOT_SOURCES, span);
            return None;
        }
        let mut opened = self.open_child(&self.report.files.path(span.file), written);
        // A fragment may also write the path as its main file would.
        if span.file != self.unit.file && matches!(opened, Err((Code::MissingFile, _))) {
            opened = self.open_child(&self.report.files.path(self.unit.file), written).or(opened);
        }
        let (code, why) = match opened {
            Ok(child) => return Some(child),
            Err(refusal) => refusal,
        };
        self.report.add(code, span, format_args!("cannot read the subbot `{written}`: {why}"));
        None
    }

    fn open_child(&mut self, parent: &str, written: &str) -> Result<WorkflowId, (Code, String)> {
        let path =
            resolve(directory_of(parent), written).map_err(|rule| (Code::BadPath, rule.into()))?;
        let opened = self.collection.open(&path, self.report);
        opened.map_err(|error| (error.code(), format!("`{path}`: {error}")))
    }
}

fn table(keyword: Keyword) -> shapes::Table {
    match keyword {
        Keyword::Agent | Keyword::Judge => shapes::AGENT,
        Keyword::Tool => shapes::TOOL,
        Keyword::Compute => shapes::COMPUTE,
        Keyword::Router => shapes::ROUTER,
        Keyword::Human => shapes::HUMAN,
        Keyword::Subbot => shapes::SUBBOT,
        Keyword::Fail => shapes::FAIL,
        Keyword::Emit => shapes::EMIT,
        Keyword::Wait => shapes::WAIT,
        Keyword::AwaitAnswers => shapes::AWAIT_ANSWERS,
    }
}
