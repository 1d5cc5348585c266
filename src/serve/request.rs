//! What the bodies of several requests have in common.

use crate::base::schema::describe;
use crate::base::typed::{self, Invalid, Mapping};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const MAX_TAG_BYTES: usize = 100;

/// Removes a byte order mark.
pub fn json_text(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub fn not_json(error: serde_json::Error) -> Invalid {
    Invalid::new("", format!("the body is not a JSON object in UTF-8: {error}"))
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Invalid> {
    let fields: Mapping = serde_json::from_slice(json_text(body)).map_err(not_json)?;
    typed::parse(fields)
}

/// For a request whose fields are all optional, so that it needs no body.
pub fn parse_or_default<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, Invalid> {
    if body.is_empty() { Ok(T::default()) } else { parse(body) }
}

/// The name of a run directory.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Tag(String);

describe!(Tag, |_| {
    "type": "string", "pattern": "^[A-Za-z0-9_][A-Za-z0-9_.-]*$", "maxLength": MAX_TAG_BYTES
});

impl Tag {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Tag {
    type Error = String;

    fn try_from(tag: String) -> Result<Self, String> {
        let is_plain_name = (1..=MAX_TAG_BYTES).contains(&tag.len())
            && !tag.starts_with(['.', '-'])
            && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_plain_name {
            return Err(format!(
                "a tag is a directory name: use 1 to {MAX_TAG_BYTES} letters, digits, `_`, `.` and `-`, and start with neither of the last two"
            ));
        }
        Ok(Self(tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::path::{Component, Path};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_accepted_tag_is_the_name_of_one_dir(tag in "[a./_é\\x00-]{0,4}|a{99,102}") {
            if Tag::try_from(tag.clone()).is_ok() {
                let parts: Vec<_> = Path::new(&tag).components().collect();
                prop_assert_eq!(parts, [Component::Normal(tag.as_ref())]);
                prop_assert!(!tag.contains('\0'));
            }
        }
    }
}
