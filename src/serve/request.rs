//! The body of `POST /v1/rollouts`, and the errors of the API.

use crate::base::typed::{self, Count, Invalid, Mapping};
use serde::Deserialize;
use serde_json::Value;

const MAX_TAG_BYTES: usize = 100;
const MAX_SESSION_ID_BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// Each is a dataset's row, or the id of a task in the operator's dataset.
    pub rows: Vec<Value>,
    samples: Option<Count>,
    pub session_id: Option<String>,
    pub endpoint: Option<RequestEndpoint>,
    pub tag: Option<String>,
    include: Option<Vec<Extra>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestEndpoint {
    pub base_url: String,
    pub model: Option<String>,
    pub api_key: Option<String>,
}

/// The parts of the trace that a result can include.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    Sequences,
    Calls,
}

/// Why a request was rejected. None of its episodes has run.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("send `Authorization: Bearer TOKEN`, with the service's token")]
    Unauthorized,
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Storage(String),
    #[error("the service is full; try again")]
    Full,
    #[error("the service is shutting down")]
    Draining,
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Self::BadRequest(invalid.to_string())
    }
}

fn is_plain_name(tag: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Invalid> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let fields: Mapping = serde_json::from_slice(body).map_err(|error| {
            Invalid::new("", format!("the body is not a JSON object in UTF-8: {error}"))
        })?;
        let request: Self = typed::parse(fields)?;
        if request.rows.is_empty() {
            return Err(Invalid::new("rows", "the list is empty"));
        }
        if !request.tag.as_deref().is_none_or(is_plain_name) {
            let problem = format!(
                "a tag is a directory name: use 1 to {MAX_TAG_BYTES} letters, digits, `_`, `.` and `-`, and start with neither of the last two"
            );
            return Err(Invalid::new("tag", problem));
        }
        let is_bad = |id: &String| id.trim().is_empty() || id.len() > MAX_SESSION_ID_BYTES;
        if request.session_id.as_ref().is_some_and(is_bad) {
            let problem = format!("expected text of 1 to {MAX_SESSION_ID_BYTES} bytes");
            return Err(Invalid::new("session_id", problem));
        }
        Ok(request)
    }

    pub fn samples(&self) -> usize {
        self.samples.map_or(1, Count::get)
    }

    pub fn episodes(&self) -> usize {
        self.rows.len().saturating_mul(self.samples())
    }

    pub fn includes(&self, extra: Extra) -> bool {
        self.include.as_deref().unwrap_or(&[Extra::Sequences]).contains(&extra)
    }

    /// The request's session id, with a suffix if the request has several episodes.
    pub fn session_id_of(&self, row: usize, sample: usize) -> String {
        match &self.session_id {
            Some(id) if self.episodes() == 1 => id.clone(),
            Some(id) => format!("{id}-{row}-{sample}"),
            None => uuid::Uuid::new_v4().to_string(),
        }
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
            let body = serde_json::json!({"rows": [{}], "tag": tag}).to_string();
            if Request::parse(body.as_bytes()).is_ok() {
                let parts: Vec<_> = Path::new(&tag).components().collect();
                prop_assert_eq!(parts, [Component::Normal(tag.as_ref())]);
                prop_assert!(!tag.contains('\0'));
            }
        }
    }
}
