//! Constant expressions, which inline assembly brings along: `1 << 4`, `(0xf0 & 0xcc) | 0xaa`.
//!
//! They are C's, on `.s64`, `.u64` and `.f64`. Where the PTX manual and ptxas differ on a result's type, this follows
//! ptxas.

use std::cmp::Ordering;

use crate::Number;
use crate::cursor::{Cursor, Result, Token};

/// A number, and for an integer whether it is unsigned.
#[derive(Clone, Copy)]
struct Value(Number, bool);

/// The binary operators and their precedences. An operator comes before those that it starts with.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];

fn truth(holds: bool) -> Value {
    Value(Number::Int(holds.into()), false)
}

fn compare(operator: &str, order: Option<Ordering>) -> Option<Value> {
    Some(truth(match operator {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => !order.is_some_and(Ordering::is_eq),
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => return None,
    }))
}

fn on_integers(operator: &str, (a, a_unsigned): (i64, bool), (b, b_unsigned): (i64, bool)) -> Option<Value> {
    let (unsigned, (x, y)) = (a_unsigned || b_unsigned, (a as u64, b as u64));
    let (bits, unsigned) = match operator {
        "||" => return Some(truth(a != 0 || b != 0)),
        "&&" => return Some(truth(a != 0 && b != 0)),
        "|" => (a | b, unsigned),
        "^" => (a ^ b, unsigned),
        "&" => (a & b, unsigned),
        "<<" => (a.wrapping_shl(b as u32), a_unsigned),
        ">>" if a_unsigned => (x.wrapping_shr(b as u32) as i64, true),
        ">>" => (a.wrapping_shr(b as u32), false),
        "+" => (a.wrapping_add(b), unsigned),
        "-" => (a.wrapping_sub(b), unsigned),
        "*" => (a.wrapping_mul(b), unsigned),
        "/" if unsigned => (x.checked_div(y)? as i64, true),
        "/" => (a.checked_div(b)?, false),
        "%" => (x.checked_rem(y)? as i64, true),
        _ => return compare(operator, Some(if unsigned { x.cmp(&y) } else { a.cmp(&b) })),
    };
    Some(Value(Number::Int(bits), unsigned))
}

fn on_floats(operator: &str, a: f64, b: f64) -> Option<Value> {
    let result = match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        _ => return compare(operator, a.partial_cmp(&b)),
    };
    Some(Value(Number::F64(result.to_bits()), false))
}

impl Cursor<'_> {
    pub fn constant(&mut self) -> Result<Number> {
        Ok(self.conditional()?.0)
    }

    pub fn integer(&mut self) -> Result<i64> {
        let before = self.clone();
        match self.constant()? {
            Number::Int(value) => Ok(value),
            _ => before.expected("an integer"),
        }
    }

    /// What is added to a name: `+4`, `+-4`, `-4` or nothing. All that follows a `+` is one expression.
    pub fn offset(&mut self) -> Result<i64> {
        if self.eat('+')? || self.token == Token::Punct('-') { self.integer() } else { Ok(0) }
    }

    fn conditional(&mut self) -> Result<Value> {
        let (condition, before) = (self.binary(0)?, self.clone());
        if !self.eat('?')? {
            return Ok(condition);
        }
        let Number::Int(condition) = condition.0 else { return Err(before.error("this operator needs an integer")) };
        let if_true = self.nested(Self::conditional)?;
        self.expect(':')?;
        let if_false = self.nested(Self::conditional)?;
        Ok(if condition != 0 { if_true } else { if_false })
    }

    /// An expression whose operators all bind tighter than `floor`.
    fn binary(&mut self, floor: u8) -> Result<Value> {
        let mut left = self.unary()?;
        while matches!(self.token, Token::Punct(first) if !matches!(first, ',' | ';'))
            && let Some(&(operator, precedence)) = OPERATORS.iter().find(|(text, _)| self.rest().starts_with(text))
            && precedence > floor
        {
            let before = self.clone();
            operator.chars().try_for_each(|punct| self.expect(punct))?;
            let result = match (left, self.nested(|cursor| cursor.binary(precedence))?) {
                (Value(Number::Int(a), x), Value(Number::Int(b), y)) => on_integers(operator, (a, x), (b, y)),
                (Value(Number::F64(a), _), Value(Number::F64(b), _)) => {
                    on_floats(operator, f64::from_bits(a), f64::from_bits(b))
                }
                _ => return Err(before.error("this operator needs two integers or two doubles")),
            };
            left = result.ok_or_else(|| before.error("this operation has no result"))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Value> {
        let Token::Punct(operator @ ('(' | '+' | '-' | '~' | '!')) = self.token else {
            let has_suffix = matches!(self.token, Token::Number(text) if text.ends_with('U'));
            return self.literal().map(|number| Value(number, has_suffix || matches!(number, Number::Int(..0))));
        };
        let before = self.clone();
        self.advance()?;
        let cast = match (operator, self.token) {
            ('(', Token::Directive(ty @ ("s64" | "u64"))) => {
                self.advance().and_then(|()| self.expect(')'))?;
                Some(ty == "u64")
            }
            ('(', _) => {
                let inner = self.nested(Self::conditional)?;
                return self.expect(')').map(|()| inner);
            }
            _ => None,
        };
        let Value(number, unsigned) = self.nested(Self::unary)?;
        Ok(match (operator, number) {
            ('+', _) | ('(', Number::Int(_)) => Value(number, cast.unwrap_or(unsigned)),
            ('-', Number::Int(value)) => Value(Number::Int(value.wrapping_neg()), unsigned),
            ('-', Number::F32(bits)) => Value(Number::F32(bits ^ 1 << 31), false),
            ('-', Number::F64(bits)) => Value(Number::F64(bits ^ 1 << 63), false),
            ('~', Number::Int(value)) => Value(Number::Int(!value), true),
            ('!', Number::Int(value)) => truth(value == 0),
            _ => return Err(before.error("this operator needs an integer")),
        })
    }
}
