//! Expression trees, stored flat so that encoding, cloning and dropping never recurse.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Reference, TermId};

/// The height of an expression's tree, and so the depth to which an evaluator recurses. A chain
/// such as `a + b + c` is one level, however long.
pub const EXPR_DEPTH_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expr {
    /// As written, for messages.
    pub text: String,
    /// Never empty. Operands come before their term, so the last one is the root.
    pub terms: Vec<Term>,
}

impl Expr {
    pub fn root(&self) -> TermId {
        TermId(self.terms.len() as u32 - 1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    Bool(bool),
    Int(i64),
    /// Finite. `7.0` is a float here; arithmetic looks at values.
    Float(f64),
    Text(String),
    Path(Reference),
    Not(TermId),
    Negate(TermId),
    /// Two or more operands, left to right, as for `Or`.
    And(Vec<TermId>),
    Or(Vec<TermId>),
    Compare(TermId, Comparison, TermId),
    /// The first operand, then each operation applied to the result so far.
    Arithmetic(TermId, Vec<(Operator, TermId)>),
    /// `x[i]`: a list's element or an object's field. `x[0].name` is `x[0]["name"]`.
    Index(TermId, TermId),
    /// The arguments fit [`Function::arity`]. The last one of `map`, `filter` and `reduce` is the
    /// lambda's body, which reads its parameters through [`Root::Local`](super::Root::Local).
    Call(Function, Vec<TermId>),
}

impl Term {
    /// The terms that this one is made of.
    pub fn operands(&self) -> Vec<TermId> {
        match self {
            Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Text(_) | Self::Path(_) => vec![],
            Self::Not(operand) | Self::Negate(operand) => vec![*operand],
            Self::And(operands) | Self::Or(operands) | Self::Call(_, operands) => operands.clone(),
            Self::Compare(left, _, right) | Self::Index(left, right) => vec![*left, *right],
            Self::Arithmetic(first, rest) => {
                std::iter::once(*first).chain(rest.iter().map(|step| step.1)).collect()
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

macro_rules! functions {
    ($($variant:ident $name:literal $arity:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Function {
            $($variant,)*
        }

        impl Function {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// How many arguments it takes, a lambda included.
            pub fn arity(self) -> RangeInclusive<usize> {
                match self {
                    $(Self::$variant => $arity,)*
                }
            }
        }
    };
}

functions! {
    Length "length" 1..=1,
    Concat "concat" 1..=usize::MAX,
    Unique "unique" 1..=1,
    Contains "contains" 2..=2,
    Join "join" 2..=2,
    Tail "tail" 2..=2,
    If "if" 3..=3,
    Sort "sort" 1..=1,
    Keys "keys" 1..=1,
    Values "values" 1..=1,
    Flatten "flatten" 1..=1,
    Sum "sum" 1..=1,
    Slice "slice" 3..=3,
    Min "min" 1..=usize::MAX,
    Max "max" 1..=usize::MAX,
    Floor "floor" 1..=1,
    Round "round" 1..=1,
    Map "map" 2..=2,
    Filter "filter" 2..=2,
    Reduce "reduce" 3..=3,
}

impl Function {
    /// How many parameters its last argument binds; 0 if that is no lambda.
    pub fn lambda_parameters(self) -> usize {
        match self {
            Self::Map | Self::Filter => 1,
            Self::Reduce => 2,
            _ => 0,
        }
    }
}
