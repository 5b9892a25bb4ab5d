//! Lowers edges, with their guards, loops and mappings.

use std::collections::HashMap;

use super::{Lowering, groups::Placed, properties, references::Site, shapes::Shape};
use crate::{
    code::Code,
    plan::{
        Cap, Edge, EdgeId, Foreach, ForeachId, Guard, Loop, LoopId, NodeId, NodeKind, Repeat,
        Template, Type,
    },
    syntax::{self, Bound},
    text::Text,
};

/// How the first edge of each loop wrote its cap.
type WrittenCaps<'a> = HashMap<Repeat, (bool, Option<&'a str>)>;

impl<'a> Lowering<'a, '_> {
    pub(super) fn declare_repeats(&mut self, edges: &'a [Placed<'a, syntax::Edge>]) {
        for edge in edges {
            let Some(repeat) = &edge.item().repeat else { continue };
            self.instance = edge.instance();
            let name = self.qualified(repeat.name.as_str());
            let workflow = &mut self.workflow;
            let id = match (self.repeats.get(&name), &repeat.bound) {
                (Some(Repeat::Loop(_)), Bound::Cap(_) | Bound::Unbounded(_)) => continue,
                (Some(_), _) => {
                    let message = format_args!("`{name}` names a foreach and another edge");
                    self.report.add(Code::Duplicate, repeat.name.span, message);
                    continue;
                }
                (None, Bound::Foreach { alias, .. }) => {
                    let (name, over) = (name.clone(), Template::default());
                    workflow.foreaches.push(Foreach { name, over, edge: EdgeId(0) });
                    self.aliases.push(alias.as_str());
                    Repeat::Foreach(ForeachId(workflow.foreaches.len() as u32 - 1))
                }
                (None, _) => {
                    workflow.loops.push(Loop { name: name.clone(), cap: Cap::Fixed(1) });
                    Repeat::Loop(LoopId(workflow.loops.len() as u32 - 1))
                }
            };
            self.repeats.insert(name, id);
        }
        self.instance = None;
    }

    pub(super) fn edges(&mut self, edges: &'a [Placed<'a, syntax::Edge>]) {
        self.workflow.edges.reserve_exact(edges.len());
        let mut caps = WrittenCaps::new();
        for placed in edges {
            let item = placed.item();
            self.instance = placed.instance();
            let (from, to) = (self.node_named(&item.from), self.node_named(&item.to));
            if from.zip(to).and_then(|ends| self.edge(item, ends, &mut caps)).is_none() {
                self.places.lost_edges.insert(from);
            }
        }
        self.instance = None;
    }

    /// `None` if the edge had to be left out, or lost its guard.
    fn edge(
        &mut self,
        written: &'a syntax::Edge,
        (from, to): (NodeId, NodeId),
        caps: &mut WrittenCaps<'a>,
    ) -> Option<()> {
        if matches!(self.workflow[from].kind, NodeKind::Done | NodeKind::Fail(_)) {
            let message =
                format_args!("no edge leaves `{}`, which ends the run", written.from.text);
            self.report.add_hinted(Code::BadEdge, written.from.span, message, "remove the edge");
            return None;
        }
        let (id, site) = (EdgeId(self.workflow.edges.len() as u32), Site::Edge { from, to });
        for entry in &written.with {
            properties::json(entry, Shape::Text, self.report);
        }
        let edge = Edge {
            from,
            to,
            guard: written.guard.as_ref().and_then(|guard| self.guard(guard, from, site)),
            repeat: written.repeat.as_ref().map(|repeat| self.repeat(repeat, id, site, caps)),
            with: self.mapping(&written.with, site),
            resets: Vec::new(),
        };
        let complete = edge.guard.is_some() == written.guard.is_some();
        self.workflow.edges.push(edge);
        self.workflow.nodes[from.index()].outgoing.push(id);
        self.workflow.nodes[to.index()].incoming.push(id);
        self.places.edges.push(written.from.span);
        complete.then_some(())
    }

    fn guard(&mut self, guard: &syntax::Guard, from: NodeId, site: Site) -> Option<Guard> {
        let (name, negated) = match guard {
            syntax::Guard::Else => return Some(Guard::Else),
            syntax::Guard::Expr(text) => return self.expression(text, site).map(Guard::Expr),
            syntax::Guard::Field { name, negated } => (name, *negated),
        };
        let field = name.as_str();
        let schema = self.workflow[from].output.as_deref();
        if let Some(schema) = schema.filter(|_| !field.starts_with('_') && !self.may_be_lost(field))
        {
            let fields = &self.fields[schema];
            match fields.get(field) {
                Some(Type::Bool) => {}
                Some(ty) => {
                    let message =
                        format_args!("`{field}` is `{ty}` in schema `{schema}`, not `bool`");
                    self.report.add(Code::BadGuard, name.span, message);
                }
                None => {
                    let message = format_args!("schema `{schema}` has no field `{field}`");
                    self.report.add_unknown(
                        Code::BadGuard,
                        name.span,
                        message,
                        field,
                        fields.keys(),
                    );
                }
            }
        }
        Some(Guard::Field { name: field.into(), negated })
    }

    fn repeat(
        &mut self,
        written: &'a syntax::Repeat,
        edge: EdgeId,
        site: Site,
        caps: &mut WrittenCaps<'a>,
    ) -> Repeat {
        let repeat = self.repeats[&self.qualified(written.name.as_str())];
        let (id, unbounded, cap) = match (repeat, &written.bound) {
            (Repeat::Loop(id), Bound::Cap(cap)) => (id, false, Some(cap)),
            (Repeat::Loop(id), Bound::Unbounded(cap)) => (id, true, cap.as_ref()),
            (Repeat::Foreach(id), Bound::Foreach { over, .. }) => {
                let over = self.template(over, site);
                let foreach = &mut self.workflow.foreaches[id.index()];
                (foreach.over, foreach.edge) = (over, edge);
                return repeat;
            }
            // Reported as a duplicate.
            _ => return repeat,
        };
        let spelling = (unbounded, cap.map(|cap| cap.text.trim()));
        let name = &written.name;
        match caps.insert(repeat, spelling) {
            None => self.workflow.loops[id.index()].cap = self.cap(name, unbounded, cap, site),
            Some(first) if first == spelling => {}
            Some(_) => {
                let message =
                    format_args!("loop `{}` has another cap on an earlier edge", name.text);
                self.report.add(Code::BadLoop, name.span, message);
            }
        }
        repeat
    }

    fn cap(&mut self, name: &Text, unbounded: bool, cap: Option<&Text>, site: Site) -> Cap {
        let Some(cap) = cap else {
            if self.workflow.budget.max_iterations.is_none() {
                let hint = "write `unbounded N`, or set the budget's `max_iterations`";
                let message = format_args!("nothing caps loop `{}`", name.text);
                self.report.add_hinted(Code::BadLoop, name.span, message, hint);
            }
            return Cap::Unbounded(None);
        };
        let written = cap.text.trim();
        let is_number = written.bytes().all(|b| matches!(b, b'0'..=b'9' | b'.' | b'-'));
        match written.parse::<i64>() {
            Ok(cap @ 1..) if unbounded => Cap::Unbounded(Some(cap as u64)),
            Ok(cap @ 1..) => Cap::Fixed(cap as u64),
            _ if is_number || unbounded => {
                let message =
                    format_args!("the cap `{written}` is not a whole number of 1 or more");
                self.report.add(Code::BadLoop, cap.span, message);
                Cap::Fixed(1)
            }
            _ if written.contains("{{") => Cap::Template(self.template(cap, site)),
            _ => self.expression(cap, site).map_or(Cap::Fixed(1), Cap::Expr),
        }
    }
}
