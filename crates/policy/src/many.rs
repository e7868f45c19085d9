//! A key that takes one value or a list.

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, SeqAccess, Visitor, value::SeqAccessDeserializer},
};

/// Empty only when the key is absent.
#[derive(Clone, Debug)]
pub struct Many<T>(Vec<T>);

impl<T> Many<T> {
    /// Whether the key is absent, or one of its values passes.
    pub fn admits(&self, test: impl FnMut(&T) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(test)
    }
}

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self(vec![])
    }
}

impl<T> Deref for Many<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

// An untagged enum would do the same, but lose the cause and the line of an error.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ManyVisitor(PhantomData)).map(Self)
    }
}

/// What word processors and web pages make of quotes and hyphens would never match.
pub fn check_plain(text: &str) -> Result<(), String> {
    let is_flag = |word: &str| {
        word.strip_prefix(['–', '—']).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii()))
    };
    if text.starts_with(['“', '”', '„', '‘', '’']) {
        Err(format!("`{text}` begins with a curly quote; use \" or '"))
    } else if text.split(' ').any(is_flag) {
        Err(format!("`{text}` has a long dash; write flags with -"))
    } else {
        Ok(())
    }
}

struct Plain<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Plain<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        check_plain(&text).map_err(de::Error::custom)?;
        T::deserialize(text.into_deserializer()).map(Self)
    }
}

struct ManyVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ManyVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text or a list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![Plain::deserialize(text.into_deserializer()).map(|Plain(value)| value)?])
    }

    /// `true` and `false` are programs too.
    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Vec<T>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Vec<T>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        let values = Vec::<Plain<T>>::deserialize(SeqAccessDeserializer::new(items))?;
        if values.is_empty() {
            return Err(de::Error::custom("the list is empty; give a value or remove the key"));
        }
        Ok(values.into_iter().map(|Plain(value)| value).collect())
    }
}

impl<T: JsonSchema> JsonSchema for Many<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Many{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [one, { "type": "array", "items": one, "minItems": 1 }] })
    }
}
