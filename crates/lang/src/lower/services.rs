//! Lowers what a host provides to model nodes: MCP servers, cursors and supervisors.

use serde_json::Value as Json;

use super::{Lowering, What, features::Feature, properties::Properties, references::Site, shapes};
use crate::{
    code::Code,
    plan::Settings,
    syntax::{Declaration, Kind, find},
    text::Text,
};

impl<'a> Lowering<'a, '_> {
    pub(super) fn services(&mut self) {
        self.each(Kind::McpServer, Self::mcp_server);
        self.each(Kind::Cursor, Self::cursor);
        self.each(Kind::Supervisor, Self::supervisor);
    }

    fn each(&mut self, kind: Kind, lower: fn(&mut Self, &'a Declaration) -> Json) {
        let declarations = self.declarations(kind);
        let lowered =
            declarations.map(|each| (each.name.text.clone(), lower(self, each))).collect();
        self.keep(kind, lowered);
    }

    pub(super) fn keep(&mut self, kind: Kind, by_name: Settings) {
        if !by_name.is_empty() {
            self.workflow.settings.insert(kind.keyword().into(), by_name.into_iter().collect());
        }
    }

    fn mcp_server(&mut self, declaration: &'a Declaration) -> Json {
        let server = self.properties("mcp_server", &declaration.entries, shapes::MCP_SERVER);
        let (needed, excluded) = match server.peek("transport").as_str() {
            Some("stdio") => ("command", "url"),
            Some(_) => ("url", "command"),
            None => ("transport", ""),
        };
        if server.written(needed).is_none() {
            self.missing(declaration, format_args!("`{needed}`"));
        }
        if let Some(auth) = server.written("auth") {
            self.note(Feature::MCP_AUTH, auth.key.span);
        }
        self.exclude(&server, excluded, "does not go with this transport");
        server.into_json()
    }

    fn cursor(&mut self, declaration: &'a Declaration) -> Json {
        let cursor = self.properties("cursor", &declaration.entries, shapes::CURSOR);
        match (cursor.written("values"), cursor.written("bands")) {
            (None, None) => self.missing(declaration, "`values` or `bands`"),
            (Some(_), _) => self.exclude(&cursor, "bands", "does not go with `values`"),
            (None, Some(bands)) => {
                for band in bands.block().iter().filter(|band| !is_band(band.name())) {
                    let message = "a band is a range within 0 and 1, such as \"0..0.5\"";
                    self.report.add(Code::BadValue, band.key.span, message);
                }
            }
        }
        cursor.into_json()
    }

    fn supervisor(&mut self, declaration: &'a Declaration) -> Json {
        self.note(Feature::SUPERVISORS, declaration.name.span);
        let mut supervisor =
            self.properties("supervisor", &declaration.entries, shapes::SUPERVISOR);
        for node in supervisor.written("watches").iter().flat_map(|list| list.value.items()) {
            if !self.node_ids.contains_key(node.as_str()) {
                self.unknown(Code::NoEffect, What::Node, node.as_str(), node.span);
            }
        }
        let system = self.prompt(supervisor.entry("system"), Site::Anywhere);
        let mut settings = supervisor.into_settings();
        settings.extend(system.map(|id| ("system".into(), id.0.into())));
        settings.into_iter().collect()
    }

    /// Checks the cursors that a model node sets.
    pub(super) fn check_cursors(&mut self, node: &Properties<'a>) {
        for setting in node.written("cursors").iter().flat_map(|cursors| cursors.block()) {
            if setting.name() != "enabled" {
                self.check_declared(Kind::Cursor, &setting.key, Code::NoEffect);
            }
        }
    }

    pub(super) fn check_sandbox(&mut self, properties: &Properties<'a>) {
        let sandbox = properties.written("sandbox").map_or(&[][..], |entry| entry.block());
        if let (Some(_), Some(build)) = (find(sandbox, "image"), find(sandbox, "build")) {
            self.report.add(Code::Conflict, build.key.span, "`build` does not go with `image`");
        }
    }

    pub(super) fn check_declared(&mut self, kind: Kind, name: &Text, code: Code) {
        if !self.declared.contains(&(kind, name.as_str())) {
            self.unknown(code, What::Other(kind.keyword()), name.as_str(), name.span);
        }
    }

    /// Reports each of `names`, separated by spaces, that is written.
    pub(super) fn exclude(&mut self, properties: &Properties<'a>, names: &str, why: &str) {
        for entry in names.split(' ').filter_map(|name| properties.written(name)) {
            self.report.add(
                Code::Conflict,
                entry.key.span,
                format_args!("`{}` {why}", entry.name()),
            );
        }
    }
}

fn is_band(range: &str) -> bool {
    let bound = |text: &str| text.trim().parse::<f64>().ok().filter(|n| (0.0..=1.0).contains(n));
    let bounds = range.split_once("..").and_then(|(low, high)| bound(low).zip(bound(high)));
    bounds.is_some_and(|(low, high)| low <= high)
}
