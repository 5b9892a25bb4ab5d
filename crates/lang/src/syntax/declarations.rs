//! A file's top level, and the edges of workflows and groups.

use super::{
    Bound, Declaration, Detail, Edge, File, Guard, KEYWORDS, Kind, Repeat, Value,
    cursor::{Parsed, Parser, Reported},
};
use crate::{
    code::Code,
    limits::EDGES_MAX,
    report::Report,
    text::{FileId, Span, Text, is_name_start},
};

/// How far down the leading comments a `strict-escape` one counts.
const DIRECTIVE_LINES_MAX: usize = 32;

pub fn parse(id: FileId, report: &mut Report) -> File {
    let source = report.files.text(id);
    let directive = strict_escape(&source).map(|offset| id.at(offset));
    let mut parser = Parser {
        source: &source,
        at: 0,
        file: id,
        report,
        indent: 0,
        depth: 0,
        profile_2: false,
        decodes_escapes: directive.is_some(),
        skipped: Vec::new(),
        open_entries: Vec::new(),
    };
    let mut file = File::default();
    let mut first = true;
    parser.lines(0, 0, &mut |parser| {
        let keyword = parser.name("a declaration")?;
        let first = std::mem::take(&mut first);
        match keyword.as_str() {
            "dsl" => return parser.profile(keyword.span, first, directive),
            "import" => {
                if !file.declarations.is_empty() {
                    let message = "an import comes after a declaration";
                    parser.report.add(Code::MisplacedImport, keyword.span, message);
                }
                file.imports.push(parser.string()?);
                return parser.end_line();
            }
            _ => file.declarations.push(parser.declaration(keyword)?),
        }
        Ok(())
    });
    File { skipped: parser.skipped, ..file }
}

fn strict_escape(source: &str) -> Option<usize> {
    let mut offset = 0;
    for line in source.split_inclusive('\n').take(DIRECTIVE_LINES_MAX) {
        if !line.trim().is_empty() {
            let comment = line.trim().strip_prefix('#')?.trim_start_matches('#').trim();
            if comment.strip_prefix("strict-escape:").is_some_and(|value| value.trim() == "on") {
                return Some(offset);
            }
        }
        offset += line.len();
    }
    None
}

