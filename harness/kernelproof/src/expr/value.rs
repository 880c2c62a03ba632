//! The value of an expression or a variable, and its conversions.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::base::text::join;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Value {
    Int(i64),
    Float(f64),
    Bool(bool),
    /// A dtype's name, or one of a variable's words.
    Word(Arc<str>),
    /// A value for each member of a list, or the three of a `dim3`.
    List(Arc<[Value]>),
}

impl Value {
    pub fn int(&self) -> Result<i64, String> {
        match *self {
            Value::Int(value) => Ok(value),
            Value::Bool(value) => Ok(value.into()),
            _ => Err(self.expected("an integer")),
        }
    }

    pub fn float(&self) -> Result<f64, String> {
        self.number().map(Number::float)
    }

    pub fn number(&self) -> Result<Number, String> {
        match *self {
            Value::Int(value) => Ok(Number::Int(value.into())),
            Value::Bool(value) => Ok(Number::Int(value.into())),
            Value::Float(value) => Ok(Number::Float(value)),
            _ => Err(self.expected("a number")),
        }
    }

    /// An integer counts as a condition, as it does in C.
    pub fn truth(&self) -> Result<bool, String> {
        self.int().map(|value| value != 0).map_err(|_| self.expected("true or false"))
    }

    pub fn dtype(&self) -> Result<DType, String> {
        let named = if let Value::Word(word) = self { DType::named(word) } else { None };
        named.ok_or_else(|| self.expected("a dtype"))
    }

    /// Returns a list's members. Any other value counts as a list of one.
    pub fn members(&self) -> &[Value] {
        match self {
            Value::List(members) => members,
            single => std::slice::from_ref(single),
        }
    }

    /// Maps each member of a list, with its index. Any other value is mapped as member 0.
    pub fn map_members(&self, mut map: impl FnMut(usize, &Value) -> Value) -> Value {
        match self {
            Value::List(members) => Value::List(members.iter().enumerate().map(|(at, old)| map(at, old)).collect()),
            single => map(0, single),
        }
    }

    /// Compares as numbers where both values are numbers, so that 1 equals 1.0.
    pub fn same(&self, other: &Value) -> bool {
        match (self.number(), other.number()) {
            (Ok(a), Ok(b)) => a.same(b),
            _ => self == other,
        }
    }

    /// Spells the value in C++, for a macro or a template argument.
    pub fn cpp(&self) -> String {
        self.dtype().map_or_else(|_| self.to_string(), |dtype| dtype.cpp().to_owned())
    }

    fn expected(&self, what: &str) -> String {
        let found = if matches!(self, Value::List(_)) { "a list".to_owned() } else { format!("`{self}`") };
        format!("expected {what}, found {found}")
    }
}

/// The derived impl is too slow for a list of thousands, since it builds an error for each variant that it tries.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Value;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number, true, false, a word or a list of those")
            }
            fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
                Ok(Value::Int(value))
            }
            fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
                Ok(value.try_into().map_or(Value::Float(value as f64), Value::Int))
            }
            fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
                Ok(Value::Float(value))
            }
            fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
                Ok(Value::Bool(value))
            }
            fn visit_str<E>(self, word: &str) -> Result<Value, E> {
                Ok(Value::Word(word.into()))
            }
            fn visit_seq<A: de::SeqAccess<'de>>(self, members: A) -> Result<Value, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(members)).map(Value::List)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Int(value) => write!(f, "{value}"),
            Value::Float(value) => write!(f, "{value:?}"),
            Value::Bool(value) => write!(f, "{value}"),
            Value::Word(word) => f.write_str(word),
            Value::List(members) if members.len() > 12 => {
                write!(f, "[{}, and {} more]", join(&members[..8], ", "), members.len() - 8)
            }
            Value::List(members) => write!(f, "[{}]", join(members.iter(), ", ")),
        }
    }
}
