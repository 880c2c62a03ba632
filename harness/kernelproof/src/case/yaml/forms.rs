//! Types for the keys of a case file that take more than one form of YAML value.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer};

/// Any scalar, read as text, since `256`, `1.5` and `n + 1` are all expressions.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Text(pub String);

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// Marks a form that a key does not take, as a parameter of [`Form`].
#[derive(Clone, Debug)]
pub enum Never {}

impl<'de> Deserialize<'de> for Never {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom("this key does not take a value of this form"))
    }
}

impl JsonSchema for Never {
    fn schema_name() -> Cow<'static, str> {
        "Never".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        false.into()
    }
}

/// A value that may be a scalar, a list or a map. Unlike an untagged enum, it keeps the errors of the form it finds.
#[derive(Clone, Debug, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum Form<S, L, M> {
    Scalar(S),
    List(L),
    Map(M),
}

pub type OneOrMore<T> = Form<T, Vec<T>, Never>;

impl<T> OneOrMore<T> {
    pub fn into_vec(self) -> Vec<T> {
        match self {
            Form::Scalar(one) => vec![one],
            Form::List(more) => more,
            Form::Map(never) => match never {},
        }
    }
}

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Form<S, L, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor(PhantomData))
    }
}

struct FormVisitor<S, L, M>(PhantomData<(S, L, M)>);

impl<'de, S: Deserialize<'de>, L: Deserialize<'de>, M: Deserialize<'de>> de::Visitor<'de> for FormVisitor<S, L, M> {
    type Value = Form<S, L, M>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        S::deserialize(text.into_deserializer()).map(Form::Scalar)
    }
    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }
    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }
    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self::Value, E> {
        self.visit_str(&format!("{value:?}").to_lowercase())
    }
    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(items)).map(Form::List)
    }
    fn visit_map<A: de::MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(entries)).map(Form::Map)
    }
}