impl Parser<'_> {
    fn profile(&mut self, span: Span, first: bool, directive: Option<Span>) -> Parsed<()> {
        self.expect(":")?;
        let value = self.value()?;
        match value.scalar().map(Text::as_str) {
            _ if !first => self.report.add(Code::BadProfile, span, "`dsl:` is not the first line"),
            Some("1") => {}
            Some("2") => {
                (self.profile_2, self.decodes_escapes) = (true, true);
                if let Some(span) = directive {
                    self.report.add(Code::BadProfile, span, "profile 2 always decodes escapes");
                }
            }
            _ => self.report.add(Code::BadProfile, span, "the profiles are 1 and 2"),
        }
        self.end_line()
    }

    fn declaration(&mut self, keyword: Text) -> Parsed<Declaration> {
        let word = keyword.as_str();
        let Some(&(_, kind)) = KEYWORDS.iter().find(|known| known.0 == word) else {
            let message = format_args!("`{word}` starts no declaration");
            let known = KEYWORDS.iter().map(|known| known.0);
            self.report.add_unknown(Code::Syntax, keyword.span, message, word, known);
            return Err(Reported);
        };
        let name = match kind {
            Kind::Vars | Kind::Presets | Kind::Attachments | Kind::Secrets => keyword,
            _ => self.name("a name")?,
        };
        let mut declaration = Declaration {
            kind,
            name,
            entries: Vec::new(),
            edges: Vec::new(),
            detail: Detail::None,
        };
        match kind {
            Kind::Use => self.instance(&mut declaration)?,
            Kind::Group => self.group(&mut declaration)?,
            _ => {
                self.expect(":")?;
                self.end_line()?;
                match kind {
                    Kind::Prompt => declaration.detail = Detail::Prompt(self.prompt_body()),
                    Kind::Workflow => self.workflow(&mut declaration),
                    _ => declaration.entries = self.entries(),
                }
            }
        }
        let memory = super::find(&declaration.entries, "memory").filter(|_| self.profile_2);
        if let Some(entry) = memory.and_then(|memory| super::find(memory.block(), "project_root")) {
            self.report.add(Code::BadProfile, entry.key.span, "profile 2 has no `project_root`");
        }
        Ok(declaration)
    }

    fn instance(&mut self, declaration: &mut Declaration) -> Parsed<()> {
        if !self.eat_word("as") {
            return self.expected("`as`");
        }
        let instance = self.name("the instance's name")?;
        let group = std::mem::replace(&mut declaration.name, instance);
        declaration.detail = Detail::Use { group };
        if self.eat_word("with") {
            declaration.entries = self.map()?;
        }
        self.end_line()
    }

    fn group(&mut self, declaration: &mut Declaration) -> Parsed<()> {
        let (start, mut parameters, mut members) = (self.at, Vec::new(), Vec::new());
        if self.eat("(") {
            while !self.eat(")") {
                parameters.push(self.name("a parameter or `)`")?);
                self.eat(",");
            }
        }
        self.expect(":")?;
        self.end_line()?;
        self.block(&mut |parser| {
            let first = parser.dotted_name("a node or an edge")?;
            if parser.eat("->") {
                return parser.edges(first, &mut declaration.edges);
            }
            let is_node = |known: &(&str, Kind)| matches!(known.1, Kind::Node(_));
            if !KEYWORDS.iter().any(|known| known.0 == first.as_str() && is_node(known)) {
                return parser.fail(Code::Syntax, first.span, "a group holds only nodes and edges");
            }
            members.push(parser.declaration(first)?);
            Ok(())
        });
        declaration.detail = Detail::Group { parameters, members, source_bytes: self.at - start };
        Ok(())
    }

    fn workflow(&mut self, declaration: &mut Declaration) {
        self.block(&mut |parser| {
            let first = parser.dotted_name("a property or an edge")?;
            if parser.eat("->") {
                return parser.edges(first, &mut declaration.edges);
            }
            if parser.peek() != Some(':') {
                return parser.expected("`->` or `:`");
            }
            declaration.entries.push(parser.entry(first)?);
            Ok(())
        });
    }

    /// After the first arrow: the rest of a chain, whose last hop takes the clauses.
    fn edges(&mut self, from: Text, edges: &mut Vec<Edge>) -> Parsed<()> {
        let hop = |from, to| Edge { from, to, guard: None, repeat: None, with: Vec::new() };
        let mut edge = hop(from, self.dotted_name("a node")?);
        while self.eat("->") {
            let next = hop(edge.to.clone(), self.dotted_name("a node")?);
            edges.push(std::mem::replace(&mut edge, next));
            if edges.len() >= EDGES_MAX {
                let message = format_args!("the workflow has over {EDGES_MAX} edges");
                return self.fail(Code::LimitExceeded, edge.to.span, message);
            }
        }
        let mut with = None;
        while !self.at_line_end() {
            let span = self.span();
            let repeated = if self.eat_word("when") {
                edge.guard.replace(self.guard()?).map(|_| "guard")
            } else if self.eat_word("else") {
                edge.guard.replace(Guard::Else).map(|_| "guard")
            } else if self.eat_word("as") {
                edge.repeat.replace(Box::new(self.repeat()?)).map(|_| "`as`")
            } else if self.eat_word("with") {
                with.replace(self.map()?).map(|_| "`with`")
            } else {
                return self.expected("`when`, `else`, `as`, `with` or the end of the line");
            };
            if let Some(clause) = repeated {
                self.report.add(
                    Code::BadEdge,
                    span,
                    format_args!("the edge has a second {clause}"),
                );
            }
        }
        edges.push(Edge { with: with.unwrap_or_default(), ..edge });
        self.end_line()
    }

    fn guard(&mut self) -> Parsed<Guard> {
        if self.at_string() {
            return self.string().map(Guard::Expr);
        }
        let negated = self.eat_word("not");
        let name = self.name("a field's name")?;
        if self.peek().is_some_and(|c| ".[(<>=!&|+*/%".contains(c)) {
            let hint = r#"quote a path or an expression, as in `when "!each.files.empty"`"#;
            return self.expected_hinted("only a field's name after `when`", hint);
        }
        Ok(Guard::Field { name, negated })
    }

    fn repeat(&mut self) -> Parsed<Repeat> {
        let mut name = self.name("the loop's name")?;
        let foreach = name.as_str() == "foreach" && self.peek().is_some_and(is_name_start);
        if foreach {
            name = self.name("the loop's name")?;
        }
        self.expect("(")?;
        let bound = if foreach {
            let alias = self.name("a name for the item")?;
            if !self.eat_word("in") {
                return self.expected("`in`");
            }
            Bound::Foreach { alias, over: self.string()? }
        } else if self.eat_word("unbounded") {
            Bound::Unbounded(if self.peek() == Some(')') { None } else { Some(self.cap()?) })
        } else {
            Bound::Cap(self.cap()?)
        };
        self.expect(")")?;
        Ok(Repeat { name, bound })
    }

    fn cap(&mut self) -> Parsed<Text> {
        let start = self.at;
        if let Value::Number(cap) | Value::Quoted(cap) = self.value()? {
            return Ok(cap);
        }
        self.at = start;
        self.expected("a number or a string")
    }
}
