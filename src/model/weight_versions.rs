//! Which version of the model's weights sampled each token.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The weights `version` sampled the tokens from `start` up to, but not including, `end`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct VersionSpan {
    pub version: String,
    pub start: usize,
    pub end: usize,
}

/// Reads the spans of a call that sampled `sampled` tokens, and moves them by `offset`.
pub(super) fn read(
    response: &Value,
    sampled: usize,
    offset: usize,
) -> Result<Option<Vec<VersionSpan>>, String> {
    // vLLM and SGLang give spans. An older SGLang gives only one version for the whole reply.
    let metadata = &response["metadata"];
    let listed = [&response["choices"][0], metadata].map(|it| &it["weight_versions"]);
    let mut spans = match (listed.iter().find(|it| !it.is_null()), &metadata["weight_version"]) {
        (Some(listed), _) => Vec::<VersionSpan>::deserialize(*listed)
            .map_err(|_| "the weight versions are not a list of spans")?,
        (None, Value::String(version)) => {
            vec![VersionSpan { version: version.clone(), start: 0, end: sampled }]
        }
        (None, _) => return Ok(None),
    };
    spans.retain(|span| span.start != span.end);
    let follow =
        |end, span: &VersionSpan| (span.start == end && span.end > end).then_some(span.end);
    if spans.iter().try_fold(0, follow) != Some(sampled) {
        return Err(format!("the weight versions are not those of {sampled} sampled tokens"));
    }
    for span in &mut spans {
        span.start += offset;
        span.end += offset;
    }
    Ok(Some(spans))
}
