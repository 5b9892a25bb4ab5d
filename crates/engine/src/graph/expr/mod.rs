//! Evaluates expressions.
//!
//! Whatever builds or walks a value spends effort, so no expression can take long or fill memory.

mod arithmetic;
mod functions;

use std::{borrow::Cow, cell::Cell};

use botferry_lang::plan::{Comparison, Expr, Operator, Reference, Root, Term, TermId};
use serde_json::Value;

use super::{
    failure::Fault,
    scene::{Found, Scene, descend},
    value::{self, shown},
};

pub(super) fn evaluate(scene: &Scene, expr: &Expr) -> Result<Value, Fault> {
    let evaluator = Evaluator { scene, expr, visits: Cell::new(0) };
    evaluator.own(evaluator.term(expr.root(), &[])?)
}

struct Evaluator<'a> {
    scene: &'a Scene<'a>,
    expr: &'a Expr,
    /// Elements that lambdas have visited.
    visits: Cell<usize>,
}

/// The parameters of the enclosing lambdas, outermost first.
type Locals<'l, 'v> = &'l [&'v Value];

impl Evaluator<'_> {
    fn term<'v>(&'v self, id: TermId, locals: Locals<'_, 'v>) -> Found<'v> {
        self.scene.deeper(1, || match &self.expr[id] {
            Term::Bool(holds) => owned(*holds),
            Term::Int(number) => owned(*number),
            Term::Float(number) => arithmetic::float(*number).map(Cow::Owned),
            Term::Text(text) => self.scene.spend(text.len()).and(owned(text.as_str())),
            Term::Path(reference) => self.path(reference, locals),
            Term::Not(operand) => self.holds(*operand, locals).and_then(|holds| owned(!holds)),
            Term::Negate(operand) => self.negate(*operand, locals),
            Term::And(operands) => self.first_that_is(false, operands, locals),
            Term::Or(operands) => self.first_that_is(true, operands, locals),
            Term::Compare(left, how, right) => self.compare(*left, *how, *right, locals),
            Term::Arithmetic(first, rest) => self.calculate(*first, rest, locals),
            Term::Index(whole, index) => self.index(*whole, *index, locals),
            Term::Call(function, arguments) => self.call(*function, arguments, locals),
        })
    }

    fn path<'v>(&'v self, reference: &Reference, locals: Locals<'_, 'v>) -> Found<'v> {
        if let Root::Local(index) = reference.root {
            return Ok(Cow::Borrowed(descend(locals[index as usize], &reference.path)));
        }
        let found = self.scene.look_up(reference)?;
        if let Cow::Owned(copy) = &found {
            self.scene.spend(value::measure(copy)?)?;
        }
        Ok(found)
    }

    fn own(&self, found: Cow<Value>) -> Result<Value, Fault> {
        if let Cow::Borrowed(original) = found {
            self.scene.spend(value::measure(original)?)?;
        }
        Ok(found.into_owned())
    }

    fn holds<'v>(&'v self, id: TermId, locals: Locals<'_, 'v>) -> Result<bool, Fault> {
        let found = self.term(id, locals)?;
        self.spend_on_text(&found)?;
        Ok(value::truthy(&found))
    }

    /// Text is scanned and copied much faster than structures are.
    fn spend_on_text(&self, value: &Value) -> Result<(), Fault> {
        self.scene.spend(value.as_str().map_or(0, |text| text.len() / 4))
    }

    fn first_that_is<'v>(
        &'v self,
        decisive: bool,
        operands: &[TermId],
        locals: Locals<'_, 'v>,
    ) -> Found<'v> {
        for operand in operands {
            if self.holds(*operand, locals)? == decisive {
                return owned(decisive);
            }
        }
        owned(!decisive)
    }

    fn negate<'v>(&'v self, operand: TermId, locals: Locals<'_, 'v>) -> Found<'v> {
        let operand = self.term(operand, locals)?;
        if !operand.is_number() {
            return Err(Fault::expression(format!("cannot negate {}", shown(&operand))));
        }
        arithmetic::apply(&0.into(), Operator::Subtract, &operand).map(Cow::Owned)
    }

    fn compare<'v>(
        &'v self,
        left: TermId,
        how: Comparison,
        right: TermId,
        locals: Locals<'_, 'v>,
    ) -> Found<'v> {
        let (left, right) = (self.term(left, locals)?, self.term(right, locals)?);
        self.spend_on_text(&left)?;
        let order = || ordered(&left, &right);
        owned(match how {
            Comparison::Equal => value::equal(&left, &right),
            Comparison::NotEqual => !value::equal(&left, &right),
            Comparison::Less => order()?.is_lt(),
            Comparison::LessOrEqual => order()?.is_le(),
            Comparison::Greater => order()?.is_gt(),
            Comparison::GreaterOrEqual => order()?.is_ge(),
        })
    }

    fn calculate<'v>(
        &'v self,
        first: TermId,
        rest: &[(Operator, TermId)],
        locals: Locals<'_, 'v>,
    ) -> Found<'v> {
        let mut result = self.term(first, locals)?;
        for (operator, operand) in rest {
            let operand = self.term(*operand, locals)?;
            result = Cow::Owned(arithmetic::apply(&result, *operator, &operand)?);
            self.spend_on_text(&result)?;
        }
        Ok(result)
    }

    fn index<'v>(&'v self, whole: TermId, index: TermId, locals: Locals<'_, 'v>) -> Found<'v> {
        let (whole, index) = (self.term(whole, locals)?, self.term(index, locals)?);
        match whole {
            Cow::Borrowed(whole) => element(whole, &index).map(Cow::Borrowed),
            Cow::Owned(whole) => self.own(Cow::Borrowed(element(&whole, &index)?)).map(Cow::Owned),
        }
    }
}

fn owned<'v>(value: impl Into<Value>) -> Found<'v> {
    Ok(Cow::Owned(value.into()))
}

fn ordered(left: &Value, right: &Value) -> Result<std::cmp::Ordering, Fault> {
    value::order(left, right).ok_or_else(|| {
        Fault::expression(format!("cannot order {} and {}", shown(left), shown(right)))
    })
}

fn element<'v>(whole: &'v Value, index: &Value) -> Result<&'v Value, Fault> {
    let found = match (whole, index, index.as_i64()) {
        (Value::Null, ..) => None,
        (Value::Object(fields), Value::String(name), _) => fields.get(name),
        (Value::Array(items), _, Some(at)) => usize::try_from(at).ok().and_then(|at| items.get(at)),
        _ => {
            let message = format!("cannot index {} with {}", shown(whole), shown(index));
            return Err(Fault::expression(message));
        }
    };
    Ok(found.unwrap_or(&Value::Null))
}
