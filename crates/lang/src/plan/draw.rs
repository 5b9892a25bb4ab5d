//! Draws the entry's graph. Nodes are identified by index, so users' text appears only in labels.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cap, Edge, Guard, Node, NodeId, NodeKind, Part, Plan, Repeat, Template, Workflow};

/// A workflow's graph, for a client that lays it out itself.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drawing {
    pub entry: String,
    pub nodes: Vec<DrawnNode>,
    pub edges: Vec<DrawnEdge>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DrawnNode {
    pub name: String,
    pub kind: String,
    /// The path of a subbot's workflow in the collection.
    pub child: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DrawnEdge {
    pub from: String,
    pub to: String,
    /// Its condition and its loop, if it has any.
    pub label: String,
    /// Whether it leads back into a loop.
    pub repeats: bool,
}

impl Plan {
    /// Of one of this plan's workflows.
    pub fn drawing(&self, workflow: &Workflow) -> Drawing {
        let nodes = drawn_nodes(workflow).map(|(_, node)| DrawnNode {
            name: node.name.clone(),
            kind: node.kind.keyword().into(),
            child: match &node.kind {
                NodeKind::Subbot(subbot) => subbot.workflow.map(|id| self[id].path.clone()),
                _ => None,
            },
        });
        let edges = workflow.edges.iter().map(|edge| DrawnEdge {
            from: workflow[edge.from].name.clone(),
            to: workflow[edge.to].name.clone(),
            label: edge_label(workflow, edge),
            repeats: edge.repeat.is_some(),
        });
        let entry = workflow[workflow.entry].name.clone();
        Drawing { entry, nodes: nodes.collect(), edges: edges.collect() }
    }

    /// The entry's graph as a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        let workflow = self.entry_workflow();
        let mut out = String::from("flowchart TD\n");
        for (id, node) in drawn_nodes(workflow) {
            let (open, close) = match node.kind {
                NodeKind::Done | NodeKind::Fail(_) => ("([", "])"),
                NodeKind::Router(_) => ("{", "}"),
                NodeKind::Subbot(_) => ("[[", "]]"),
                _ => ("[", "]"),
            };
            let _ = writeln!(out, "  n{id}{open}\"{}\"{close}", mermaid_text(&node_label(node)));
        }
        let _ = writeln!(out, "  start(( )) --> n{}", workflow.entry.0);
        for edge in &workflow.edges {
            let arrow = if edge.repeat.is_some() { "-.->" } else { "-->" };
            let mut label = mermaid_text(&edge_label(workflow, edge));
            if !label.is_empty() {
                label = format!("|\"{label}\"|");
            }
            let _ = writeln!(out, "  n{} {arrow}{label} n{}", edge.from.0, edge.to.0);
        }
        out
    }

    /// The entry's graph in Graphviz's DOT.
    pub fn to_dot(&self) -> String {
        let workflow = self.entry_workflow();
        let mut out = format!("digraph \"{}\" {{\n", dot_text(&workflow.name));
        for (id, node) in drawn_nodes(workflow) {
            let shape = match node.kind {
                NodeKind::Done | NodeKind::Fail(_) => "oval",
                NodeKind::Router(_) => "diamond",
                NodeKind::Subbot(_) => "box3d",
                _ => "box",
            };
            let label = dot_text(&node_label(node));
            let _ = writeln!(out, "  n{id} [label=\"{label}\", shape={shape}];");
        }
        let _ = writeln!(out, "  start [shape=point];\n  start -> n{};", workflow.entry.0);
        for edge in &workflow.edges {
            let style = if edge.repeat.is_some() { ", style=dashed" } else { "" };
            let (from, to, label) = (edge.from.0, edge.to.0, dot_text(&edge_label(workflow, edge)));
            let _ = writeln!(out, "  n{from} -> n{to} [label=\"{label}\"{style}];");
        }
        out + "}\n"
    }
}

/// All but an unused `done` or `fail`.
fn drawn_nodes(workflow: &Workflow) -> impl Iterator<Item = (u32, &Node)> {
    (0..)
        .zip(&workflow.nodes)
        .filter(|(id, node)| NodeId(*id) == workflow.entry || !node.incoming.is_empty())
}

fn node_label(node: &Node) -> String {
    match node.kind.keyword() {
        keyword if keyword == node.name => keyword.into(),
        keyword => format!("{keyword} {}", node.name),
    }
}

fn edge_label(workflow: &Workflow, edge: &Edge) -> String {
    let guard = edge.guard.as_ref().map(|guard| match guard {
        Guard::Field { name, negated: false } => name.clone(),
        Guard::Field { name, negated: true } => format!("not {name}"),
        Guard::Expr(expr) => expr.text.clone(),
        Guard::Else => "else".into(),
    });
    let repeat = edge.repeat.map(|repeat| match repeat {
        Repeat::Foreach(id) => format!("foreach {}", workflow[id].name),
        Repeat::Loop(id) => {
            let cap = match &workflow[id].cap {
                Cap::Fixed(cap) => cap.to_string(),
                Cap::Template(template) => written(template),
                Cap::Expr(expr) => expr.text.clone(),
                Cap::Unbounded(_) => "unbounded".into(),
            };
            format!("{}({cap})", workflow[id].name)
        }
    });
    guard.into_iter().chain(repeat).collect::<Vec<_>>().join(", ")
}

fn written(template: &Template) -> String {
    let parts = template.parts.iter().map(|part| match part {
        Part::Text(text) => text.as_str(),
        Part::Slot(slot) => slot.name(),
    });
    parts.collect()
}

fn mermaid_text(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        match c {
            c if c.is_control() => out.push(' '),
            c if c.is_alphanumeric() || " _.,()=!'+-/".contains(c) => out.push(c),
            c => out += &format!("#{};", u32::from(c)),
        }
    }
    out
}

fn dot_text(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('&', "&amp;");
    text.replace('\\', "\\\\").replace('"', "\\\"")
}
