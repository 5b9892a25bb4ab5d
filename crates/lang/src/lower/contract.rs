//! Checks contracts against the vars and schemas that they describe. A plan keeps none of them.

use std::{collections::HashSet, fmt::Display};

use super::{Lowering, What, shapes};
use crate::{
    code::Code,
    plan::Type,
    syntax::{Declaration, Entry, Kind},
    text::{Span, Text},
};

impl<'a> Lowering<'a, '_> {
    /// Only the contract that the workflow names has to agree with it.
    pub(super) fn contracts(&mut self, named: Option<&Text>) {
        if let Some(name) = named {
            self.check_declared(Kind::Contract, name, Code::UnknownName);
        }
        for declaration in self.declarations(Kind::Contract) {
            let binds = named.is_some_and(|name| name.text == declaration.name.text);
            self.contract(declaration, binds && self.is_intact());
        }
    }

    fn breach(&mut self, span: Span, message: impl Display) {
        self.report.add(Code::BadContract, span, message);
    }

    fn contract(&mut self, declaration: &'a Declaration, binds: bool) {
        let mut contract = self.properties("contract", &declaration.entries, shapes::CONTRACT);
        if contract.peek("version") == 0 {
            self.breach(declaration.name.span, "a contract's `version` is 1 or more");
        }
        let mut ports = HashSet::new();
        for (block, side) in [("inputs", "input"), ("outputs", "output")] {
            for port in contract.block(block) {
                if !ports.insert(format!("{side}.{}", port.name())) {
                    let message = format_args!("the {side} `{}` is declared twice", port.name());
                    self.report.add(Code::Duplicate, port.key.span, message);
                }
                let from = self.properties(port.name(), &port.children, shapes::PORT).text("from");
                match (side, from) {
                    _ if !binds => {}
                    ("input", None) => self.input_port(port),
                    ("input", Some(from)) => self.breach(from.span, "an input has no `from`"),
                    (_, None) => self.breach(port.key.span, "an output needs `from: node.field`"),
                    (_, Some(from)) => self.output_port(port, from),
                }
            }
        }
        for criterion in contract.block("criteria") {
            let mut check = self.properties(criterion.name(), criterion.block(), shapes::CRITERION);
            if let Some(port) = check.text("port").filter(|port| !ports.contains(port.as_str())) {
                let message = format_args!("`{}` is no `input.NAME` or `output.NAME`", port.text);
                self.breach(port.span, message);
            }
        }
    }

    fn input_port(&mut self, port: &Entry) {
        let name = port.name();
        match self.workflow.vars.get(name) {
            Some(var) => self.check_port_type(port, var.ty),
            None if self.workflow.attachments.contains_key(name) => {}
            None => self.unknown(Code::BadContract, What::Var, name, port.key.span),
        }
    }

    fn output_port(&mut self, port: &Entry, from: &Text) {
        let segments: Vec<_> = from.text.split('.').collect();
        let Some((node, path)) = self.longest_match(&self.node_ids, &segments) else {
            return self.unknown(Code::BadContract, What::Node, segments[0], from.span);
        };
        // A node alone delivers a file, or its whole output.
        let Some(field) = path.first() else { return };
        let schema = self.workflow[node].output.as_deref();
        match schema.and_then(|schema| self.fields[schema].get(field)) {
            Some(&ty) => self.check_port_type(port, ty),
            None => {
                self.breach(from.span, format_args!("no output schema declares `{}`", from.text))
            }
        }
    }

    /// A `json` value can hold a schema or a list, so a port may describe it more closely.
    fn check_port_type(&mut self, port: &Entry, actual: Type) {
        let declared = port.value.scalar().map_or("", Text::as_str);
        if actual != Type::Json && declared != actual.to_string() {
            let message = format_args!("`{}` is `{actual}`, not `{declared}`", port.name());
            self.breach(port.span(), message);
        }
    }
}
