//! Parses an expression into flat terms. The caller says what each path refers to.

use crate::{
    plan::{Comparison, EXPR_DEPTH_MAX, Expr, Function, Operator, Reference, Root, Term, TermId},
    text::{is_name_part, is_name_start, leading},
};

pub struct Invalid {
    pub offset: usize,
    pub message: String,
}

/// Boxed to keep the frames of the recursive descent small.
type Parsed<T = TermId> = Result<T, Box<Invalid>>;

/// Gives the meaning of a path, from its segments and its offset.
pub type Resolve<'a> = &'a mut dyn FnMut(&[&str], usize) -> Reference;

pub fn parse<'a>(text: &'a str, resolve: Resolve<'a>) -> Parsed<Expr> {
    let mut parser =
        Parser { text, at: 0, resolve, terms: vec![], heights: vec![], locals: vec![], depth: 0 };
    parser.nested(Parser::or)?;
    if !parser.rest().is_empty() {
        return parser.expected("an operator");
    }
    parser.terms.shrink_to_fit();
    Ok(Expr { text: text.trim().into(), terms: parser.terms })
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    resolve: Resolve<'a>,
    terms: Vec<Term>,
    heights: Vec<usize>,
    /// The parameters of the enclosing lambdas, outermost first.
    locals: Vec<&'a str>,
    depth: usize,
}

const COMPARISONS: &[(&str, Comparison)] = &[
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];
const ADDITIVE: &[(&str, Operator)] = &[("+", Operator::Add), ("-", Operator::Subtract)];
const MULTIPLICATIVE: &[(&str, Operator)] =
    &[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)];

