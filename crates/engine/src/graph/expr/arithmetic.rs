//! The operators `+ - * / %`. Whole values use checked integer arithmetic, however they were written.

use botferry_lang::plan::Operator;
use serde_json::{Number, Value};

use crate::graph::{
    failure::Fault,
    value::{self, printed, shown},
};

pub(super) fn apply(left: &Value, operator: Operator, right: &Value) -> Result<Value, Fault> {
    let printable = |value: &Value| value.is_string() || value.is_number();
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => numbers(left, operator, right),
        _ if operator == Operator::Add && printable(left) && printable(right) => {
            let (left, right) = (printed(left), printed(right));
            value::within_limit(left.len() + right.len())?;
            Ok([left, right].concat().into())
        }
        _ => {
            let sign = match operator {
                Operator::Add => '+',
                Operator::Subtract => '-',
                Operator::Multiply => '*',
                Operator::Divide => '/',
                Operator::Remainder => '%',
            };
            let (left, right) = (shown(left), shown(right));
            Err(Fault::expression(format!("`{sign}` cannot combine {left} and {right}")))
        }
    }
}

fn numbers(left: &Number, operator: Operator, right: &Number) -> Result<Value, Fault> {
    if matches!(operator, Operator::Divide | Operator::Remainder) && right.as_f64() == Some(0.0) {
        return Err(Fault::expression("division by zero"));
    }
    if let (Some(left), Some(right)) = (left.as_i128(), right.as_i128()) {
        let result = match operator {
            Operator::Add => left.checked_add(right),
            Operator::Subtract => left.checked_sub(right),
            Operator::Multiply => left.checked_mul(right),
            Operator::Divide => left.checked_div(right),
            Operator::Remainder => left.checked_rem(right),
        };
        let result = result.and_then(|result| i64::try_from(result).ok());
        return result.map(Value::from).ok_or_else(overflow);
    }
    let (left, right) = left.as_f64().zip(right.as_f64()).ok_or_else(overflow)?;
    float(match operator {
        Operator::Add => left + right,
        Operator::Subtract => left - right,
        Operator::Multiply => left * right,
        Operator::Divide => left / right,
        Operator::Remainder => return Err(Fault::expression("`%` needs whole numbers")),
    })
}

/// A float's value: an integer if it is whole.
pub(super) fn float(number: f64) -> Result<Value, Fault> {
    let mut value = Value::Number(Number::from_f64(number).ok_or_else(overflow)?);
    value::normalize(&mut value);
    Ok(value)
}

pub(super) fn overflow() -> Fault {
    Fault::expression("the number overflows 64 bits")
}
