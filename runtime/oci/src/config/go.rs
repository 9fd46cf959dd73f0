//! Reads structs as Go programs do, runc among them: a key matches in any case, and an array is no object.
//!
//! Serde alone would drop `"UID": 1000` as unknown, and run the process as root.

use std::fmt;

use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub struct AsInGo<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AsInGo<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(wrap(from)).map(Self)
    }
}

/// Stands between any two of serde's parts, and wraps all that they hand each other.
struct Wrapper<T> {
    inner: T,
    /// Of the struct that is being read, if it is one.
    fields: &'static [&'static str],
}

fn wrap<T>(inner: T) -> Wrapper<T> {
    Wrapper { inner, fields: &[] }
}

macro_rules! forward {
    ($wrap:path => $($method:ident($($name:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $kind,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($name,)* $wrap(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Wrapper<D> {
    type Error = D::Error;

    forward! { wrap => deserialize_option() deserialize_seq() deserialize_map() }

    forward! { std::convert::identity =>
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_unit() deserialize_bool()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_f32() deserialize_f64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_tuple(length: usize)
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_map(Wrapper { inner: visitor, fields })
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Wrapper<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.fields.is_empty() { self.inner.expecting(f) } else { f.write_str("an object") }
    }

    fn visit_none<E: serde::de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(wrap(from))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        self.inner.visit_seq(wrap(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        self.inner.visit_map(Wrapper { inner: entries, fields: self.fields })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Wrapper<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(wrap(from))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Wrapper<A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_element_seed(wrap(seed))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Wrapper<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let Some(key) = self.inner.next_key::<String>()? else { return Ok(None) };
        let field = self.fields.iter().find(|field| field.eq_ignore_ascii_case(&key));
        seed.deserialize(field.map_or(key.as_str(), |field| field).into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(wrap(seed))
    }
}