impl<'a> Parser<'a> {
    /// What is left, after any spaces, which are passed.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = match symbol.starts_with(is_name_start) {
            true => leading(self.rest(), is_name_part) == symbol,
            false => self.rest().starts_with(symbol),
        };
        self.at += if found { symbol.len() } else { 0 };
        found
    }

    fn eat_one_of<T: Copy>(&mut self, symbols: &[(&str, T)]) -> Option<T> {
        symbols.iter().find(|(symbol, _)| self.eat(symbol)).map(|(_, meaning)| *meaning)
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { self.expected(&format!("`{symbol}`")) }
    }

    fn expected<T>(&mut self, what: &str) -> Parsed<T> {
        let found = match (self.rest().chars().next(), leading(self.rest(), is_name_part)) {
            (None, _) => "the end of the expression".into(),
            (Some(c), "") => format!("`{c}`"),
            (_, word) => format!("`{word}`"),
        };
        invalid(self.at, format!("expected {what}, found {found}"))
    }

    fn too_deep(&self) -> Parsed {
        invalid(self.at, format!("the expression nests over {EXPR_DEPTH_MAX} deep"))
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == EXPR_DEPTH_MAX {
            return self.too_deep();
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    fn push(&mut self, term: Term) -> Parsed {
        let below = term.operands().iter().map(|id| self.heights[id.index()]).max().unwrap_or(0);
        if below == EXPR_DEPTH_MAX {
            return self.too_deep();
        }
        self.heights.push(below + 1);
        self.terms.push(term);
        Ok(TermId(self.terms.len() as u32 - 1))
    }

    fn or(&mut self) -> Parsed {
        self.logic(["||", "or"], Self::and, Term::Or)
    }

    fn and(&mut self) -> Parsed {
        self.logic(["&&", "and"], Self::not, Term::And)
    }

    fn logic(
        &mut self,
        symbols: [&str; 2],
        operand: fn(&mut Self) -> Parsed,
        term: fn(Vec<TermId>) -> Term,
    ) -> Parsed {
        let mut operands = vec![operand(self)?];
        while self.eat(symbols[0]) || self.eat(symbols[1]) {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 { Ok(operands[0]) } else { self.push(term(operands)) }
    }

    fn not(&mut self) -> Parsed {
        if self.eat("!") || self.eat("not") {
            let operand = self.nested(Self::not)?;
            return self.push(Term::Not(operand));
        }
        let left = self.sum()?;
        let Some(comparison) = self.eat_one_of(COMPARISONS) else { return Ok(left) };
        let right = self.sum()?;
        if self.eat_one_of(COMPARISONS).is_some() {
            return invalid(self.at - 1, "comparisons do not chain; join them with `&&`".into());
        }
        self.push(Term::Compare(left, comparison, right))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(ADDITIVE, |parser| parser.arithmetic(MULTIPLICATIVE, Self::unary))
    }

    fn arithmetic(
        &mut self,
        operators: &[(&str, Operator)],
        operand: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let (first, mut rest) = (operand(self)?, Vec::new());
        while let Some(operator) = self.eat_one_of(operators) {
            rest.push((operator, operand(self)?));
        }
        if rest.is_empty() { Ok(first) } else { self.push(Term::Arithmetic(first, rest)) }
    }

    fn unary(&mut self) -> Parsed {
        if self.eat("-") {
            let operand = self.nested(Self::unary)?;
            return self.push(Term::Negate(operand));
        }
        let mut term = self.primary()?;
        loop {
            let index = if self.eat("[") {
                self.enclosed("]")?
            } else if self.eat(".") {
                let field = self.segment()?;
                self.push(Term::Text(field.into()))?
            } else {
                return Ok(term);
            };
            term = self.push(Term::Index(term, index))?;
        }
    }

    fn enclosed(&mut self, closing: &str) -> Parsed {
        let inner = self.nested(Self::or)?;
        self.expect(closing).map(|()| inner)
    }

    fn primary(&mut self) -> Parsed {
        match self.rest().chars().next() {
            Some('(') if self.eat("(") => self.enclosed(")"),
            Some(quote @ ('\'' | '"')) => self.string(quote),
            Some('0'..='9') => self.number(),
            Some(c) if is_name_start(c) => {
                let (start, name) = (self.at, self.segment()?);
                if self.eat("(") { self.call(name, start) } else { self.path(name, start) }
            }
            _ => self.expected("a value"),
        }
    }

    fn segment(&mut self) -> Parsed<&'a str> {
        let name = leading(self.rest(), is_name_part);
        self.at += name.len();
        if name.is_empty() { self.expected("a name") } else { Ok(name) }
    }

    fn string(&mut self, quote: char) -> Parsed {
        let mut value = String::new();
        let mut chars = self.rest()[1..].chars();
        while let Some(c) = chars.next() {
            if c == quote {
                self.at = self.text.len() - chars.as_str().len();
                return self.push(Term::Text(value));
            }
            value.extend(match c {
                '\\' => chars.next().map(|escaped| match escaped {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                }),
                c => Some(c),
            });
        }
        invalid(self.at, "the text is never closed".into())
    }

    fn number(&mut self) -> Parsed {
        let written = leading(self.rest(), |c| c.is_ascii_digit() || c == '.');
        let term = match written.contains('.') {
            true => written.parse().ok().filter(|n: &f64| n.is_finite()).map(Term::Float),
            false => written.parse().ok().map(Term::Int),
        };
        let Some(term) = term else {
            return invalid(self.at, format!("`{written}` is not a 64-bit number"));
        };
        self.at += written.len();
        self.push(term)
    }

    fn path(&mut self, first: &'a str, start: usize) -> Parsed {
        if let Ok(value) = first.parse() {
            return self.push(Term::Bool(value));
        }
        let mut segments = vec![first];
        while self.eat(".") {
            segments.push(self.segment()?);
        }
        let reference = match self.locals.iter().rposition(|local| *local == first) {
            Some(slot) => Reference {
                root: Root::Local(slot as u32),
                path: segments[1..].iter().map(|&segment| segment.into()).collect(),
            },
            None => (self.resolve)(&segments, start),
        };
        self.push(Term::Path(reference))
    }

    fn call(&mut self, name: &str, start: usize) -> Parsed {
        let Some(&function) = Function::ALL.iter().find(|function| function.name() == name) else {
            return invalid(start, format!("there is no function `{name}`"));
        };
        let (arity, mut arguments) = (function.arity(), Vec::new());
        while !self.eat(")") {
            if !arguments.is_empty() && !self.eat(",") {
                return self.expected("`,` or `)`");
            }
            let outer = self.locals.len();
            if arguments.len() + 1 == *arity.end() && function.lambda_parameters() > 0 {
                self.bind(function)?;
            }
            arguments.push(self.nested(Self::or)?);
            self.locals.truncate(outer);
        }
        if !arity.contains(&arguments.len()) {
            return wrong_arity(function, arguments.len(), start);
        }
        self.push(Term::Call(function, arguments))
    }

    /// Reads a lambda up to its arrow.
    fn bind(&mut self, function: Function) -> Parsed<()> {
        let enclosed = self.eat("(");
        for position in 0..function.lambda_parameters() {
            if position > 0 && !self.eat(",") {
                return self.expected("a lambda such as `(sum, x) => sum + x`");
            }
            let name = self.segment()?;
            self.locals.push(name);
        }
        if enclosed && !self.eat(")") || !self.eat("=>") {
            return self.expected("the `=>` of a lambda");
        }
        Ok(())
    }
}

fn wrong_arity(function: Function, given: usize, offset: usize) -> Parsed {
    let (name, arity) = (function.name(), function.arity());
    let more = if arity.start() == arity.end() { "" } else { " or more" };
    invalid(offset, format!("`{name}` takes {}{more} argument(s), not {given}", arity.start()))
}

fn invalid<T>(offset: usize, message: String) -> Parsed<T> {
    Err(Box::new(Invalid { offset, message }))
}
