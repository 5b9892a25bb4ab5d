//! The shape of `.bot` text. The parser knows lines, blocks and values, and no property's meaning.
//!
//! Any text yields a tree: a line that does not parse is reported and skipped.

mod cursor;
mod declarations;
mod entries;
pub mod expr;
mod strings;
pub mod template;

pub use declarations::parse;

use crate::text::{Span, Text};

#[derive(Default)]
pub struct File {
    pub imports: Vec<Text>,
    pub declarations: Vec<Declaration>,
    /// The words of the lines that were skipped, which may have declared something.
    pub skipped: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Vars,
    Presets,
    Attachments,
    Secrets,
    Schema,
    Prompt,
    McpServer,
    Cursor,
    Supervisor,
    Contract,
    Group,
    Use,
    Workflow,
    Node(NodeKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKind {
    Agent,
    Judge,
    Tool,
    Compute,
    Router,
    Human,
    Subbot,
    Fail,
    Emit,
    Wait,
    AwaitAnswers,
}

const KEYWORDS: &[(&str, Kind)] = &[
    ("vars", Kind::Vars),
    ("presets", Kind::Presets),
    ("attachments", Kind::Attachments),
    ("secrets", Kind::Secrets),
    ("schema", Kind::Schema),
    ("prompt", Kind::Prompt),
    ("mcp_server", Kind::McpServer),
    ("cursor", Kind::Cursor),
    ("supervisor", Kind::Supervisor),
    ("contract", Kind::Contract),
    ("group", Kind::Group),
    ("use", Kind::Use),
    ("workflow", Kind::Workflow),
    ("agent", Kind::Node(NodeKind::Agent)),
    ("judge", Kind::Node(NodeKind::Judge)),
    ("tool", Kind::Node(NodeKind::Tool)),
    ("compute", Kind::Node(NodeKind::Compute)),
    ("router", Kind::Node(NodeKind::Router)),
    ("human", Kind::Node(NodeKind::Human)),
    ("subbot", Kind::Node(NodeKind::Subbot)),
    ("fail", Kind::Node(NodeKind::Fail)),
    ("emit", Kind::Node(NodeKind::Emit)),
    ("wait", Kind::Node(NodeKind::Wait)),
    ("await_answers", Kind::Node(NodeKind::AwaitAnswers)),
];

impl Kind {
    pub fn keyword(self) -> &'static str {
        KEYWORDS.iter().find(|(_, kind)| *kind == self).map_or("", |(keyword, _)| keyword)
    }
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub kind: Kind,
    /// The keyword itself for `vars` and the like; the instance's name for `use`.
    pub name: Text,
    /// The properties; the bindings of a `use`.
    pub entries: Vec<Entry>,
    pub edges: Vec<Edge>,
    pub detail: Detail,
}

#[derive(Clone, Debug)]
pub enum Detail {
    None,
    Prompt(Text),
    Group { parameters: Vec<Text>, members: Vec<Declaration>, source_bytes: usize },
    Use { group: Text },
}

/// `key: value`, with the block below it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Text,
    pub value: Value,
    pub children: Vec<Entry>,
    pub suffix: Option<Box<Suffix>>,
}

/// What may follow a type: `[enum: "a", "b"] = "a"`.
#[derive(Clone, Debug, Default)]
pub struct Suffix {
    pub constraints: Vec<(Text, Vec<Text>)>,
    pub default: Option<Value>,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing follows the colon.
    Absent,
    /// It did not parse, which is already reported.
    Broken,
    Word(Text),
    Number(Text),
    /// Any of the three string forms.
    Quoted(Text),
    List(Vec<Value>),
    Map(Vec<Entry>),
}

impl Value {
    pub fn scalar(&self) -> Option<&Text> {
        match self {
            Self::Word(text) | Self::Number(text) | Self::Quoted(text) => Some(text),
            _ => None,
        }
    }

    /// A list's items; a scalar is a list of one.
    pub fn items(&self) -> impl Iterator<Item = &Text> {
        let items = if let Self::List(items) = self { items } else { std::slice::from_ref(self) };
        items.iter().filter_map(Self::scalar)
    }
}

impl Entry {
    pub fn name(&self) -> &str {
        self.key.as_str()
    }

    /// Where the value is, else where the key is.
    pub fn span(&self) -> Span {
        self.value.scalar().unwrap_or(&self.key).span
    }

    /// The entries in braces, or else those indented below.
    pub fn block(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value { entries } else { &self.children }
    }
}

/// The entry that counts: a repeated property overwrites.
pub fn find<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Entry> {
    entries.iter().rfind(|entry| entry.name() == name)
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: Text,
    pub to: Text,
    pub guard: Option<Guard>,
    pub repeat: Option<Box<Repeat>>,
    pub with: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub enum Guard {
    Field { name: Text, negated: bool },
    Expr(Text),
    Else,
}

#[derive(Clone, Debug)]
pub struct Repeat {
    pub name: Text,
    pub bound: Bound,
}

#[derive(Clone, Debug)]
pub enum Bound {
    /// A number, a template or an expression.
    Cap(Text),
    Unbounded(Option<Text>),
    Foreach {
        alias: Text,
        over: Text,
    },
}
