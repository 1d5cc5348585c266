//! `image_map`: rewrites references, so that rows keep canonical names and the operator picks a
//! mirror.

use super::reference::split_tag;
use serde::Deserialize;

/// One rule of `image_map`.
#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "RawImageRule")]
pub struct ImageRule(RawImageRule);

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct RawImageRule {
    from: String,
    to: String,
}

const WILDCARD: &str = "**";

impl TryFrom<RawImageRule> for ImageRule {
    type Error = &'static str;

    fn try_from(rule: RawImageRule) -> Result<Self, Self::Error> {
        let count = |side: &str| side.matches(WILDCARD).count();
        match (count(&rule.from), count(&rule.to)) {
            (0, 0) | (1, 0 | 1) => Ok(Self(rule)),
            _ => Err("`from` and `to` may each contain one `**`, and `to` only if `from` does"),
        }
    }
}

/// Matches `text`, and returns what the wildcard captured (empty if the pattern has none).
fn capture<'a>(pattern: &str, text: &'a str) -> Option<&'a str> {
    match pattern.split_once(WILDCARD) {
        None => (pattern == text).then_some(""),
        Some((start, end)) => {
            text.strip_prefix(start)?.strip_suffix(end).filter(|middle| !middle.is_empty())
        }
    }
}

impl ImageRule {
    fn apply(&self, image: &str) -> Option<String> {
        let (name, tag) = split_tag(image);
        let (from_name, from_tag) = split_tag(&self.0.from);
        let in_tag = match from_tag {
            "" => "",
            _ => capture(from_tag, if tag.is_empty() { ":latest" } else { tag })?,
        };
        let captured = [capture(from_name, name)?, in_tag].concat();
        let kept_tag = if split_tag(&self.0.to).1.is_empty() { tag } else { "" };
        Some(self.0.to.replace(WILDCARD, &captured) + kept_tag)
    }
}

/// Rewrites a reference with the first rule that matches it.
pub fn map_image(rules: &[ImageRule], image: &str) -> String {
    rules.iter().find_map(|rule| rule.apply(image)).unwrap_or_else(|| image.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_tags_match_separately() {
        for (from, to, image, mapped) in [
            ("a/**", "m/**:v3", "a/b/c", "m/b/c:v3"),
            ("a/**", "m/**", "a/b:1", "m/b:1"),
            ("a/**", "m/**", "a/", "a/"),
            ("debian:12-slim", "m/debian", "debian:12-slim", "m/debian:12-slim"),
            ("debian:12-slim", "m/debian", "debian:13", "debian:13"),
            ("debian:latest", "m/debian", "debian", "m/debian"),
            ("python:**", "m:5000/py:**-x", "python:3.12", "m:5000/py:3.12-x"),
            ("**", "m:5000/**", "a@sha256:00", "m:5000/a@sha256:00"),
        ] {
            let rule = ImageRule(RawImageRule { from: from.into(), to: to.into() });
            assert_eq!(map_image(&[rule], image), mapped, "{from} -> {to}");
        }
    }
}
