//! One element of a tensor, whatever its dtype.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A number that holds an element of any dtype without loss.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    #[inline]
    pub fn float(self) -> f64 {
        /// Converting an `i128` is a slow library call. If it were inlined, it would be made for floats too.
        #[inline(never)]
        fn widened(value: i128) -> f64 {
            i64::try_from(value).map_or_else(|_| value as f64, |value| value as f64)
        }
        match self {
            Number::Int(value) => widened(value),
            Number::Float(value) => value,
        }
    }

    /// Floats are rounded to the nearest integer, and saturate.
    pub fn int(self) -> i128 {
        match self {
            Number::Int(value) => value,
            Number::Float(value) => value.round() as i128,
        }
    }

    /// Whether the two are equal as numbers, where NaN equals NaN.
    pub fn same(self, other: Number) -> bool {
        match (self, other) {
            (Number::Int(a), Number::Int(b)) => a == b,
            (a, b) => a.float() == b.float() || (a.float().is_nan() && b.float().is_nan()),
        }
    }
}

/// Recipes are compared with this, so unlike [`Number::same`] it tells the two zeros apart.
impl PartialEq for Number {
    fn eq(&self, other: &Number) -> bool {
        self.same(*other) && (self.float() != 0.0 || self.float().to_bits() == other.float().to_bits())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Number::Int(value) => write!(f, "{value}"),
            Number::Float(value) if value.is_nan() => f.write_str("nan"),
            Number::Float(value) if value == 0.0 || (1e-4..1e13).contains(&value.abs()) => write!(f, "{value}"),
            Number::Float(value) => write!(f, "{value:e}"),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Number::Int(value) if value < 0 => serializer.serialize_i64(value as i64),
            Number::Int(value) => serializer.serialize_u64(value as u64),
            Number::Float(value) if value.is_finite() => serializer.serialize_f64(value),
            // JSON has no spelling for NaN and the infinities.
            Number::Float(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Number;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number, nan, inf or -inf")
            }
            fn visit_bool<E>(self, value: bool) -> Result<Number, E> {
                Ok(Number::Int(value.into()))
            }
            fn visit_i64<E>(self, value: i64) -> Result<Number, E> {
                Ok(Number::Int(value.into()))
            }
            fn visit_u64<E>(self, value: u64) -> Result<Number, E> {
                Ok(Number::Int(value.into()))
            }
            fn visit_f64<E>(self, value: f64) -> Result<Number, E> {
                Ok(Number::Float(value))
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Number, E> {
                let digits = text.replace('_', "");
                let number = digits.parse().map(Number::Int).or_else(|_| digits.parse().map(Number::Float));
                number.map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl JsonSchema for Number {
    fn schema_name() -> Cow<'static, str> {
        "Number".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "boolean", "string"]})
    }
}
