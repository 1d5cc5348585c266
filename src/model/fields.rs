//! Edits some fields of a request body, and preserves the bytes of the others.

use crate::base::merge::merge;
use crate::base::typed::Mapping;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use std::borrow::Cow;
use std::fmt;

const MAX_FIELDS: usize = 256;

/// A JSON object with unparsed values. If a key is repeated, the last value wins.
#[derive(Default)]
pub struct RawFields<'a>(Vec<(String, Cow<'a, RawValue>)>);

impl<'de> Deserialize<'de> for RawFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for RawFields<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            self.put(&key, Cow::Borrowed(value));
            if self.0.len() > MAX_FIELDS {
                return Err(serde::de::Error::custom("too many fields"));
            }
        }
        Ok(self)
    }
}

impl<'a> RawFields<'a> {
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.get())
    }

    pub fn get(&self, key: &str) -> Value {
        self.raw(key).and_then(|raw| serde_json::from_str(raw).ok()).unwrap_or_default()
    }

    pub fn put(&mut self, key: &str, value: Cow<'a, RawValue>) {
        match self.0.iter_mut().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.into(), value)),
        }
    }

    /// Sets a field. An object is merged into the existing one, unless their `type`s differ. `null`
    /// deletes the field.
    pub fn set(&mut self, key: &str, value: Value) {
        let existing = Some(self.get(key))
            .filter(|old| value["type"].is_null() || value["type"] == old["type"]);
        let mut field = Mapping::from_iter(existing.map(|old| (key.into(), old)));
        merge(&mut field, Mapping::from_iter([(key.into(), value)]));
        match field.get(key).and_then(|value| to_raw_value(value).ok()) {
            Some(raw) => self.put(key, Cow::Owned(raw)),
            None => {
                self.remove(&[key]);
            }
        }
    }

    pub fn remove(&mut self, keys: &[&str]) -> Vec<String> {
        self.0.extract_if(.., |(name, _)| keys.contains(&name.as_str())).map(|it| it.0).collect()
    }

    pub fn to_body(&self) -> serde_json::Result<Vec<u8>> {
        let size =
            self.0.iter().map(|(key, value)| key.len() + value.get().len() + 4).sum::<usize>();
        let mut body = Vec::with_capacity(size + 1);
        let entries = self.0.iter().map(|(key, value)| (key, value));
        serde_json::Serializer::new(&mut body).collect_map(entries)?;
        Ok(body)
    }
}
